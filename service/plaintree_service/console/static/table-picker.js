// A choice between the stored tables and a file. `tablePicker` stores the file, and `tableOrFile` does not.

import { getAll } from "./api.js";
import { field, select } from "./components.js";
import { h } from "./dom.js";
import { FORMATS, dated, fileUpload, readSettings, storeTable, tableName } from "./files.js";

const A_FILE = "file";

/** What a version's own scores rest on. */
export function ownRows({ metrics, spec, edit }) {
  if (!metrics.rows) return "Its training rows";
  return spec && !edit?.dataset ? "Rows held out when it was fitted" : "The rows that it was measured on";
}

/** `others` are choices that are no table, and come first. The element has the `value`, and calls its `onpick`. */
export async function tablePicker(label, others, { version = {}, withTraining = true, chosen, help }) {
  const datasets = (await getAll("datasets", "datasets")).filter(({ id }) => withTraining || id !== version.dataset);
  const nameOf = (entry) => (entry.id === version.dataset ? `Its own table, ${tableName(entry)}` : dated(entry));
  const choice = (entry) => [entry.id, nameOf(entry)];
  const source = select([...others, ...datasets.map(choice), [A_FILE, "A file…"]], chosen);
  const upload = fileUpload("Drop a table here", "Reading it…", async (file, read, onProgress) => {
    const [value, text] = choice(await storeTable(file, read, onProgress));
    source.add(h("option", { value }, text), others.length);
    source.value = value;
    source.focus();
    pick();
  });
  const picker = Object.assign(h("div.stack.tight", field(label, source, help), upload), { value: source.value });
  const pick = () => {
    upload.hidden = source.value !== A_FILE;
    source.setCustomValidity(upload.hidden ? "" : "Drop a file below, or choose a table.");
    if (!upload.hidden) return;
    picker.value = source.value;
    picker.onpick?.();
  };
  source.onchange = pick;
  upload.hidden = true;
  return picker;
}

/** For a route that takes a file itself, and so reads it as the model's own table was read.
 *  `use` calls `withFile(file, read)` or `withTable(id)`. */
export function tableOrFile(label, datasets) {
  const source = select([[A_FILE, "A file…"], ...datasets.map((entry) => [entry.id, dated(entry)])], A_FILE);
  const input = h("input", { type: "file", required: true });
  const { details, sending } = readSettings();
  const upload = h("div.stack.tight", field("The table's file", input, FORMATS), details);
  source.onchange = () => (upload.hidden = input.disabled = source.value !== A_FILE);
  return {
    element: h("div.stack", field(label, source), upload),
    use: (withFile, withTable) =>
      source.value === A_FILE ? sending((read) => withFile(input.files[0], read)) : withTable(source.value),
  };
}
