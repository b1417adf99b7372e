import { formOf, get, path, send } from "../api.js";
import { action, asyncView, card, confirmed, numeric, refresh, table } from "../components.js";
import { h } from "../dom.js";
import { fileUpload } from "../files.js";
import { count, time } from "../format.js";
import { importLink } from "./import.js";

export async function uploadPage(query) {
  const name = query.get("name");
  const fitAddress = (id) => path`#/new/${id}` + (name ? path`?name=${name}` : "");
  const upload = async (file, read, onProgress) => {
    const dataset = await send(
      "POST",
      "datasets/file",
      formOf({ file, options: JSON.stringify({ read }) }),
      onProgress,
    );
    location.hash = fitAddress(dataset.id);
  };
  return h(
    "div.medium",
    h("h1", name ? `A new version of ${name}` : "Turn a table into rules that you can read"),
    h("p.lead", "Bring a table with a row for each past case, and a column that says how it turned out."),
    card("", fileUpload("Drop a file here", "Reading the columns…", upload)),
    importLink(name),
    asyncView(() => storedTables(fitAddress)),
  );
}

async function storedTables(fitAddress) {
  const { datasets } = await get("datasets", { limit: 20 });
  const report = h("div");
  const remove =
    ({ id, name }) =>
    async () => {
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
  const headings = ["Table", numeric("Rows"), numeric("Columns"), "Stored", ""];
  return rows.length > 0 && card("Or use a recent table", report, table("Recent tables", headings, rows));
}
