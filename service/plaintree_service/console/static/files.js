// The controls that take a table.

import { send } from "./api.js";
import { attempt, failure, waiting } from "./components.js";
import { fill, h } from "./dom.js";
import { counted, time } from "./format.js";
import { schemaForm } from "./schema-form.js";

export const FORMATS = "CSV, TSV, xlsx or Parquet";
const READ_OPTIONS = {
  sheet: { type: "string", description: "The workbook's sheet that holds the table." },
  header_row: {
    type: "integer",
    minimum: 0,
    description: "The row with the column names, from 1; 0 if there is none.",
  },
  separator: { enum: [",", ";", "\t", "|"], description: "What stands between the fields." },
  decimal: { enum: [".", ","], description: "The decimal mark." },
  date_order: { enum: ["dmy", "mdy"], description: "Whether 01/02/2024 has the day or the month first." },
  encoding: { type: "string", description: "Such as cp1251, unless it is Unicode or Windows-1252." },
};

/** A drop zone with the settings that settle an ambiguous file. `use(file, read, onProgress)` sends it.
 *  If other options stand beside it, any refused file can be tried again. */
export function fileUpload(text, working, use, { hasOptions = false } = {}) {
  const report = h("div.stack");
  const { details, sending } = readSettings();
  const submit = (file) => {
    const work = async (read) => fill(report, await use(file, read, uploadProgress(report, file.name, working)));
    const showError = (error) => failure(error, (hasOptions || details.open) && (() => submit(file)));
    attempt(zone, report, () => sending(work), showError);
  };
  const zone = dropZone(text, submit);
  return h("div.stack", zone, report, details);
}

function dropZone(text, onFile) {
  const input = h("input", { type: "file" });
  const zone = h("label.drop", h("strong", text), h("span", `or choose one: ${FORMATS}`), input);
  input.onchange = () => {
    const [file] = input.files;
    input.value = "";
    if (file) onFile(file);
  };
  zone.ondragover = (event) => {
    event.preventDefault();
    zone.classList.add("over");
  };
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    if (event.dataTransfer.files.length) onFile(event.dataTransfer.files[0]);
  };
  return zone;
}

/** Shows an upload's progress in `report`, and then what the service is doing. */
function uploadProgress(report, name, then) {
  const progress = h("progress", { "aria-label": "Upload" });
  fill(report, waiting(`Sending ${name}…`), progress);
  return (share) => (share < 1 ? (progress.value = share) : fill(report, waiting(then)));
}

/** The settings that settle an ambiguous file. They open when `sending` it fails for want of one. */
export function readSettings() {
  const { element, read } = schemaForm(READ_OPTIONS);
  const details = h("details", h("summary", "If the file is read wrongly"), element);
  const sending = (work) =>
    work(read()).catch((error) => {
      details.open ||= error.message.includes("`read.");
      throw error;
    });
  return { details, sending };
}

export const tableName = ({ name, n_rows }) => `${name ?? "Unnamed table"} (${counted(n_rows, "row")})`;
export const dated = (dataset) => `${tableName(dataset)} · ${time(dataset.created_at)}`;

/** The form in which a route takes a file. */
export function fileForm(file, options, fields) {
  const form = new FormData();
  for (const entry of Object.entries({ file, options: JSON.stringify(options), ...fields })) form.append(...entry);
  return form;
}

export const storeTable = (file, read, onProgress) =>
  send("POST", "datasets/file", fileForm(file, { read }), onProgress);
