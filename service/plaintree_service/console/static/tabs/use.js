// A scored file, the exports, and how a program asks.

import { ApiError, get, key, path, request } from "../api.js";
import { action, card, checkbox, field, hint, notice, numeric, select, table, warnings } from "../components.js";
import { fill, h, newId, saveAs } from "../dom.js";
import { fileForm, fileUpload } from "../files.js";
import { count, counted, listed } from "../format.js";
import { adviseAbsentAsMissing, labelOf } from "../words.js";
import { fieldsOf, newestOfEach, policiesFor } from "./policy.js";

const INTERVAL = 0.8;

export async function useTab({ version }) {
  const [schema, policies, dataset] = await Promise.all([
    get(path`models/${version.ref}/schema`),
    policiesFor(version),
    version.dataset && get(path`datasets/${version.dataset}`),
  ]);
  const newest = newestOfEach(policies);
  const policyPicker = () => select([["", "None"], ...newest.map(({ ref }) => ref)], "");
  return [
    h("div.grid", scoring(version, schema, policyPicker(), newest), downloads(version, dataset, policyPicker())),
    calling(version),
  ];
}

const policyField = (label, picker) => picker.length > 1 && field(label, picker);

function scoring(version, schema, policy, policies) {
  const skip = checkbox("Mark rows that cannot be read, and score the rest");
  const absent = checkbox(labelOf("absent_as_missing"));
  const monitor = checkbox("Count these rows as live traffic, for drift, the log and the shadow");
  const interval = version.interval_columns && checkbox("Add the range that holds 8 times in 10");
  const times = schema.$defs?.times && checkbox("Add the answers as dates and times");
  const derived = Object.keys(version.history);
  const history = derived.length > 0 && checkbox(labelOf("own_history"), true);
  const score = async (file, read, onProgress) => {
    const [, stem, ending = ""] = file.name.match(/^(.*?)(\.\w+)?$/s);
    const format = /^\.xls[xm]$/i.test(ending) ? "xlsx" : "csv";
    const name = `${stem}-scored${/^\.(tsv|txt)$/i.test(ending) ? ending : `.${format}`}`;
    const options = {
      read,
      format,
      on_error: skip.input.checked ? "skip" : "fail",
      absent_as_missing: absent.input.checked,
      monitor: monitor.input.checked,
      policy: policy.value || undefined,
      interval: interval?.input.checked ? INTERVAL : undefined,
      times: times?.input.checked,
      own_history: history && history.input.checked,
    };
    let counts, notices;
    const onHeaders = (header) => {
      [counts, notices] = [JSON.parse(header("Plaintree-Counts")), JSON.parse(header("Plaintree-Warnings") ?? "[]")];
    };
    const body = fileForm(file, options, { model: version.ref });
    saveAs(name, await request("POST", "predict/file", { body, onProgress, onHeaders }).catch(adviseAbsentAsMissing));
    return [outcome(counts, name), warnings(notices)];
  };
  const needs = hint();
  const showNeeds = () => {
    const used = interval?.input.checked ? version.interval_columns : version.used_columns;
    const decisive = fieldsOf(policies.find(({ ref }) => ref === policy.value)?.policy);
    const required = [...used, ...decisive, ...(times?.input.checked ? schema.$defs.times.required : [])];
    const sources = ({ by, time, of }) => [by, time, of].filter(Boolean);
    const own = (name) => (derived.includes(name) && history.input.checked ? sources(version.history[name]) : name);
    const names = [...new Set(required.flatMap(own))];
    fill(
      needs,
      "Each row comes back with its prediction and reason.",
      names.length > 0 && ` The file needs ${listed(names)}.`,
    );
  };
  showNeeds();
  policy.onchange = showNeeds;
  return card(
    "Score a file",
    needs,
    policyField("Add the decisions of a policy", policy),
    h("div.stack.tight", { onchange: showNeeds }, interval, times, history, skip, absent, monitor),
    fileUpload("Drop a file to score", "Scoring…", score, { hasOptions: true }),
  );
}

