// The settings of a fit that have defaults. They follow from the list of algorithms and the OpenAPI document.

import { fill, h } from "../dom.js";
import { field, hint, select } from "../parts.js";
import { schemaForm } from "../schema-form.js";

const SET_ELSEWHERE =
  "name target task rows dataset features ignore columns algorithm params validation wait promote".split(" ");
const NAME_A_COLUMN = ["weight", "group", "time"];

export function settingsForm(algorithms, schemas, columnNames) {
  const withColumns = (properties) =>
    Object.fromEntries(
      Object.entries(properties)
        .filter(([name]) => !SET_ELSEWHERE.includes(name))
        .map(([name, of]) => [
          name,
          NAME_A_COLUMN.includes(name) ? { enum: columnNames, description: of.description } : of,
        ]),
    );
  const validation = schemaForm(withColumns(schemas.Validation.properties), schemas);
  const others = schemaForm(withColumns(schemas.FitRequest.properties), schemas);

  const usual = algorithms.find((of) => of.default).name;
  const algorithm = select(
    algorithms.map(({ name }) => [name, name === usual ? `${name} (default)` : name]),
    usual,
  );
  const ownSettings = h("div.stack");
  let params;
  algorithm.onchange = () => {
    const { summary, settings } = algorithms.find(({ name }) => name === algorithm.value);
    params = schemaForm(settings.properties, settings.$defs);
    fill(ownSettings, hint(summary), params.element);
  };
  algorithm.onchange();

  const section = (title, ...content) => h("details", h("summary", title), h("div.stack", content));
  const element = h(
    "div",
    section("Method", h("div.fields", field("Algorithm", algorithm)), ownSettings),
    section("Validation", validation.element),
    section("Weights, costs and more", others.element),
  );
  // A browser cannot point at an invalid field that is folded away.
  element.addEventListener("invalid", (event) => (event.target.closest("details").open = true), true);
  return {
    element,
    read: () => ({
      algorithm: algorithm.value,
      params: params.read(),
      validation: validation.read(),
      ...others.read(),
    }),
  };
}
