// Columns that the fit works out: the history of an entity, and the time between two dates.

import { ApiError } from "../api.js";
import { field, form, hint, modal } from "../components.js";
import { h } from "../dom.js";
import { counted, listed } from "../format.js";
import { describedControl, TAKES } from "./controls.js";
import { region } from "./draft.js";
import { keysOf, targetsOf, toggled, withNames, withValue } from "./spec.js";

const KINDS = {
  history: {
    title: "History",
    add: "Add a history",
    required: ["time", "take"],
    keys: ["by", "time", "take", "of", "equals", "window", "known_after"],
    describe: ({ by, time, take, of, equals, window, known_after: wait }) =>
      [
        `${TAKES[take]} of ${of ?? "the rows"}${equals == null ? "" : ` = ${equals}`}`,
        by && `for each ${by}`,
        `by ${time}`,
        window && `over ${counted(window, "day")}`,
        wait && `known after ${counted(wait, "day")}`,
      ].filter(Boolean),
  },
  durations: {
    title: "The time between two dates",
    add: "Add the time between two dates",
    required: ["start", "end"],
    keys: ["start", "end", "unit"],
    describe: ({ start, end, unit }) => [`${unit ?? "hours"} from ${start} to ${end}`],
  },
};

/** Adds, changes or renames a definition wherever it is named. Without a `definition`, it is removed. */
export function withDefinition(spec, kind, before, name, definition) {
  const entries = Object.entries(spec[kind] ?? {}).map((entry) => (entry[0] === before ? [name, definition] : entry));
  const all = [...entries, ...(before ? [] : [[name, definition]])].filter(([, own]) => own);
  const changed = withValue(spec, [kind], Object.fromEntries(all));
  if (before) return withNames(changed, (own) => (own === before ? name : own));
  return spec.features ? withValue(changed, ["features"], toggled(spec.features, name, true)) : changed;
}

export function newColumns(draft) {
  const defined = () =>
    keysOf(KINDS).flatMap((kind) =>
      Object.entries(draft.spec[kind] ?? {})
        .filter(([name]) => name !== targetsOf(draft.spec)[0])
        .map(([name, definition]) => ({ kind, name, text: listed(KINDS[kind].describe(definition)) })),
    );
  const button = (text, onclick, label) => h("button.link", { type: "button", onclick, "aria-label": label }, text);
  const adders = Object.entries(KINDS).map(([kind, { add }]) => button(add, () => edit(draft, kind)));
  const entry = ({ kind, name, text }) => {
    const remove = () => {
      draft.replace(withDefinition(draft.spec, kind, name));
      adders[0].focus();
    };
    const actions = [
      button("Change", () => edit(draft, kind, name), `Change ${name}`),
      button("Remove", remove, `Remove ${name}`),
    ];
    return h("div.title", h("div", name, h("small", text)), h("div.row", actions));
  };
  return [
    hint("What a card or a vessel did before often says more than a row alone. New columns join the table above."),
    region("div.stack.tight", defined, (all) => all.map(entry)),
    h("div.toolbar", adders),
  ];
}

/** It stands outside the folded section, since it is worth a look from everyone. */
export function suggestedHistory(draft, onAdded) {
  const suggested = () => (draft.spec.history ? [] : Object.entries(draft.reading.suggested_history ?? {}));
  return region("div", suggested, (entries) => {
    if (!entries.length) return null;
    const add = () => {
      const known = (definition) => Object.fromEntries(Object.entries(definition).filter(([, own]) => own != null));
      draft.replace(
        entries.reduce((spec, [name, own]) => withDefinition(spec, "history", null, name, known(own)), draft.spec),
      );
      onAdded();
    };
    const { time } = entries[0][1];
    const entities = [...new Set(entries.map(([, { by }]) => by))].join(" or ");
    const text = `Rows with the same ${entities} come again, and their history often predicts better than a row alone. It is only right if ${time} is when a row would be predicted.`;
    return h("div.notice.plain", text, h("button", { type: "button", onclick: add }, "Add the suggested history"));
  });
}

function edit(draft, kind, before) {
  const { title, required, keys, describe } = KINDS[kind];
  const controls = keys.map((key) => ({ key, ...describedControl(draft, [kind, "", key]) }));
  for (const { key, control } of controls) {
    control.show(draft.get(kind, before, key));
    control.element.required = required.includes(key);
  }
  const nameOf = (definition) =>
    describe(definition)
      .filter((part) => !/^(by|known) /.test(part))
      .join(" ");
  const isOwnName = before && before !== nameOf(draft.get(kind, before));
  const name = h("input", { value: isOwnName && before, maxlength: 200 });
  const save = async () => {
    const definition = controls.reduce((all, { key, control }) => withValue(all, [key], control.read()), {});
    const chosen = name.value.trim() || nameOf(definition);
    if (chosen !== before && draft.names.includes(chosen)) {
      throw new ApiError({ detail: `There is a column called ${chosen} already. Give this one another name.` });
    }
    dialog.close();
    draft.replace(withDefinition(draft.spec, kind, before, chosen, definition));
  };
  const fields = controls.map(({ label, control, help }) => field(label, control.element, help));
  const named = field("Name", name, "As the rules will print it. By default, from what it is.");
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const dialog = modal(title, form(h("div.fields", fields, named), "Save", save, { beside: cancel }));
  dialog.classList.add("wide");
}
