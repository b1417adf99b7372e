import { get, path } from "../api.js";
import {
  asyncView,
  badge,
  bar,
  card,
  empty,
  field,
  hint,
  link,
  notice,
  numeric,
  select,
  table,
} from "../components.js";
import { h } from "../dom.js";
import { counted, percent, time } from "../format.js";

const PERIODS = [
  [24, "Last day"],
  [168, "Last week"],
  [720, "Last 30 days"],
];
const MIN_ROWS = 100;
const MAX_RULES = 100;

export async function driftTab(model) {
  const period = select(PERIODS, 168, { onchange: () => body.reload() });
  const body = asyncView(async () =>
    driftView(model, await get(path`models/${model.version.ref}/drift`, { hours: period.value })),
  );
  return [h("div.toolbar", field("Period", period)), body];
}

function driftView({ address }, drift) {
  if (!drift.rows) {
    const text = "Once this version answers requests, this page compares their rows with its training table.";
    return empty("No predictions in this period", text, link(address("use"), "Use the model"));
  }
  const change = (rule) => Math.abs(rule.share - rule.training_share);
  const rules = drift.rules
    .toSorted((one, other) => other.drifted - one.drifted || change(other) - change(one))
    .slice(0, MAX_RULES);
  const widest = Math.max(...rules.flatMap((rule) => [rule.share, rule.training_share]));
  const ruleRows = rules.map((rule) => [
    h("span.rule", rule.id),
    rule.text,
    ...compared(rule, widest),
    rule.drifted && badge("Drifted", "caution"),
  ]);
  const latest = new Map(drift.latest?.features.map((entry) => [entry.feature, entry]));
  const featureRows = drift.features.map(({ feature, psi, missing, unseen, drifted }) => [
    feature,
    index(psi),
    index(latest.get(feature)?.psi),
    ...compared(missing, 1),
    compared(unseen, 1)[1],
    (drifted || latest.get(feature)?.drifted) && badge("Drifted", "caution"),
  ]);
  const scoreRows = drift.scores.map(({ name, psi, drifted }, at) => [
    name,
    index(psi),
    index(drift.latest?.scores[at].psi),
    (drifted || drift.latest?.scores[at].drifted) && badge("Drifted", "caution"),
  ]);
  const bandRows = drift.bands.map((band) => {
    const newest = drift.latest?.bands.find(({ name, policy }) => name === band.name && policy === band.policy);
    const flag = (band.drifted || newest?.drifted) && badge("Drifted", "caution");
    return [band.name, band.policy, ...compared(band, 1), newest && compared(newest, 1)[1], flag];
  });
  const shares = [numeric("In training"), numeric("Now"), numeric("In the latest rows")];
  const indices = [numeric("PSI"), numeric("PSI of the latest rows")];
  const gaps = [numeric("Missing in training"), numeric("Missing now"), numeric("Unseen now")];
  return [
    verdict(drift),
    drift.notes.map((note) => hint(note)),
    card(
      "Columns",
      hint("The population stability index (PSI) is 0 for no change. From 0.1 it is moderate, and from 0.25 large."),
      table("Features", ["Feature", ...indices, ...gaps, ""], featureRows),
    ),
    scoreRows.length > 0 && card("Scores", table("Scores", ["Score", ...indices, ""], scoreRows)),
    bandRows.length > 0 && card("Decisions", table("Bands", ["Band", "Policy", ...shares, ""], bandRows)),
    rules.length > 0 &&
      card(
        "Share of the rows that each rule takes",
        hint("The largest changes come first."),
        table("Rules", ["Rule", "Text", numeric("In training"), numeric("Now"), ""], ruleRows),
      ),
  ];
}

const index = (psi) => psi?.toFixed(2);

function verdict({ status, rows, since, warnings }) {
  const extent = `${counted(rows, "row")} since ${time(since)}`;
  const findings = h(
    "ul",
    warnings.map(({ message }) => h("li", message)),
  );
  const advice = "Check their source, or fit a new version on recent rows.";
  if (status === "drifted") return notice("caution", "The rows have changed", `${extent}. ${advice}`, findings);
  if (status === "stable") return notice("good", "No drift", `${extent} look like the training table.`);
  if (status === "too_few_rows") return notice("plain", "Too early to say", `A verdict needs ${MIN_ROWS} rows.`);
  return notice("caution", "Not checked", `${extent}.`, findings);
}

function compared({ training_share: before, share, drifted }, widest) {
  const cell = (value, tone) => value != null && [percent(value), bar(value / widest, tone)];
  return [cell(before, "faint"), cell(share, drifted ? "high" : "low")];
}
