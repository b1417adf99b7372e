// The components that pages share: cards, notices, buttons, forms and tables.

import { ApiError } from "./api.js";
import { fill, h, newId } from "./dom.js";
import { sentenceCase } from "./format.js";

export const refresh = () => dispatchEvent(new Event("refresh"));
export const link = (href, text) => h("a.button", { href }, text);
export const hint = (...content) => h("p.hint", content);
export const waiting = (text) => h("p.waiting", { role: "status" }, text);
export const card = (title, ...content) => h("section.card", title && h("h2", title), content);
export const empty = (title, text, ...actions) => h("section.empty", h("h2", title), h("p", text), actions);
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);

/** The service's messages mark names with backticks. */
export const withCodeSpans = (text) => text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? h("code", part) : part));
export const notice = (tone, title, ...content) => h(`div.notice.${tone}`, h("strong", title), " ", content);

const ROUTINE = new Set(["identifier", "free_text", "empty_column", "default_group", "copied_rows"]);

/** Routine notices share one plain box, so that real warnings about the model stand out. */
export function warnings(notices) {
  const routine = notices.filter(({ code }) => ROUTINE.has(code)).map(({ message }) => h("li", withCodeSpans(message)));
  return [
    notices
      .filter(({ code }) => !ROUTINE.has(code))
      .map(({ message }) => notice("caution", "Warning", withCodeSpans(message))),
    routine.length > 0 && notice("plain", "How the table was used", h("ul", routine)),
  ];
}

export function badges({ status, aliases }) {
  const state = status !== "ready" && badge(sentenceCase(status), status === "failed" ? "bad" : "plain");
  return [state, aliases.map((alias) => badge(alias, alias === "live" ? "good" : "plain"))];
}

export function failure(error, retry) {
  if (!(error instanceof ApiError)) reportError(error);
  const places = (error.errors ?? []).filter(({ row }) => row != null).slice(0, 5);
  const item = ({ row, field, message }) =>
    h("li", `Data row ${row + 1}${field ? `, ${field}` : ""}: `, withCodeSpans(message));
  const box = notice(
    "bad",
    "That did not work",
    withCodeSpans(error.message),
    places.length > 0 && h("ul", places.map(item)),
  );
  if (retry) box.append(h("button", { type: "button", onclick: () => retry() }, "Try again"));
  box.setAttribute("role", "alert");
  return box;
}

/** An element that shows what `make` resolves to. `reload` calls it again, and the latest call wins. */
export function asyncView(make, text = "Loading…") {
  const box = h("div.later", waiting(text));
  let calls = 0;
  box.reload = async () => {
    const call = ++calls;
    box.setAttribute("aria-busy", "true");
    const content = await make().catch((error) => failure(error, box.reload));
    if (call === calls) fill(box, content).removeAttribute("aria-busy");
  };
  box.reload();
  return box;
}

/** Runs `work` unless it is running already, and shows its failure in `report`. */
export async function attempt(control, report, work) {
  if (control.hasAttribute("aria-busy")) return;
  control.setAttribute("aria-busy", "true");
  fill(report);
  try {
    await work();
  } catch (error) {
    fill(report, failure(error)).scrollIntoView({ block: "nearest" });
  } finally {
    control.removeAttribute("aria-busy");
  }
}

export function action(text, report, work, selector = "button") {
  const button = h(selector, { type: "button", onclick: () => attempt(button, report, work) }, text);
  return button;
}

export function form(content, submitText, work) {
  const report = h("div");
  const button = h("button.primary", submitText);
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(button, report, work);
  };
  return h("form.stack", { onsubmit }, content, h("div.stack.submit", report, h("div", button)));
}

export function confirmed(question, consequence, verb) {
  const id = newId();
  const answer = (value) => ({ onclick: () => dialog.close(value) });
  const buttons = h("div.row", h("button", answer(""), "Cancel"), h("button.primary", answer("yes"), verb));
  const dialog = h("dialog", { "aria-labelledby": id }, h("h2", { id }, question), h("div.stack", consequence), buttons);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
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
