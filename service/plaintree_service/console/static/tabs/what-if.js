// A row to edit, with its prediction, reasons and path through the tree, updated as it is typed.

import { get, path, request, send } from "../api.js";
import { asyncView, bar, card, field, hint, notice, select, warnings, withCodeSpans } from "../components.js";
import { fill, h } from "../dom.js";
import { counted, listed, number, percent, signed, toDecimals, toScale, valueText, withUnit } from "../format.js";
import { figureOf, fittedView } from "../picture.js";
import { forecaster } from "./forecast.js";
import { sumView, totalFormat } from "./page.js";
import { fieldsOf, newestOfEach, policiesFor } from "./policy.js";

const TYPING_MS = 120;
const MAX_BARS = 7;
const MAX_UNFOLDED = 16;

/** By a model's name, what its fields last held. So a case outlasts a change of tab or version. */
const cases = new Map();

export async function whatIfTab({ version }) {
  const [schema, { examples }, page, policies] = await Promise.all([
    get(path`models/${version.ref}/schema`),
    get(path`models/${version.ref}/examples`),
    version.size.lines > 0 && get(path`models/${version.ref}/page`),
    wholePolicies(version),
  ]);
  const properties = new Map(Object.entries(schema.properties));
  const start = schema.$defs?.times?.required[0];
  const names = [...(start ? [start] : []), ...(version.interval_columns ?? version.used_columns)];
  const inputs = new Map(names.map((name) => [name, inputFor(properties.get(name))]));
  const fields = [...inputs].map(([name, input]) =>
    field(name, input, !input.options && helpFor(name, properties.get(name))),
  );
  const [forecast, extras] = [forecaster(version, start), extrasFor(policies, inputs)];
  const picker = examples.length > 0 && examplePicker(examples, inputs);
  fields.splice(start ? 1 : fields.length, 0, forecast.fields);
  const form = h("div.inputs", picker && field("Start from a training row", picker), fields, extras.fields);
  const remember = restore(form, version.name, picker);
  const tree = version.size.trees === 1 && (version.size.depth > 0 || !version.size.lines) && pathPicture(version);

  let calls = 0;
  const result = asyncView(async () => {
    const call = ++calls;
    await new Promise((resolve) => setTimeout(resolve, TYPING_MS));
    if (call !== calls) return;
    const row = Object.fromEntries([...inputs].map(([name, { value }]) => [name, value === "" ? null : value]));
    const body = {
      model: version.ref,
      explain: true,
      on_error: "skip",
      monitor: false,
      ...forecast.read(),
      ...extras.read(row),
    };
    const [answer] = (await send("POST", "predict", body)).predictions;
    if (call !== calls) return;
    for (const [name, input] of inputs) input.setAttribute("aria-invalid", name === answer.error?.field);
    const view = card(
      "",
      h("div.stack", { role: "status" }, answerView(version, page, answer, extras.policy(), forecast)),
    );
    return [view, tree && !answer.error && card("", tree(answer, row)), glance(version, page, answer)];
  });
  form.oninput = ({ target }) => {
    if (picker && [...inputs.values()].includes(target)) picker.value = "";
    remember();
    result.reload();
  };
  const note = inputs.size
    ? "Change a value, and the answer follows. An empty field is a missing value."
    : "This model uses no column.";
  return h("div.what-if", card("The case", hint(note), form), result);
}

/** Puts the last case back into the form. Returns the function that keeps the present one. */
function restore(form, name, picker) {
  const kept = cases.get(name) ?? new Map();
  const labelled = () =>
    [...form.querySelectorAll(".field")].map(({ children: [label, own] }) => [label.textContent, own]);
  // A policy adds fields of its own, which the second pass fills.
  for (const isFirstPass of [true, false]) {
    for (const [label, control] of labelled().filter(([label]) => kept.has(label))) {
      if (control === picker) picker.value = "";
      else setValue(control, kept.get(label));
      if (isFirstPass && control !== picker) control.oninput?.();
    }
  }
  return () => cases.set(name, new Map([...kept, ...labelled().map(([label, { value }]) => [label, value])]));
}

function setValue(control, value) {
  control.value = value;
  // The table may spell a label differently, such as `Y` for true. The service reads either.
  if (control.options && control.value !== value) control.add(new Option(value, value, false, true));
}

/** The newest version of each. A listing leaves out a policy with long lists. */
async function wholePolicies(version) {
  const newest = newestOfEach(await policiesFor(version));
  return Promise.all(newest.map((own) => (own.policy ? own : get(path`policies/${own.ref}`))));
}

