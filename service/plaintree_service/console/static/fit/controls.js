// The control for a setting of a fit, with its label and help: from its schema, unless it needs a better one.

import { h } from "../dom.js";
import { alternatives, choiceControl, schemaControl, textControl, ticksControl } from "../schema-form.js";
import { labelOf } from "../words.js";
import { newColumnsOf } from "./spec.js";

export const TAKES = {
  count: "count",
  sum: "sum",
  mean: "mean",
  max: "greatest",
  last: "last",
  days_since: "days since the last",
};

// In place of the API's descriptions, which are written for programs.
const HELP = new Map(
  Object.entries({
    task: "Whether the numbers stand for classes, or measure something.",
    positive: "Scores, directions and policies are about the chance of this class.",
    loss: "The median suits delays, where a few long ones would pull up the average.",
    quantile: "With 0.9, 9 rows in 10 stay at or below the prediction.",
    extreme_targets: "Such as −999: refuse the table, omit those rows, or keep them because they are real.",
    weight: "A column that says how much each row matters. Rows of weight 0 are left out.",
    "validation.auto_group": "Whether an identifier that repeats becomes the group, if none is chosen.",
    "columns.date_order": "Whether 04/07/2024 is 4 July or 7 April.",
    "columns.decimal": "Whether 8,481 is a little over 8, or over 8 thousand.",
    "columns.special": "Values that are no amounts or real dates, such as -9, -8. Each stands apart, like a label.",
    "columns.parts": "What the model may use of the date. With no tick, it chooses.",
    "history.by": "Whom a row is about, such as a card or a vessel. With none, all rows count.",
    "history.of": "What to summarise. A count, and the days since, need none.",
    "history.equals": "To count one label, such as declined, as 1 and any other as 0.",
    "history.window": "How many days to look back. By default, all.",
    "history.known_after": "The days until a row's value is known, such as until fraud is reported.",
    "history.take": "With no earlier rows, a count or a sum is 0, and the others are missing.",
    "durations.start": "Known beforehand, such as the announced arrival.",
    "durations.end": "Known later, such as the actual arrival.",
  }),
);

/** The schemas of the settings under a path, by name. */
export function settingsUnder(draft, path) {
  if (path[0] === "params") return draft.algorithm.settings.properties;
  const objectOf = (schema) => alternatives(schema, draft.api.schemas)[0];
  const step = (schema, key) => objectOf(schema.properties?.[key] ?? schema.additionalProperties);
  return path.reduce(step, draft.api.schemas.FitRequest).properties;
}

export const columnControl = (draft, blank, suits = () => true, withNew = false) =>
  choiceControl(
    () => [
      [undefined, blank],
      ...[...draft.headers, ...(withNew ? newColumnsOf(draft.spec) : [])]
        .filter((name) => suits(draft.typeOf(name), name))
        .map((name) => [name, name]),
    ],
    (name) => (draft.names.includes(name) ? name : `${name} (not in this table)`),
  );

function codesControl(draft, [, name]) {
  const isDate = draft.typeOf(name) === "datetime";
  const parse = (text) => {
    const codes = text.replaceAll("−", "-").match(/[^\s,;[\]]+/g) ?? [];
    if (/^none$/i.test(codes.join())) return [];
    if (codes.every((code) => (isDate ? /^\d{4}-\d\d-\d\d$/.test(code) : Number.isFinite(Number(code))))) {
      return isDate ? codes : codes.map(Number);
    }
    throw new Error(`List ${isDate ? "days such as 9999-12-31" : "numbers"}, with commas between them, or type none.`);
  };
  return textControl(h("input", { spellcheck: "false" }), parse, (codes) => codes.join(", ") || "none");
}

export const choices = (...pairs) => choiceControl(() => pairs);
const isDate = (type) => type === "datetime";
const isTime = (type) => ["datetime", "number", "ordinal"].includes(type);

/** Where the schema alone would make a poor control. A key is a path without the name of the column. */
const CONTROLS = new Map(
  Object.entries({
    task: () =>
      choices(
        [undefined, "Detect it"],
        ["classification", "Classes (classification)"],
        ["regression", "Amounts (regression)"],
      ),
    positive: (draft) =>
      choiceControl(() => {
        const { classes, positive } = draft.reading;
        const blank = positive == null ? "None chosen" : `${positive} (detected)`;
        return [[undefined, blank], ...classes.map((label) => [label, String(label)])];
      }, String),
    quantile: () =>
      textControl(h("input", { type: "number", required: true, min: 0.001, max: 0.999, step: "any" }), Number),
    weight: (draft) => columnControl(draft, "None", (type) => type === "number"),
    "validation.group": (draft) => columnControl(draft, "Default"),
    "validation.time": (draft) => columnControl(draft, "Default", isTime),
    monotone: () => choices([undefined, "Either way"], ["increasing", "Only up"], ["decreasing", "Only down"]),
    "columns.decimal": () =>
      choices([undefined, "Detect it"], [".", "Point, as in 1,234.5"], [",", "Comma, as in 1.234,5"]),
    "columns.date_order": () => choices([undefined, "Detect it"], ["dmy", "Day first"], ["mdy", "Month first"]),
    "columns.special": codesControl,
    "columns.parts": () => ticksControl(["hour", "weekday", "month", "date"], labelOf("parts")),
    "durations.start": (draft) => columnControl(draft, "Choose a date…", isDate),
    "durations.end": (draft) => columnControl(draft, "Choose a date…", isDate),
    "history.by": (draft) => columnControl(draft, "None"),
    "history.time": (draft) => columnControl(draft, "Choose a column…", isTime),
    "history.take": () => choices([undefined, "Choose…"], ...Object.entries(TAKES)),
    "history.of": (draft) =>
      columnControl(draft, "None", (type, name) => !isDate(type) && !draft.get("history", name), true),
  }),
);

export const BY_NAME = ["columns", "history", "durations", "monotone", "use", "protected"];
export const kindOf = (path) => (BY_NAME.includes(path[0]) ? path.toSpliced(1, 1) : path).join(".");

/** The control of the setting at this path, tied to nothing yet, with its label and help. */
export function describedControl(draft, path) {
  const [kind, setting] = [kindOf(path), path[0] === "monotone" ? path[0] : path.at(-1)];
  const schema = settingsUnder(draft, path[0] === "monotone" ? [] : path.slice(0, -1))[setting];
  const definitions = path[0] === "params" ? draft.algorithm.settings.$defs : draft.api.schemas;
  // The OpenAPI document gives a default at the end of the description, where generated clients do not copy it.
  const [, description, fallback] = (schema.description ?? "").match(/^(.*?) ?(?:Default: `(.+)`\.)?$/s);
  const withDefault = fallback ? { ...schema, default: JSON.parse(fallback) } : schema;
  const control = CONTROLS.get(kind)?.(draft, path) ?? schemaControl(withDefault, definitions);
  return { control, label: labelOf(setting), help: HELP.get(kind) ?? description };
}
