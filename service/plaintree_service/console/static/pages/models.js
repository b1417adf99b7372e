import { getAll, path, send } from "../api.js";
import { action, badges, card, field, form, hint, modal, numeric, refresh, table } from "../components.js";
import { fill, h } from "../dom.js";
import { METRICS, count, counted, fixed, listed, size, time } from "../format.js";
import { holderOf } from "../moves.js";
import { polled } from "../polling.js";
import { uploadPage } from "./upload.js";

const HEADINGS = ["Model", "Predicts", "Version", "Size", numeric("Skill"), numeric("Versions"), "Last fitted", ""];
const NEWS = { queued: "is waiting to be fitted", running: "is being fitted", failed: "failed" };

export async function modelsPage() {
  // Without its progress, a version changes only when there is something new to draw.
  const load = async () => (await getAll("models", "models")).map((version) => ({ ...version, progress: null }));
  const first = await load();
  if (!first.length) return uploadPage(new URLSearchParams());
  const [report, list] = [h("div"), h("div")];
  const show = (versions) => {
    const rows = [...Map.groupBy(versions, ({ name }) => name)].map((model) => summary(model, report));
    fill(list, table("Models", HEADINGS, rows));
  };
  const isFitting = (versions) => versions.some((version) => !version.finished_at);
  return [
    h("header.title", h("h1", "Models"), h("a.button.primary", { href: "#/new" }, "New model")),
    card("", polled(first, load, show, isFitting), report, list, hint(`Skill: ${METRICS.skill.meaning}`)),
  ];
}

function summary([name, versions], report) {
  const shown = holderOf(versions, "live") ?? versions[0];
  const isNews = (entry) =>
    entry !== shown && (!entry.finished_at || (entry === versions[0] && entry.version > shown.version));
  const news = ({ version, status }) =>
    status !== "cancelled" &&
    h("small", h("a", { href: `#/models/${name}/${version}` }, `Version ${version} ${NEWS[status] ?? "is ready"}`));
  const remove = action("Delete", report, () => askToDelete(name), "button.link");
  remove.setAttribute("aria-label", `Delete ${name}`);
  return [
    h("a", { href: `#/models/${name}` }, name),
    listed(shown.target),
    [h("span.row", shown.version, badges(shown)), versions.filter(isNews).map(news)],
    shown.size && size(shown.size),
    shown.metrics.skill != null && fixed(shown.metrics.skill),
    count(versions.length),
    time(versions[0].created_at),
    remove,
  ];
}

/** The versions are asked for anew, so that the question is about what there is now. */
async function askToDelete(name) {
  const versions = await getAll("models", "models", { name });
  const live = holderOf(versions, "live");
  const consequences = [
    live &&
      h(
        "b",
        `Version ${live.version} is live. Within a second, everyone who asks ${name} for a prediction gets an error (404).`,
      ),
    `Gone for good: ${counted(versions.length, "version")} with the reports and analyses, the drift counts, and any logged predictions and outcomes.`,
    versions.some((version) => !version.finished_at) && "Its fits that are under way are stopped.",
    "Uploaded tables, policies and the audit trail stay. A table that was sent with a fit goes with it.",
  ];
  const typed = h("input", { required: true, autocomplete: "off", spellcheck: "false" });
  typed.oninput = () => typed.setCustomValidity(typed.value === name ? "" : `Type ${name}.`);
  const remove = async () => {
    await send("DELETE", path`models/${name}/versions`);
    dialog.close();
    refresh();
  };
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const content = [
    h(
      "ul.stack.tight",
      consequences.filter(Boolean).map((text) => h("li", text)),
    ),
    field("Type its name to go on", typed),
  ];
  const dialog = modal(`Delete the whole of ${name}?`, form(content, "Delete the model", remove, { beside: cancel }));
}
