// A model's page, and one row's sum on it. The service words the page, so that it reads the same everywhere.

import { card, hint, numeric, table, withCodeSpans } from "../components.js";
import { h } from "../dom.js";
import { count, number, percent, signed, toDecimals, valueText, withMinus } from "../format.js";

const MAX_RIVALS = 3;
/** A table with more scrolls on a phone, and does not squeeze its words. */
const MAX_COLUMNS = 4;

const bold = (amount) => h("b", withMinus(amount));
const matrix = (label, headings, rows) =>
  h(
    headings.length > MAX_COLUMNS ? "div.compact.many" : "div.compact",
    table(label, headings, rows, { isMatrix: true }),
  );

/** It shows only the given rules and lines. */
export function pageView({ address }, page, rules, lines) {
  const { steps, headings, chances, refits } = page;
  const step = (index, ...content) => card(`${index + 1}. ${steps[index]}`, content);
  const ruleRow = ({ depth, text, rule: id }) => {
    const condition = h("div", { style: { paddingLeft: `calc(${depth} * min(1.5em, 2vw))` } }, text);
    if (!id) return ["", condition, ...headings.map(() => ""), ""];
    const { amounts, support, outcome } = page.rules[id - 1];
    const link = h("a.rule", { href: `${address("overview")}?rule=${id}`, title: "Show it in the tree" }, id);
    return [link, condition, ...amounts.map(bold), [count(support), h("small", outcome)]];
  };
  const ruleHeadings = ["Rule", "If", ...headings.map(numeric), numeric("Training rows")];
  const outline =
    rules.length < page.rules.length ? rules.map(({ id, text }) => ({ depth: 0, text, rule: id })) : page.outline;
  const returns = ({ recurrence }) => recurrence != null && `${Math.round(recurrence * refits)} of ${refits} refits`;
  const name = (line) => [h("b", line.feature), returns(line) && h("small", `Came back in ${returns(line)}`)];
  const chip = ({ value, amounts }) => h("span.chip", `${value}: `, bold(amounts[0]));
  const across = (line) => [
    h("b", line.feature),
    line.only_missing ? "Counts only if missing" : h("div.entries", line.entries.slice(0, -1).map(chip)),
    bold(line.entries.at(-1).amounts[0]),
    returns(line),
  ];
  const down = (line) =>
    line.entries
      .slice(line.only_missing ? -1 : 0)
      .map(({ value, amounts }, i) => [!i && name(line), value, ...amounts.map(bold)]);
  const totals = chances.map(({ value }) => numeric(withMinus(value)));
  const shares = chances.map(({ amounts }) => amounts[0]);
  const notes = page.notes.map((note) => h("li", withCodeSpans(note)));
  return [
    h("div", h("h2", page.title), hint(page.training)),
    step(0, page.rules.length > 1 && matrix("Rules", ruleHeadings, outline.map(ruleRow))),
    step(
      1,
      headings.length > 1
        ? matrix("Lines", ["Line", "Value", ...headings.map(numeric)], lines.flatMap(down))
        : table(
            "Lines",
            ["Line", "Amounts", numeric("If missing"), numeric(refits ? "Came back in" : "")],
            lines.map(across),
          ),
    ),
    step(2, chances.length > 0 && matrix("Chances", ["Points", ...totals], [["Chance", ...shares]])),
    card("How to read it", h("ul", notes)),
  ];
}

/** The format of a number on the page. A value between two listed ones needs a digit more than the page prints. */
const amountFormat = ({ decimals }, k) => toDecimals(Math.min(20, Math.max(0, decimals[k] + 1)), 0);
export const totalFormat = (page, k) => (page.combine === "product" ? number : amountFormat(page, k));

/** An answer as the page gives it: the start, each line's amount with where it is read off, and the total. */
export function sumView(page, { rule, sum, prediction, probabilities }) {
  const { combine, outputs } = page;
  const amount = (size, k) =>
    combine === "product" ? `× ${amountFormat(page, k)(size)}` : signed(size, amountFormat(page, k));
  const level = (size, k) => (combine === "points" ? amount(size, k) : totalFormat(page, k)(size));
  // Of several classes, the likeliest are shown. The page leaves out the one that always has 0 points.
  const hasRivals = probabilities && !page.chances.length;
  const ranked = hasRivals
    ? Object.keys(probabilities).sort((one, other) => probabilities[other] - probabilities[one])
    : outputs;
  const shown = hasRivals ? ranked.slice(0, MAX_RIVALS) : outputs;
  const row = (name, cells, unlisted = "") => [
    name,
    ...shown.map((label) => cells[outputs.indexOf(label)] ?? unlisted),
  ];
  const lineRow = ({ feature, value, amount: sizes }, slot) => {
    const line = page.lines[slot];
    const name = [
      `${feature} is `,
      h("b", value == null ? "missing" : valueText(value)),
      h("small", placeOn(line, value)),
    ];
    return (value == null || !line.only_missing) && row(name, sizes.map(amount));
  };
  const followed = page.rules[rule - 1];
  const rows = [
    row(
      followed && page.rules.length > 1 ? [`Start of rule ${rule}`, h("small", withoutStars(followed.text))] : "Start",
      followed?.amounts.map(withMinus) ?? sum.start.map(level),
    ),
    ...sum.lines.map(lineRow).filter(Boolean),
    row(h("b", "Total"), sum.total.map(level).map(bold), bold("0")),
  ];
  if (probabilities) {
    rows.push([
      h("b", hasRivals ? "Chance" : page.title),
      ...shown.map((label) => bold(percent(probabilities[label]))),
    ]);
  } else if (sum.held) {
    const answers = outputs.map((name, k) => bold(level(outputs.length > 1 ? prediction[name] : prediction, k)));
    rows.push([[h("b", "The answer"), h("small", "It stays within the range of the training rows.")], ...answers]);
  }
  const headings = combine === "points" && !hasRivals ? ["Points"] : shown;
  return h(
    "div.sum",
    matrix("The sum", [hasRivals ? "Points" : "Line", ...headings.map(numeric)], rows),
    shown.length < ranked.length &&
      h("small", `These are the likeliest ${shown.length} of the ${ranked.length} classes.`),
  );
}

/** A sum has no footnotes. */
const withoutStars = (condition) => condition.replace(/\*(?= and |$)/g, " (or missing)");

/** Which of a line's printed entries give the amount for a number or a date. */
function placeOn({ knots, groups, entries }, value) {
  if (knots.length < 2 || value == null || groups.some(({ labels }) => labels.includes(value))) return "";
  const next = knots.findIndex(({ at }) => at >= value);
  if (next <= 0 || knots[next].at === value)
    return `Listed as ${entries[next < 0 ? knots.length - 1 : next].value.replace(/^-/, "−")}`;
  const entry = (i) =>
    valueText(knots[i].at) + (entries[i].amounts.length > 1 ? "" : ` (${withMinus(entries[i].amounts[0])})`);
  return `Between ${entry(next - 1)} and ${entry(next)}`;
}
