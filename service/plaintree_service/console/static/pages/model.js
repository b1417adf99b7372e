// One version of a model: its heading, and its progress or its tabs.

import { ApiError, get, getAll, path } from "../api.js";
import { asyncView, badges, card, empty, failure, link, select } from "../components.js";
import { h } from "../dom.js";
import { listed, origin, time } from "../format.js";
import { holderOf, promoteButton } from "../moves.js";
import { progressOf } from "../progress.js";
import { driftTab } from "../tabs/drift.js";
import { editTab, isEditable } from "../tabs/edit.js";
import { featuresTab } from "../tabs/features.js";
import { overviewTab } from "../tabs/overview.js";
import { findsCases, policyTab } from "../tabs/policy.js";
import { reliabilityTab } from "../tabs/reliability.js";
import { replaceTab } from "../tabs/replace.js";
import { reportTab } from "../tabs/report.js";
import { rulesTab } from "../tabs/rules.js";
import { segmentsTab } from "../tabs/segments.js";
import { useTab } from "../tabs/use.js";
import { versionsTab } from "../tabs/versions.js";
import { whatIfTab } from "../tabs/what-if.js";

/** A tab's name, its content and, unless every version has it, which do. */
const TABS = new Map([
  ["overview", ["Overview", overviewTab]],
  ["rules", ["Rules", rulesTab]],
  ["what-if", ["What if", whatIfTab]],
  ["report", ["Report", reportTab]],
  ["reliability", ["Reliability", reliabilityTab]],
  ["features", ["Features", featuresTab]],
  ["segments", ["Segments", segmentsTab]],
  ["edit", ["Edit", editTab, isEditable]],
  ["policy", ["Policy", policyTab, findsCases]],
  ["versions", ["Versions", versionsTab]],
  ["replace", ["Replace", replaceTab]],
  ["drift", ["Drift", driftTab]],
  ["use", ["Use it", useTab]],
]);

export async function modelPage(name, number, tabName = "overview", query) {
  const versions = await getAll("models", "models", { name });
  const live = holderOf(versions, "live");
  const version = number ? versions.find((entry) => entry.version === Number(number)) : (live ?? versions[0]);
  if (!version || !TABS.has(tabName)) {
    return empty("There is no such model or version", "It may have been deleted.", link("#/", "See the models"));
  }
  const address = (tab, entry = version) => `#/models/${name}/${entry.version}/${tab}`;
  const model = { version, versions, live, address, query, pictures: () => get(path`models/${version.ref}/pictures`) };
  if (version.status !== "ready" && tabName !== "versions") return [heading(model, tabName), unfinished(model)];
  const own = new Map([...TABS].filter(([, [, , applies]]) => applies?.(version) ?? true));
  const shown = own.has(tabName) ? tabName : "overview";
  const tabs = [...own].map(([id, [text]]) =>
    h("a", { href: address(id), "aria-current": id === shown && "page" }, text),
  );
  const [, tab] = own.get(shown);
  return [heading(model, tabName), h("nav.tabs", { "aria-label": "Model" }, tabs), asyncView(() => tab(model))];
}

function heading(model, tabName) {
  const { version, versions, address } = model;
  const report = h("div");
  const choices = versions.map((entry) => [
    entry.version,
    `Version ${entry.version}${entry === model.live ? " (live)" : ""}`,
  ]);
  const picker = select(choices, version.version, { "aria-label": "Version" });
  picker.onchange = () => (location.hash = address(tabName, { version: picker.value }));
  const { statistic } = version.metrics;
  const made = `${origin(version)} ${time(version.created_at)}`;
  return [
    h(
      "header.title",
      h(
        "div",
        h("div.row", h("h1", version.name), badges(version)),
        h("p.lead", "Predicts ", statistic && `the ${statistic} of `, h("b", listed(version.target)), ` · ${version.algorithm} · ${made}`),
      ),
      h("div.row", picker, promoteButton(model, version, report), link(`#/new?name=${version.name}`, "New version")),
    ),
    report,
  ];
}

function unfinished({ version, address }) {
  const table = version.dataset ? `/${version.dataset}` : "";
  const again = link(`#/new${table}?name=${version.name}&from=${version.version}`, "Fit again");
  const next = h("div.row", again, link(address("versions"), "See the versions"));
  if (version.status === "failed") return card("The fit failed", failure(new ApiError(version.error)), next);
  if (version.status === "cancelled") return card("The fit was cancelled", next);
  return card("Fitting the model", progressOf(version, path`models/${version.ref}`));
}
