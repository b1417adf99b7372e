// Changing a page by hand. The edits make a new version, whose own tab says what they cost.

import { get, path, send } from "../api.js";
import { card, checkbox, field, form, hint, select } from "../components.js";
import { fill, h } from "../dom.js";
import { counted, fromPercent, listed, withMinus } from "../format.js";
import { tablePicker } from "../table-picker.js";
import { labelOf } from "../words.js";
import { editCost } from "./edit-cost.js";

const MAX_RULES = 12;
const SHAPES = [
  ["turns", "Take out its turns", { action: "flatten" }],
  ["rising", "Let it only rise", { action: "flatten", direction: "increasing" }],
  ["falling", "Let it only fall", { action: "flatten", direction: "decreasing" }],
  ["drop", "Drop the line", { action: "drop" }],
];
/** For each version, what was typed into the form, so that a look at another tab loses nothing. */
const typed = new Map();

export const isEditable = ({ size }) => size?.trees === 1;

export async function editTab(model) {
  const { version, address } = model;
  const heldOut = version.metrics.rows ? "Rows held out when it was fitted" : "Nothing, as for this version";
  const [page, rows, cost] = await Promise.all([
    get(path`models/${version.ref}/page`),
    tablePicker("Measure it on", [["", version.dataset ? heldOut : "Choose a table"]], {
      version,
      withTraining: false,
      help: "A table must have the outcomes, and none of the rows that the model was fitted on.",
    }),
    version.edit && editCost(model),
  ]);
  rows.querySelector("select").required = !version.dataset;
  const unit = unitOf(version, page);
  const lines = page.lines.map((line) => lineEditor(line, unit, isOrdered(version, line)));
  const rules = page.rules.map((rule) => ruleEditor(rule, unit, page.rules.length > 1, lines.length > 0));
  const pending = () => [...rules, ...lines].flatMap((editor) => editor.edits());
  const [list, refit] = [h("div", { role: "status" }), checkbox(labelOf("refit"), true)];
  const note = h("input", { maxlength: 1000 });
  const submit = async () => {
    const edits = pending().map(({ edit }) => edit);
    const how = { refit: refit.input.checked, note: note.value.trim() || null, dataset: rows.value || null };
    const made = await send("POST", path`models/${version.ref}/edit`, { edits, ...how, wait: 0 });
    typed.delete(identity);
    location.hash = address("edit", made);
  };
  const summary = form(
    [
      list,
      h("div", refit, h("small", "A similar column may then take over the work of a dropped line.")),
      field("Why", note, "It is printed with the edits."),
      rows,
      hint("The new version is measured, and you see what the edits cost. It does not go live by itself."),
    ],
    "Make a new version",
    submit,
  );
  const starred = page.rules.some(({ text }) => text.includes("*")) && " A * also holds for a missing value.";
  const charts = [h("a", { href: address("overview") }, "The Overview"), " draws them. Your edits wait here meanwhile."];
  const editors = h(
    "div.stack",
    card("Rules", hint(`Open a rule to change it. ${unit.meaning}`, starred), findable(rules)),
    lines.length > 0 && card("Lines", hint("Open a line to change it. ", charts), h("div", lines)),
  );
  const identity = `${version.ref} ${version.created_at}`;
  const controls = [...editors.querySelectorAll("details :is(input, select)"), refit.input, note];
  const property = (control) => (control.type === "checkbox" ? "checked" : "value");
  typed.get(identity)?.forEach((value, i) => (controls[i][property(controls[i])] = value));
  const update = () => {
    typed.set(
      identity,
      controls.map((control) => control[property(control)]),
    );
    const texts = pending().map(({ text }) => h("li", text));
    const fault = editors.querySelector(":invalid");
    const where = fault?.closest("details").querySelector("b").textContent;
    fill(list, texts.length ? h("ol", texts) : hint("None yet."), fault && h("p.wrong", `${where}: ${unit.demand}`));
    summary.querySelector("button.primary").disabled = !texts.length || Boolean(fault);
  };
  update();
  return [
    cost,
    cost && h("h2", `Edit version ${version.version} further`),
    h("div.workbench", { oninput: update }, editors, h("div.beside", card("Your edits", summary))),
  ];
}

/** What the page's amounts are, and how one is typed. */
function unitOf({ task, unit, target, positive }, { combine, doubling, outputs, headings }) {
  const base = {
    columns: headings.length > 1 ? outputs : [undefined],
    limits: {},
    read: Number,
    suffix: "",
    demand: "a new value needs both the value and its amount.",
  };
  if (combine === "points") {
    const likelier = positive == null ? "a class" : `${target} = ${positive}`;
    const meaning = `More points make ${likelier} likelier: ${doubling} points double the odds.`;
    const demand = `points are whole numbers, and ${base.demand}`;
    return { ...base, limits: { step: 1 }, suffix: " points", meaning, demand };
  }
  if (combine === "product") return { ...base, meaning: "The amounts are factors, and 1 has no effect." };
  if (task === "regression")
    return { ...base, meaning: `The amounts are in ${unit ?? `the unit of ${listed(target)}`}.` };
  const of = positive == null ? "" : ` that ${target} is ${positive}`;
  const chance = { limits: { min: 0, max: 100 }, read: fromPercent, suffix: "%" };
  return { ...base, ...chance, meaning: `It gives the chance${of}.`, demand: "a chance is from 0 to 100." };
}

