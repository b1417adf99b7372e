// Whether callers' rows still look like training, column by column and over time.

import { get, path, send } from "../api.js";
import {
  asyncView,
  badge,
  bar,
  card,
  empty,
  field,
  form,
  hint,
  link,
  notice,
  numeric,
  select,
  table,
  withCodeSpans,
} from "../components.js";
import { h } from "../dom.js";
import { capitalized, count, counted, number, percent, time } from "../format.js";
import { tablePicker } from "../table-picker.js";
import { SLIPPED, coverageCard } from "./coverage.js";
import { liveCard } from "./live.js";

const PERIODS = [
  [24, "Last day"],
  [168, "Last week"],
  [720, "Last 30 days"],
  [2160, "Last 90 days"],
];
const SIDES = ["Training", "This period", "Latest rows"].map(numeric);
const MIN_ROWS = 100;
const MAX_RULES = 100;
const [NOTABLE_PSI, TOP_PSI] = [0.1, 0.5];

export async function driftTab(model) {
  const period = select(PERIODS, 168, { onchange: () => body.reload() });
  let live; // It has a period of its own.
  const body = asyncView(async () => {
    const drift = await get(path`models/${model.version.ref}/drift`, { hours: period.value });
    live ??= liveCard(model, drift.log);
    const [coverage, reference] = await Promise.all([
      coverageCard(model, drift),
      referenceCard(model, drift, body.reload),
    ]);
    const parts = [driftView(model, drift), live];
    return [drift.served?.slipped ? [coverage, parts] : [parts, coverage], reference];
  });
  return [h("div.toolbar", field("Period", period)), body];
}

function driftView({ address }, drift) {
  if (!drift.rows) {
    const text = "Once this version answers requests, this page compares their rows with its training table.";
    return empty("No predictions in this period", text, link(address("use"), "Use the model"));
  }
  const { history, latest } = drift;
  const scores = drift.scores.map((score, i) => {
    const course = (period) => [period.score_psi, period.drifted && period.score_psi >= NOTABLE_PSI];
    const subject = { name: capitalized(score.name), rows: drift.rows, facts: [["Average", "mean"]] };
    // The history has only the largest of the scores' changes.
    return comparison(subject, score, latest?.scores[i], drift.scores.length === 1 ? history : [], course);
  });
  const columns = drift.features.map((own) => {
    const name = own.feature;
    const course = ({ psi, drifted_features }) => [
      Object.hasOwn(psi, name) ? psi[name] : null,
      drifted_features.includes(name),
    ];
    const newest = latest?.features.find(({ feature }) => feature === name);
    return comparison({ name, rows: own.rows, facts: [["Middle value", "median"]] }, own, newest, history, course);
  });
  const first = columns.find((element) => element.querySelector(".badge.caution"));
  if (first) first.open = true;
  const legend =
    history.length > 1 &&
    " Its bars show how far it was from training over time, in orange where it drifted and in grey where rows were too few.";
  return [
    verdict(drift),
    drift.notes.map((note) => hint(withCodeSpans(note))),
    history.length > 1 && trafficCard(history),
    columns.length > 0 && card("Columns", hint("Open one to set it against training.", legend), h("div", columns)),
    scores.length > 0 && card("Answers", h("div", scores), bandTable(drift), ruleTable(drift)),
  ];
}

