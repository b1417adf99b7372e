// How a version differs from the one that it was made from.

import { card, hint, notice, numeric, table, withCodeSpans } from "../components.js";
import { h } from "../dom.js";
import {
  counted,
  interval,
  listed,
  metricsIn,
  number,
  origin,
  percent,
  sentenceCase,
  signed,
  toScale,
} from "../format.js";

export function changesCard(model) {
  const { version } = model;
  const { changes, edits, parent } = version;
  const heldBack = version.warnings.find(({ code }) => code === "not_promoted");
  const sentences = (texts) =>
    h(
      "ul",
      texts.map((text) => h("li", withCodeSpans(text))),
    );
  return [
    heldBack && notice("caution", "Held back", withCodeSpans(heldBack.message)),
    (changes || edits.length > 0) &&
      card(
        `What changed in version ${version.version}`,
        parent && hint(`${origin(version)} from its parent, `, parentLink(model, version), "."),
        edits.length > 0 && notice("plain", "Changed by hand", sentences(edits)),
        changes && [sentences(changes.summary), newRows(changes.new_rows), pageChanges(changes)],
      ),
  ];
}

export function parentLink({ versions, address }, { parent }) {
  const found = versions.find(({ ref }) => ref === parent);
  return found ? h("a", { href: address("overview", found) }, `version ${found.version}`) : `${parent} (deleted)`;
}

/** Two versions' scores on the same rows. `difference` is `own` minus `other`. */
export function pairedScores(label, names, own, other, difference) {
  const points = (share) => `${toScale(10)(100 * share)} points`;
  const gap = (estimate, format) => [signed(estimate.value, format), h("small", interval(estimate, format))];
  const rows = metricsIn(difference).map(([id, { name, format, meaning }]) => [
    [name, h("small", meaning)],
    format(own[id].value),
    format(other[id].value),
    gap(difference[id], format === percent ? points : format === number ? toScale(own[id].value / 10) : format),
  ]);
  return table(label, ["Score", ...names.map(numeric), numeric("Difference, with its 95% interval")], rows);
}

function newRows(paired) {
  if (!paired) return null;
  const scores = pairedScores("Scores", ["This version", "Its parent"], paired.after, paired.before, paired.difference);
  return h("details", h("summary", `Both versions' scores on the same ${counted(paired.rows, "row")}`), scores);
}

function pageChanges({ rules, lines }) {
  const entries = (line) =>
    line.length > 0 &&
    h(
      "span.entries",
      line.map(({ value, amounts }) => h("span.chip", `${value}: ${listed(amounts)}`)),
    );
  const row = (name, change, before, after) => [name, sentenceCase(change), before, after];
  const rows = [
    ...rules.map(({ text, change, before, after }) => row(`Rule: ${text}`, change, listed(before), listed(after))),
    ...lines.map(({ feature, change, before, after }) => row(feature, change, entries(before), entries(after))),
  ];
  const changed = table("Changed rules and lines", ["Rule or line", "Change", "Before", "Now"], rows);
  return rows.length > 0 && h("details", h("summary", "Each rule and line, before and now"), changed);
}
