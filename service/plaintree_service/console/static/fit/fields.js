// The field for any setting of a fit, by its path. The form is made of these, and an error shows those that it names.

import { field } from "../components.js";
import { h } from "../dom.js";
import { alternatives, choiceControl, linesControl, schemaControl, textControl, ticksControl } from "../schema-form.js";
import { labelOf } from "../words.js";
import { bound, region } from "./draft.js";
import { keysOf, newColumnsOf, toggled, valueAt, withValue } from "./spec.js";

const TYPES = [
  ["number", "Number"],
  ["category", "Category"],
  ["ordinal", "Ordered category"],
  ["boolean", "Yes or no"],
  ["datetime", "Date or time"],
];
export const TAKES = {
  count: "count",
  sum: "sum",
  mean: "mean",
  max: "greatest",
  last: "last",
  days_since: "days since the last",
};
const LOSSES = [
  [undefined, "The average"],
  ["absolute", "The median: half are above, half below"],
  ["quantile", "A quantile: a limit that most stay within"],
  ["poisson", "The average of a count (Poisson)"],
];
const READING_SETTINGS = {
  number: ["special", "decimal"],
  category: ["levels"],
  ordinal: ["levels"],
  datetime: ["date_order", "time_zone", "last_year", "special", "parts"],
};
const MOST_CLASSES_WITH_FIELDS = 5;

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

export const readingSettingsOf = (draft, name) =>
  (draft.columns.has(name) && READING_SETTINGS[draft.typeOf(name)]) || [];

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

function tickControl() {
  const element = h("input", { type: "checkbox" });
  return { element, show: (isOn) => (element.checked = isOn), read: () => element.checked };
}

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

const choices = (...pairs) => choiceControl(() => pairs);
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

const BY_NAME = ["columns", "history", "durations", "monotone", "use", "protected"];
const kindOf = (path) => (BY_NAME.includes(path[0]) ? path.toSpliced(1, 1) : path).join(".");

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

export const useTick = (draft, name) =>
  bound(
    tickControl(),
    () => draft.isTicked(name),
    (isOn) => draft.tick(name, isOn),
  );

/** A first guess at their order: by the mean of the numbers in each, so `under 20` comes before `20 to 29`. */
function labelsOf(draft, name) {
  const size = (label) => {
    const numbers = label.match(/(?<![\d.])-?\d+(?:\.\d+)?/g) ?? [-Infinity];
    return numbers.reduce((sum, number) => sum + Number(number), 0) / numbers.length;
  };
  return (draft.columns.get(name).labels ?? []).toSorted((a, b) => size(a) - size(b) || 0);
}

/** Until a type is chosen the service detects one, so choosing the detected type says something too. */
export function typeSelect(draft, name) {
  const stated = () => draft.get("columns", name, "type");
  const control = choiceControl(() => {
    const detected = TYPES.find(([type]) => !stated() && type === draft.columns.get(name).type);
    return [[undefined, detected ? `${detected[1]} (detected)` : "Detect it"], ...TYPES];
  });
  return bound(control, stated, async (type) => {
    const suiting = Object.entries(draft.get("columns", name) ?? {}).filter(([key]) =>
      READING_SETTINGS[type]?.includes(key),
    );
    draft.set(["columns", name], withValue(Object.fromEntries(suiting), ["type"], type));
    await draft.read();
    const levels = ["columns", name, "levels"];
    if (stated() === "ordinal" && !draft.get(...levels) && labelsOf(draft, name).length)
      draft.set(levels, labelsOf(draft, name));
  });
}

function levelsField(draft, path, label) {
  const name = path[1];
  const control = linesControl();
  // Labels alone would make it an ordered category.
  const set = (levels) =>
    draft.replace(withValue(withValue(draft.spec, path, levels), ["columns", name, "type"], draft.typeOf(name)));
  const listed = () => draft.get(...path) ?? [];
  const lacking = () => labelsOf(draft, name).filter((own) => !listed().map(String).includes(own));
  const add = (others) =>
    others.length > 0 &&
    h(
      "button.link",
      { type: "button", onclick: () => set([...listed(), ...others]) },
      `Add the labels that are not listed (${others.length})`,
    );
  const help =
    draft.typeOf(name) === "ordinal"
      ? "Every label, one a line. Put the lowest first."
      : "Every label, one a line, if one such as NA is no missing value.";
  return h(
    "div.stack.tight",
    field(
      label,
      bound(control, () => draft.get(...path), set),
      help,
    ),
    region("div", lacking, add),
  );
}

