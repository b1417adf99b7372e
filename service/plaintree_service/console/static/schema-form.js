// Form controls from a JSON Schema, so that the console offers whatever the service takes.
// A control has an `element`, can `show` a value, and can `read` one: undefined while it is empty.

import { ApiError } from "./api.js";
import { checkbox, field } from "./components.js";
import { fill, h } from "./dom.js";
import { labelOf, valueText } from "./words.js";

const NUMERIC = ["integer", "number"];

export function alternatives(schema, definitions) {
  if (schema.$ref) return alternatives(definitions[schema.$ref.split("/").at(-1)], definitions);
  return (
    schema.anyOf?.flatMap((option) => alternatives(option, definitions)) ?? (schema.type === "null" ? [] : [schema])
  );
}

/** `choices` gives pairs of a value and its text. A value that is not among them is shown all the same. */
export function choiceControl(choices, strayText = valueText) {
  const element = h("select");
  let offered = [];
  const show = (value) => {
    const isIt = ([choice]) => String(choice ?? "") === String(value ?? "");
    const wanted = choices();
    const all = value == null || wanted.some(isIt) ? wanted : [...wanted, [value, strayText(value)]];
    const option = ([choice, text]) => h("option", { value: String(choice ?? "") }, text);
    if (JSON.stringify(all) !== JSON.stringify(offered)) fill(element, (offered = all).map(option));
    element.selectedIndex = Math.max(all.findIndex(isIt), 0);
  };
  return { element, show, read: () => offered[element.selectedIndex][0] };
}

export function textControl(element, parse = (text) => text, format = String) {
  return {
    element,
    show: (value) => (element.value = value == null ? "" : format(value)),
    read: () => (element.value.trim() === "" ? undefined : parse(element.value)),
  };
}

/** A list of texts, one a line. */
export function linesControl() {
  const lines = (text) => text.split("\n").filter((line) => line.trim());
  return textControl(h("textarea", { rows: 6 }), lines, (list) => list.join("\n"));
}

/** A list of some of these texts. */
export function ticksControl(texts, label) {
  const boxes = texts.map((text) => checkbox(text));
  const ticked = () => texts.filter((_, i) => boxes[i].input.checked);
  return {
    element: h("div.row", { role: "group", "aria-label": label }, boxes),
    show: (list = []) => boxes.forEach(({ input }, i) => (input.checked = list.map(String).includes(texts[i]))),
    read: () => (ticked().length ? ticked() : undefined),
  };
}

export function schemaControl(schema, definitions) {
  const kinds = alternatives(schema, definitions);
  const choices = kinds.map(
    (kind) => kind.enum ?? (kind.type === "boolean" ? [true, false] : "const" in kind && [kind.const]),
  );
  if (choices.every(Boolean)) {
    const blank = schema.default == null ? "Default" : `Default (${valueText(schema.default)})`;
    return choiceControl(() => [[undefined, blank], ...choices.flat().map((choice) => [choice, valueText(choice)])]);
  }
  const placeholder = schema.default == null ? null : JSON.stringify(schema.default);
  if (kinds.every((kind) => NUMERIC.includes(kind.type))) {
    const step = kinds.every((kind) => kind.type === "integer") ? 1 : "any";
    const bounds = { min: kinds[0].minimum ?? kinds[0].exclusiveMinimum, max: kinds[0].maximum };
    return textControl(h("input", { type: "number", step, placeholder, ...bounds }), Number);
  }
  const takesText = kinds.some((kind) => kind.type === "string" && !kind.enum && !("const" in kind));
  const element = h("input", { placeholder: placeholder ?? (takesText ? null : "JSON"), spellcheck: "false" });
  const parse = (text) => {
    if (takesText || choices.flat().includes(text)) return text;
    try {
      return JSON.parse(text);
    } catch {
      throw new ApiError({ detail: "This is not valid JSON. Correct it, or leave it empty." });
    }
  };
  return textControl(element, parse, (value) => (typeof value === "string" ? value : JSON.stringify(value)));
}

/** `read` gives the fields that were filled in, so the service's own defaults apply to the others. */
export function schemaForm(properties, definitions = {}) {
  const controls = Object.entries(properties).map(([name, schema]) => [name, schemaControl(schema, definitions)]);
  for (const [, control] of controls) control.show();
  const fields = controls.map(([name, { element }]) => field(labelOf(name), element, properties[name].description));
  const values = () => controls.map(([name, control]) => [name, control.read()]);
  return {
    element: h("div.fields", fields),
    read: () => Object.fromEntries(values().filter(([, value]) => value !== undefined)),
  };
}
