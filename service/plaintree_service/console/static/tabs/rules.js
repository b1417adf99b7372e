// The list of rules, with their formulas in every digit that the model computes with.

import { get, path } from "../api.js";
import { bar, card, empty, field, hint, link, numeric, prose, select, table } from "../components.js";
import { fill, h } from "../dom.js";
import { count, counted, number, percent } from "../format.js";

const AT_ONCE = 100;
const ORDERS = { "Rule number": () => 0, "Most rows first": (one, other) => other.support - one.support };

const exact = (value) => String(value).replace("-", "−");
const added = (value) => (value ? `${value < 0 ? "−" : "+"} ${Math.abs(value)}` : "");
const letter = (name) => h("span.letter", name);

export async function rulesTab(model) {
  const { version, address } = model;
  if (version.size.trees > 1 && !(await model.pictures()).pictures.some(({ name }) => name === "tree")) {
    const text = `It combines ${counted(version.size.trees, "tree")}. Each of its predictions still comes with reasons.`;
    return empty("This model has no list of rules", text, link(address("what-if"), "Try a prediction"));
  }
  const listing = await get(path`models/${version.ref}/rules`);
  const formulas = listing.rules[0].formula && new Formulas(version, listing);
  const search = h("input", { type: "search", oninput: () => show(AT_ONCE) });
  const order = select(Object.keys(ORDERS), null, { onchange: () => show(AT_ONCE) });
  const results = h("div.stack");
  const show = (limit) => {
    const wanted = search.value.trim().toLowerCase();
    const found = listing.rules.filter((rule) => rule.text.toLowerCase().includes(wanted)).sort(ORDERS[order.value]);
    const rows = found.slice(0, limit).map((rule) => row(model, rule, formulas));
    const more = h(
      "button",
      { onclick: () => show(limit + AT_ONCE) },
      `Show more of the ${counted(found.length, "rule")}`,
    );
    const list = table("Rules", ["Rule", "If", "Then", numeric("Training rows")], rows);
    fill(
      results,
      rows.length ? list : hint("No rule has that text. Try a column's name."),
      found.length > limit && h("div", more),
    );
  };
  show(AT_ONCE);
  // With formulas, the first note is about a bracket in the rules' text, which is spelt out here.
  return [
    card("", h("div.toolbar", field("Find", search), field("Order", order)), results),
    formulas && h(formulas.shown.length > 2 ? "div.stack" : "div.grid", formulas.cards(listing.rules.length)),
    card(
      "How to read them",
      h(
        "ul",
        listing.notes.slice(formulas ? 1 : 0).map((note) => h("li", prose(note))),
      ),
    ),
  ];
}

function row({ version, address }, rule, formulas) {
  const conditions = rule.conditions.map(({ text }) => text);
  const premise = conditions.length ? `If ${conditions.join(" and ")}, then ` : "For every row, ";
  const [opening, ...rest] = rule.text.split(premise);
  const href = version.size.trees === 1 && `${address("overview")}?rule=${rule.id}`;
  const chips = conditions.map((text, i) => [i > 0 && h("span.and", " and "), h("span.chip", text)]);
  return [
    h(href ? "a.rule" : "span.rule", { href, title: href && "Show it in the tree" }, rule.id),
    [
      opening && h("small", opening),
      h("div.conditions", chips.length ? chips : "Always"),
      rule.missing && h("small", rule.missing),
    ],
    formulas ? formulas.conclusion(rule) : h("b", rest.join(premise).replace(/ \[[^[]*\]$/, "")),
    [count(rule.support), bar(rule.share), h("small", percent(rule.share))],
  ];
}

class Formulas {
  constructor(version, { rules, parts, outputs }) {
    const formulas = rules.map((rule) => rule.formula);
    const terms = [...parts, ...formulas].flatMap((of) => of.terms);
    const vectors = [...formulas.map((of) => of.constant), ...terms.map((of) => of.coefficients)];
    this.isPoints = version.task === "classification";
    // A class whose points are always 0 is left out.
    this.shown = [...outputs.keys()].filter((k) => !this.isPoints || vectors.some((vector) => vector[k]));
    Object.assign(this, { parts, outputs });
  }

  /** What a rule calculates, and what its training rows were like. */
  conclusion({ formula, prediction, probabilities }) {
    const { shown, outputs, isPoints } = this;
    const sum = (k) =>
      h(
        "div",
        isPoints ? `Points for ${outputs[k]}` : outputs[k],
        " = ",
        h("b", exact(formula.constant[k])),
        formula.parts.map((name) => [" + ", letter(name)]),
      );
    const own = ({ coefficients, subject, text }) =>
      h("div.term", h("b", added(coefficients[shown[0]])), ` × ${subject}`, h("span.and", text.slice(subject.length)));
    const label = shown.length === 1 ? outputs[shown[0]] : String(prediction);
    const seen = isPoints
      ? `${percent(probabilities[label])} were ${label}`
      : typeof prediction === "number" && `Average ${number(prediction)}`;
    return [shown.map(sum), formula.terms.map(own), seen && h("small", seen)];
  }

  cards(ruleCount) {
    const { shown, outputs, isPoints } = this;
    const names = shown.length > 1 ? shown.map((k) => outputs[k]) : [isPoints ? "Points" : "Amount"];
    const headings = ["For each unit of", ...names.map(numeric), numeric("Value held within"), numeric("If missing")];
    return this.parts.map(({ name, rules, terms }) => {
      const scope =
        rules.length === ruleCount
          ? "every rule"
          : rules.length > 1
            ? `rules ${rules[0]} to ${rules.at(-1)}`
            : `rule ${rules[0]}`;
      const rows = terms.map((term) => [
        term.subject,
        ...shown.map((k) => h("b", added(term.coefficients[k]))),
        term.span,
        term.stand_in,
      ]);
      return card(
        [letter(name), ` Added in ${scope}`],
        h("div.compact", table(`Part ${name}`, headings, rows, { isMatrix: true })),
      );
    });
  }
}
