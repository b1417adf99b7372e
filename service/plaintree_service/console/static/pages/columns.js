// The columns of a table: how each was read, and whether the fit may use it.

import { h } from "../dom.js";
import { count, percent } from "../format.js";
import { badge, numeric, prose, select, table } from "../parts.js";

const TYPES = [
  ["number", "Number"],
  ["category", "Category"],
  ["ordinal", "Ordered category"],
  ["boolean", "Yes or no"],
  ["datetime", "Date or time"],
];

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
  const remark = column.unreadable ?? column.left_out?.replace("List it in `features`", "Tick it");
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
      [name, remark && h(column.unreadable ? "small.wrong" : "small", prose(remark))],
      [use, role],
      [kind, levels, levelsHelp],
      column.missing ? percent(column.missing / dataset.n_rows) : "",
      count(column.distinct),
      h("span.examples", examples.slice(0, 5).join(" · ")),
    ],
  };
}

/** `earlier` is the request of the version before, so that a column which it left out stays out. */
export function columnsForm(dataset, earlier) {
  const rows = dataset.columns.map((column) => columnRow(column, dataset, earlier));
  const headings = ["Column", "Use", "Read as", numeric("Missing"), numeric("Distinct"), "First values"];
  const names = (chosen) => chosen.map((row) => row.column.name);
  return {
    element: table(
      "Columns",
      headings,
      rows.map((row) => row.cells),
    ),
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
