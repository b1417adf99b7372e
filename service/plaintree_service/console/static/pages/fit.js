// The form that starts a fit: what to predict, which columns to use, and the optional settings.

import { get, path, send } from "../api.js";
import { badge, card, field, form, hint, numeric, select, table, warnings, withCodeSpans } from "../components.js";
import { fill, h } from "../dom.js";
import { count, counted, percent } from "../format.js";
import { schemaForm } from "../schema-form.js";

const NAME = "[A-Za-z0-9][A-Za-z0-9._\\-]{0,99}";

const nameFrom = (fileName) =>
  (fileName ?? "")
    .replace(/\.\w+$/, "")
    .normalize("NFKD")
    .replace(/\p{M}/gu, "")
    .match(/[A-Za-z0-9]+/g)
    ?.join("-")
    .slice(0, 100) ?? "model";

// No column has this name, since a header's outer spaces are dropped.
const DURATION = " duration";
const UNITS = ["minutes", "hours", "days"];
const TASKS = [
  ["", "Choose…"],
  ["regression", "Amounts, such as a number of days"],
  ["classification", "Codes for classes"],
];

// The service's own message tells a program to list the column in `features`.
const LEFT_OUT = {
  identifier: "Left out, since it looks like an identifier. Tick it to use it.",
  free_text: "Left out, since it looks like free text. Tick it to use it.",
};
const TYPES = [
  ["number", "Number"],
  ["category", "Category"],
  ["ordinal", "Ordered category"],
  ["boolean", "Yes or no"],
  ["datetime", "Date or time"],
];

const SET_ELSEWHERE =
  "name target task rows dataset features ignore columns algorithm params validation wait promote".split(" ");
const COLUMN_SETTINGS = ["weight", "group", "time"];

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
    const [target, chosen] = [targets.read(), settings.read()];
    const body = {
      dataset: id,
      name: name.value,
      wait: 0,
      ...target,
      ...chosen,
      durations: { ...chosen.durations, ...target.durations },
    };
    const taken = [...targets.columns(), body.weight, body.validation.group];
    const ticked = columns.read(taken);
    ticked.features?.push(...Object.keys(body.history ?? {}));
    const version = await send("POST", "fit", { ...body, ...ticked });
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

/** `onChange` is called with the target's columns. The form starts from the `earlier` request. */
function targetsForm(dataset, earlier, onChange) {
  const names = (test) => dataset.columns.filter(test).map(({ name }) => name);
  const dates = names(({ type }) => type === "datetime");
  const pickers = h("div.stack.tight");
  const questions = h("div.stack.tight");
  const task = select(TASKS, earlier.task, { required: true });
  const before = earlier.durations?.[earlier.target];
  const [start, end, unit] = [
    select(dates, before?.start),
    select(dates, before?.end ?? dates[1]),
    select(UNITS, before?.unit ?? "hours"),
  ];
  const taskField = field("Its numbers are", task);
  const durationFields = [
    field("From", start, "Known beforehand, such as the announced arrival."),
    field("To", end),
    field("In", unit),
  ];

  const picked = () => [...new Set([...pickers.querySelectorAll("select")].map(({ value }) => value).filter(Boolean))];
  const columns = () => picked().map((name) => (name === DURATION ? end.value : name));
  const isAmbiguous = ({ name, type, distinct }) =>
    picked().includes(name) && type === "number" && distinct > 2 && distinct <= 10;
  pickers.onchange = () => {
    fill(questions, picked().includes(DURATION) && durationFields, dataset.columns.some(isAmbiguous) && taskField);
    onChange(columns());
  };
  end.onchange = () => onChange(columns());

  const choices = [["", "Choose a column…"], ...names(({ type }) => type && type !== "datetime")];
  if (dates.length > 1) choices.push([DURATION, "The time between two dates…"]);
  const addPicker = (label, chosen, attributes) =>
    pickers.appendChild(field(label, select(choices, chosen, attributes))).querySelector("select");
  const [first, ...others] = before ? [DURATION] : [earlier.target].flat();
  addPicker("Column to predict", first, { required: true, "data-start": true });
  for (const name of others) addPicker("And also", name);
  pickers.onchange();
  const another = h(
    "button.link",
    { type: "button", onclick: () => addPicker("And also").focus() },
    "Predict another column too",
  );

  const read = () => {
    const duration = `${unit.value} from ${start.value} to ${end.value}`;
    const targets = picked().map((name) => (name === DURATION ? duration : name));
    return {
      target: targets.length > 1 ? targets : targets[0],
      task: task.isConnected ? task.value : undefined,
      durations: end.isConnected ? { [duration]: { start: start.value, end: end.value, unit: unit.value } } : {},
    };
  };
  return { element: h("div.stack.tight", pickers, questions, h("div", another)), columns, read };
}

