// How the model does in each segment of a column, and what stands in for a protected one.

import { get, getAll, path, send } from "../api.js";
import {
  asyncView,
  badge,
  bar,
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
import { tablePicker } from "../table-picker.js";
import { takesPolicies } from "./policy.js";

const LIVE = "live";

export async function segmentsTab({ version, address }) {
  const hasHeldOut = Boolean(version.dataset && version.metrics.rows);
  const sources = [
    ["", version.metrics.rows ? "The rows that its fit held out" : "Its training rows"],
    [LIVE, "Live rows that have an outcome"],
  ];
  const [rows, policies] = await Promise.all([
    tablePicker("Rows", sources, { version, withTraining: !hasHeldOut }),
    takesPolicies(version) ? getAll("policies", "policies") : [],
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
    const notices = result.warnings.filter(({ code }) => !version.warnings.some((own) => own.code === code));
    if (result.breakdowns.length) return [warnings(notices), result.breakdowns.map(breakdownCard)];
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

function breakdownCard({ title, findings, tables, segments, column, stand_ins: standIns }) {
  const [main, ...bands] = tables;
  const printed = ({ caption, headings, rows }) => [
    hint(caption),
    table(caption, [headings[0], ...headings.slice(1).map((text) => numeric(sentenceCase(text)))], rows),
  ];
  return card(
    title,
    h(
      "ul",
      findings.map((text) => h("li", text)),
    ),
    standIns?.length > 0 && standInTable(column, standIns),
    h("div.stack.segments", [withBars(main, segments), ...bands].map(printed)),
    hint(
      "“To best” sets a segment against the one that is treated best. A gap is a reason to look, and no legal verdict.",
    ),
  );
}

/** The columns are the segment, its rows, the real figure and the predicted one, and then the others. */
function withBars({ caption, headings, rows }, segments) {
  const values = segments.map(({ actual, predicted }) => [actual?.value, predicted]);
  const known = values.flat().filter((value) => value != null);
  const drawn = (value, tone) =>
    value != null && Math.min(...known) >= 0 && bar(value / (Math.max(...known) || 1), tone);
  const row = ([label, size, actual, predicted, ...rest], i) => [
    [label, h("small", `${size} rows`)],
    [actual, drawn(values[i][0], "ink")],
    [predicted, drawn(values[i][1], "low")],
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
