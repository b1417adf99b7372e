// The long analyses, which refit the model many times: whether it is stable, and whether another method does better.

import { ApiError, getAll, path, send } from "../api.js";
import {
  action,
  badge,
  bar,
  card,
  empty,
  failure,
  hint,
  notice,
  numeric,
  refresh,
  table,
  withCodeSpans,
} from "../components.js";
import { fill, h } from "../dom.js";
import { METRICS, count, counted, fixed, interval, number, percent, signed, size, time } from "../format.js";
import { picture } from "../picture.js";
import { progressOf } from "../progress.js";

const VERDICTS = {
  reliable: ["Its scores are reliable", "good"],
  unreliable: ["Its scores are unreliable", "caution"],
  no_better_than_constant: ["No better than one constant answer", "caution"],
  stable: ["Its single predictions are stable", "good"],
  unstable: ["Its single predictions are unstable", "caution"],
  reference: ["This model", "accent"],
  better: ["Better", "good"],
  worse: ["Worse", "caution"],
  no_clear_difference: ["No clear difference", "plain"],
};
const MAX_FEATURES = 15;

const analysesOf = ({ ref }) => getAll(path`models/${ref}/analyses`, "analyses");
const verdict = (result) =>
  result && notice(VERDICTS[result.verdict][1], VERDICTS[result.verdict][0], withCodeSpans(result.message));

/** What the latest refits found against a version. */
export async function badVerdicts(version) {
  const { reliability, stability } = (await analysesOf(version)).find((analysis) => analysis.stability) ?? {};
  return [reliability, stability].filter((result) => VERDICTS[result?.verdict]?.[1] === "caution").map(verdict);
}

export async function reliabilityTab({ version, address }) {
  const analyses = await analysesOf(version);
  const latest = (...kinds) => analyses.find(({ kind, status }) => kinds.includes(kind) && status !== "cancelled");
  const refits = {
    kind: version.task === "classification" && !Array.isArray(version.target) ? "reliability" : "stability",
    title: "Would other rows have given the same model?",
    offer: "This refits the model on 50 resamples of its table, which takes about ten times as long as the fit did.",
    verb: "Check its reliability",
    view: (analysis) => refitsView(version, analysis),
  };
  const comparison = {
    kind: "comparison",
    title: "Would another method do better?",
    offer: "This fits the main algorithms and some standard ones on the same folds.",
    verb: "Compare methods",
    view: comparisonView,
  };
  const [refitted, compared] = [latest("reliability", "stability"), latest("comparison")];
  const cause = whyNotRefittable(version);
  if (!cause) return [section(version, refits, refitted), section(version, comparison, compared)];
  const instead = h("a", { href: address("replace") }, "Compare it with another version on a table");
  return [
    refitted?.status === "ready" && section(version, refits, refitted),
    compared?.status === "ready" && section(version, comparison, compared),
    empty("This version cannot be refitted", `These checks fit the model again many times, but ${cause}.`, instead),
  ];
}

function whyNotRefittable({ spec, edits, dataset }) {
  if (edits.length) return "that would undo its edits";
  if (!spec) return "it was imported, so its settings and its training table are not known here";
  return !dataset && "its training table is no longer stored";
}

function section(version, { kind, title, offer, verb, view }, analysis) {
  if (analysis?.status === "ready") return card(title, hint(`Measured ${time(analysis.finished_at)}.`), view(analysis));
  if (analysis && !analysis.finished_at) return card(title, progressOf(analysis, path`analyses/${analysis.id}`));
  const report = fill(h("div"), analysis?.error && failure(new ApiError(analysis.error)));
  const start = async () => {
    await send("POST", path`models/${version.ref}/analyses`, { kind, wait: 0 });
    refresh();
  };
  return card(title, hint(offer), report, h("div", action(verb, report, start, "button.primary")));
}

function refitsView(version, { reliability, stability }) {
  const features = stability.features
    .slice(0, MAX_FEATURES)
    .map((row) => [row.feature, row.in_model ? "Yes" : "No", [percent(row.share), bar(row.share)]]);
  const variation =
    stability.changed_share == null
      ? `A row's prediction typically varies by ${number(stability.prediction_sd)} over the refits.`
      : `Two refits predict different classes for ${percent(stability.changed_share)} of the rows.`;
  const returning = table(
    "Features that come back",
    ["Feature", "In this model", numeric(`In ${count(stability.resamples)} refits`)],
    features,
  );
  return [
    verdict(reliability),
    verdict(stability),
    h("div.grid", reliability && picture(version, "reliability"), h("div.stack", hint(variation), returning)),
  ];
}

function comparisonView({ comparison, conclusion }) {
  const rows = comparison.contenders.map(({ name, yardstick, metrics, differences, verdict, ...rest }) => [
    [name, yardstick && h("small", "A yardstick; it cannot be served here.")],
    badge(...VERDICTS[verdict]),
    metrics.skill && fixed(metrics.skill.value),
    differences.skill && [signed(differences.skill.value, fixed), h("small", interval(differences.skill, fixed))],
    rest.size && size(rest.size),
    `${rest.seconds.toFixed(2)} s`,
  ]);
  const headings = [
    "Method",
    "Verdict",
    numeric("Skill"),
    numeric("Difference, with its 95% interval"),
    "Mean size",
    numeric("Time for a fold"),
  ];
  return [
    conclusion && notice("accent", "Conclusion", conclusion),
    table("Methods", headings, rows),
    hint(`On ${counted(comparison.rows, "row")} (${comparison.scheme}). Skill: ${METRICS.skill.meaning}`),
  ];
}
