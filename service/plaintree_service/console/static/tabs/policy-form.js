// The controls of a policy. Each writes to the draft, and the `input` event tells whoever holds them.

import { card, checkbox, field, hint, select } from "../components.js";
import { fill, h, newId } from "../dom.js";
import { counted, fromPercent, toPercent } from "../format.js";
import { labelOf } from "../words.js";
import { BY_COSTS, LISTS } from "./policy-draft.js";

const TESTS = [
  ["one_of", "is one of"],
  ["none_of", "is none of"],
  ["above", "is above"],
  ["at_least", "is at least"],
  ["below", "is below"],
  ["at_most", "is at most"],
  ["missing", "is empty"],
  ["present", "is not empty"],
];
const IF_MISSING = [
  [undefined, "Refuse the row"],
  [true, "This holds"],
  [false, "This does not hold"],
];
const LIMITS = [
  ["capacity", "The riskiest rows"],
  ["min_score", "Rows from a chance"],
];
const SHARES = ["min_score", "capacity", "catches"];

function typedInto(control, owner, key, show = String, read = (text) => text) {
  control.value = owner[key] == null ? "" : show(owner[key]);
  control.oninput = () => (owner[key] = control.value.trim() ? read(control.value.trim()) : undefined);
  return control;
}

export const textInput = (owner, key, attributes) =>
  typedInto(h("input", { maxlength: 200, ...attributes }), owner, key);
const linesInput = (owner, key, attributes) => typedInto(h("textarea", { rows: 3, ...attributes }), owner, key);

function numberInput(owner, key, attributes) {
  const isShare = SHARES.includes(key);
  const input = h("input", { type: "number", step: "any", min: 0, max: isShare && 100, ...attributes });
  return typedInto(input, owner, key, ...(isShare ? [toPercent, fromPercent] : [String, Number]));
}

const setting = (owner, key, attributes, help) =>
  field(labelOf(key) + (SHARES.includes(key) ? " (%)" : ""), numberInput(owner, key, attributes), help);

/** Each choice is any value, and its text. */
function choice(owner, key, choices, then) {
  const chosen = choices.findIndex(([value]) => value === (owner[key] ?? undefined));
  const options = choices.map(([, text], i) => [i, text]);
  const control = select([...(chosen < 0 ? [["", "Choose…"]] : []), ...options], chosen, { required: true });
  control.oninput = () => {
    owner[key] = choices[control.value]?.[0];
    then?.();
  };
  return control;
}

/** An element whose content `redraw` makes anew. */
function part(selector, draw) {
  const element = h(selector);
  element.redraw = () => fill(element, draw());
  return element.redraw();
}

/** Items that can be added, removed and, if they are `ordered`, moved. The first `fixed` ones stay where they are. */
function itemList(items, noun, { make, draw, least = 0, most, fixed = 0, ordered = true }) {
  const button = (text, change, focused) => {
    const onclick = () => {
      change();
      const target = list.redraw().children[focused];
      (target?.querySelector("input") ?? list.lastChild).focus();
      list.dispatchEvent(new Event("input", { bubbles: true }));
    };
    return h("button.link", { type: "button", onclick }, text);
  };
  const item = (own, i) => {
    const name = `${noun} ${i + 1}`;
    const moveUp = () => items.splice(i - 1, 2, own, items[i - 1]);
    const actions = [
      ordered && i > fixed && button(`Move ${name} up`, moveUp, i - 1),
      i >= fixed && items.length > least && button(`Remove ${name}`, () => items.splice(i, 1)),
    ];
    return h("fieldset.item", h("legend", name), draw(own, i), h("div.row", actions));
  };
  const list = part("div.items", () => [
    items.map(item),
    items.length < most &&
      button(`Add ${/^[aeiou]/.test(noun) ? "an" : "a"} ${noun}`, () => items.push(make()), items.length),
  ]);
  return list;
}

/** `columns` are offered wherever a field of the row is named. */
export function policyForm(draft, columns) {
  const offered = (belongs) => {
    const options = columns.filter(belongs).map(({ name }) => h("option", { value: name }));
    return h("datalist", { id: newId() }, options);
  };
  const [fields, numbers] = [offered(Boolean), offered(({ type }) => type === "number")];
  const [bands, overrides] = [bandsCard(draft, numbers.id), overrideList(draft, fields.id)];
  bands.addEventListener("input", overrides.redraw);
  const meaning = "Rules of your own that come before the model. The first that holds decides.";
  return { bands, overrides: card("Overrides", hint(meaning), overrides, fields, numbers) };
}

