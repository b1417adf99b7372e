// A model's page if it has lines, and else its list of rules.

import { get, path } from "../api.js";
import { bar, card, empty, field, hint, link, numeric, scrolling, select, table, withCodeSpans } from "../components.js";
import { fill, h, moveFocus } from "../dom.js";
import { count, counted, listed, percent, withUnit } from "../format.js";
import { pageView } from "./page.js";

const PAGE_SIZE = 100;
const ORDERS = { "Rule number": () => 0, "Most rows first": (one, other) => other.support - one.support };

export async function rulesTab(model) {
  const { version, address } = model;
  if (version.size.trees > 1 && !(await model.pictures()).pictures.some(({ name }) => name === "tree")) {
    const text = `It combines ${counted(version.size.trees, "tree")}. Each of its predictions still comes with reasons.`;
    return empty("This model has no list of rules", text, link(address("what-if"), "Try a prediction"));
  }
  const search = h("input", { type: "search", placeholder: "Column, label or number" });
  if (version.size.lines) return pageWithSearch(model, await get(path`models/${version.ref}/page`), search);
  const listing = await get(path`models/${version.ref}/rules`);
  const parts = new Map(listing.parts.map(({ name, terms }) => [name, terms]));
  // A formula's columns stand in its parts, and not in the rule's own text.
  const termsOf = ({ formula }) => (formula?.parts ?? []).flatMap((name) => parts.get(name));
  const textOf = (rule) => [rule.text, rule.missing, ...termsOf(rule).map(({ text }) => text)].join("\n");
  const order = select(Object.keys(ORDERS), null, { onchange: () => show(PAGE_SIZE) });
  const results = h("div.stack");
  const show = (limit) => {
    const matches = found(listing.rules.toSorted(ORDERS[order.value]), search.value, textOf);
    const rows = matches.slice(0, limit).map((rule) => row(model, rule));
    const onclick = () => {
      show(limit + PAGE_SIZE);
      moveFocus(results.querySelector("tbody").rows[limit]);
    };
    const more = h("button", { onclick }, `Show more of the ${counted(matches.length, "rule")}`);
    const list = table("Rules", ["Rule", "If", "Then", numeric("Training rows")], rows);
    fill(results, rows.length ? list : nothingFound(version, search.value), matches.length > limit && h("div", more));
  };
  search.oninput = () => show(PAGE_SIZE);
  show(PAGE_SIZE);
  // With formulas, the first note explains the brackets in a rule's `text`, which this page does not show.
  const notes = listing.notes.slice(listing.rules[0].formula ? 1 : 0).map((note) => h("li", withCodeSpans(note)));
  return [
    card("", h("div.toolbar", field("Find", search), field("Order", order)), results),
    listing.parts.map(({ name, lines }) => card("", scrolling(`Part ${name}`, h("pre", lines.join("\n"))))),
    card("How to read them", h("ul", notes)),
  ];
}

/** A line holds for every rule, and a rule takes every line. So what matches only one kind keeps all of the other. */
function pageWithSearch(model, page, search) {
  const results = h("div.stack");
  const labelsOf = ({ groups, other_labels: others }) => [...groups.flatMap(({ labels }) => labels), ...others];
  search.oninput = () => {
    const rules = found(page.rules, search.value, ({ text }) => text);
    const isRule = rules[0]?.id === ruleNumber(search.value);
    const lines = isRule ? [] : found(page.lines, search.value, (line) => [line.feature, ...labelsOf(line)].join("\n"));
    const [someRules, someLines] = [rules.length ? rules : page.rules, lines.length ? lines : page.lines];
    const isFound = rules.length + lines.length > 0;
    fill(results, isFound ? pageView(model, page, someRules, someLines) : nothingFound(model.version, search.value));
  };
  search.oninput();
  return [h("div.toolbar", field("Find", search)), results];
}

const ruleNumber = (wanted) => Number(/^\s*(?:rule|#)?\s*(\d+)\s*$/i.exec(wanted)?.[1]);
const plainText = (text) => text.toLowerCase().replaceAll("≤", "<=").replaceAll("≥", ">=").replaceAll("−", "-").trim();

/** The rule with that number, if there is one, and else those that have the text. */
function found(items, wanted, textOf) {
  const numbered = items.filter(({ id }) => id === ruleNumber(wanted));
  return numbered.length ? numbered : items.filter((item) => plainText(textOf(item)).includes(plainText(wanted)));
}

function nothingFound({ columns, used_columns: used, size }, wanted) {
  const column = columns.find(({ name }) => plainText(name) === plainText(wanted))?.name;
  if (ruleNumber(wanted) >= 0) return hint(`There is no such rule. They run from 1 to ${size.leaves}.`);
  if (!column) return hint("No rule has that text. Try a column's name, a label or a rule's number.");
  return hint(used.includes(column) ? `No rule names ${column}, but the model reads it.` : `The model does not use ${column}.`);
}

function row({ version, address }, rule) {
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
    h("b", rule.conclusion ?? (rule.formula ? rule.text : outcomeText(version, rule))),
    [count(rule.support), bar(rule.share), h("small", percent(rule.share))],
  ];
}

/** For a version that an earlier release stored, whose rules have no `conclusion`. */
function outcomeText({ target, unit }, { prediction, probabilities }) {
  const clause = (name, value, shares) =>
    shares ? `${name} is ${value} (${percent(shares[value])})` : `${name} is about ${withUnit(Number(value.toPrecision(6)), unit, String)}`;
  if (!Array.isArray(target)) return clause(target, prediction, probabilities);
  return listed(target.map((name) => clause(name, prediction[name], probabilities?.[name])));
}
