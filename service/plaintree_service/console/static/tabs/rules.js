// The list of rules, with their formulas in every digit that the model computes with.

import { get, path } from "../api.js";
import { bar, card, empty, field, hint, link, numeric, select, table, withCodeSpans } from "../components.js";
import { fill, h } from "../dom.js";
import { count, counted, listed, number, percent } from "../format.js";

const PAGE_SIZE = 100;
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
  const search = h("input", { type: "search", oninput: () => show(PAGE_SIZE) });
  const order = select(Object.keys(ORDERS), null, { onchange: () => show(PAGE_SIZE) });
  const results = h("div.stack");
  const show = (limit) => {
    const wanted = search.value.trim().toLowerCase();
    const matches = listing.rules.filter(({ text }) => text.toLowerCase().includes(wanted)).sort(ORDERS[order.value]);
    const rows = matches.slice(0, limit).map((rule) => row(model, rule, formulas));
    const more = h(
      "button",
      { onclick: () => show(limit + PAGE_SIZE) },
      `Show more of the ${counted(matches.length, "rule")}`,
    );
    const list = table("Rules", ["Rule", "If", "Then", numeric("Training rows")], rows);
    fill(
      results,
      rows.length ? list : hint("No rule has that text. Try a column's name."),
      matches.length > limit && h("div", more),
    );
  };
  show(PAGE_SIZE);
  // With formulas, the first note explains the brackets in a rule's `text`, which this page does not show.
  const notes = listing.notes.slice(formulas ? 1 : 0).map((note) => h("li", withCodeSpans(note)));
  return [
    card("", h("div.toolbar", field("Find", search), field("Order", order)), results),
    formulas && h(formulas.shown.length > 2 ? "div.stack" : "div.grid", formulas.cards(listing.rules.length)),
    card("How to read them", h("ul", notes)),
  ];
}

function row({ version, address }, rule, formulas) {
  const hasSteps = version.size.trees > 1;
  const sides = hasSteps && Object.keys(rule.probabilities).join(" against ");
  const href = !hasSteps && `${address("overview")}?rule=${rule.id}`;
  const chips = rule.conditions.map(({ text }, i) => [i > 0 && h("span.and", " and "), h("span.chip", text)]);
  return [
    h(href ? "a.rule" : "span.rule", { href, title: href && "Show it in the tree" }, rule.id),
    [
      hasSteps && h("small", rule.step ? `Step ${rule.step}, ${sides}.` : `${sides}.`),
      h("div.conditions", chips.length ? chips : "Always"),
      rule.missing && h("small", rule.missing),
    ],
    formulas ? formulas.conclusion(rule) : h("b", rule.conclusion ?? outcomeText(version, rule)),
    [count(rule.support), bar(rule.share), h("small", percent(rule.share))],
  ];
}

/** For a version that an earlier release stored, whose rules have no `conclusion`. */
function outcomeText({ target }, { prediction, probabilities }) {
  const clause = (name, value, shares) =>
    shares ? `${name} is ${value} (${percent(shares[value])})` : `${name} is about ${Number(value.toPrecision(6))}`;
  if (!Array.isArray(target)) return clause(target, prediction, probabilities);
  return listed(target.map((name) => clause(name, prediction[name], probabilities?.[name])));
}

class Formulas {
  constructor(version, { rules, parts, outputs }) {
    const formulas = rules.map((rule) => rule.formula);
    const terms = [...parts, ...formulas].flatMap(({ terms }) => terms);
    const vectors = [...formulas.map(({ constant }) => constant), ...terms.map((term) => term.coefficients)];
    this.isPoints = version.task === "classification";
    // A class whose points are always 0 is left out.
    this.shown = [...outputs.keys()].filter((k) => !this.isPoints || vectors.some((vector) => vector[k]));
    Object.assign(this, { parts, outputs });
  }

  /** A rule's formula, and the mean outcome of its training rows. */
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
    const termLine = ({ coefficients, subject, span, stand_in: standIn }) => {
      const remarks = [span && `value held within ${span}`, standIn && `${standIn} if missing`].filter(Boolean);
      const remark = remarks.length > 0 && h("span.and", ` (${remarks.join("; ")})`);
      return h("div.term", h("b", added(coefficients[shown[0]])), ` × ${subject}`, remark);
    };
    const label = shown.length === 1 ? outputs[shown[0]] : String(prediction);
    const average = isPoints
      ? `${percent(probabilities[label])} were ${label}`
      : typeof prediction === "number" && `Average ${number(prediction)}`;
    return [shown.map(sum), formula.terms.map(termLine), average && h("small", average)];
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