/** The inputs for a policy. `read` gives their fields of the request, with the row. */
function extrasFor(policies, inputs) {
  const picker = select([["", "None"], ...policies.map(({ ref }) => ref)], "");
  const policyFields = h("div.stack.tight");
  const policy = () => policies.find(({ ref }) => ref === picker.value)?.policy;
  let further = new Map();
  picker.oninput = () => {
    const [amount, names] = [policy()?.amount, fieldsOf(policy())];
    const input = (name) =>
      h("input", { placeholder: "(missing)", autocomplete: "off", value: name === amount ? 0 : "" });
    further = new Map(names.filter((name) => !inputs.has(name)).map((name) => [name, input(name)]));
    fill(
      policyFields,
      [...further].map(([name, own]) => field(name, own)),
    );
  };
  return {
    policy,
    fields: policies.length > 0 && [field("Decide by the policy", picker), policyFields],
    read: (row) => ({
      rows: [{ ...row, ...Object.fromEntries([...further].map(([name, { value }]) => [name, value || null])) }],
      policy: picker.value || undefined,
    }),
  };
}

/** The schema's description, without what only a program needs. */
function helpFor(name, { title, description = "" }) {
  if (title) return title.replace(`${name} is the`, "The");
  return description
    .replace(/ISO 8601\. Without an offset, it is in (\S+)\./, "Such as 2025-03-09 14:30, in $1.")
    .replace("Needed only for quantiles, intervals and chances.", "Only the forecast uses it.")
    .replace(/Answers as times count .*/s, "");
}

function inputFor({ enum: labels, type }) {
  const choices = labels?.filter((label) => label !== null) ?? (type.includes("boolean") && ["true", "false"]);
  return choices
    ? select([["", "(missing)"], ...choices])
    : h("input", { placeholder: "(missing)", autocomplete: "off" });
}

/** A cell with more decimals than anyone would type is rounded. */
function typed(cell) {
  const text = String(cell ?? "");
  if (!/^-?\d+\.\d{7,}$/.test(text)) return text.replace(/^(-?\d+)\.0$/, "$1").replace(/(\d:\d\d:\d\d)\.\d{4,}/, "$1");
  return String(Number(Math.abs(cell) < 1e4 ? Number(cell).toPrecision(6) : Number(cell).toFixed(2)));
}

function examplePicker(examples, inputs) {
  const rows = examples.map(({ actual }, i) => [i, `Example ${i + 1} (was ${listed(actual.map(valueText))})`]);
  const picker = select([["", "Your own case"], ...rows], 0);
  picker.oninput = () => {
    if (!picker.value) return;
    for (const [name, input] of inputs)
      setValue(input, (input.options ? String : typed)(examples[picker.value].row[name] ?? ""));
  };
  picker.oninput();
  return picker;
}

/** For each target, its name, its answer as text, and `own`, which picks its part of any field of the answer. */
function perTarget(version, page, answer) {
  const [targets, { statistic }] = [[version.target].flat(), version.metrics];
  return targets.map((name, k) => {
    const own = (value) => (targets.length > 1 ? value?.[name] : value);
    const format = answer.sum ? totalFormat(page, k) : number;
    const text = own(answer.probabilities)
      ? String(own(answer.prediction))
      : withUnit(own(answer.prediction), version.unit, format);
    return { name: statistic ? `The ${statistic} of ${name}` : name, text, own };
  });
}

/** On a phone the answer is far below the field that is being changed, so this line stays in sight. */
function glance(version, page, answer) {
  const clause = ({ name, text, own }) => {
    const shares = own(answer.probabilities);
    return h("div", `${name}: `, h("b", text), shares && ` (${percent(shares[text])})`);
  };
  const content = answer.error
    ? withCodeSpans(answer.error.message)
    : perTarget(version, page, answer).slice(0, 2).map(clause);
  return h("div.glance", { "aria-hidden": "true" }, content, answer.decision && h("b", answer.decision));
}

function answerView(version, page, answer, policy, forecast) {
  if (answer.error) return notice("bad", `Check ${answer.error.field}`, withCodeSpans(answer.error.message));
  const parts = perTarget(version, page, answer).map(({ name, text, own }) => {
    const probabilities = own(answer.probabilities);
    return h(
      answer.quantiles ? "div.stack" : "div.answer",
      h(
        "div.stack.tight",
        h("h2", name),
        h("p.prediction", text),
        probabilities ? shares(probabilities, text) : forecast.view(answer),
      ),
      !answer.sum && effects(...movesOf(version, answer, own)),
    );
  });
  const prior = { ...answer, prediction: answer.prior_prediction ?? answer.prediction };
  const sum = answer.sum && h("div.stack.tight", h("h2", "How the page gives it"), sumView(page, prior));
  const moved =
    prior.prediction !== answer.prediction &&
    hint(`The wait so far moves that to ${perTarget(version, page, answer)[0].text}.`);
  return [warnings(answer.warnings), decision(answer, policy), parts, sum, moved, reasons(version, answer)];
}