function outcome({ rows, failed_rows: failed, unknown_label_rows: unknown }, name) {
  const tone = failed === rows ? "bad" : failed || unknown ? "caution" : "good";
  const scored = failed ? `${count(rows - failed)} of ${counted(rows, "row")}` : counted(rows, "row");
  const box = notice(
    tone,
    failed === rows ? "No row was scored" : `Scored ${scored}`,
    failed > 0 && `${counted(failed, "row")} could not be read; the column “error” says why. `,
    unknown > 0 && `${counted(unknown, "row")} had a label that the model does not know, which counts as missing. `,
    `${name} is among your downloads.`,
  );
  box.setAttribute("role", "status");
  return box;
}

function downloads(version, dataset, policy) {
  const { columns } = dataset ?? version;
  const report = h("div");
  const stem = `${version.name}_${version.version}`.replace(/\W/g, "_");
  const suggestions = h(
    "datalist",
    { id: newId() },
    columns.map(({ name }) => h("option", { value: name })),
  );
  const identifier = columns.find(
    ({ left_out_code, distinct }) => left_out_code === "identifier" && distinct === dataset.n_rows,
  );
  const keyColumn = h("input", {
    value: identifier?.name,
    list: suggestions.id,
    autocomplete: "off",
    spellcheck: "false",
  });
  const row = (name, purpose, ending, route, query = () => ({})) => {
    const button = action("Download", report, async () =>
      saveAs(stem + ending, await request("GET", path`models/${version.ref}/${route}`, { query: query() })),
    );
    button.setAttribute("aria-label", `Download: ${name}`);
    return [[name, h("small", purpose)], button];
  };
  const levels = h("input", { placeholder: "10 50 90", autocomplete: "off" });
  const code = (query) => ({ ...query, policy: policy.value, quantiles: quantilesOf(levels.value) });
  const sql = (dialect) => () => code({ format: "sql", dialect, keep: keyColumn.value });
  const formats = (label, ...rows) => table(label, [label, numeric("")], rows);
  return card(
    "Download",
    formats(
      "Documents",
      row("Model card", "A printable account of the model, for an auditor.", "-card.html", "card"),
      row("Model document", "JSON, which another Plaintree can import.", ".json", "export"),
    ),
    notice(
      "plain",
      "SQL and Python need clean input",
      "The service forgives untidy cells, and they do not. Give numbers as numbers, labels spelt exactly as in " +
        "training, and NULL or None for a missing value. A label in another spelling counts as missing, with no warning.",
    ),
    field(
      "Key column for SQL",
      keyColumn,
      "It comes back beside each answer. Without one, SQL cannot say which row an answer is for.",
    ),
    suggestions,
    policyField("Write a policy into the code", policy),
    version.interval_columns &&
      field("Quantiles to add, in percent", levels, "90 adds the number that 9 rows in 10 stay under."),
    formats(
      "Code",
      row(
        "SQL for PostgreSQL",
        "One query over a table or view called data.",
        "-postgresql.sql",
        "export",
        sql("postgresql"),
      ),
      row("SQL for SQLite", "The same in SQLite's dialect.", "-sqlite.sql", "export", sql("sqlite")),
      row("Python", "A module with no dependencies.", ".py", "export", () => code({ format: "python" })),
    ),
    report,
  );
}

function quantilesOf(text) {
  const shares = text
    .split(/[\s;%]+|,\s/)
    .filter(Boolean)
    .map((level) => Number(`${level}e-2`));
  if (shares.every((share) => share > 0 && share < 1)) return shares;
  throw new ApiError({
    detail: "Quantiles are numbers between 0 and 100 with spaces between them, such as 10 50 97.5.",
  });
}

function calling(version) {
  const quoted = (text) => `'${text.replaceAll("'", `'\\''`)}'`;
  const model = version.aliases.includes("live") ? version.name : version.ref;
  const body = JSON.stringify({
    model,
    rows: [Object.fromEntries(version.used_columns.map((column) => [column, null]))],
  });
  const lines = [
    `curl ${quoted(new URL("predict", document.baseURI).href)}`,
    key.get() && '-H "Authorization: Bearer $PLAINTREE_API_KEY"',
    "-H 'Content-Type: application/json'",
    `-d ${quoted(body)}`,
  ];
  const note = ["Put a value in place of each null. ", h("a", { href: "docs" }, "The API page"), " has every route."];
  return card("Ask from a program", h("pre", lines.filter(Boolean).join(" \\\n  ")), hint(note));
}
