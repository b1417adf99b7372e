// Making a successor, and finding out whether it is better: on a table, and as the shadow on callers' rows.

import { get, getAll, json, path, send } from "../api.js";
import {
  asyncView,
  bullets,
  card,
  checkbox,
  failure,
  field,
  form,
  hint,
  notice,
  numeric,
  select,
  table,
  warnings,
} from "../components.js";
import { fill, h } from "../dom.js";
import { fileForm, tableName } from "../files.js";
import { count, counted } from "../format.js";
import { endShadowButton, holderOf, shadowButton } from "../moves.js";
import { importLink } from "../pages/import.js";
import { tableOrFile } from "../table-picker.js";
import { adviseAbsentAsMissing, labelOf } from "../words.js";
import { pairedScores } from "./changes.js";

const VERDICTS = {
  better: ["good", "Better"],
  worse: ["caution", "Worse"],
  no_clear_difference: ["plain", "No clear difference"],
  unfair: ["caution", "Not a fair test"],
};

export async function replaceTab(model) {
  const datasets = await getAll("datasets", "datasets");
  const result = h("div");
  return [h("div.grid", retraining(model, datasets), comparing(model, datasets, result)), result, shadowing(model)];
}

function retraining({ version, address }, datasets) {
  const title = `Retrain version ${version.version}`;
  if (!version.spec) {
    const fit = h("a", { href: path`#/new?name=${version.name}` }, "Fit a new version");
    return card(
      title,
      hint("It was imported, so its settings are not known here. ", fit, "."),
      importLink(version.name),
    );
  }
  const own = datasets.find(({ id }) => id === version.dataset);
  const rows = tableOrFile(
    "New rows",
    datasets.filter((dataset) => dataset !== own),
  );
  const keep = own && checkbox(`Keep its own rows too: ${tableName(own)}`, true);
  const promote = checkbox("Make it live when it is ready, unless that would harm callers");
  const retrain = async () => {
    const [route, kept] = [path`models/${version.ref}/retrain`, keep?.input.checked ? [own.id] : []];
    const options = { promote: promote.input.checked, wait: 0 };
    const made = await rows.use(
      (file, read) => send("POST", `${route}/file`, fileForm(file, { ...options, datasets: kept, read })),
      (id) => send("POST", route, { ...options, datasets: [...kept, id] }),
    );
    location.hash = address("versions", made);
  };
  const showError = (error) => {
    for (const dataset of datasets) error.message = error.message.replaceAll(dataset.id, () => tableName(dataset));
    return failure(error);
  };
  return card(
    title,
    hint("This fits a new version with the same settings on newer rows, and says what changed."),
    version.edits.length > 0 && notice("caution", "Its edits are not repeated", "Make them again on the new version."),
    form([rows.element, keep, promote], "Retrain", retrain, { showError }),
    importLink(version.name),
  );
}

function comparing({ version, versions, live }, datasets, result) {
  const title = `Compare version ${version.version} with another`;
  const others = versions.filter((entry) => entry.status === "ready" && entry !== version);
  if (!others.length) return card(title, hint("It is the only version so far."));
  const choices = others.map((entry) => [entry.ref, `Version ${entry.version}${entry === live ? " (live)" : ""}`]);
  const against = select(choices, live?.ref);
  const rows = tableOrFile("Rows to compare on", datasets);
  const hasHistory = [version, ...others].some(({ history }) => Object.keys(history).length);
  const history = hasHistory && checkbox(labelOf("own_history"), true);
  const absent = checkbox(labelOf("absent_as_missing"));
  const compare = async () => {
    const [route, query] = [path`models/${version.ref}/compare`, { against: against.value }];
    const options = { own_history: hasHistory && history.input.checked, absent_as_missing: absent.input.checked };
    fill(result);
    const asking = rows.use(
      (file, read) => json("POST", `${route}/file`, { query, body: fileForm(file, { ...options, read }) }),
      (dataset) => json("POST", route, { query, body: { ...options, dataset } }),
    );
    const matchup = await asking.catch(adviseAbsentAsMissing);
    fill(result, matchupCard(matchup)).scrollIntoView({ block: "nearest" });
  };
  return card(
    title,
    hint("Both answer the same rows. Give rows with their outcomes that neither version was fitted on."),
    form([field("Against", against), rows.element, history, absent], "Compare", compare),
  );
}

function matchupCard({ verdict, conclusion, model, against, differences, warnings: notices }) {
  const found = notice(...VERDICTS[verdict], conclusion);
  found.setAttribute("role", "status");
  return card(
    `${model.name} against ${against.name}`,
    found,
    warnings(notices),
    pairedScores("Comparison", [model.name, against.name], model.metrics, against.metrics, differences),
  );
}

function shadowing(model) {
  const { version, versions, live } = model;
  const [shadow, report] = [holderOf(versions, "shadow"), h("div")];
  const buttons = [
    live && version !== live && version !== shadow && shadowButton(model, version, report),
    shadow && endShadowButton(model, shadow, report),
  ];
  const state = () => {
    if (!live) return h("p", "No version is live, so there is nothing to shadow.");
    if (!shadow) return h("p", "There is no shadow.", version === live && " Open another version to run it as one.");
    if (shadow === live)
      return h("p", `Version ${live.version} was the shadow and is live now, so nothing is compared.`);
    return asyncView(async () => shadowReport(await get(path`models/${version.name}/shadow`)));
  };
  return card(
    "The shadow",
    hint("A shadow also scores every row that the live version answers. No caller sees its answers."),
    state(),
    report,
    h("div.row", buttons),
  );
}

function shadowReport({ live, shadow, summary, rows, decisions }) {
  const bands = ({ policy, bands }) =>
    bands.length > 0 &&
    table(
      policy ?? "Labels",
      [policy ? `Decision under ${policy}` : "Label", ...["Live", "Shadow", "Both"].map(numeric)],
      bands.map((band) => [band.name, count(band.live), count(band.shadow), count(band.both)]),
      { isMatrix: true },
    );
  return [
    h("p", `${shadow} shadows ${live}. In the last week, both have scored ${counted(rows, "row")}.`),
    summary.length > 0 && bullets(summary),
    h("div.grid.apart", decisions.map(bands)),
  ];
}
