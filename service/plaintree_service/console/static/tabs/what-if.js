// A row to edit, and the model's answer to it, which follows as it is typed.

import { get, getAll, path, send } from "../api.js";
import { fill, h } from "../dom.js";
import { listed } from "../format.js";
import { card, failure, field, hint, select } from "../parts.js";
import { INTERVAL, answerView } from "./answer.js";
import { pathPicture } from "./path.js";

const TYPING_MS = 120;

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
  const tree = version.size.trees === 1 && pathPicture(version);

  let calls = 0;
  const predict = async () => {
    const call = ++calls;
    const row = Object.fromEntries([...inputs].map(([name, { value }]) => [name, value === "" ? null : value]));
    const order = { model: version.ref, explain: true, on_error: "skip", monitor: false, ...extras.read(row) };
    try {
      const [answer] = (await send("POST", "predict", order)).predictions;
      if (call !== calls) return;
      for (const [name, input] of inputs) input.setAttribute("aria-invalid", name === answer.error?.field);
      fill(result, answerView(version, answer));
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
  return [...byName.values()].map(([newest]) => newest);
}

/** What can be asked besides the prediction. `read` gives the fields of the request, with the row. */
function extrasFor(version, policies, inputs) {
  const limit = h("input", { type: "number", step: "any" });
  const picker = select([["", "None"], ...policies.map(({ ref }) => ref)], "");
  const amount = h("input", { type: "number", step: "any", min: 0, value: 0 });
  const amountField = h("div");
  const amountName = () => policies.find(({ ref }) => ref === picker.value)?.policy.amount;
  picker.oninput = () => fill(amountField, amountName() && !inputs.has(amountName()) && field(amountName(), amount));
  return {
    fields: [
      version.interval_columns && field(`Chance that ${version.target} is above`, limit, "Optional."),
      policies.length > 0 && [field("Decide by the policy", picker), amountField],
    ],
    read: (row) => ({
      rows: [amount.isConnected ? { ...row, [amountName()]: amount.value || null } : row],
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
      // The table may spell a label in a way of its own, such as `Y` for true, which the service reads all the same.
      if (input.options && input.value !== cell) input.add(new Option(cell, cell, false, true));
    }
  };
  picker.oninput();
  return field("Start from a training row", picker);
}
