// A row to edit, with its prediction, reasons and path through the tree, updated as it is typed.

import { get, getAll, path, request, send } from "../api.js";
import { asyncView, bar, card, failure, field, hint, notice, select, warnings, withCodeSpans } from "../components.js";
import { fill, h } from "../dom.js";
import { counted, listed, number, percent, signed, toScale } from "../format.js";
import { fetchPicture, figureOf } from "../picture.js";
import { sumView } from "./page.js";

const TYPING_MS = 120;

const INTERVAL = 0.8;
const MAX_BARS = 7;

export async function whatIfTab({ version }) {
  const [schema, dataset, policies] = await Promise.all([
    get(path`models/${version.ref}/schema`),
    version.dataset && get(path`datasets/${version.dataset}`),
    policiesFor(version),
  ]);
  const properties = new Map(Object.entries(schema.properties));
  const inputs = new Map(
    (version.interval_columns ?? version.used_columns).map((name) => [name, inputFor(properties.get(name))]),
  );
  const fields = [...inputs].map(([name, input]) =>
    field(name, input, !input.options && properties.get(name).description),
  );
  const extras = extrasFor(version, policies, inputs);
  const result = h("div.stack", { role: "status" });
  const tree = version.size.trees === 1 && (version.size.depth > 0 || !version.size.lines) && pathPicture(version);

  let calls = 0;
  const predict = async () => {
    const call = ++calls;
    const row = Object.fromEntries([...inputs].map(([name, { value }]) => [name, value === "" ? null : value]));
    const body = { model: version.ref, explain: true, on_error: "skip", monitor: false, ...extras.read(row) };
    try {
      const [answer] = (await send("POST", "predict", body)).predictions;
      if (call !== calls) return;
      for (const [name, input] of inputs) input.setAttribute("aria-invalid", name === answer.error?.field);
      fill(result, answerView(version, answer, extras.policy()));
      if (tree && !answer.error) tree.follow(answer, row);
    } catch (error) {
      if (call === calls) fill(result, failure(error, predict));
    }
  };

  let timer;
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(predict, TYPING_MS);
  };
  const form = h(
    "div.inputs",
    { oninput },
    dataset && examplePicker(version, dataset.preview, inputs),
    fields,
    extras.fields,
  );
  predict();
  const note = inputs.size
    ? "Change a value, and the answer follows. An empty field is a missing value."
    : "This model uses no column.";
  return h("div.what-if", card("The case", hint(note), form), card("", result), tree && card("", tree));
}

/** The newest version of each policy, if the model has a positive class to decide on. */
async function policiesFor(version) {
  if (version.metrics.average_precision == null || Array.isArray(version.target)) return [];
  const byName = Map.groupBy(await getAll("policies", "policies"), ({ name }) => name);
  // A listing leaves out a policy with long lists.
  return Promise.all([...byName.values()].map(([newest]) => (newest.policy ? newest : get(path`policies/${newest.ref}`))));
}

/** The inputs for a limit and a policy. `read` gives their fields of the request, with the row. */
function extrasFor(version, policies, inputs) {
  const limit = h("input", { type: "number", step: "any" });
  const picker = select([["", "None"], ...policies.map(({ ref }) => ref)], "");
  const policyFields = h("div.stack.tight");
  const policy = () => policies.find(({ ref }) => ref === picker.value)?.policy;
  let further = new Map();
  picker.oninput = () => {
    const { amount, overrides = [] } = policy() ?? {};
    const names = [amount, ...overrides.flatMap(({ when }) => when.map((condition) => condition.field))];
    const input = (name) => h("input", { placeholder: "(missing)", autocomplete: "off", value: name === amount ? 0 : "" });
    further = new Map(names.filter((name) => name && !inputs.has(name)).map((name) => [name, input(name)]));
    fill(policyFields, [...further].map(([name, own]) => field(name, own)));
  };
  return {
    policy,
    fields: [
      version.interval_columns && field(`Chance that ${version.target} is above`, limit, "Optional."),
      policies.length > 0 && [field("Decide by the policy", picker), policyFields],
    ],
    read: (row) => ({
      rows: [{ ...row, ...Object.fromEntries([...further].map(([name, { value }]) => [name, value || null])) }],
      policy: picker.value || undefined,
      interval: version.interval_columns ? INTERVAL : undefined,
      exceeds: limit.value ? [limit.valueAsNumber] : undefined,
    }),
  };
}

function inputFor({ enum: labels, type }) {
  const choices = labels?.filter((label) => label !== null) ?? (type.includes("boolean") && ["true", "false"]);
  return choices
    ? select([["", "(missing)"], ...choices])
    : h("input", { placeholder: "(missing)", autocomplete: "off" });
}

function examplePicker(version, rows, inputs) {
  const outcome = (row) => listed([version.target].flat().map((name) => row[name]));
  const picker = select(
    rows.map((row, i) => [i, `Row ${i + 1}${outcome(row) && ` (was ${outcome(row)})`}`]),
    0,
  );
  picker.oninput = () => {
    for (const [name, input] of inputs) {
      const cell = String(rows[picker.value][name] ?? "");
      input.value = cell;
      // The table may spell a label differently, such as `Y` for true. The service reads either.
      if (input.options && input.value !== cell) input.add(new Option(cell, cell, false, true));
    }
  };
  picker.oninput();
  return field("Start from a training row", picker);
}

