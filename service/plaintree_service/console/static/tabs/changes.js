// How a version differs from the one that it was made from.

import { bullets, card, hint, notice, numeric, table, withCodeSpans } from "../components.js";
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
  withMinus,
} from "../format.js";

/** Those about the scores, the answers and the columns come first, and are no more than this. */
const OPEN_SENTENCES = 5;

export function changesCard(model) {
  const { version } = model;
  const { changes, edits, parent } = version;
  const heldBack = version.warnings.find(({ code }) => code === "not_promoted");
  const [first, rest] = [changes?.summary.slice(0, OPEN_SENTENCES), changes?.summary.slice(OPEN_SENTENCES) ?? []];
  const others = rest.length > 0 && h("details", h("summary", counted(rest.length, "further change")), bullets(rest));
  return [
    heldBack && notice("caution", "Held back", withCodeSpans(heldBack.message)),
    (changes || edits.length > 0) &&
      card(
        `What changed in version ${version.version}`,
        parent && hint(`${origin(version)} from its parent, `, parentLink(model, version), "."),
        edits.length > 0 && notice("plain", "Changed by hand", bullets(edits)),
        changes && [bullets(first), h("div", others, newRows(changes.new_rows), pageChanges(changes))],
      ),
  ];
}

export function parentLink({ versions, address }, { parent }) {
  const found = versions.find(({ ref }) => ref === parent);
  return found ? h("a", { href: address("overview", found) }, `version ${found.version}`) : `${parent} (deleted)`;
}

/** A format for the difference between two scores, of which one is `value`. */
function differenceFormat(format, value) {
  if (format === percent) return (share) => toScale(10)(100 * share);
  return format === number ? toScale(value / 10) : format;
}

export const difference = (gap, format, value) =>
  signed(gap, differenceFormat(format, value)) + (format === percent ? " % points" : "");

/** Two versions' scores on the same rows. `gaps` are `own` minus `other`. */
export function pairedScores(label, names, own, other, gaps) {
  const rows = metricsIn(gaps).map(([id, { name, format, meaning }]) => [
    [name, h("small", meaning)],
    format(own[id].value),
    format(other[id].value),
    [
      difference(gaps[id].value, format, own[id].value),
      h("small", interval(gaps[id], differenceFormat(format, own[id].value))),
    ],
  ]);
  const headings = [...names, "Difference, and its likely range"];
  return h("div.three-across", table(label, ["Score", ...headings.map(numeric)], rows));
}

function newRows(paired) {
  if (!paired) return null;
  const scores = pairedScores("Scores", ["This version", "Its parent"], paired.after, paired.before, paired.difference);
  return h("details", h("summary", `Both versions' scores on the same ${counted(paired.rows, "row")}`), scores);
}

function pageChanges({ rules, lines }) {
  const amounts = (texts) => listed(texts.map(withMinus));
  const entries = (line) =>
    line.length > 0 &&
    h(
      "span.entries",
      line.map((entry) => h("span.chip", `${entry.value}: ${amounts(entry.amounts)}`)),
    );
  const row = (name, change, before, after) => [name, sentenceCase(change), before, after];
  const rows = [
    ...rules.map(({ text, change, before, after }) => row(`Rule: ${text}`, change, amounts(before), amounts(after))),
    ...lines.map(({ feature, change, before, after }) => row(feature, change, entries(before), entries(after))),
  ];
  const changed = table("Changed rules and lines", ["Rule or line", "Change", "Before", "Now"], rows);
  return rows.length > 0 && h("details", h("summary", "Each rule and line, before and now"), changed);
}
