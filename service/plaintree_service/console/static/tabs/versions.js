// Versions side by side, and which of them answers.

import { ApiError, get, getAll, path, send } from "../api.js";
import {
  GRAVE,
  ROUTINE,
  action,
  badges,
  bullets,
  card,
  confirmed,
  failure,
  hint,
  notice,
  refresh,
  table,
  withCodeSpans,
} from "../components.js";
import { h } from "../dom.js";
import { tableName } from "../files.js";
import { counted, listed, metricsIn, origin, size, time } from "../format.js";
import { promoteButton, rollbackButton } from "../moves.js";
import { progressOf } from "../progress.js";
import { labelOf } from "../words.js";
import { changesCard, parentLink } from "./changes.js";

const LONG_TEXT = 150;
const CAUSES = {
  first_ready: "It was the first to be ready",
  promote: "It was made in order to go live",
  request: "On request",
  rollback: "Rolled back",
  version_deleted: "The version was deleted",
};

export async function versionsTab(model) {
  const { version, versions, live, address } = model;
  const report = h("div");
  const [{ history = [], rollback_to }, datasets] = await Promise.all([
    live ? get(path`models/${version.name}/aliases/live/history`) : {},
    getAll("datasets", "datasets"),
  ]);
  const previous = versions.find((entry) => entry.version === rollback_to);
  const moves = history.map((move) => [
    time(move.changed_at),
    move.version ?? "None",
    move.previous ?? "None",
    CAUSES[move.cause],
  ]);
  const note = versions.length > 1 && [
    "Each version was measured by itself, so a higher score here does not make it the better one. To find out, ",
    h("a", { href: address("replace") }, "compare two on one table"),
    ".",
  ];
  return [
    report,
    !version.finished_at && card(`Making version ${version.version}`, progressOf(version, path`models/${version.ref}`)),
    version.error && card(`Version ${version.version} failed`, failure(new ApiError(version.error))),
    changesCard(model),
    card("Side by side", note && hint(note), h("div.side-by-side", sideBySide(model, datasets, report))),
    live &&
      card(
        "What was live when",
        previous && h("div", rollbackButton(model, previous, report)),
        table("History", ["Since", "Live version", "Before", "Why"], moves),
      ),
  ];
}

function sideBySide(model, datasets, report) {
  const { versions, address } = model;
  const row = (name, cell) => [name, ...versions.map(cell)];
  const small = (texts) => texts.map((text) => h("small", withCodeSpans(text)));
  /** A row that is left out if no version has anything for it. An import does not say how it was fitted. */
  const optional = (name, cell, isOfTheFit = false) =>
    versions.some(cell)
      ? [row(name, (entry) => cell(entry) || (isOfTheFit && !entry.spec ? "Not known" : "None"))]
      : [];
  const trainedOn = ({ spec, dataset }) => {
    const found = datasets.find(({ id }) => id === dataset);
    return found ? tableName(found) : spec ? "Not stored" : "Not known";
  };
  const headings = versions.map((entry) =>
    h("span.row", h("a", { href: address("overview", entry) }, `Version ${entry.version}`), badges(entry)),
  );
  const actions = (entry) => [promoteButton(model, entry, report, "button"), deleteButton(model, entry, report)];
  const rows = [
    row("Actions", (entry) => h("span.row", actions(entry))),
    row("Made", (entry) => [
      origin(entry),
      entry.parent && [" from ", parentLink(model, entry)],
      h("small", time(entry.created_at)),
    ]),
    ...optional("Edits", ({ edits }) => edits.length > 0 && folded(edits)),
    row("Table", trainedOn),
    row("Predicts", ({ target, unit }) => [listed(target), unit && h("small", `In ${unit}`)]),
    ...optional("Class to find", (entry) => String(entry.positive ?? entry.metrics.positive ?? "")),
    row("Algorithm", ({ algorithm, spec }) => [algorithm, folded(pairs(spec?.params))]),
    ...optional("Treatment", ({ spec }) => spec?.treatment, true),
    ...optional("Costs", ({ spec }) => spec?.costs && small(costs(spec.costs)), true),
    ...optional("Other settings", ({ spec }) => otherSettings(spec).length > 0 && folded(otherSettings(spec)), true),
    row("Size", (entry) => entry.size && size(entry.size)),
    ...metricsIn(...versions.map(({ metrics }) => metrics)).map(([id, { name, meaning, format }]) =>
      row(h("span", { title: meaning }, name), ({ metrics }) => metrics[id] != null && format(metrics[id])),
    ),
    row("Measured on", ({ metrics: { rows, scheme } }) =>
      rows ? [counted(rows, "row"), h("small", scheme)] : "Not measured",
    ),
    row("Columns used", (entry) => folded([listed(entry.used_columns)])),
    ...optional("Warnings", remarks),
  ];
  return table("Versions", ["", ...headings], rows, { isMatrix: true });
}

