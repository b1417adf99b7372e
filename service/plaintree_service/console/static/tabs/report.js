import { get, path } from "../api.js";
import { card, empty, field, hint, link, numeric, select, table, warnings } from "../components.js";
import { fill, h } from "../dom.js";
import {
  IN_UNITS,
  count,
  counted,
  guessing,
  heldOut,
  interval,
  metricsIn,
  number,
  percent,
  withUnit,
} from "../format.js";
import { picture } from "../picture.js";
import { forecastReport } from "./forecast.js";

const TARGET_PICTURES = ["roc", "precision_recall", "calibration", "predictions", "residuals"];
const SIZE_PICTURES = ["skill", "pruning"];
const MAX_CLASSES = 30;
const MAX_RULES = 50;

export async function reportTab(model) {
  const { version } = model;
  const [report, { pictures }] = await Promise.all([get(path`models/${version.ref}/report`), model.pictures()]);
  const drawn = (names, options) =>
    pictures.filter(({ name }) => names.includes(name)).map(({ name }) => card("", picture(version, name, options)));
  const sizeCards = drawn(SIZE_PICTURES);
  if (!report.rows) {
    const text =
      "This version was fitted without validation, or imported without a table. Make another with one to get a report.";
    return [
      warnings(report.warnings),
      empty("Nothing was measured", text, link(`#/new?name=${version.name}`, "New version")),
      h("div.grid", sizeCards),
    ];
  }
  const body = h("div.stack");
  const target = report.targets && select(Object.keys(report.targets), null, { onchange: () => show() });
  const show = () => {
    const performance = target ? report.targets[target.value] : report;
    const panels = [
      confusion(performance),
      topRows(performance),
      coverage(version, performance),
      drawn(TARGET_PICTURES, () => ({ target: target?.value })),
      sizeCards,
    ];
    fill(body, scores(version, report, performance), forecastReport(version, performance), h("div.grid", panels));
  };
  show();
  return [warnings(report.warnings), target && h("div.toolbar", field("Target", target)), body, ruleOutcomes(report)];
}

function scores(version, report, { metrics, baseline }) {
  const rows = metricsIn(metrics).map(([id, { name, meaning, format }]) => [
    [name, IN_UNITS.includes(id) && version.unit && `, in ${version.unit}`, h("small", meaning)],
    h("b", format(metrics[id].value)),
    interval(metrics[id], format),
    baseline[id] != null && format(baseline[id]),
  ]);
  const cases = report.positive != null && ` A case is a row of the class “${report.positive}”.`;
  return card(
    "How good is it?",
    !report.targets && h("p", version.verdict),
    hint(heldOut(version.metrics), cases),
    table("Scores", ["Score", numeric("Model"), numeric("95% interval"), numeric(guessing(version))], rows),
    hint("With other rows of the same kind, a score would most likely lie within its 95% interval."),
  );
}

const estimated = (estimate, format) => [format(estimate.value), h("small", interval(estimate, format))];

function confusion({ confusion: counts }) {
  const labels = Object.keys(counts ?? {});
  if (!labels.length || labels.length > MAX_CLASSES) return null;
  const rows = labels.map((actual) => {
    const total = Object.values(counts[actual]).reduce((sum, n) => sum + n, 0) || 1;
    const cell = (predicted) => {
      const n = Object.hasOwn(counts[actual], predicted) ? counts[actual][predicted] : 0;
      const background = `color-mix(in srgb, var(${actual === predicted ? "--low" : "--high"}) ${(40 * n) / total}%, transparent)`;
      return h(
        "span.cell",
        { style: { background } },
        actual === predicted ? h("b", count(n)) : count(n),
        h("small", percent(n / total)),
      );
    };
    return [actual, ...labels.map(cell)];
  });
  const note = "A row for what happened, and a column for what was predicted. The diagonal is right.";
  return card(
    "Right and wrong answers",
    hint(note),
    table("Confusion matrix", ["Actual", ...labels.map(numeric)], rows, { isMatrix: true }),
  );
}

function topRows({ top_k: tops }) {
  const rows = tops.map((top) => [
    [counted(top.k, "row"), h("small", percent(top.share))],
    estimated(top.precision, percent),
    estimated(top.recall, percent),
  ]);
  return (
    rows.length > 0 &&
    card(
      "If you review the highest scores",
      table("Review", ["Reviewed", numeric("Are cases"), numeric("Of all cases")], rows),
    )
  );
}

function coverage({ unit }, { coverage: levels }) {
  const rows = levels.map((row) => [
    percent(row.level),
    estimated(row.covered, percent),
    withUnit(row.mean_width, unit),
  ]);
  return (
    rows.length > 0 &&
    card(
      "Do the prediction intervals hold?",
      hint("An interval should hold as many of the outcomes as it promises, and be narrow."),
      table("Coverage", ["Promised", numeric("Held"), numeric("Mean width")], rows),
    )
  );
}

function ruleOutcomes({ rules, task }) {
  if (rules.length < 2) return null;
  const format = task === "regression" ? number : percent;
  const each = (rule, show) => rule.outcomes.map((outcome) => h("div", show(outcome)));
  const shown = rules.toSorted((one, other) => other.support - one.support).slice(0, MAX_RULES);
  const rows = shown.map((rule) => [
    h("span.rule", rule.id),
    // The other columns give the outcome.
    rule.text.replace(/, then start from .*| \[[\d,.]+ rows?\b.*\]$/s, ""),
    count(rule.rows),
    each(rule, (outcome) => outcome.of),
    each(rule, ({ predicted }) => format(predicted)),
    each(rule, ({ observed }) => estimated(observed, format)),
  ]);
  const source = rules[0].in_sample
    ? "On the training rows, which flatter the rules. Fit with a hold-out to measure them on other rows."
    : "On rows that the model had not seen, with 95% intervals.";
  const headings = [
    "Rule",
    "Text",
    numeric("Rows"),
    task === "regression" ? "Target" : "Share of the class",
    numeric("Predicted"),
    numeric("Observed"),
  ];
  return card("The largest rules", hint(source), table("Outcomes of the rules", headings, rows));
}
