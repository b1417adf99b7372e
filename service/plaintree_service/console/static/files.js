// The file upload control.

import { attempt, waiting } from "./components.js";
import { fill, h } from "./dom.js";
import { schemaForm } from "./schema-form.js";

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

/** A drop zone with the settings that settle an ambiguous file. `use(file, read, onProgress)` sends it. */
export function fileUpload(text, working, use) {
  const report = h("div.stack");
  const reading = schemaForm(READ_OPTIONS);
  const zone = dropZone(text, (file) =>
    attempt(zone, report, async () => {
      const result = await use(file, reading.read(), uploadProgress(report, file.name, working));
      fill(report, result);
    }),
  );
  return h("div.stack", zone, report, h("details", h("summary", "If the file is read wrongly"), reading.element));
}

function dropZone(text, onFile) {
  const input = h("input", { type: "file" });
  const zone = h("label.drop", h("strong", text), h("span", "or choose one: CSV, TSV, xlsx or Parquet"), input);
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
