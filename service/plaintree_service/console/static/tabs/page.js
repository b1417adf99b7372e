// A model's page, and one row's sum on it. The service words the page, so that it reads the same everywhere.

import { card, hint, numeric, table, withCodeSpans } from "../components.js";
import { h } from "../dom.js";
import { count, number, signed, withMinus } from "../format.js";

const bold = (amount) => h("b", withMinus(amount));
const matrix = (label, headings, rows) => h("div.compact", table(label, headings, rows, { isMatrix: true }));

export function pageView({ address }, page) {
  const { steps, rules, lines, headings, chances, refits } = page;
  const step = (index, ...content) => card(`${index + 1}. ${steps[index]}`, content);
  const ruleRow = ({ depth, text, rule: id }) => {
    const condition = h("div", { style: { paddingLeft: `${1.5 * depth}em` } }, text);
    if (!id) return ["", condition, ...headings.map(() => ""), "", ""];
    const { amounts, support, outcome } = rules[id - 1];
    const link = h("a.rule", { href: `${address("overview")}?rule=${id}`, title: "Show it in the tree" }, id);
    return [link, condition, ...amounts.map(bold), count(support), outcome];
  };
  const ruleHeadings = ["Rule", "If", ...headings.map(numeric), numeric("Rows"), numeric("In training")];
  const name = ({ feature, recurrence }) => [
    h("b", feature),
    recurrence != null && h("small", `Came back in ${Math.round(recurrence * refits)} of ${refits} refits`),
  ];
  const chip = ({ value, amounts }) => h("span.chip", `${value}: `, bold(amounts[0]));
  const across = (line) => [
    name(line),
    h("div.entries", line.entries.slice(0, -1).map(chip)),
    bold(line.entries.at(-1).amounts[0]),
  ];
  const down = (line) => line.entries.map(({ value, amounts }, i) => [!i && name(line), value, ...amounts.map(bold)]);
  const totals = chances.map(({ value }) => numeric(withMinus(value)));
  const shares = chances.map(({ amounts }) => amounts[0]);
  const notes = page.notes.map((note) => h("li", withCodeSpans(note)));
  return [
    h("div", h("h2", page.title), hint(page.training)),
    step(0, rules.length > 1 && matrix("Rules", ruleHeadings, page.outline.map(ruleRow))),
    step(
      1,
      headings.length > 1
        ? matrix("Lines", ["Line", "Value", ...headings.map(numeric)], lines.flatMap(down))
        : table("Lines", ["Line", "Amounts", numeric("If missing")], lines.map(across)),
    ),
    step(2, chances.length > 0 && matrix("Chances", ["Points", ...totals], [["Chance", ...shares]])),
    card("How to read it", h("ul", notes)),
  ];
}

export function sumView({ rule, sum }) {
  const { combine, outputs, start, lines, total, held } = sum;
  const plain = combine === "points" ? (points) => number(Math.round(10 * points) / 10) : number;
  const amount = (size) => (combine === "product" ? `× ${size.toFixed(3)}` : size ? signed(size, plain) : "0");
  const valueText = (value) => (value == null ? "missing" : typeof value === "number" ? number(value) : String(value));
  const rows = [
    [rule == null ? "Start" : `Start of rule ${rule}`, "", ...start.map(plain)],
    ...lines.map((line) => [line.feature, valueText(line.value), ...line.amount.map(amount)]),
    [h("b", "Total"), "", ...total.map((size) => h("b", plain(size)))],
  ];
  const headings = outputs.map((name) => numeric(combine === "points" ? `Points for ${name}` : name));
  return h(
    "div.stack.tight",
    h("h2", "How the page gives it"),
    matrix("The sum", ["Line", "This case", ...headings], rows),
    held && hint("The total is outside the range of the training rows, so the answer is the nearer end of that range."),
  );
}
