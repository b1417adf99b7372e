// Whether callers' rows still look like training, column by column and over time.

import { get, path, send } from "../api.js";
import {
  asyncView,
  badge,
  bar,
  bullets,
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
import { SLIPPED, coverageCard, isAboutCoverage } from "./coverage.js";
import { liveCard } from "./live.js";

const PERIODS = [
  [24, "Last day"],
  [168, "Last week"],
  [720, "Last 30 days"],
  [2160, "Last 90 days"],
];
const MIN_ROWS = 100;
const MAX_RULES = 100;
const [NOTABLE_PSI, TOP_PSI] = [0.1, 0.5];
const [HOUR_MS, DAY_MS] = [3_600_000, 86_400_000];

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

function driftView({ version, address }, drift) {
  if (!drift.rows) {
    const text = "Once this version answers requests, this page compares their rows with its training table.";
    return empty("No predictions in this period", text, link(address("use"), "Use the model"));
  }
  const { history } = drift;
  const latest = drift.latest?.rows < drift.rows ? drift.latest : null;
  const scores = drift.scores.map((score, i) => {
    // The history has only the largest of the scores' changes, and no verdict on that.
    const course = (period) => [period.score_psi, period.drifted && period.score_psi >= NOTABLE_PSI];
    const name = version.task === "regression" ? `Predicted ${score.name}` : capitalized(score.name);
    const subject = { name, rows: drift.rows, facts: [["Average", "mean"]] };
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
    " Its bars show how far it was from training over time: orange where it drifted, grey where rows were too few.";
  return [
    verdict(drift, address),
    drift.notes.filter((note) => !isAboutCoverage(note)).map((note) => hint(withCodeSpans(note))),
    history.length > 1 && trafficCard(history),
    columns.length > 0 && card("Columns", hint("Open one to set it against training.", legend), h("div", columns)),
    scores.length > 0 && card("Answers", h("div", scores), bandTable(drift, latest), ruleTable(drift, latest)),
  ];
}

function verdict(drift, address) {
  const { rows, since } = drift;
  const warnings = drift.warnings.filter(({ code }) => code !== SLIPPED);
  // Intervals that slipped make the status `drifted` too, and have their own card.
  const hasMoved = ({ features, scores, bands, rules }) =>
    [features, scores, bands, rules].flat().some((own) => own.drifted);
  const onlySlipped = drift.served?.slipped && ![drift, drift.latest ?? drift].some(hasMoved);
  if (onlySlipped && !warnings.length) return null;
  const status = onlySlipped ? "not_checked" : drift.status;
  const extent = `${counted(rows, "row")} since ${time(since)}`;
  const findings = bullets(warnings.map(({ message }) => message));
  const advice = ["Check their source, or ", h("a", { href: address("replace") }, "retrain"), " on recent rows."];
  const limit = "Only their outcomes, further down, tell whether the answers were right.";
  if (status === "drifted") return notice("caution", "The rows have changed", `${extent}. `, advice, findings);
  if (status === "stable") return notice("good", "No drift", `${extent} look like the training table. ${limit}`);
  if (status === "too_few_rows")
    return notice("plain", "Too early to say", `${extent}. A verdict needs ${MIN_ROWS}.`);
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
      `A bar shows the rows of one ${isDaily(history) ? "day" : "hour"}, up to ${count(most)}. `,
      drifted.length ? `Those in orange drifted${span} at ${time(drifted.at(-1).since)}.` : "None of them drifted.",
    ),
    timeline(history, (period) => ({ height: period.rows / most, drifted: period.drifted }), true),
  );
}

const startsOf = (history, length) => history.map(({ since }) => Math.floor(Date.parse(since) / length) * length);
const isDaily = (history) => new Set(startsOf(history, DAY_MS)).size === history.length;

/** A bar for each period, at its place in time. One with too few rows to judge is pale. */
function timeline(history, barOf, hasAxis) {
  const length = isDaily(history) ? DAY_MS : HOUR_MS;
  const starts = startsOf(history, length);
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

function stateOf({ drifted, psi, calendar }, newest, rows, everDrifted) {
  if (drifted || newest?.drifted) return badge(drifted ? "Drifted" : "Drifted lately", "caution");
  if (everDrifted) return badge("Drifted for a while");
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
  const everDrifted = history.length > 1 && history.some((period) => barOf(period).drifted);
  const state = stateOf(own, newest, rows, everDrifted);
  const summary = h("summary", h("span.watched", h("b", name), state, history.length > 1 && timeline(history, barOf)));
  const sides = [own, newest].filter(Boolean);
  const columns = [sharesOfAllRows(own, "training_share"), ...sides.map((side) => sharesOfAllRows(side, "share"))];
  const tones = ["faint", ...sides.map(({ drifted }) => (drifted ? "high" : "low"))];
  const widest = Math.max(...columns.flatMap((shares) => [...shares.values()]));
  const shareRows = [...columns[0].keys()]
    .filter((text) => columns.some((shares) => shares.get(text)))
    .map((text) => [text, ...columns.map((shares, i) => shareCell(shares.get(text), widest, tones[i]))]);
  const factRows = facts
    .filter(([, key]) => own[key] != null && own[`training_${key}`] != null)
    .map(([text, key]) => [
      h("b", text),
      ...[own[`training_${key}`], ...sides.map((side) => side[key])].map(
        (value) => value != null && h("b", number(value)),
      ),
    ]);
  const headings = headingsOf("Value", newest);
  const index = [
    `The usual measure of this period's change, the PSI, is ${own.psi?.toFixed(2)}.`,
    " From 0.1 it is called moderate, and from 0.25 large.",
  ];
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

/** The service gives a bin's share among the known values, which would not add up with the empty and the new. */
function sharesOfAllRows({ bins, missing, unseen }, key) {
  const known = Math.max(0, 1 - (missing?.[key] ?? 0) - (unseen?.[key] ?? 0));
  const shares = bins.map((bin) => [bin.text, bin[key] == null ? null : known * bin[key]]);
  return new Map([...shares, ["(empty)", missing?.[key]], ["(a new label)", unseen?.[key]]]);
}

const headingsOf = (first, latest) => [
  first,
  ...["Training", "This period", latest ? "Latest rows" : []].flat().map(numeric),
];
const figures = (...content) => h("div.figures.shares.compact", table(...content, { isMatrix: true }));
const shareCell = (share, widest, tone) => share != null && [percent(share), bar(share / (widest || 1), tone)];
const shift = ({ share, drifted }, widest) => shareCell(share, widest, drifted ? "high" : "low");
const flag = (...sides) => sides.some((side) => side?.drifted) && badge("Drifted", "caution");

function bandTable({ bands }, latest) {
  const rows = bands.map((band) => {
    const newest = latest?.bands.find(({ name, policy }) => name === band.name && policy === band.policy);
    const name = [band.name, " ", flag(band, newest), h("small", band.policy)];
    const now = [band, newest].filter(Boolean).map((side) => shift(side, 1));
    return [name, shareCell(band.training_share, 1, "faint"), ...now];
  });
  return rows.length > 0 && figures("Bands", headingsOf("Decision", latest), rows);
}

function ruleTable({ rules: all }, latest) {
  const newest = new Map(latest?.rules.map((rule) => [rule.id, rule]));
  const sidesOf = (rule) => [rule, newest.get(rule.id)].filter(Boolean);
  const hasDrifted = (rule) => sidesOf(rule).some(({ drifted }) => drifted);
  const change = (rule) => Math.max(...sidesOf(rule).map(({ share }) => Math.abs(share - rule.training_share)));
  const rules = all
    .toSorted((one, other) => hasDrifted(other) - hasDrifted(one) || change(other) - change(one))
    .slice(0, MAX_RULES);
  const widest = Math.max(...rules.flatMap(sidesOf).flatMap((rule) => [rule.share, rule.training_share]));
  const rows = rules.map((rule) => [
    [h("span.rule", rule.id), " ", flag(...sidesOf(rule)), h("small", rule.text.replace(/(.*), then .*/s, "$1"))],
    shareCell(rule.training_share, widest, "faint"),
    ...sidesOf(rule).map((side) => shift(side, widest)),
  ]);
  return (
    rules.length > 1 &&
    h(
      "details",
      { open: hasDrifted(rules[0]) },
      h("summary", "The share of the rows that each rule takes, the largest changes first"),
      h("div.figures.shares.three-across", table("Rules", headingsOf("Rule", latest), rows)),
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
