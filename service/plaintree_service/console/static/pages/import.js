// Importing a model that was made elsewhere.

import { get, json, path } from "../api.js";
import { card, checkbox, failure, field, form, hint } from "../components.js";
import { h } from "../dom.js";
import { linesOf } from "../format.js";
import { schemaForm } from "../schema-form.js";
import { tablePicker } from "../table-picker.js";

// In a fit, which most messages concern, `features` is another control.
const LABELS = { labels: "Classes", features: "New names for its columns", categories: "Categories" };
const RARE_OPTIONS = {
  categories: { type: "string", description: 'For columns that it takes as codes: {"plan": ["basic", "plus"]}.' },
  iterations: { type: "integer", minimum: 1, description: "For XGBoost, how many rounds to use." },
  missing: { type: "number", description: "For XGBoost, the number that stood for a missing value." },
};

export const importLink = (name) =>
  hint(
    "Have a LightGBM or XGBoost model? ",
    h("a", { href: name ? path`#/import?name=${name}` : "#/import" }, "Import it"),
    ".",
  );

function showError(error) {
  error.message = error.message.replace(/`(labels|features|categories)`/g, (_, name) => `“${LABELS[name]}”`);
  return failure(error);
}

export async function importPage(query) {
  const file = h("input", { type: "file", required: true });
  const name = h("input", { value: query.get("name"), required: true, spellcheck: "false" });
  const [target, positive] = [h("input"), h("input")];
  const [labels, features] = [h("textarea", { rows: 2 }), h("textarea", { rows: 2 })];
  const rare = schemaForm(RARE_OPTIONS);
  const rows = await tablePicker("Rows to measure it on", [["", "None"]], {
    help: "A model's file holds no scores. Rows with outcomes that it has not seen give it a report, and figures for drift.",
  });
  const promote = checkbox("Make it live, unless that would harm callers");
  const existing = h("p.hint", { role: "status" });
  const noteExisting = async () => {
    const asked = name.value;
    const { total } = /^\w[\w.-]*$/.test(asked) ? await get("models", { name: asked, limit: 1 }) : {};
    if (asked !== name.value) return;
    promote.hidden = !total;
    existing.textContent = total
      ? `It becomes a new version of ${asked}.`
      : "The first version of a model is live at once.";
  };
  name.onchange = noteExisting;
  await noteExisting();

  const submit = async () => {
    const lists = { labels: linesOf(labels.value), features: linesOf(features.value) };
    const texts = { target: target.value.trim(), positive: positive.value.trim() };
    const query = { ...texts, ...lists, ...rare.read(), dataset: rows.value, promote: promote.input.checked };
    const version = await json("POST", path`models/${name.value}/import`, { query, body: file.files[0] });
    location.hash = `#/models/${version.name}/${version.version}/overview`;
  };
  const content = [
    field(
      "The model's file",
      file,
      "What LightGBM's or XGBoost's `save_model` wrote, as text or JSON; or a Plaintree model document.",
    ),
    field("Name of the model", name),
    existing,
    h(
      "div.fields",
      field("Column to predict", target, "Its name in your tables, which the file does not hold."),
      field(LABELS.labels, labels, "One on each line, first the one that was 0 in training. By default 0, 1 and on."),
      field("Class to find", positive, "Of two, by default the one that means yes."),
    ),
    rows,
    h(
      "details",
      h("summary", "More options"),
      h("div.stack", field(LABELS.features, features, "One on each line, for all of them in order."), rare.element),
    ),
    promote,
  ];
  return h(
    "div.medium",
    h("h1", "Import a model"),
    h(
      "p.lead",
      "It gives the original's numbers with a reason for each, and can be compared with a model fitted here.",
    ),
    card("", form(content, "Import", submit, { showError })),
  );
}