function protectedField(draft, [, name], label) {
  const set = (isOn) => draft.set(["protected"], toggled(draft.get("protected"), name, isOn));
  const tick = bound(tickControl(), () => Boolean(draft.get("protected")?.includes(name)), set);
  const help = "Such as sex or age. The model never uses it, and the report shows how each group fares.";
  return h("div.field", h("label.row", tick, label), h("small", help));
}

function directionField(draft, path, label) {
  const answer = () => {
    const positive = draft.get("positive") ?? draft.reading.positive;
    return positive == null ? "the prediction" : `the chance that ${draft.get("target")} is ${positive}`;
  };
  const element = tied(draft, path, describedControl(draft, path).control);
  return region("div", answer, (text) => field(label, element, `How ${text} may move as this column rises.`));
}

function costFields(draft, path, label) {
  const pairs = (classes) => [
    ...classes.flatMap((actual) => classes.filter((own) => own !== actual).map((predicted) => [actual, predicted])),
    ...keysOf(draft.spec.costs).flatMap((actual) => keysOf(draft.spec.costs[actual]).map((own) => [actual, own])),
  ];
  const costField = ([actual, predicted]) => {
    const control = schemaControl({ type: "number", minimum: 0, default: Number(actual !== predicted) });
    return field(
      `Cost of predicting ${predicted} when it is ${actual}`,
      tied(draft, [...path, actual, predicted], control),
    );
  };
  return region(
    "div.fields.wide",
    () => draft.reading.classes.map(String),
    (classes) =>
      classes.length > MOST_CLASSES_WITH_FIELDS
        ? plainField(draft, path, label)
        : [...new Map(pairs(classes).map((pair) => [JSON.stringify(pair), pair])).values()].map(costField),
  );
}

function algorithmField(draft, path, label) {
  const { algorithms } = draft.api;
  const control = choices(...algorithms.map((entry) => [entry.name, entry.name + (entry.default ? " (default)" : "")]));
  const set = (name) => {
    const { properties } = algorithms.find((entry) => entry.name === name).settings;
    const params = Object.entries(draft.spec.params ?? {}).filter(([key]) => key in properties);
    draft.replace(withValue({ ...draft.spec, algorithm: name }, ["params"], Object.fromEntries(params)));
  };
  return field(
    label,
    bound(control, () => draft.algorithm.name, set),
  );
}

function lossField(draft, _, label) {
  const get = () =>
    draft.get("quantile") ? "quantile" : draft.get("loss") === "squared" ? undefined : draft.get("loss");
  const set = (loss) =>
    draft.replace(
      withValue(withValue(draft.spec, ["loss"], loss), ["quantile"], loss === "quantile" ? 0.9 : undefined),
    );
  return field(label, bound(choices(...LOSSES), get, set), HELP.get("loss"));
}

const tied = (draft, path, control) =>
  bound(
    control,
    () => valueAt(draft.spec, path),
    (value) => draft.set(path, value),
  );

function plainField(draft, path, label) {
  const { control, help } = describedControl(draft, path);
  return field(label, tied(draft, path, control), help);
}

/** Those that are more than one control with one value. */
const FIELDS = new Map(
  Object.entries({
    use: (draft, [, name], label) => h("div.field", h("label.row", useTick(draft, name), label)),
    "columns.type": (draft, [, name], label) => field(label, typeSelect(draft, name)),
    "columns.levels": levelsField,
    protected: protectedField,
    monotone: directionField,
    costs: costFields,
    loss: lossField,
    algorithm: algorithmField,
  }),
);

/** Away from its column's row, a field `namesColumn`. A column's tick has the path `["use", name]`. */
export function settingField(draft, path, { namesColumn = false } = {}) {
  const label = labelOf(kindOf(path).split(".").at(-1));
  const make = FIELDS.get(kindOf(path)) ?? plainField;
  return make(draft, path, namesColumn && BY_NAME.includes(path[0]) ? `${label}: ${path[1]}` : label);
}