function isOrdered({ columns }, line) {
  const type = columns.find(({ name }) => name === line.columns[0])?.type;
  return line.knots.length > 1 || type === "ordinal" || type === "datetime";
}

/** A field for each column of the page. `edits` are for those that were filled in. */
function amountFields(label, printed, { columns, limits, read, suffix }) {
  const inputs = columns.map(() => h("input", { type: "number", step: "any", ...limits }));
  const of = (i) => (columns[i] === undefined ? "" : ` for ${columns[i]}`);
  const set = (i, where, name) => ({
    edit: { action: "set", ...where, of: columns[i], amount: read(inputs[i].value) },
    text: `Set ${name}${of(i)} to ${withMinus(inputs[i].value)}${suffix}.`,
  });
  return {
    inputs,
    fields: inputs.map((input, i) => field(label + of(i), input, printed && `now ${withMinus(printed[i])}`)),
    edits: (where, name) => inputs.flatMap(({ value }, i) => (value === "" ? [] : [set(i, where, name)])),
  };
}

/** `edits` also brings the element up to date. Once it is dropped, nothing else about it can be set. */
function editor([name, facts], control, amounts, isDropped, edits) {
  const [mark, fields] = [h("span.badge.accent"), h("fieldset.new-amounts", amounts)];
  const element = h("details.editor", h("summary", name, mark, facts), h("div.stack", control, fields));
  element.edits = () => {
    fields.hidden = fields.disabled = isDropped();
    const own = edits().slice(0, isDropped() ? 1 : undefined);
    fill(mark, isDropped() ? "Dropped" : counted(own.length, "edit")).hidden = !own.length;
    return own;
  };
  return element;
}

function lineEditor({ feature: line, entries, knots }, unit, ordered) {
  const shapes = SHAPES.filter(([id]) => id === "drop" || (ordered && (id !== "turns" || entries.length > 3)));
  const shape = select([["", "Keep the line"], ...shapes], "");
  const listedValues = entries.map(({ value, amounts }, i) => ({
    at: value,
    amount: amountFields(value, amounts, unit),
    skip: knots.length > 2 && i < knots.length && checkbox(`Take ${value} off the line`),
  }));
  const [another, anotherAmount] = [h("input"), amountFields("Its amount", null, unit)];
  const amounts = [
    listedValues.map(({ amount, skip }) => h("div", amount.fields, skip)),
    h("div", field(knots.length ? "Add a value" : "Single out a label", another), anotherAmount.fields),
  ];
  const edits = () => {
    const [, text, edit] = shapes.find(([id]) => id === shape.value) ?? [];
    const label = another.value.trim();
    const added = anotherAmount.edits({ line, at: label }, `${line} at ${label || "…"}`);
    another.setCustomValidity(Boolean(label) === added.length > 0 ? "" : "Give both a value and its amount.");
    return [
      edit ? { edit: { ...edit, line }, text: `${line}: ${text.toLowerCase()}.` } : [],
      listedValues.flatMap(({ at, amount, skip }) => {
        for (const input of amount.inputs) input.disabled = skip && skip.input.checked;
        if (!skip?.input?.checked) return amount.edits({ line, at }, `${line} at ${at}`);
        return { edit: { action: "flatten", line, at }, text: `Take ${at} off the line of ${line}.` };
      }),
      added,
    ].flat();
  };
  const chips = entries.map(({ value, amounts }) => h("span.chip", `${value}: ${listed(amounts.map(withMinus))}`));
  const heading = [h("b", line), h("span.entries", chips)];
  return editor(heading, h("div.fields", field("Shape", shape)), amounts, () => shape.value === "drop", edits);
}

function ruleEditor({ id: rule, text, amounts, support }, unit, canDrop, isStart) {
  const start = amountFields(unit.suffix === "%" ? "New chance (%)" : "New amount", amounts, unit);
  const drop = checkbox("Drop its last condition, so that its rows join the neighbouring rule");
  const dropped = { edit: { action: "drop", rule }, text: `Drop rule ${rule}.` };
  const edits = () => (drop.input.checked ? [dropped] : start.edits({ rule }, `rule ${rule}`));
  const amount = h("span.chip", isStart && "start from ", listed(amounts.map(withMinus)));
  const facts = h("span.entries", amount, hint(counted(support, "row")));
  const heading = [[h("b", `Rule ${rule}`), `: ${text}`], facts];
  return editor(heading, canDrop && drop, start.fields, () => drop.input.checked, edits);
}

/** Of many rules, the first few that have the text. */
function findable(rules) {
  if (rules.length <= MAX_RULES) return h("div", rules);
  const [search, status] = [h("input", { type: "search" }), hint()];
  search.oninput = () => {
    const text = search.value.trim().toLowerCase();
    const found = rules.filter((rule) => rule.firstChild.textContent.toLowerCase().includes(text));
    const shown = new Set(found.slice(0, MAX_RULES));
    for (const rule of rules) rule.hidden = !shown.has(rule);
    fill(status, `Showing ${shown.size} of ${counted(found.length, "rule")}.`);
  };
  search.oninput();
  return [h("div.toolbar", field("Find a rule", search), status), h("div", rules)];
}
