// Moving `live` and `shadow`. Each move names the version that the page shows there, so a stale page changes nothing.

import { ApiError, get, path, send } from "./api.js";
import { action, bullets, confirmed, notice, refresh } from "./components.js";
import { fill, h } from "./dom.js";
import { listed } from "./format.js";

export const holderOf = (versions, alias) => versions.find(({ aliases }) => aliases.includes(alias));

/** `move(address, expected, warnings)` gets what the service has against the move. */
function moving({ versions }, alias, version, report, move) {
  const address = path`models/${version.name}/aliases/${alias}`;
  const expected = holderOf(versions, alias)?.version ?? 0;
  const warningsUnlessStale = async () => {
    const { previous, warnings } = await get(`${address}/preview`, { version: version.version });
    if ((previous ?? 0) === expected) return warnings;
    const now = previous ? `Version ${previous}` : "No version";
    const reload = h("button", { type: "button", onclick: refresh }, "Show the present state");
    const text = `${now} is ${alias === "live" ? "live" : "the shadow"} now. Nothing was changed.`;
    fill(report, notice("caution", "This page is out of date", text, reload)).scrollIntoView({ block: "nearest" });
    report.firstChild.setAttribute("role", "alert");
    return null;
  };
  return async () => {
    const warnings = await warningsUnlessStale();
    try {
      if (warnings) await move(address, expected, warnings);
    } catch (error) {
      // The alias may also have moved while the question was open.
      if (!(error instanceof ApiError && error.status === 409) || (await warningsUnlessStale())) throw error;
    }
  };
}

function makeLive(model, version, report, question, verb, change) {
  const { live } = model;
  const needs = live ? version.used_columns.filter((column) => !live.used_columns.includes(column)) : [];
  return moving(model, "live", version, report, async (address, expected, warnings) => {
    const replaced = live ? `, in place of version ${live.version}` : "";
    const reasons = warnings.map(({ message }) => message);
    const consequence = [
      h("p", `Within a second, it answers everyone who asks for ${version.name}${replaced}.`),
      needs.length > 0 && h("p", `Their rows must then also have ${listed(needs)}.`),
      reasons.length > 0 && notice("caution", "There are reasons against it", bullets(reasons)),
    ];
    if (!(await confirmed(question, consequence, reasons.length ? `${verb} anyway` : verb))) return;
    await change(address, expected);
    refresh();
  });
}

const pointAt =
  ({ version }) =>
  (address, expected) =>
    send("PUT", address, { version, expected });

export function promoteButton(model, version, report, selector = "button.primary") {
  const question = `Make version ${version.version} live?`;
  const work = makeLive(model, version, report, question, "Make it live", pointAt(version));
  return version.status === "ready" && version !== model.live && action("Make live", report, work, selector);
}

export function rollbackButton(model, version, report) {
  const text = `Roll back to version ${version.version}`;
  const rollBack = (address, expected) => send("POST", `${address}/rollback`, { expected });
  return action(text, report, makeLive(model, version, report, `${text}?`, "Roll back", rollBack));
}

export function shadowButton(model, version, report) {
  const work = moving(model, "shadow", version, report, (...move) => pointAt(version)(...move).then(refresh));
  return action(`Run version ${version.version} as the shadow`, report, work);
}

export function endShadowButton(model, shadow, report) {
  const work = moving(model, "shadow", shadow, report, (address) => send("DELETE", address).then(refresh));
  return action("Stop the shadow", report, work);
}
