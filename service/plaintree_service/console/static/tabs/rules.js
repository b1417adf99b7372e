// A model's page if it has lines, and else its list of rules.

import { get, path } from "../api.js";
import { bar, card, empty, field, hint, link, numeric, scrolling, select, table, withCodeSpans } from "../components.js";
import { fill, h } from "../dom.js";
import { count, counted, listed, percent } from "../format.js";
import { pageView } from "./page.js";

const PAGE_SIZE = 100;
const ORDERS = { "Rule number": () => 0, "Most rows first": (one, other) => other.support - one.support };

export async function rulesTab(model) {
  const { version, address } = model;
  if (version.size.trees > 1 && !(await model.pictures()).pictures.some(({ name }) => name === "tree")) {
    const text = `It combines ${counted(version.size.trees, "tree")}. Each of its predictions still comes with reasons.`;
    return empty("This model has no list of rules", text, link(address("what-if"), "Try a prediction"));
  }
  if (version.size.lines) return pageView(model, await get(path`models/${version.ref}/page`));
  const listing = await get(path`models/${version.ref}/rules`);
  const search = h("input", { type: "search", oninput: () => show(PAGE_SIZE) });
  const order = select(Object.keys(ORDERS), null, { onchange: () => show(PAGE_SIZE) });
  const results = h("div.stack");
  const show = (limit) => {
    const wanted = search.value.trim().toLowerCase();
    const matches = listing.rules.filter(({ text }) => text.toLowerCase().includes(wanted)).sort(ORDERS[order.value]);
    const rows = matches.slice(0, limit).map((rule) => row(model, rule));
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
  const notes = listing.notes.slice(listing.rules[0].formula ? 1 : 0).map((note) => h("li", withCodeSpans(note)));
  return [
    card("", h("div.toolbar", field("Find", search), field("Order", order)), results),
    listing.parts.map(({ name, lines }) => card("", scrolling(`Part ${name}`, h("pre", lines.join("\n"))))),
    card("How to read them", h("ul", notes)),
  ];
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
function outcomeText({ target }, { prediction, probabilities }) {
  const clause = (name, value, shares) =>
    shares ? `${name} is ${value} (${percent(shares[value])})` : `${name} is about ${Number(value.toPrecision(6))}`;
  if (!Array.isArray(target)) return clause(target, prediction, probabilities);
  return listed(target.map((name) => clause(name, prediction[name], probabilities?.[name])));
}
