// The field for any setting of a fit, by its path. The form is made of these, and an error shows those that it names.

import { field } from "../components.js";
import { h } from "../dom.js";
import { choiceControl, linesControl, schemaControl } from "../schema-form.js";
import { labelOf } from "../words.js";
import { BY_NAME, choices, describedControl, kindOf } from "./controls.js";
import { bound, region } from "./draft.js";
import { keysOf, toggled, valueAt, withValue } from "./spec.js";

const TYPES = [
  ["number", "Number"],
  ["category", "Category"],
  ["ordinal", "Ordered category"],
  ["boolean", "Yes or no"],
  ["datetime", "Date or time"],
];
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

export const readingSettingsOf = (draft, name) =>
  (draft.columns.has(name) && READING_SETTINGS[draft.typeOf(name)]) || [];

function tickControl() {
  const element = h("input", { type: "checkbox" });
  return { element, show: (isOn) => (element.checked = isOn), read: () => element.checked };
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

function lossField(draft, path, label) {
  const get = () =>
    draft.get("quantile") ? "quantile" : draft.get("loss") === "squared" ? undefined : draft.get("loss");
  const set = (loss) =>
    draft.replace(
      withValue(withValue(draft.spec, ["loss"], loss), ["quantile"], loss === "quantile" ? 0.9 : undefined),
    );
  return field(label, bound(choices(...LOSSES), get, set), describedControl(draft, path).help);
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