function verdict(drift) {
  const { rows, since } = drift;
  const warnings = drift.warnings.filter(({ code }) => code !== SLIPPED);
  // Intervals that slipped make the status `drifted` too, and have their own card.
  const hasMoved = ({ features, scores, bands, rules }) =>
    [features, scores, bands, rules].flat().some((own) => own.drifted);
  const onlySlipped = drift.served?.slipped && ![drift, drift.latest ?? drift].some(hasMoved);
  if (onlySlipped && !warnings.length) return null;
  const status = onlySlipped ? "not_checked" : drift.status;
  const extent = `${counted(rows, "row")} since ${time(since)}`;
  const findings = h(
    "ul",
    warnings.map(({ message }) => h("li", withCodeSpans(message))),
  );
  const advice = "Check their source, or fit a new version on recent rows.";
  if (status === "drifted") return notice("caution", "The rows have changed", `${extent}. ${advice}`, findings);
  if (status === "stable") return notice("good", "No drift", `${extent} look like the training table.`);
  if (status === "too_few_rows") return notice("plain", "Too early to say", `A verdict needs ${MIN_ROWS} rows.`);
  return notice(
    "caution",
    "Not checked",
    `${extent}. Choose a table to compare with, at the end of this page.`,
    findings,
  );
}

function trafficCard(history) {
  const most = Math.max(...history.map(({ rows }) => rows));
  const drifted = history.filter((period) => period.drifted);
  const span = drifted.length > 1 ? `, first at ${time(drifted[0].since)} and last` : "";
  return card(
    "Over time",
    hint(
      `A bar shows how many rows came in one hour or day, at most ${count(most)}. `,
      drifted.length ? `Those in orange drifted${span} at ${time(drifted.at(-1).since)}.` : "None of them drifted.",
    ),
    timeline(history, (period) => ({ height: period.rows / most, drifted: period.drifted }), true),
  );
}

/** A bar for each period, at its place in time. One with too few rows to judge is pale. */
function timeline(history, barOf, hasAxis) {
  const starts = history.map(({ since }) => Date.parse(since));
  const length = Math.min(...starts.slice(1).map((start, i) => start - starts[i]));
  const share = (ms) => `${(100 * ms) / (starts.at(-1) + length - starts[0])}%`;
  const bars = history.map((period, i) => {
    const { height, drifted } = barOf(period);
    const style = { left: share(starts[i] - starts[0]), width: share(0.85 * length), height: `${100 * height}%` };
    const title = `${time(period.since)}: ${counted(period.rows, "row")}${drifted ? ", drifted" : ""}`;
    return h(`span.${drifted ? "high" : period.rows < MIN_ROWS ? "faint" : "low"}`, { style, title });
  });
  const label = `Drifted in ${bars.filter((own) => own.matches(".high")).length} of ${bars.length} periods`;
  const chart = h("span.timeline", { role: "img", "aria-label": label }, bars);
  return hasAxis
    ? h("div.course", chart, h("small", time(history[0].since)), h("small", time(history.at(-1).since)))
    : chart;
}

function stateOf({ drifted, psi, calendar }, newest, rows) {
  if (drifted || newest?.drifted) return badge(drifted ? "Drifted" : "Drifted lately", "caution");
  if (rows < MIN_ROWS) return badge("Too few rows");
  if (psi == null) return badge("Not checked");
  return calendar ? badge("Follows the calendar") : badge("No clear change", "good");
}

