// The model's name, and whether a model has it already.

import { get, path } from "../api.js";
import { field } from "../components.js";
import { fill, h } from "../dom.js";

const NAME = "[A-Za-z0-9][A-Za-z0-9._\\-]{0,99}";

/** Empty if a letter would be lost, since what is left might be the name of quite another model. */
export function nameFrom(fileName) {
  const plain = (fileName ?? "")
    .replace(/\.\w+$/, "")
    .normalize("NFKD")
    .replace(/\p{M}/gu, "");
  return /(?![A-Za-z])\p{L}/u.test(plain) ? "" : (plain.match(/[A-Za-z0-9]+/g) ?? []).join("-").slice(0, 100);
}

/** `startedFrom` is the model whose settings the form began with, if any. */
export function nameField(input, dataset, startedFrom) {
  Object.assign(input, { required: true, pattern: NAME });
  const note = h("div", { "aria-live": "polite" });
  const check = async () => {
    const name = input.value;
    const { total } = input.validity.valid ? await get("models", { name, limit: 1 }).catch(() => ({})) : {};
    if (name !== input.value) return;
    const text = `${name} exists, so this fit will be a new version of it. `;
    const carry =
      name !== startedFrom && h("a", { href: path`#/new/${dataset.id}?name=${name}` }, "Start from its settings");
    fill(
      note,
      total > 0 && h(carry ? "p.notice.caution" : "small", text, carry || "What is live stays until you say so."),
    );
  };
  input.addEventListener("input", check);
  check();
  return h("div.stack.tight", field("Name of the model", input, "Latin letters, digits, dots and dashes."), note);
}
