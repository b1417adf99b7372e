import { get, getAll, path, send } from "../api.js";
import { action, asyncView, badge, card, confirmed, field, hint, numeric, refresh, table } from "../components.js";
import { fill, h } from "../dom.js";
import { fileUpload, storeTable } from "../files.js";
import { count, time } from "../format.js";
import { polled } from "../polling.js";
import { importLink } from "./import.js";

const PAGE = 20;
const HEADINGS = ["Table", numeric("Rows"), numeric("Columns"), "Stored", ""];

export async function uploadPage(query) {
  const name = query.get("name");
  const fitAddress = (id) => path`#/new/${id}` + (name ? `?${query}` : "");
  const upload = async (file, read, onProgress) => {
    location.hash = fitAddress((await storeTable(file, read, onProgress)).id);
  };
  return h(
    "div.medium",
    h("h1", name ? `A new version of ${name}` : "Turn a table into rules that you can read"),
    h("p.lead", "Bring a table with a row for each past case, and a column that says how it turned out."),
    card("", fileUpload("Drop a file here", "Reading the columns…", upload)),
    importLink(name),
    asyncView(() => storedTables(fitAddress, name)),
  );
}

/** `name` is that of the model which is to get a new version, if any. */
async function storedTables(fitAddress, name) {
  const load = () => getAll("datasets", "datasets");
  const [first, { models = [] }] = await Promise.all([load(), name ? get("models", { name }) : {}]);
  const last = models.find(({ dataset }) => dataset);
  const [report, list, search] = [h("div"), h("div.stack"), h("input", { type: "search" })];
  const finder = h("div.toolbar", field("Find a table", search));
  const remove = (dataset) => async () => {
    const consequence = "Its rows are removed for good. Models fitted on it keep working.";
    if (!(await confirmed(`Delete ${dataset.name ?? "this table"}?`, consequence, "Delete"))) return;
    await send("DELETE", path`datasets/${dataset.id}`);
    refresh();
  };
  const row = (dataset) => [
    h(
      "span.row",
      h("a", { href: fitAddress(dataset.id) }, dataset.name ?? "Unnamed table"),
      dataset.id === last?.dataset && badge(`Version ${last.version} used it`),
    ),
    count(dataset.n_rows),
    count(dataset.n_columns),
    time(dataset.created_at),
    action("Delete", report, remove(dataset), "button.link"),
  ];
  let [all, nShown] = [first, PAGE];
  const showMore = () => {
    nShown += PAGE;
    show(all);
    list.querySelectorAll("tbody a")[nShown - PAGE].focus();
  };
  const section = card("Or use a stored table", finder, report, list);
  const show = (datasets) => {
    all = datasets;
    const matching = all.filter((dataset) =>
      (dataset.name ?? "").toLowerCase().includes(search.value.trim().toLowerCase()),
    );
    matching.sort((a, b) => (b.id === last?.dataset) - (a.id === last?.dataset));
    const more = h(
      "button",
      { type: "button", onclick: showMore },
      `Show more (${count(matching.length - nShown)} left)`,
    );
    section.hidden = !all.length;
    finder.hidden = all.length <= PAGE && !search.value;
    fill(
      list,
      matching.length
        ? table("Stored tables", HEADINGS, matching.slice(0, nShown).map(row))
        : hint("No table has that in its name."),
      matching.length > nShown && h("div", more),
    );
  };
  search.oninput = () => show(all);
  return [polled(first, load, show), section];
}
