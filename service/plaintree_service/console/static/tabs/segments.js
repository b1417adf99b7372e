// How the model does in each segment of a column, and what stands in for a protected one.

import { get, path, send } from "../api.js";
import {
  asyncView,
  badge,
  bar,
  bullets,
  card,
  empty,
  field,
  hint,
  link,
  numeric,
  select,
  table,
  warnings,
} from "../components.js";
import { fill, h } from "../dom.js";
import { percent, sentenceCase } from "../format.js";
import { ownRows, tablePicker } from "../table-picker.js";
import { ABOUT_COVERAGE } from "./coverage.js";
import { policiesFor } from "./policy.js";

const LIVE = "live";
const TO_BEST = "to best";

export async function segmentsTab({ version, address }) {
  const hasHeldOut = Boolean(version.dataset && version.metrics.rows);
  const sources = [
    ["", ownRows(version)],
    [LIVE, "Live rows that have an outcome"],
  ];
  const [rows, policies] = await Promise.all([
    tablePicker("Rows", sources, { version, withTraining: !hasHeldOut }),
    policiesFor(version),
  ]);
  const onchange = () => body.reload();
  const policy = select([["", "None"], ...policies.map(({ ref }) => ref)], "", { onchange });
  const column = select([], "", { onchange });
  let offered = null;
  const offerColumns = async () => {
    const source = rows.value;
    if (source === offered) return;
    const id = source || (hasHeldOut && version.dataset);
    const all =
      source === LIVE
        ? version.used_columns
        : id
          ? (await get(path`datasets/${id}`)).columns.map(({ name }) => name)
          : [];
    if (source !== rows.value) return;
    const names = all.filter((name) => ![version.target].flat().includes(name));
    const none = version.protected.length && source !== LIVE ? "The protected columns" : "Choose a column";
    const chosen = names.includes(column.value) ? column.value : "";
    fill(column, [...select([["", none], ...names]).options]).value = chosen;
    column.disabled = policy.disabled = !id;
    offered = source;
  };
  const measure = (by, policy) => {
    if (rows.value === LIVE) return get(path`models/${version.ref}/live-metrics`, { by, policy });
    if (!rows.value) return get(path`models/${version.ref}/report`, { by, policy });
    return send("POST", path`models/${version.ref}/evaluate`, { dataset: rows.value, by: by ? [by] : [], policy });
  };
  const body = asyncView(async () => {
    await offerColumns();
    const result = await measure(column.value, (!policy.disabled && policy.value) || null);
    const saidElsewhere = [...version.warnings.map(({ code }) => code), ...ABOUT_COVERAGE];
    const notices = result.warnings.filter(({ code }) => !saidElsewhere.includes(code));
    const cards = result.breakdowns.map((breakdown) => breakdownCard(breakdown, version));
    if (cards.length) return [warnings(notices), cards];
    if (rows.value === LIVE && column.value)
      return empty("No outcomes yet", "No logged row has an outcome.", link(address("drift"), "See Drift"));
    const text = column.disabled
      ? "This version keeps no rows of its own. Choose a table that has the outcomes."
      : "See whether the model does as well in each region, product or age. The column need not be one that it uses.";
    return [warnings(notices), empty(column.disabled ? "Choose a table" : "Choose a column", text)];
  }, "Measuring…");
  rows.onpick = body.reload;
  const underPolicy = policies.length > 0 && field("Under the policy", policy);
  return [
    card("", h("div.fields", field("Divide by", column), rows, underPolicy)),
    body,
    !version.protected.length &&
      hint(
        "No column is protected. Protect one when fitting, to keep it out of the model and see what stands in for it.",
      ),
  ];
}

function breakdownCard({ title, findings, tables, segments, column, stand_ins: standIns }, version) {
  const [main, ...bands] = tables.map(inCells);
  const printed = ({ caption, headings: [first, ...headings], rows }) => [
    hint(caption, version.unit && ` The unit is ${version.unit}.`),
    table(caption, [first, ...headings.map((text) => numeric(sentenceCase(text)))], rows),
  ];
  return card(
    title,
    bullets(findings),
    standIns?.length > 0 && standInTable(column, standIns),
    h("div.stack.segments", [withBars(main, segments), ...bands].map(printed)),
    hint(
      "A small segment does not count as the best, even where its figure is better.",
      version.protected.includes(column) && " A gap is a reason to look, and no legal verdict.",
    ),
  );
}

/** A printed table, with a figure's range and its ratio to the best beneath it. */
function inCells({ caption, headings, rows }) {
  const kept = [...headings.keys()].filter((i) => !i || headings[i] !== TO_BEST);
  const cell = (row, i) => {
    const [figure, range] = row[i].replaceAll(/(?<!e)-/g, "−").split(/ (?=\()/);
    const ratio = headings[i + 1] === TO_BEST && row[i + 1];
    const standing = ratio === "best" ? "the best" : ratio && `${ratio} the best`;
    return [figure, range && h("small", range), standing && h("small", standing)];
  };
  return {
    caption,
    headings: kept.map((i) => headings[i]),
    rows: rows.map((row) => kept.map((i) => (i ? cell(row, i) : row[i]))),
  };
}

/** The columns are the segment, its rows, the real figure and the predicted one, and then the others. */
function withBars({ caption, headings, rows }, segments) {
  const values = segments.map(({ actual, predicted }) => [actual?.value, predicted]);
  const known = values.flat().filter((value) => value != null);
  const [low, high] = [Math.min(0, ...known), Math.max(0, ...known)];
  /** From zero, which lies within the track if some values are negative. */
  const drawn = (value, tone) => {
    const track = bar(Math.abs(value) / (high - low || 1), tone);
    track.firstChild.style.marginLeft = `${(100 * (Math.min(0, value) - low)) / (high - low || 1)}%`;
    return value != null && track;
  };
  const row = ([label, [size], actual, predicted, ...rest], i) => [
    [label, h("small", size === "1" ? "1 row" : `${size} rows`)],
    actual.toSpliced(1, 0, drawn(values[i][0], "ink")),
    predicted.toSpliced(1, 0, drawn(values[i][1], "low")),
    ...rest,
  ];
  return { caption, headings: headings.toSpliced(1, 1), rows: rows.map(row) };
}

function standInTable(column, standIns) {
  const rows = standIns.map(({ feature, segment, strength }) => [
    [feature, " ", badge("Stands in", "caution")],
    `${column} is ${segment}`,
    [percent(strength), bar(strength, "high")],
  ]);
  return table(`Stand-ins for ${column}`, ["The model uses", "It tells whether", numeric("How much of it")], rows);
}
