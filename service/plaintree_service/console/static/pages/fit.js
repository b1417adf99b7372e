import { get, path, send } from "../api.js";
import { fill, h } from "../dom.js";
import { counted } from "../format.js";
import { card, field, form, hint, select, warnings } from "../parts.js";
import { columnsForm } from "./columns.js";
import { settingsForm } from "./settings.js";

const NAME = "[A-Za-z0-9][A-Za-z0-9._\\-]{0,99}";
const TASKS = [
  ["", "Choose…"],
  ["regression", "Amounts, such as a number of days"],
  ["classification", "Codes for classes"],
];

const nameFrom = (fileName) =>
  (fileName ?? "").replace(/\.\w+$/, "").normalize("NFKD").replace(/\p{M}/gu, "").match(/[A-Za-z0-9]+/g)?.join("-").slice(0, 100) ?? "model";

export async function fitPage(id, query) {
  const [dataset, { algorithms }, { components }] = await Promise.all([get(path`datasets/${id}`), get("algorithms"), get("openapi.json")]);
  const columns = columnsForm(dataset);
  const settings = settingsForm(algorithms, components.schemas, dataset.columns.map((column) => column.name));
  const targets = targetsForm(dataset, columns.setTargets);
  const name = h("input", { required: true, pattern: NAME, value: query.get("name") ?? nameFrom(dataset.name) });
  const nameHelp = "Letters, digits, dots and dashes. An existing name gets a new version, which goes live only when you say so.";

  const fit = async () => {
    const order = { dataset: id, name: name.value, wait: 0, ...targets.read(), ...settings.read() };
    const taken = [order.target, order.weight, order.validation.group].flat();
    const version = await send("POST", "fit", { ...order, ...columns.read(taken) });
    location.hash = `#/models/${version.name}/${version.version}`;
  };
  const content = [
    card("1. What to predict", h("div.fields", targets.element, field("Name of the model", name, nameHelp))),
    card("2. Check the columns", hint("Untick whatever would not be known yet at the moment of predicting."), columns.element),
    card("3. Settings, if you wish", hint("The defaults give a short model, and test it on rows that it has not seen."), settings.element),
  ];
  const extent = `${counted(dataset.n_rows, "row")} and ${counted(dataset.n_columns, "column")}`;
  return [h("h1", dataset.name ?? "Unnamed table"), h("p.lead", extent), warnings(dataset.warnings), h("div.long-form", form(content, "Fit the model", fit))];
}

function targetsForm(dataset, onChange) {
  const choices = dataset.columns.filter((column) => column.type).map((column) => column.name);
  const pickers = h("div.stack");
  const task = select(TASKS, "", { required: true });
  const taskField = field("Its numbers are", task);
  const question = h("div");
  const chosen = () => [...new Set([...pickers.querySelectorAll("select")].map((picker) => picker.value).filter(Boolean))];
  const isAmbiguous = ({ name, type, distinct }) => chosen().includes(name) && type === "number" && distinct > 2 && distinct <= 10;
  const onchange = () => {
    onChange(chosen());
    fill(question, dataset.columns.some(isAmbiguous) && taskField);
  };
  const addPicker = (label, attributes) => {
    const picker = select([["", "Choose a column…"], ...choices], "", { onchange, ...attributes });
    pickers.append(field(label, picker));
    return picker;
  };
  addPicker("Column to predict", { required: true, "data-start": true });
  const another = h("button.link", { type: "button", onclick: () => addPicker("And also").focus() }, "Predict another column too");
  return {
    element: h("div.stack.tight", pickers, question, h("div", another)),
    read: () => ({ target: chosen().length > 1 ? chosen() : chosen()[0], task: task.isConnected ? task.value : undefined }),
  };
}