function decision({ decision: band, score, override, reason_codes: codes }, policy) {
  if (!band) return null;
  // Any other code is a column's name, which the text already has.
  const policyCodes = Object.values(policy?.reason_codes ?? {});
  const items = codes.map(({ code, text, message }) =>
    h("li", text, policyCodes.includes(code) && [" ", h("code", code)], message && ` “${message}”`),
  );
  const cause = override ? `The override ${override} decided, whatever the score of` : "The score is";
  return notice("accent", `Decision: ${band}`, `${cause} ${percent(score)}.`, items.length > 0 && h("ol", items));
}

function shares(probabilities, prediction) {
  const ranked = Object.entries(probabilities).sort((one, other) => other[1] - one[1]);
  const line = ([label, share]) => [
    h("span", label),
    bar(share, label === prediction ? "ink" : "faint"),
    h("span.numeric", percent(share)),
  ];
  return h("div.bars", ranked.slice(0, MAX_BARS).map(line));
}

/** The baseline, the contributions and their class. Of two classes that is the one to find, whichever is predicted. */
function movesOf({ metrics: { positive } }, answer, own) {
  const [baseline, contributions, chances] = [answer.baseline, answer.contributions, answer.probabilities].map(own);
  const label = chances && String(own(answer.prediction));
  if (positive == null || label === String(positive) || Object.keys(chances).length !== 2)
    return [baseline, contributions, label];
  return [
    1 - baseline,
    Object.fromEntries(Object.entries(contributions).map(([name, size]) => [name, -size])),
    String(positive),
  ];
}

/** The baseline, a bar for each feature's contribution, and their sum. */
function effects(baseline, contributions, label) {
  const ranked = Object.entries(contributions).sort((one, other) => Math.abs(other[1]) - Math.abs(one[1]));
  const sum = (entries) => entries.reduce((total, [, size]) => total + size, 0);
  const rest = ranked.length > MAX_BARS ? ranked.splice(MAX_BARS - 1) : [];
  if (rest.length) ranked.push([`${rest.length} others`, sum(rest)]);
  const largest = Math.max(0, ...ranked.map(([, size]) => Math.abs(size)));
  const format = label == null ? toScale(largest || baseline) : (share) => `${toDecimals(1)(100 * share)}%`;
  const line = ([name, size]) => [
    h("span", name),
    h("span.either-way", bar(Math.max(-size, 0) / largest, "faint"), bar(Math.max(size, 0) / largest, "ink")),
    h("span.numeric", signed(size, format)),
  ];
  const total = (name, value) => [
    h("b", name),
    h("span"),
    h("b.numeric", label == null ? format(value) : percent(Number(value.toFixed(12)))),
  ];
  return h(
    "div.stack.tight",
    h("h2", label == null ? "What moves it" : `What moves the chance of “${label}”`),
    h("div.bars", total("Starting point", baseline), ranked.map(line), total("This case", baseline + sum(ranked))),
  );
}

function reasons({ size }, { rule, support, reason, path }) {
  const step = ({ text }) => h("li", h("span.chip", text));
  const steps = path?.length > 0 && h("ol.steps", path.map(step));
  const title = rule == null || size.leaves === 1 ? "Why" : `Rule ${rule}, from ${counted(support, "training row")}`;
  return h("div.why.stack.tight", h("h2", title), steps, hint("The service gives this reason: ", h("q", reason)));
}

/** A function from an answer and its row to the tree with that path. It is drawn again only for another path. */
function pathPicture(version) {
  let box, drawnRow, drawnPath;
  const draw = async (width) => {
    const body = { row: drawnRow, width, depth: version.size.leaves > MAX_UNFOLDED ? 0 : undefined };
    return figureOf(await request("POST", path`models/${version.ref}/path`, { body }), `${version.ref}-path.svg`);
  };
  return (answer, row) => {
    // A row that several rules share has no one path to compare.
    const taken = answer.rule ?? JSON.stringify(row);
    const isNew = taken !== drawnPath;
    [drawnRow, drawnPath] = [row, taken];
    if (isNew) box?.reload();
    return (box ??= fittedView(draw));
  };
}
