// A row to edit, and the model's answer to it, which follows as it is typed.

import { get, path, request, send } from "../api.js";
import { fill, h } from "../dom.js";
import { listed } from "../format.js";
import { card, failure, field, hint, later, select } from "../parts.js";
import { fetchPicture, figureOf } from "../picture.js";
import { answerView } from "./answer.js";

const TYPING_MS = 120;

export async function whatIfTab({ version }) {
  const [schema, dataset] = await Promise.all([get(path`models/${version.ref}/schema`), version.dataset && get(path`datasets/${version.dataset}`)]);
  const inputs = version.used_columns.map((name) => [name, inputFor(schema.properties[name])]);
  const row = () => Object.fromEntries(inputs.map(([name, input]) => [name, input.value === "" ? null : input.value]));
  const result = h("div.stack", { role: "status" });
  const tree = version.size.trees === 1 && pathPicture(version);

  let calls = 0;
  const predict = async () => {
    const [call, asked] = [++calls, row()];
    const order = { model: version.ref, rows: [asked], explain: true, on_error: "skip", monitor: false };
    try {
      const [answer] = (await send("POST", "predict", order)).predictions;
      if (call !== calls) return;
      for (const [name, input] of inputs) input.setAttribute("aria-invalid", name === answer.error?.field);
      fill(result, answerView(version, answer));
      if (tree && !answer.error) tree.follow(answer, asked);
    } catch (error) {
      if (call === calls) fill(result, failure(error, predict));
    }
  };

  let timer;
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(predict, TYPING_MS);
  };
  const fields = inputs.map(([name, input]) => field(name, input, !schema.properties[name].enum && schema.properties[name].description));
  const form = h("div.inputs", { oninput }, dataset && examplePicker(version, dataset.preview, inputs), fields);
  predict();
  const note = inputs.length ? "Change a value, and the answer follows. An empty field is a missing value." : "This model uses no column.";
  return h("div.what-if", card("The case", hint(note), form), card("", result), tree && card("", tree));
}

function inputFor({ enum: labels, type }) {
  const choices = labels?.filter((label) => label !== null) ?? (type.includes("boolean") && ["true", "false"]);
  return choices ? select([["", "(missing)"], ...choices]) : h("input", { placeholder: "(missing)", autocomplete: "off" });
}

function examplePicker(version, rows, inputs) {
  const outcome = (row) => listed([version.target].flat().map((name) => row[name]));
  const picker = select(rows.map((row, i) => [i, `Row ${i + 1}${outcome(row) && ` (was ${outcome(row)})`}`]), 0);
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

/** The tree. A path that ends in a drawn leaf is lit at once; for any other, the service draws the tree anew. */
function pathPicture(version) {
  let latest;
  const light = (figure) => {
    const leaf = figure.querySelector(`[data-rule="${latest?.answer.rule}"]`);
    if (!leaf) return false;
    const lit = [leaf.dataset.node, ...latest.answer.path.map(({ node }) => String(node))];
    for (const group of figure.querySelectorAll("[data-node], [data-terms]")) {
      group.setAttribute("opacity", lit.includes(group.dataset.node ?? group.dataset.terms) ? 1 : 0.35);
    }
    return true;
  };
  const box = later(async () => {
    const drawn = latest ? request("POST", path`models/${version.ref}/path`, { body: { row: latest.row } }) : fetchPicture(version.ref, "tree");
    const wasBare = !latest;
    const figure = await figureOf(await drawn, `${version.ref}-tree.svg`);
    if (!light(figure) && wasBare && latest) queueMicrotask(box.reload);
    return figure;
  }, "Drawing…");
  box.follow = (answer, row) => {
    latest = { answer, row };
    if (box.querySelector("figure") && (!light(box) || box.hasAttribute("aria-busy"))) box.reload();
  };
  return box;
}