function isTicked({ name, left_out: leftOut }, { features, ignore = [] }) {
  return features ? features.includes(name) : !leftOut && !ignore.includes(name);
}

function columnRow(column, dataset, earlier) {
  const { name, type } = column;
  const examples = [...new Set(dataset.preview.map((row) => row[name]).filter((cell) => cell != null))].map(String);
  const use = h("input", { type: "checkbox", checked: isTicked(column, earlier), "aria-label": `Use ${name}` });
  const role = h("span", { hidden: true }, badge("Predicted", "accent"));
  const levels = h("textarea", { hidden: true, rows: 3, "aria-label": `Labels of ${name}, lowest first, one a line` });
  const levelsHelp = h("small", { hidden: true }, "Every label, lowest first, one a line.");
  const kind = select(TYPES, type, { "aria-label": `Type of ${name}`, disabled: !type });
  levels.value = examples.join("\n");
  kind.onchange = () => (levels.hidden = levelsHelp.hidden = kind.value !== "ordinal");
  const remark = column.unreadable ?? LEFT_OUT[column.left_out_code] ?? column.left_out;
  return {
    column,
    use,
    setTarget(isTarget) {
      use.hidden = isTarget;
      role.hidden = !isTarget;
    },
    override: () =>
      type &&
      kind.value !== type && {
        type: kind.value,
        ...(!levels.hidden && { levels: levels.value.split("\n").filter(Boolean) }),
      },
    cells: [
      [name, remark && h(column.unreadable ? "small.wrong" : "small", withCodeSpans(remark))],
      [use, role],
      [kind, levels, levelsHelp],
      column.missing ? percent(column.missing / dataset.n_rows) : "",
      count(column.distinct),
      h("span.examples", examples.slice(0, 5).join(" · ")),
    ],
  };
}

/** `earlier` is the request of the version before, so that a column which it left out stays out. */
function columnsForm(dataset, earlier) {
  const rows = dataset.columns.map((column) => columnRow(column, dataset, earlier));
  const headings = ["Column", "Use", "Read as", numeric("Missing"), numeric("Distinct"), "First values"];
  const names = (chosen) => chosen.map((row) => row.column.name);
  const cells = rows.map((row) => row.cells);
  return {
    element: table("Columns", headings, cells),
    setTargets: (targets) => rows.forEach((row) => row.setTarget(targets.includes(row.column.name))),

    /** The fields of a fit. `taken` are the columns that have another role. */
    read(taken) {
      const free = rows.filter((row) => !taken.includes(row.column.name));
      const used = free.filter((row) => row.use.checked);
      const overrides = rows.filter((row) => row.override() && (row.use.checked || !free.includes(row)));
      const ignored = free.filter((row) => !row.use.checked && !row.column.left_out);
      return {
        // Only a list of features brings back a column that the service would leave out.
        ...(used.some((row) => row.column.left_out) ? { features: names(used) } : { ignore: names(ignored) }),
        columns: Object.fromEntries(overrides.map((row) => [row.column.name, row.override()])),
      };
    },
  };
}

/** Built from the list of algorithms and the OpenAPI document. */
function settingsForm(algorithms, schemas, columnNames) {
  const withColumns = (properties) =>
    Object.fromEntries(
      Object.entries(properties)
        .filter(([name]) => !SET_ELSEWHERE.includes(name))
        .map(([name, schema]) => [
          name,
          COLUMN_SETTINGS.includes(name) ? { enum: columnNames, description: schema.description } : schema,
        ]),
    );
  const validation = schemaForm(withColumns(schemas.Validation.properties), schemas);
  const others = schemaForm(withColumns(schemas.FitRequest.properties), schemas);

  const defaultName = algorithms.find((entry) => entry.default).name;
  const algorithm = select(
    algorithms.map(({ name }) => [name, name === defaultName ? `${name} (default)` : name]),
    defaultName,
  );
  const algorithmSettings = h("div.stack");
  let params;
  algorithm.onchange = () => {
    const { summary, settings } = algorithms.find(({ name }) => name === algorithm.value);
    params = schemaForm(settings.properties, settings.$defs);
    fill(algorithmSettings, hint(summary), params.element);
  };
  algorithm.onchange();

  const section = (title, ...content) => h("details", h("summary", title), h("div.stack", content));
  const element = h(
    "div",
    section("Method", h("div.fields", field("Algorithm", algorithm)), algorithmSettings),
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
