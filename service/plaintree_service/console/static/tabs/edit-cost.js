// What the edits that made a version cost, against its parent.

import { get, path } from "../api.js";
import { card, hint, notice, numeric, table, warnings } from "../components.js";
import { h } from "../dom.js";
import { counted, metricsIn, percent } from "../format.js";
import { changesCard, difference } from "./changes.js";

const SHOWN = ["skill", "auc", "accuracy", "mae", "mean_cost"];
const EDIT_WARNINGS = ["edit_moves_average", "still_used", "edited"];
/** Of the parent's skill. */
const NOTABLE = 0.02;
const LEAST_SKILL = 0.01;

export async function editCost(model) {
  const { version } = model;
  const sides = await scoresOnTheSameRows(model);
  const notices = version.warnings.filter(({ code }) => EDIT_WARNINGS.includes(code));
  const unknown = "This version and its parent were not measured on the same rows. Compare them under Replace.";
  return h(
    "div.grid.top",
    card("What the edits cost", sides ? comparison(sides) : notice("caution", "Not known", unknown), warnings(notices)),
    h("div.stack", changesCard(model)),
  );
}

async function scoresOnTheSameRows({ version, versions }) {
  const { new_rows: paired, parent_metrics: before } = version.changes ?? {};
  if (paired) {
    const values = (scores) => Object.fromEntries(Object.entries(scores).map(([id, { value }]) => [id, value]));
    const { low, high } = paired.difference.skill ?? {};
    const mayBeChance = low <= 0 && high >= 0;
    return { rows: paired.rows, before: values(paired.before), after: values(paired.after), tops: [], mayBeChance };
  }
  const after = version.metrics;
  if (version.edit.dataset || !before?.rows || before.rows !== after.rows) return null;
  const refs = versions.some(({ ref }) => ref === version.parent) ? [version.parent, version.ref] : [];
  const [then, now] = await Promise.all(refs.map((ref) => get(path`models/${ref}/report`)));
  return { rows: after.rows, before, after, tops: then?.top_k.map((top, i) => [top, now.top_k[i]]) ?? [] };
}

function comparison({ rows, before, after, tops, mayBeChance }) {
  const row = (name, then, now, format) => [
    name,
    format(then),
    h("b", format(now)),
    difference(now - then, format, now),
  ];
  const scores = metricsIn(after)
    .filter(([id]) => SHOWN.includes(id))
    .map(([id, { name, meaning, format }]) => row([name, h("small", meaning)], before[id], after[id], format));
  const reviews = tops.map(([then, now]) =>
    row(`Cases caught by reviewing the top ${percent(now.share)}`, then.recall.value, now.recall.value, percent),
  );
  return [
    verdict(before.skill, after.skill),
    table("The cost", ["", ...["Before", "Now", "Change"].map(numeric)], [...reviews, ...scores]),
    hint(
      `Both on the same ${counted(rows, "row")}.`,
      mayBeChance && " The difference may be chance.",
      " Later rows may tell otherwise: compare the two on some, under Replace.",
    ),
  ];
}

function verdict(before, after) {
  if (!(before > LEAST_SKILL)) return null;
  const change = after / before - 1;
  const size = percent(Math.round(100 * Math.abs(change)) / 100);
  if (after <= 0) return notice("bad", "They cost everything", "The model is now no better than guessing.");
  if (change < -NOTABLE)
    return notice("caution", "Less accurate on these rows", `They give up ${size} of the model's lead over guessing.`);
  if (change > NOTABLE)
    return notice("good", "More accurate on these rows", `The model's lead over guessing grows by ${size}.`);
  return notice(
    "good",
    "They cost next to nothing",
    `The model's lead over guessing changes by under ${percent(NOTABLE)}.`,
  );
}
