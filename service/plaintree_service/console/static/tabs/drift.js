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
  const extent = `${counted(drift.rows, "row")} since ${time(drift.since)}`;
  const changes = drift.warnings.map(({ message }) => h("li", message));
  const advice = "Check their source, or fit a new version on recent rows.";
  const verdict = drift.drifted
    ? notice("caution", "The rows have changed", `${extent} differ from training. ${advice}`, h("ul", changes))
    : drift.rows < MIN_ROWS
      ? notice("plain", "Too early to say", `Only ${extent}. A verdict needs ${MIN_ROWS}.`)
      : notice("good", "No drift", `${extent} look like the training table.`);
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
  const featureRows = drift.features.map(({ feature, missing, unseen }) => [
    feature,
    ...compared(missing, 1),
    compared(unseen, 1)[1],
    (missing.drifted || unseen.drifted) && badge("Drifted", "caution"),
  ]);
  return [
    verdict,
    rules.length > 0 &&
      card(
        "Share of the rows that each rule takes",
        hint("The largest changes come first."),
        table("Rules", ["Rule", "Text", numeric("In training"), numeric("Now"), ""], ruleRows),
      ),
    card(
      "Missing values and unseen labels",
      table(
        "Features",
        ["Feature", numeric("Missing in training"), numeric("Missing now"), numeric("Unseen now"), ""],
        featureRows,
      ),
    ),
  ];
}

function compared({ training_share: before, share, drifted }, widest) {
  const cell = (value, tone) => value != null && [percent(value), bar(value / widest, tone)];
  return [cell(before, "faint"), cell(share, drifted ? "high" : "low")];
}