function folded(texts) {
  const lines = texts.map((text) => h("small", text));
  return texts.join().length > LONG_TEXT ? h("details", h("summary", "Show all"), lines) : lines;
}

/** Only what speaks against the version stands open. Routine notes are on its Overview. */
function remarks({ error, warnings }) {
  const those = (belongs) => warnings.filter(({ code }) => belongs(code)).map(({ message }) => message);
  const grave = error ? [error.detail] : those((code) => GRAVE.has(code));
  const others = those((code) => !GRAVE.has(code) && !ROUTINE.has(code));
  const summary = h("summary", counted(others.length, grave.length ? "other warning" : "warning"));
  if (!grave.length && !others.length) return null;
  return [
    grave.map((message) => h("small.wrong", withCodeSpans(message))),
    others.length > 0 && h("details", summary, h("small", bullets(others))),
  ];
}

/** A line for each setting, such as `Validation: folds 3; group card`. Inner names may be those of columns. */
function pairs(settings) {
  const isEmpty = (value) => value == null || (typeof value === "object" && !Object.keys(value).length);
  const given = (own) => Object.entries(own ?? {}).filter(([, value]) => !isEmpty(value));
  const inner = ([name, value]) => `${name} ${value.constructor === Object ? `(${text(value)})` : text(value)}`;
  const text = (value) => (value.constructor === Object ? given(value).map(inner).join("; ") : listed(value));
  return given(settings).map(([name, value]) => `${labelOf(name)}: ${text(value)}`);
}

/** All that has no row of its own, so that no difference between two fits is hidden. */
function otherSettings(spec) {
  const { target, positive, algorithm, params, treatment, costs, ...others } = spec ?? {};
  return pairs(others);
}

const costs = (byActual) =>
  Object.entries(byActual).flatMap(([actual, row]) =>
    Object.entries(row).map(([predicted, cost]) => `Taking ${actual} for ${predicted} costs ${cost}.`),
  );

function deleteButton({ versions, version: shown }, version, report) {
  const remove = async () => {
    // They may have changed since the page was drawn.
    const { aliases, status } = await get(path`models/${version.ref}`);
    const names = [
      ...aliases.map((alias) => (alias === "live" ? version.name : `${version.name}@${alias}`)),
      version.ref,
    ];
    const callers = `Every program that asks for ${names.join(" or ")} will get an error (404) in place of an answer.`;
    const consequence = [
      h("p", "It is removed for good, with its logged predictions."),
      status === "ready" &&
        (aliases.includes("live") ? notice("bad", "This version is live", callers) : h("p", callers)),
    ];
    if (!(await confirmed(`Delete version ${version.version}?`, consequence, "Delete"))) return;
    await send("DELETE", path`models/${version.ref}`);
    if (version !== shown) refresh();
    else if (versions.length === 1) location.hash = "#/";
    else location.hash = `#/models/${version.name}/${versions.find((other) => other !== version).version}/versions`;
  };
  return (!version.aliases.length || versions.length === 1) && action("Delete", report, remove, "button.link");
}