/** A column or a score. `course` gives a period's PSI, and whether it drifted. */
function comparison({ name, rows, facts }, own, newest, history, course) {
  const barOf = (period) => {
    const [psi, drifted] = course(period);
    return { height: period.rows < MIN_ROWS ? 0 : Math.min(1, psi / TOP_PSI), drifted };
  };
  const [when, told] = newest?.drifted ? ["In the latest rows", newest] : ["In this period", own];
  const summary = h(
    "summary",
    h("span.watched", h("b", name), stateOf(own, newest, rows), history.length > 1 && timeline(history, barOf)),
  );
  const sides = [own, newest].filter(Boolean);
  const shares = (side) => [
    ...side.bins,
    ...(side.missing
      ? [
          { text: "Empty", ...side.missing },
          { text: "A new label", ...side.unseen },
        ]
      : []),
  ];
  const widest = Math.max(...sides.flatMap(shares).flatMap(({ share, training_share }) => [share, training_share]));
  const tone = (side) => (side.drifted ? "high" : "low");
  const shareRows = shares(own)
    .map(({ text, training_share: before }) => [
      text,
      before,
      sides.map((side) => shares(side).find((bin) => bin.text === text)?.share),
    ])
    .filter(([, before, now]) => before > 0 || now.some(Boolean))
    .map(([text, before, now]) => [
      text,
      shareCell(before, widest, "faint"),
      ...now.map((share, i) => shareCell(share, widest, tone(sides[i]))),
    ]);
  const factRows = facts
    .filter(([, key]) => own[key] != null && own[`training_${key}`] != null)
    .map(([text, key]) => [
      h("b", text),
      ...[own[`training_${key}`], ...sides.map((side) => side[key])].map(
        (value) => value != null && h("b", number(value)),
      ),
    ]);
  const headings = ["Value", ...SIDES.slice(0, sides.length + 1)];
  const index = `The usual measure of the change in this period, the PSI, is ${own.psi?.toFixed(2)}. From 0.1 it is called moderate, and from 0.25 large.`;
  return h(
    "details.editor",
    summary,
    h(
      "div.stack",
      told.change && h("p", `${when}: ${told.change}.`),
      figures(`${name} against training`, headings, [...factRows, ...shareRows]),
      history.length > 1 && h("div", h("small", "How far it was from training"), timeline(history, barOf, true)),
      own.psi != null && rows >= MIN_ROWS && hint(index),
    ),
  );
}

const figures = (...content) => h("div.figures.compact", table(...content, { isMatrix: true }));
const shareCell = (share, widest, tone) => share != null && [percent(share), bar(share / (widest || 1), tone)];
const shift = ({ share, drifted }, widest) => shareCell(share, widest, drifted ? "high" : "low");
const flag = (...sides) => sides.some((side) => side?.drifted) && badge("Drifted", "caution");

function bandTable({ bands, latest }) {
  const rows = bands.map((band) => {
    const newest = latest?.bands.find(({ name, policy }) => name === band.name && policy === band.policy);
    const name = [band.name, " ", flag(band, newest), h("small", band.policy)];
    return [name, shareCell(band.training_share, 1, "faint"), shift(band, 1), newest && shift(newest, 1)];
  });
  return rows.length > 0 && figures("Bands", ["Decision", ...SIDES], rows);
}

function ruleTable(drift) {
  const change = (rule) => Math.abs(rule.share - rule.training_share);
  const rules = drift.rules
    .toSorted((one, other) => other.drifted - one.drifted || change(other) - change(one))
    .slice(0, MAX_RULES);
  const widest = Math.max(...rules.flatMap((rule) => [rule.share, rule.training_share]));
  const rows = rules.map((rule) => [
    [h("span.rule", rule.id), " ", flag(rule)],
    rule.text,
    shareCell(rule.training_share, widest, "faint"),
    shift(rule, widest),
  ]);
  return (
    rules.length > 1 &&
    h(
      "details",
      { open: rules[0].drifted },
      h("summary", "The share of the rows that each rule takes, the largest changes first"),
      table("Rules", ["Rule", "Text", numeric("Training"), numeric("This period")], rows),
    )
  );
}

async function referenceCard({ version }, { reference, status }, reload) {
  const address = path`models/${version.ref}/drift/reference`;
  const rows = await tablePicker("Compare with", [["", "Its training rows"]], {
    version,
    withTraining: false,
    chosen: reference?.dataset,
  });
  const apply = async () => {
    if (rows.value) await send("PUT", address, { dataset: rows.value });
    else if (reference) await send("DELETE", address);
    await reload();
  };
  const title = reference
    ? `“Training” is a table of ${counted(reference.rows, "row")}, chosen ${time(reference.set_at)}`
    : "Compare with another table";
  const use = "An imported model needs one. It also serves to accept recent rows as normal. Alerts follow it too.";
  return card(
    "",
    h(
      "details",
      { open: status === "not_checked" },
      h("summary", title),
      form([hint(use), h("div.fields", rows)], "Use it from now on", apply),
    ),
  );
}
