import { get, path, send } from "../api.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { card, field, form, hint, warnings } from "../parts.js";
import { columnsForm } from "./columns.js";
import { settingsForm } from "./settings.js";
import { targetsForm } from "./targets.js";

const NAME = "[A-Za-z0-9][A-Za-z0-9._\\-]{0,99}";

const nameFrom = (fileName) =>
  (fileName ?? "")
    .replace(/\.\w+$/, "")
    .normalize("NFKD")
    .replace(/\p{M}/gu, "")
    .match(/[A-Za-z0-9]+/g)
    ?.join("-")
    .slice(0, 100) ?? "model";

export async function fitPage(id, query) {
  const [dataset, { algorithms }, { components }] = await Promise.all([
    get(path`datasets/${id}`),
    get("algorithms"),
    get("openapi.json"),
  ]);
  const { models } = query.has("name") ? await get("models", { name: query.get("name"), limit: 1 }) : { models: [] };
  const earlier = models[0]?.spec ?? {};
  const columns = columnsForm(dataset, earlier);
  const settings = settingsForm(
    algorithms,
    components.schemas,
    dataset.columns.map((column) => column.name),
  );
  const targets = targetsForm(dataset, earlier, columns.setTargets);
  const name = h("input", { required: true, pattern: NAME, value: query.get("name") ?? nameFrom(dataset.name) });
  const nameHelp =
    "Letters, digits, dots and dashes. An existing name gets a new version, which goes live only when you say so.";

  const fit = async () => {
    const [aim, chosen] = [targets.read(), settings.read()];
    const order = {
      dataset: id,
      name: name.value,
      wait: 0,
      ...aim,
      ...chosen,
      durations: { ...chosen.durations, ...aim.durations },
    };
    const taken = [...targets.columns(), order.weight, order.validation.group];
    const version = await send("POST", "fit", { ...order, ...columns.read(taken) });
    location.hash = `#/models/${version.name}/${version.version}`;
  };
  const content = [
    card("1. What to predict", h("div.fields", targets.element, field("Name of the model", name, nameHelp))),
    card(
      "2. Check the columns",
      hint("Untick whatever would not be known yet at the moment of predicting."),
      columns.element,
    ),
    card(
      "3. Settings, if you wish",
      hint("The defaults give a short model, and test it on rows that it has not seen."),
      settings.element,
    ),
  ];
  const extent = `${counted(dataset.n_rows, "row")} and ${counted(dataset.n_columns, "column")}.`;
  const origin =
    earlier.target && ` The target and the ticks are those of ${models[0].ref}; the other settings start afresh.`;
  return [
    h("h1", dataset.name ?? "Unnamed table"),
    h("p.lead", extent, origin),
    warnings(dataset.warnings),
    h("div.long-form", form(content, "Fit the model", fit)),
  ];
}