function answerView(version, answer, policy) {
  if (answer.error) return notice("bad", `Check ${answer.error.field}`, withCodeSpans(answer.error.message));
  const targets = [version.target].flat();
  const parts = targets.map((name) => {
    const forTarget = (value) => (targets.length > 1 ? value?.[name] : value);
    const [prediction, probabilities] = [forTarget(answer.prediction), forTarget(answer.probabilities)];
    return h(
      "div.answer",
      h(
        "div.stack.tight",
        h("h2", name),
        h("p.prediction", probabilities ? String(prediction) : number(prediction)),
        probabilities ? shares(probabilities, prediction) : forecast(answer),
      ),
      !answer.sum && effects(forTarget(answer.baseline), forTarget(answer.contributions), probabilities && String(prediction)),
    );
  });
  return [warnings(answer.warnings), decision(answer, policy), parts, answer.sum && sumView(answer), reasons(answer)];
}

function forecast({ interval, exceeds }) {
  const chance = ([limit, share]) => h("p", `The chance of more than ${limit} is `, h("b", percent(share)), ".");
  const [low, high] = interval ? [h("b", number(interval.low)), h("b", number(interval.high))] : [];
  return [
    interval && h("p", `${10 * INTERVAL} times in 10, it is between `, low, " and ", high, "."),
    Object.entries(exceeds ?? {}).map(chance),
  ];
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
    bar(share, label === String(prediction) ? "ink" : "faint"),
    h("span.numeric", percent(share)),
  ];
  return h("div.bars", ranked.slice(0, MAX_BARS).map(line));
}

/** The baseline, a bar for each feature's contribution, and their sum. */
function effects(baseline, contributions, label) {
  const ranked = Object.entries(contributions).sort((one, other) => Math.abs(other[1]) - Math.abs(one[1]));
  const sum = (entries) => entries.reduce((total, [, size]) => total + size, 0);
  const rest = ranked.length > MAX_BARS ? ranked.splice(MAX_BARS - 1) : [];
  if (rest.length) ranked.push([`${rest.length} others`, sum(rest)]);
  const largest = Math.max(0, ...ranked.map(([, size]) => Math.abs(size)));
  const format = label == null ? toScale(largest || baseline) : percent;
  const line = ([name, size]) => [
    h("span", name),
    h("span.either-way", bar(Math.max(-size, 0) / largest, "faint"), bar(Math.max(size, 0) / largest, "ink")),
    h("span.numeric", signed(size, format)),
  ];
  const total = (name, value) => [h("b", name), h("span"), h("b.numeric", format(value))];
  return h(
    "div.stack.tight",
    h("h2", label == null ? "What moves it" : `What moves the chance of “${label}”`),
    h("div.bars", total("Starting point", baseline), ranked.map(line), total("This case", baseline + sum(ranked))),
  );
}

function reasons({ rule, support, reason, path }) {
  const step = ({ text }) => h("li", h("span.chip", text));
  const steps = path?.length > 0 && h("ol.steps", path.map(step));
  const title = rule == null ? "Why" : `Rule ${rule}, from ${counted(support, "training row")}`;
  return h("div.why.stack.tight", h("h2", title), steps, hint("The service gives this reason: ", h("q", reason)));
}

/** The tree with a row's path highlighted. If its leaf is folded away, the service draws the tree again. */
function pathPicture(version) {
  let latest;
  const highlight = (figure) => {
    const leaf = figure.querySelector(`[data-rule="${latest?.answer.rule}"]`);
    if (!leaf) return false;
    const onPath = [leaf.dataset.node, ...latest.answer.path.map(({ node }) => String(node))];
    for (const group of figure.querySelectorAll("[data-node]")) {
      group.setAttribute("opacity", onPath.includes(group.dataset.node) ? 1 : 0.35);
    }
    // A wide tree would hide the leaf. A new figure is not in the page until the next frame.
    const frame = figure.querySelector(".scrolling");
    requestAnimationFrame(() => frame.scrollBy(leaf.getBoundingClientRect().x - frame.getBoundingClientRect().x, 0));
    return true;
  };
  const box = asyncView(async () => {
    const drawn = latest
      ? request("POST", path`models/${version.ref}/path`, { body: { row: latest.row } })
      : fetchPicture(version.ref, "tree");
    const hadNoRow = !latest;
    const figure = await figureOf(await drawn, `${version.ref}-tree.svg`);
    if (!highlight(figure) && hadNoRow && latest) queueMicrotask(box.reload);
    return figure;
  }, "Drawing…");
  box.follow = (answer, row) => {
    latest = { answer, row };
    if (box.querySelector("figure") && (!highlight(box) || box.hasAttribute("aria-busy"))) box.reload();
  };
  return box;
}
