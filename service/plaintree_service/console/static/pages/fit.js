// The form that starts a fit: what to predict, which columns to use, and the optional settings.

import { ApiError, get, getAll, path, send } from "../api.js";
import { card, failure, field, form, hint, notice, refresh, select, warnings } from "../components.js";
import { h } from "../dom.js";
import { columnsTable } from "../fit/columns.js";
import { Draft, updateAll } from "../fit/draft.js";
import { unendedRows } from "../fit/duration.js";
import { settingField } from "../fit/fields.js";
import { nameField, nameFrom } from "../fit/name.js";
import { newColumns, suggestedHistory } from "../fit/new-columns.js";
import { remediesOf } from "../fit/remedies.js";
import { folded, optionalSettings } from "../fit/settings.js";
import { carriedOver, newColumnsOf, requestOf, targetsOf, withoutCutoffs } from "../fit/spec.js";
import { targetField, targetFields, targetQuestions } from "../fit/target.js";
import { counted, listed } from "../format.js";

/** The query's `name` is that of an existing model, and `from` the version to start from: by default the last. */
export async function fitPage(id, query) {
  const [dataset, { algorithms }, { components }, versions] = await Promise.all([
    get(path`datasets/${id}`),
    get("algorithms"),
    get("openapi.json"),
    query.get("name") ? getAll("models", "models", { name: query.get("name") }) : [],
  ]);
  const fitted = versions.filter(({ spec }) => spec);
  const earlier = fitted.find(({ version }) => !query.has("from") || version === Number(query.get("from")));
  const start = carriedOver(
    earlier?.dataset === id ? earlier.spec : withoutCutoffs(earlier?.spec ?? {}),
    dataset.columns.map(({ name }) => name),
  );
  const storageKey = `plaintree-fit ${id} ${earlier?.ref ?? query.get("name") ?? ""}`;
  const saved = JSON.parse(sessionStorage.getItem(storageKey));
  const draft = new Draft(dataset, { algorithms, schemas: components.schemas }, saved?.spec ?? start.spec);
  const name = h("input", { value: saved?.name ?? query.get("name") ?? nameFrom(dataset.name) });

  const fit = async () => {
    const version = await send("POST", "fit", { ...requestOf(draft.spec), dataset: id, name: name.value, wait: 0 });
    // Back then leads to the settings that were sent.
    history.replaceState(null, "", path`#/new/${id}?name=${version.name}&from=${version.version}`);
    sessionStorage.removeItem(storageKey);
    location.hash = `#/models/${version.name}/${version.version}`;
  };
  const withRemedies = (error, title) => {
    const paths = remediesOf(draft, { detail: error.message, errors: error.errors });
    const box = failure(error, null, title);
    const fieldAt = (place) => targetField(draft, place) ?? settingField(draft, place, { namesColumn: true });
    const close = () => {
      box.remove();
      element.querySelector(".submit button").focus({ preventScroll: true });
    };
    box.append(h("div.fields", paths.map(fieldAt)), h("button", { type: "button", onclick: close }, "Close"));
    return box;
  };
  const content = [
    earlier?.error && withRemedies(new ApiError(earlier.error), `The fit of version ${earlier.version} failed`),
    steps(draft, nameField(name, dataset, query.get("name"))),
  ];
  const element = h("div.long-form", form(content, "Fit the model", fit, { showError: withRemedies }));
  // A browser cannot point at an invalid field that is folded away.
  element.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);

  const save = () => sessionStorage.setItem(storageKey, JSON.stringify({ name: name.value, spec: draft.spec }));
  name.addEventListener("input", save);
  draft.addEventListener("change", save);
  follow(draft, element);
  const startOver = () => {
    sessionStorage.removeItem(storageKey);
    refresh();
  };
  return [
    h("h1", dataset.name ?? "Unnamed table"),
    h(
      "p.lead",
      `${counted(dataset.n_rows, "row")} and ${counted(dataset.n_columns, "column")}. `,
      saved && ["The form is as you left it. ", h("button.link", { type: "button", onclick: startOver }, "Start over")],
    ),
    fitted.length > 0 && originPicker(id, fitted, earlier),
    start.lacking.length > 0 &&
      notice(
        "caution",
        "Columns are lacking",
        `The settings of ${earlier.ref} name ${listed(start.lacking)}, which this table does not have.`,
      ),
    earlier?.edits.length > 0 &&
      notice("caution", "Edits do not carry over", `${earlier.ref} was edited by hand, and a fit starts afresh.`),
    warnings(dataset.warnings),
    element,
  ];
}

/** Keeps the form in step with the draft, and with the service's reading of the table. */
function follow(draft, element) {
  let changes = 0;
  const update = async () => {
    const change = ++changes;
    element.setAttribute("aria-busy", "true");
    updateAll(element);
    await draft.read();
    if (change !== changes) return;
    updateAll(element);
    element.removeAttribute("aria-busy");
  };
  draft.addEventListener("change", update);
  update();
}

function originPicker(id, fitted, earlier) {
  const choices = [
    ...fitted.map(({ version }) => [version, `All the settings of version ${version}`]),
    [0, "The defaults"],
  ];
  const picker = select(choices, earlier?.version ?? 0);
  picker.onchange = () => (location.hash = path`#/new/${id}?name=${fitted[0].name}&from=${picker.value}`);
  return h("div.toolbar.origin", field("Start from", picker));
}

function steps(draft, name) {
  const nAdded = () => newColumnsOf(draft.spec).filter((own) => own !== targetsOf(draft.spec)[0]).length;
  const added = folded(
    "History and other new columns",
    () => (nAdded() ? [counted(nAdded(), "column")] : []),
    newColumns(draft),
  );
  const showAdded = () => {
    added.open = true;
    added.querySelector("summary").focus();
  };
  return [
    card("1. What to predict", h("div.fields", targetFields(draft), targetQuestions(draft), name), unendedRows(draft)),
    card(
      "2. Check the columns",
      hint(
        "Untick whatever would not be known yet at the moment of predicting. Under More, give a column a direction or special codes, or protect it.",
      ),
      columnsTable(draft),
      suggestedHistory(draft, showAdded),
      added,
    ),
    card(
      "3. Settings, if you wish",
      hint("The defaults give a short model, and test it on rows that it has not seen."),
      optionalSettings(draft),
    ),
  ];
}
