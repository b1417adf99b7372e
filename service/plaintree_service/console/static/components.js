// The components that pages share: cards, notices, buttons, forms and tables.

import { ApiError } from "./api.js";
import { fill, h, moveFocus, newId } from "./dom.js";
import { counted, sentenceCase } from "./format.js";
import { labelInMessage, reworded } from "./words.js";

export const refresh = () => dispatchEvent(new Event("refresh"));
export const link = (href, text) => h("a.button", { href }, text);
export const hint = (...content) => h("p.hint", content);
export const waiting = (text) => h("p.waiting", { role: "status" }, text);
export const card = (title, ...content) => h("section.card", title && h("h2", title), content);
export const empty = (title, text, ...actions) => h("section.empty", h("h2", title), h("p", text), actions);
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);

const marked = (name) => (labelInMessage(name) ? `“${labelInMessage(name)}”` : h("code", name));

/** A message of the service, in the console's words. It marks names with backticks. */
export const withCodeSpans = (text) =>
  reworded(text)
    .split(/`([^`]+)`/)
    .map((part, i) => (i % 2 ? marked(part) : part));
export const bullets = (messages) => h("ul", messages.map((message) => h("li", withCodeSpans(message))));
export const notice = (tone, title, ...content) => h(`div.notice.${tone}`, h("strong", title), " ", content);

// The model card sorts warnings in the same way.
export const GRAVE = new Set(["no_skill", "leakage", "worse_than_folds", "no_better_than_announced"]);
export const ROUTINE = new Set(
  `identifier free_text empty_column nested_column unusable_column merged_columns numbers_as_labels merged_labels
  padded_numbers missing_mark stand_in_date several_offsets unit encoding skipped_rows copied_rows missing_target
  zero_weight counted_cases default_group history_possible calendar_trend large_tree early_stopping
  no_end cancelled recalibrated`.split(/\s+/),
);
const MAX_OPEN_NOTES = 2;

/** What speaks against a model comes first, in red. Routine notes share one plain box, which is closed if it is long. */
export function warnings(notices) {
  const those = (belongs) => notices.filter(({ code }) => belongs(code)).map(({ message }) => withCodeSpans(message));
  const notes = those((code) => ROUTINE.has(code)).map((message) => h("li", message));
  const summary = h("summary", `${counted(notes.length, "note")}, for information`);
  return [
    those((code) => GRAVE.has(code)).map((message) => notice("bad", "Serious warning", message)),
    those((code) => !GRAVE.has(code) && !ROUTINE.has(code)).map((message) => notice("caution", "Warning", message)),
    notes.length > 0 && h("details.notice.notes", { open: notes.length <= MAX_OPEN_NOTES }, summary, h("ul", notes)),
  ];
}

export function badges({ status, aliases }) {
  const state = status !== "ready" && badge(sentenceCase(status), status === "failed" ? "bad" : "plain");
  return [state, aliases.map((alias) => badge(alias, alias === "live" ? "good" : "plain"))];
}

export function failure(error, retry, title = "That did not work") {
  if (!(error instanceof ApiError)) reportError(error);
  // A row has one number: its line where the message gives lines, and else the API's.
  const hasLines = error.message.includes(" of the file)");
  const places = (error.errors ?? []).filter(({ row, line }) => (hasLines ? line : row) != null);
  const item = ({ row, line, field, message }) =>
    h("li", hasLines ? `Line ${line}` : `Row ${row}`, field && `, ${field}`, ": ", withCodeSpans(message));
  const list = places.length > 1 && h("details", h("summary", "The first faults"), h("ul", places.slice(0, 5).map(item)));
  const counting = !hasLines && places.some(({ row }) => row > 0) && h("small", "The first row is row 0.");
  const box = notice("bad", title, withCodeSpans(error.message), list, counting);
  if (retry) box.append(h("button", { type: "button", onclick: () => retry() }, "Try again"));
  box.setAttribute("role", "alert");
  return box;
}

/** An element that shows what `make` resolves to. `reload` calls it again, and the latest call wins.
 *  Until then, what it showed before is marked as out of date. */
export function asyncView(make, text = "Loading…") {
  const box = h("div.later", waiting(text));
  let calls = 0;
  box.reload = async () => {
    const call = ++calls;
    box.setAttribute("aria-busy", "true");
    const content = await make().catch((error) => failure(error, box.reload));
    if (call !== calls) return;
    const hadFocus = box.contains(document.activeElement);
    fill(box, content).removeAttribute("aria-busy");
    if (hadFocus && !box.contains(document.activeElement)) moveFocus(box, { preventScroll: true });
  };
  box.reload();
  return box;
}

/** Runs `work` unless it is running already, and shows its failure in `report`. */
export async function attempt(control, report, work, showError = failure) {
  if (control.hasAttribute("aria-busy")) return;
  control.setAttribute("aria-busy", "true");
  fill(report);
  try {
    await work();
  } catch (error) {
    fill(report, showError(error)).scrollIntoView({ block: "nearest" });
  } finally {
    control.removeAttribute("aria-busy");
  }
}

export function action(text, report, work, selector = "button") {
  const button = h(selector, { type: "button", onclick: () => attempt(button, report, work) }, text);
  return button;
}

/** `beside` stands next to the button, and `showError` makes an element of what `work` throws. */
export function form(content, submitText, work, { beside, showError } = {}) {
  const report = h("div");
  const button = h("button.primary", submitText);
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(button, report, work, showError);
  };
  return h("form.stack", { onsubmit }, content, report, h("div.row.submit", beside, button));
}

/** An open dialog, which goes once it is closed. */
export function modal(title, ...content) {
  const id = newId();
  const onclose = () => dialog.remove();
  const dialog = h("dialog", { "aria-labelledby": id, onclose }, h("h2", { id }, title), content);
  document.body.append(dialog);
  dialog.showModal();
  addEventListener("hashchange", () => dialog.close(), { once: true });
  return dialog;
}

export function confirmed(question, consequence, verb) {
  const answer = (value) => ({ onclick: () => dialog.close(value) });
  const buttons = h("div.row", h("button", answer(""), "Cancel"), h("button.primary", answer("yes"), verb));
  const dialog = modal(question, h("div.stack", consequence), buttons);
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

export function field(label, control, help) {
  control.id = newId();
  const note = help && h("small", { id: newId() }, withCodeSpans(help));
  if (note) control.setAttribute("aria-describedby", note.id);
  return h("div.field", h("label", { for: control.id }, label), control, note);
}

/** `input` is the box itself. */
export function checkbox(text, checked = false) {
  const input = h("input", { type: "checkbox", checked });
  return Object.assign(h("label.row", input, text), { input });
}

/** Each choice is a value, or a value and its text. */
export function select(choices, chosen, attributes = {}) {
  const options = choices.map((choice) => (Array.isArray(choice) ? choice : [choice, choice]));
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("select", attributes, options.map(option));
}

/** As a table's heading, it makes a column of numbers. */
export const numeric = (text) => ({ numeric: text });

/** The first cell of a row names it. On a narrow screen a wide table becomes a list, unless it is a matrix. */
export function table(label, headings, rows, { isMatrix = false } = {}) {
  const names = headings.map((heading) => heading.numeric ?? heading);
  const stacks = !isMatrix && headings.length > 3;
  const cell = (tag, attributes, content, i) =>
    h(headings[i].numeric == null ? tag : `${tag}.numeric`, attributes, [content]);
  const bodyCell = (content, i) =>
    cell(i ? "td" : "th", i ? { "data-name": stacks && names[i] } : { scope: "row" }, content, i);
  const head = names.map((name, i) => cell("th", { scope: "col" }, name, i));
  const body = rows.map((row) => h("tr", row.map(bodyCell)));
  return scrolling(label, h(stacks ? "table.stacks" : "table", h("thead", h("tr", head)), h("tbody", body)));
}

/** A container that scrolls sideways, by keyboard too. */
export const scrolling = (label, content) =>
  h("div.scrolling", { role: "region", "aria-label": label, tabindex: 0 }, content);

/** Hidden from screen readers, since the number stands beside it. */
export function bar(share, tone = "low") {
  return h("span.track", { "aria-hidden": "true" }, h(`span.${tone}`, { style: { width: `${100 * share}%` } }));
}
