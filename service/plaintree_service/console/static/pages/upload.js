import { formOf, get, path, send } from "../api.js";
import { h } from "../dom.js";
import { count, time } from "../format.js";
import { action, attempt, card, confirmed, dropZone, later, refresh, table, uploadProgress } from "../parts.js";
import { schemaForm } from "../schema-form.js";

const READING = {
  sheet: { type: "string", description: "The workbook's sheet that holds the table." },
  header_row: { type: "integer", minimum: 0, description: "The row with the column names, from 1; 0 if there is none." },
  separator: { enum: [",", ";", "\t", "|"], description: "What stands between the fields. The blank one is a tab." },
  decimal: { enum: [".", ","], description: "The decimal mark." },
  date_order: { enum: ["dmy", "mdy"], description: "Whether 01/02/2024 has the day or the month first." },
  encoding: { type: "string", description: "Such as cp1251, unless it is Unicode or Windows-1252." },
};

/** A drop zone with the settings that settle an ambiguous file. `use(file, read, onProgress)` sends it. */
export function fileTaker(text, working, use) {
  const report = h("div.stack");
  const reading = schemaForm(READING);
  const zone = dropZone(text, (file) =>
    attempt(zone, report, async () => {
      const result = await use(file, reading.read(), uploadProgress(report, file.name, working));
      report.replaceChildren(result ?? "");
    }),
  );
  return h("div.stack", zone, report, h("details", h("summary", "If the file is read wrongly"), reading.element));
}

export async function uploadPage(query) {
  const name = query.get("name");
  const fitAddress = (id) => path`#/new/${id}` + (name ? path`?name=${name}` : "");
  const upload = async (file, read, onProgress) => {
    const dataset = await send("POST", "datasets/file", formOf({ file, options: JSON.stringify({ read }) }), onProgress);
    location.hash = fitAddress(dataset.id);
  };
  return h(
    "div.medium",
    h("h1", name ? `A new version of ${name}` : "Turn a table into rules that you can read"),
    h("p.lead", "Bring a table with a row for each past case, and a column that says how it turned out."),
    card("", fileTaker("Drop a file here", "Reading the columns…", upload)),
    later(() => storedTables(fitAddress)),
  );
}

async function storedTables(fitAddress) {
  const { datasets } = await get("datasets", { limit: 20 });
  const report = h("div");
  const remove = ({ id, name }) => async () => {
    const consequence = "Its rows are removed for good. Models fitted on it keep working.";
    if (!(await confirmed(`Delete ${name ?? "this table"}?`, consequence, "Delete"))) return;
    await send("DELETE", path`datasets/${id}`);
    refresh();
  };
  const rows = datasets.map((dataset) => [
    h("a", { href: fitAddress(dataset.id) }, dataset.name ?? "Unnamed table"),
    count(dataset.n_rows),
    count(dataset.n_columns),
    time(dataset.created_at),
    action("Delete", report, remove(dataset), "button.link"),
  ]);
  const headings = ["Table", "#Rows", "#Columns", "Stored", ""];
  return rows.length > 0 && card("Or use a recent table", report, table("Recent tables", headings, rows));
}
