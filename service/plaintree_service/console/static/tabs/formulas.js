// A tree's formulas in the list of rules, with every digit that the model computes with.

import { h } from "../dom.js";
import { number, percent } from "../format.js";
import { card, numeric, table } from "../parts.js";

const exact = (value) => String(value).replace("-", "−");
const added = (value) => (value ? `${value < 0 ? "−" : "+"} ${Math.abs(value)}` : "");
const letter = (name) => h("span.letter", name);

export class Formulas {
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
