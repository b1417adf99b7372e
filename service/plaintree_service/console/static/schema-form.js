// Form fields from a JSON Schema, so that the console offers whatever the service takes.

import { ApiError } from "./api.js";
import { field, select } from "./components.js";
import { h } from "./dom.js";
import { sentenceCase } from "./format.js";

const NUMERIC = ["integer", "number"];
const SPELLINGS = new Map([
  [true, "yes"],
  [false, "no"],
  ["\t", "tab"],
]);

function alternatives(schema, definitions) {
  if (schema.$ref) return alternatives(definitions[schema.$ref.split("/").at(-1)], definitions);
  return (
    schema.anyOf?.flatMap((option) => alternatives(option, definitions)) ?? (schema.type === "null" ? [] : [schema])
  );
}

function choiceControl(choices, fallback) {
  const text = (choice) => SPELLINGS.get(choice) ?? String(choice);
  const options = choices.map((choice, position) => [position, text(choice)]);
  const element = select([["", fallback == null ? "Default" : `Default (${text(fallback)})`], ...options], "");
  return [element, () => choices[element.value]];
}

function control(name, schema, definitions) {
  const kinds = alternatives(schema, definitions);
  const choices = kinds.map(
    (kind) => kind.enum ?? (kind.type === "boolean" ? [true, false] : "const" in kind && [kind.const]),
  );
  if (choices.every(Boolean)) return choiceControl(choices.flat(), schema.default);
  const placeholder = schema.default == null ? null : JSON.stringify(schema.default);
  if (kinds.every((kind) => NUMERIC.includes(kind.type))) {
    const step = kinds.every((kind) => kind.type === "integer") ? 1 : "any";
    const element = h("input", { type: "number", step, placeholder, min: kinds[0].minimum, max: kinds[0].maximum });
    return [element, () => element.valueAsNumber];
  }
  const takesText = kinds.some((kind) => kind.type === "string" && !kind.enum && !("const" in kind));
  const element = h("input", { placeholder: placeholder ?? (takesText ? null : "JSON"), spellcheck: "false" });
  const read = () => {
    if (takesText || choices.flat().includes(element.value)) return element.value;
    try {
      return JSON.parse(element.value);
    } catch {
      throw new ApiError({ detail: `The setting \`${name}\` is not valid JSON. Correct it, or leave it empty.` });
    }
  };
  return [element, read];
}

/** `read` gives the fields that were filled in, so the service's own defaults apply to the others. */
export function schemaForm(properties, definitions = {}) {
  const controls = Object.entries(properties).map(([name, schema]) => [
    name,
    schema,
    ...control(name, schema, definitions),
  ]);
  const fields = controls.map(([name, schema, element]) => field(sentenceCase(name), element, schema.description));
  return {
    element: h("div.fields", fields),
    read: () =>
      Object.fromEntries(
        controls.filter(([, , element]) => element.value !== "").map(([name, , , read]) => [name, read()]),
      ),
  };
}
