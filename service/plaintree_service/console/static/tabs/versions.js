// Versions side by side, and which of them answers.

import { get, path, send } from "../api.js";
import { action, badges, card, confirmed, hint, refresh, table, withCodeSpans } from "../components.js";
import { h } from "../dom.js";
import { count, listed, metricsIn, size, time } from "../format.js";

const CAUSES = {
  first_ready: "It was the first to be ready",
  promote: "Its fit asked for it",
  request: "On request",
  rollback: "Rolled back",
  version_deleted: "The version was deleted",
};

function makeLive({ live }, version, question, verb, isRollback = false) {
  return async () => {
    const needs = version.used_columns.filter((column) => live && !live.used_columns.includes(column));
    const consequence = [
      `Within a second, it answers everyone who asks for ${version.name}${live ? `, in place of version ${live.version}` : ""}.`,
      needs.length > 0 && h("b", ` Their rows must then also have ${listed(needs)}.`),
    ];
    if (!(await confirmed(question, consequence, verb))) return;
    const [address, expected] = [path`models/${version.name}/aliases/live`, live?.version ?? 0];
    if (isRollback) await send("POST", `${address}/rollback`, { expected });
    else await send("PUT", address, { version: version.version, expected });
    refresh();
  };
}

export function promoteButton(model, version, report, selector = "button.primary") {
  const work = makeLive(model, version, `Make version ${version.version} live?`, "Make it live");
  return version.status === "ready" && version !== model.live && action("Make live", report, work, selector);
}

export async function versionsTab(model) {
  const { version, versions, live } = model;
  const report = h("div");
  const { history = [], rollback_to } = live ? await get(path`models/${version.name}/aliases/live/history`) : {};
  const previous = versions.find((entry) => entry.version === rollback_to);
  const text = previous && `Roll back to version ${previous.version}`;
  const rollback = previous && action(text, report, makeLive(model, previous, `${text}?`, "Roll back", true));
  const moves = history.map((move) => [
    time(move.changed_at),
    move.version ?? "None",
    move.previous ?? "None",
    CAUSES[move.cause],
  ]);
  const note =
    versions.length > 1
      ? "★ marks the best score. Scores compare well only if the tables are alike."
      : "Fit a new version to compare it with this one.";
  return [
    report,
    card("Side by side", hint(note), h("div.side-by-side", sideBySide(model, report))),
    live &&
      card(
        "What was live when",
        rollback && h("div", rollback),
        table("History", ["Since", "Live version", "Before", "Why"], moves),
      ),
  ];
}

function remarks({ error, warnings }) {
  if (error) return [error.detail];
  return warnings.length ? warnings.map(({ message }) => message) : ["None"];
}

function sideBySide(model, report) {
  const { versions, address } = model;
  const row = (name, cell) => [name, ...versions.map(cell)];
  const scoreRow = ([id, { name, format, better }]) => {
    const scores = versions
      .map(({ metrics }) => metrics[id])
      .filter((score) => score != null)
      .map((score) => score * better);
    const best = Math.max(...scores) > Math.min(...scores) && Math.max(...scores) * better;
    return row(
      name,
      ({ metrics }) =>
        metrics[id] != null && (metrics[id] === best ? h("b", `${format(best)} ★`) : format(metrics[id])),
    );
  };
  const remove = (version) => async () => {
    if (!(await confirmed(`Delete version ${version.version}?`, "It is removed for good.", "Delete"))) return;
    await send("DELETE", path`models/${version.ref}`);
    if (version !== model.version) refresh();
    else location.hash = versions.length > 1 ? `#/models/${version.name}/versions` : "#/";
  };
  const deleteButton = (entry) =>
    (!entry.aliases.length || versions.length === 1) && action("Delete", report, remove(entry), "button.link");
  const settings = ({ spec }) => Object.entries(spec?.params ?? {}).map((pair) => pair.join(" "));
  const headings = versions.map((entry) =>
    h("span.row", h("a", { href: address("overview", entry) }, `Version ${entry.version}`), badges(entry)),
  );
  return table(
    "Versions",
    ["", ...headings],
    [
      row("Actions", (entry) => h("span.row", promoteButton(model, entry, report, "button"), deleteButton(entry))),
      row("Made", (entry) => time(entry.created_at)),
      row("Predicts", (entry) => listed(entry.target)),
      row("Algorithm", (entry) => [entry.algorithm, h("small", listed(settings(entry)))]),
      row("Size", (entry) => entry.size && size(entry.size)),
      ...metricsIn(...versions.map((entry) => entry.metrics)).map(scoreRow),
      row(
        "Measured on",
        ({ metrics }) => metrics.rows > 0 && [`${count(metrics.rows)} rows`, h("small", metrics.scheme)],
      ),
      row("Columns used", (entry) => h("small", listed(entry.used_columns))),
      row("Warnings", (entry) => remarks(entry).map((text) => h("small", withCodeSpans(text)))),
    ],
    { isMatrix: true },
  );
}