function bandsCard(draft, list) {
  const byLimit = (band) => {
    const limit = part("div", () => setting(band, band.limit, { required: true }));
    return [field("It takes", choice(band, "limit", LIMITS, limit.redraw)), limit];
  };
  const placeholders = { cost: 0, false_alarm_cost: 0, catches: 100, min_score: "No limit", capacity: "No limit" };
  const byCosts = (band) => BY_COSTS.map((key) => setting(band, key, { placeholder: placeholders[key] }));
  const draw = (band, i) =>
    h(
      "div.amounts",
      field("Name", textInput(band, "name", { required: true }), !i && "It takes all other rows."),
      i > 0 && (draft.byCosts ? byCosts : byLimit)(band),
    );
  const make = () => ({ limit: "min_score" });
  const body = part("div.stack", () => [
    draft.byCosts && [
      hint("Each row goes to the band in which it is expected to cost the least."),
      h(
        "div.fields",
        setting(draft, "miss_cost", { required: false, placeholder: 0 }, "What a case costs if it is let through."),
        field(labelOf("amount"), textInput(draft, "amount", { list }), "A column, such as the size of the claim."),
      ),
    ],
    itemList(draft.bands, "band", { make, draw, least: 2, most: 20, fixed: 1 }),
  ]);
  const ways = [
    [false, "Workload or chance"],
    [true, "What mistakes cost"],
  ];
  return card(
    "Bands",
    hint("What is done with a row, from the mildest to the sternest."),
    h("div.fields", field("Set them by", choice(draft, "byCosts", ways, body.redraw))),
    body,
  );
}

function overrideList(draft, list) {
  const condition = (own) => {
    const operand = part("div.contents", () => {
      if (["missing", "present"].includes(own.test)) return null;
      return [
        LISTS.includes(own.test)
          ? field("Values, one on each line", linesInput(own, "list", { required: true }))
          : field("Number", numberInput(own, "number", { required: true, min: null })),
        field("If it is empty", choice(own, "if_missing", IF_MISSING)),
      ];
    });
    const column = field("Column", textInput(own, "field", { required: true, list }));
    return h("div.amounts", column, field("Test", choice(own, "test", TESTS, operand.redraw)), operand);
  };
  const newCondition = () => ({ test: "one_of" });
  const draw = (override) => {
    if (!draft.bands.includes(override.band)) override.band = undefined;
    const bands = draft.bands.map((band, i) => [band, band.name ?? `Band ${i + 1}`]);
    const sterner = checkbox("Unless the model gives a sterner band", override.or_sterner);
    sterner.oninput = () => (override.or_sterner = sterner.input.checked);
    return [
      h(
        "div.amounts",
        field("Name", textInput(override, "name", { required: true })),
        field("Puts the row in", choice(override, "band", bands)),
        field("Reason code", textInput(override, "code", { placeholder: "Its name" })),
      ),
      sterner,
      itemList(override.when, "condition", { make: newCondition, draw: condition, least: 1, most: 10, ordered: false }),
    ];
  };
  const make = () => ({ band: draft.bands.at(-1), when: [newCondition()] });
  return itemList(draft.overrides, "override", { make, draw, most: 100 });
}

/** The card's `show` takes a preview's `reasons`, since only the service knows which codes a model can give. */
export function reasonsCard(draft) {
  const [wordings, codes] = [h("div.stack"), h("div.amounts")];
  const hasWording = Object.values(draft.wording).some(Boolean);
  const banned = "A model that uses one of them is refused under this policy. One on each line.";
  const element = card(
    "Reasons",
    hint("A flagged row gets up to four reasons: the columns that raised its chance the most."),
    h(
      "div",
      h("details", { open: hasWording }, h("summary", "Write what the customer is told for each"), wordings),
      h("details", h("summary", "Give columns a code of your own, which several may share"), codes),
      h("details", h("summary", "Ban columns"), field(labelOf("never_cite"), linesInput(draft, "never_cite"), banned)),
    ),
  );
  const rows = new Map();
  const rowOf = (code) => {
    if (!rows.has(code)) rows.set(code, field(code, textInput(draft.wording, code, { maxlength: 1000 }), " "));
    return rows.get(code);
  };
  element.show = (reasons) => {
    const notes = new Map(draft.overrides.map(({ name, code }) => [code ?? name, `For the override ${name}.`]));
    const shown = [...reasons.map((reason) => [reason.code, whenCited(reason)]), ...notes];
    for (const [code, note] of shown) fill(rowOf(code).querySelector("small"), note);
    const wanted = [...new Set(shown.map(([code]) => rowOf(code)))];
    // Drawing them anew would take the focus from whoever is typing.
    if (wanted.length !== wordings.children.length || wanted.some((row, i) => row !== wordings.children[i])) {
      fill(wordings, wanted);
    }
    const code = (column) =>
      field(`Code for ${column}`, textInput(draft.reason_codes, column, { placeholder: column }));
    if (!codes.children.length) fill(codes, reasons.flatMap(({ columns }) => columns).map(code));
  };
  return element;
}

function whenCited({ typical, rows }) {
  const values = Object.entries(typical).map(([feature, own]) => `${feature} were ${own.join(" or ")}`);
  const cited = rows == null ? "" : ` Given for ${counted(rows, "flagged row")}.`;
  return `For rows whose chance would be lower if ${values.join(" and ")}, as is typical.${cited}`;
}
