// Making a policy, with what it would do to this version's rows shown as it is typed.

import { ApiError, get, getAll, path, request, send } from "../api.js";
import {
  action,
  asyncView,
  card,
  confirmed,
  empty,
  field,
  form,
  hint,
  link,
  notice,
  select,
  withCodeSpans,
} from "../components.js";
import { h } from "../dom.js";
import { capitalized, time } from "../format.js";
import { ownRows, tablePicker } from "../table-picker.js";
import { labelOf } from "../words.js";
import { NEW_POLICY, draftOf, policyOf } from "./policy-draft.js";
import { policyForm, reasonsCard, textInput } from "./policy-form.js";
import { previewView } from "./policy-preview.js";

const TYPING_MS = 300;
/** By model, so that a draft outlasts a look at another tab, and can be tried with another version. */
const sessions = new Map();

export const findsCases = ({ positive, metrics, target }) =>
  positive != null || (metrics.average_precision != null && !Array.isArray(target));

/** A version that the first release stored names neither its classes nor the `positive` one. */
const takesPolicies = (version) => findsCases(version) && (version.positive != null || !version.classes.length);

/** The versions of policies that a model's version can be offered, newest first. */
export const policiesFor = async (version) => (takesPolicies(version) ? getAll("policies", "policies") : []);
export const newestOfEach = (policies) => [...Map.groupBy(policies, ({ name }) => name).values()].map(([own]) => own);

/** The fields of a row that a policy reads itself. A listing leaves out a policy with long lists. */
export const fieldsOf = (policy) =>
  [policy?.amount ?? [], policy?.overrides.flatMap(({ when }) => when.map(({ field }) => field)) ?? []].flat();

export async function policyTab({ version }) {
  if (!takesPolicies(version)) {
    const text = `A policy flags rows of one class. Choose the “${labelOf("positive")}” in a new version.`;
    return empty("Which class is to be found?", text, link(path`#/new?name=${version.name}`, "New version"));
  }
  if (!sessions.has(version.name)) sessions.set(version.name, { table: "" });
  const session = sessions.get(version.name);
  const [rows, dataset] = await Promise.all([
    tablePicker("Try it on", [["", ownRows(version)]], { version, chosen: session.table }),
    version.dataset && get(path`datasets/${version.dataset}`),
  ]);
  const columns = (dataset?.columns ?? version.columns).filter(
    ({ name }) => name !== version.target && !version.protected.includes(name),
  );
  let news = null;
  /** Starts from a stored policy, or with "" from a new one. */
  const open = (ref, message) => {
    Object.assign(session, { ref, draft: null });
    news = message && notice("good", ...message);
    news?.setAttribute("role", "status");
    body.reload().then(() => body.querySelector("select")?.focus());
  };
  const body = asyncView(async () => {
    const stored = await getAll("policies", "policies");
    session.ref ??= stored.find(({ name }) => name === version.name)?.ref ?? "";
    const origin = stored.find(({ ref }) => ref === session.ref);
    session.draft ??= origin ? draftOf(origin.name, await exactly(origin.ref)) : draftOf(version.name, NEW_POLICY);
    return [startingPoint(stored, origin, open), news, workbench(version, session, rows, columns, open)];
  });
  return body;
}

/** A list may hold whole numbers, such as those of cards, with more digits than JavaScript's own keep. */
async function exactly(ref) {
  const text = await (await request("GET", path`policies/${ref}`)).text();
  const isTooLong = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, context) => (isTooLong(value) ? context.source : value)).policy;
}

function startingPoint(stored, origin, open) {
  const choices = stored.map(({ ref, created_at }) => [ref, `${ref} · ${time(created_at)}`]);
  const picker = select([["", "A new policy"], ...choices], origin?.ref, { onchange: () => open(picker.value) });
  const report = h("div");
  const retire = async () => {
    const [newest, next] = stored.filter(({ name }) => name === origin.name);
    const after = next ? `get ${next.ref}` : "are refused too";
    const byName = origin === newest && ` Those who name ${origin.name} ${after}.`;
    const consequence = h("p", `Callers who name ${origin.ref} are refused from then on.`, byName);
    if (!(await confirmed(`Retire ${origin.ref}?`, consequence, "Retire"))) return;
    await send("POST", path`policies/${origin.ref}/retire`);
    open((origin === newest ? next : newest)?.ref ?? "", ["Retired", `${origin.ref} decides nothing any more.`]);
  };
  return [
    hint("A policy turns each row's chance into a decision, such as allow, review or block."),
    h(
      "div.toolbar",
      field("Start from", picker),
      origin && action(`Retire ${origin.ref}`, report, retire, "button.link"),
    ),
    report,
  ];
}

function workbench(version, session, rows, columns, open) {
  const { draft } = session;
  const { bands, overrides } = policyForm(draft, columns);
  const reasons = reasonsCard(draft);
  const firstInvalid = () =>
    [bands, overrides, reasons].map((own) => own.querySelector(":is(input, select, textarea):invalid")).find(Boolean);
  const tryOut = (policy) =>
    send("POST", "policies/preview", { model: version.ref, policy, dataset: rows.value || null }).catch(inPlainWords);
  const preview = asyncView(async () => {
    const invalid = firstInvalid();
    if (invalid) return notice("plain", "Not complete", `${placeOf(invalid)}: ${invalid.validationMessage}`);
    const policy = policyOf(draft);
    const result = await tryOut(policy).catch((error) => (error.status === 422 ? error : Promise.reject(error)));
    if (result instanceof ApiError) return notice("caution", "Not usable yet", withCodeSpans(result.message));
    reasons.show(result.reasons);
    return previewView(version, policy, result);
  }, "Working it out…");
  let timer;
  const oninput = () => {
    preview.setAttribute("aria-busy", "true");
    clearTimeout(timer);
    timer = setTimeout(preview.reload, TYPING_MS);
  };
  for (const own of [bands, overrides, reasons]) own.addEventListener("input", oninput);
  rows.onpick = () => {
    session.table = rows.value;
    clearTimeout(timer);
    preview.reload();
  };

  const save = async () => {
    if (firstInvalid()) return firstInvalid().reportValidity();
    const [{ name }, policy] = [draft, policyOf(draft)];
    await tryOut(policy); // Callers would follow it at once, so it must work with this model.
    const [present] = await getAll("policies", "policies", { name });
    const consequence = present && h("p", `Within a second, it decides for everyone who names ${name}.`);
    if (present && !(await confirmed(`Replace ${present.ref}?`, consequence, "Replace it"))) return;
    const { ref } = await send("POST", "policies", { name, ...policy });
    open(ref, [`Saved as ${ref}`, `It decides when a prediction names the policy ${name}. Try it under What if.`]);
  };
  const name = field("Name of the policy", textInput(draft, "name", { required: true }));
  return h(
    "div.workbench",
    bands,
    h("div.beside", card("What it would do", rows, h("div", { "aria-live": "polite" }, preview))),
    h("div.stack", overrides, reasons, card("", form(h("div.fields", name), "Save the policy", save))),
  );
}

function placeOf(control) {
  const legends = [];
  for (let set = control.closest("fieldset"); set; set = set.parentNode.closest("fieldset")) {
    legends.unshift(set.firstChild.textContent);
  }
  return capitalized([...legends, control.labels[0].textContent].join(", "));
}

/** A fault of the policy is told without its place in the request, which means nothing at the form. */
function inPlainWords(error) {
  const [fault] = error.errors ?? [];
  if (fault?.field !== "policy") throw error;
  const detail = capitalized(fault.message).replace(/\.?$/, ".");
  throw new ApiError({ status: error.status, detail });
}
