// A scored file, the exports, and how a program asks.

import { formOf, key, path, request } from "../api.js";
import { action, card, hint, notice, numeric, table, warnings } from "../components.js";
import { h, saveAs } from "../dom.js";
import { fileUpload } from "../files.js";
import { listed } from "../format.js";

const DOWNLOADS = [
  ["Model card", "One printable page for an auditor, with the rules and the report.", "card", {}, "-card.html"],
  [
    "SQL for PostgreSQL",
    "One query that gives the service's answers.",
    "export",
    { format: "sql", dialect: "postgresql" },
    "-postgresql.sql",
  ],
  ["SQL for SQLite", "The same in SQLite's dialect.", "export", { format: "sql", dialect: "sqlite" }, "-sqlite.sql"],
  ["Python", "A module with no dependencies.", "export", { format: "python" }, ".py"],
  ["Model document", "JSON, which another Plaintree can import.", "export", { format: "json" }, ".json"],
];

export async function useTab({ version }) {
  return [h("div.grid", scoring(version), downloads(version)), calling(version)];
}

function scoring(version) {
  const skip = h("input", { type: "checkbox" });
  const score = async (file, read, onProgress) => {
    const options = JSON.stringify({ read, on_error: skip.checked ? "skip" : "fail" });
    const name = `${file.name.replace(/\.\w+$/, "")}-scored.csv`;
    const body = formOf({ file, model: version.ref, options });
    let cautions;
    const onWarnings = (notices) => (cautions = warnings(notices));
    saveAs(name, await request("POST", "predict/file", { body, onProgress, onWarnings }));
    return [notice("good", "Scored", `${name} is among your downloads.`), cautions];
  };
  return card(
    "Score a file",
    hint(
      "Each row comes back with its prediction and reason.",
      version.used_columns.length > 0 && ` The file needs ${listed(version.used_columns)}.`,
    ),
    h("label.row", skip, "Mark rows that cannot be read, and score the rest"),
    fileUpload("Drop a file to score", "Scoring…", score),
  );
}

function downloads(version) {
  const report = h("div");
  const stem = `${version.name}_${version.version}`.replace(/\W/g, "_");
  const rows = DOWNLOADS.map(([name, purpose, route, query, ending]) => {
    const button = action("Download", report, async () =>
      saveAs(stem + ending, await request("GET", path`models/${version.ref}/${route}`, { query })),
    );
    button.setAttribute("aria-label", `Download: ${name}`);
    return [[name, h("small", purpose)], button];
  });
  return card("Download", table("Downloads", ["Format", numeric("")], rows), report);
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
