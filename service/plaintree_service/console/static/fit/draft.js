// The state of the fit form, and the elements that follow it.

import { path, send } from "../api.js";
import { fill, h } from "../dom.js";
import { isUnticked, keysOf, newColumnsOf, readingRequestOf, roleOf, toggled, valueAt, withValue } from "./spec.js";

const PAUSE_MS = 200;

/** Settings that are being chosen for a stored table, with the service's `reading` of the table under them. */
export class Draft extends EventTarget {
  #asked;
  #reading = Promise.resolve();

  /** `api` has the `algorithms` and the OpenAPI document's `schemas`. */
  constructor(dataset, api, spec) {
    super();
    Object.assign(this, { dataset, api, spec, headers: dataset.columns.map(({ name }) => name) });
    this.#take({ columns: dataset.columns });
  }

  get = (...path) => valueAt(this.spec, path);
  set = (path, value) => this.replace(withValue(this.spec, path, value));

  replace(spec) {
    if (JSON.stringify(spec.target) !== JSON.stringify(this.spec.target)) this.#take({ columns: this.reading.columns });
    this.spec = spec;
    this.dispatchEvent(new Event("change"));
  }

  /** Resolves when `reading` is that of the present settings. One request runs at a time, since each reads the table. */
  read() {
    const question = () => JSON.stringify(readingRequestOf(this.spec));
    const ask = async () => {
      while (question() !== this.#asked) {
        if (this.#asked) await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
        this.#asked = question();
        const answer = await send("POST", path`datasets/${this.dataset.id}/reading`, JSON.parse(this.#asked)).catch(
          ({ message, errors }) => ({ columns: this.reading.columns, target_error: { detail: message, errors } }),
        );
        if (question() === this.#asked) this.#take(answer);
        else this.#asked = "overtaken";
      }
    };
    return (this.#reading = this.#reading.then(ask));
  }

  #take(reading) {
    this.reading = { classes: [], ...reading };
    this.columns = new Map(reading.columns.map((column) => [column.name, column]));
  }

  get algorithm() {
    return this.api.algorithms.find((entry) =>
      this.spec.algorithm ? entry.name === this.spec.algorithm : entry.default,
    );
  }

  /** The table's columns, the new ones, and any parts of dates that the settings name. */
  get names() {
    const { features, ignore, monotone } = this.spec;
    return [...new Set([this.headers, newColumnsOf(this.spec), features ?? [], ignore ?? [], keysOf(monotone)].flat())];
  }

  typeOf = (name) =>
    this.get("columns", name, "type") ?? (this.columns.has(name) ? this.columns.get(name).type : "number");

  isTicked = (name) => !isUnticked(this.spec, name) && Boolean(this.spec.features || !this.columns.get(name)?.left_out);

  tick(name, isTicked) {
    const { features, ignore } = this.spec;
    const isLeftOut = this.columns.get(name)?.left_out;
    let spec = withValue(this.spec, ["ignore"], toggled(ignore, name, !isTicked && !features));
    // Only a list of features brings back a column that the service would leave out.
    if (features || (isTicked && isLeftOut)) {
      const ticked = () =>
        [...this.headers, ...newColumnsOf(spec)].filter((own) => this.isTicked(own) && !roleOf(spec, own));
      spec = withValue(spec, ["features"], toggled(features ?? ticked(), name, isTicked));
    }
    this.replace(spec);
  }
}

/** Has `update` called now, and by `updateAll` for as long as the element is there. */
export function following(element, update) {
  element.dataset.follows = "";
  element.update = update;
  update();
  return element;
}

export function updateAll(root) {
  for (const element of root.querySelectorAll("[data-follows]")) if (root.contains(element)) element.update();
}

/** An element that is drawn anew only when its `state` changes, so that a control in it keeps the focus. */
export function region(selector, state, draw) {
  const element = h(selector);
  let drawn = null;
  return following(element, () => {
    const now = state();
    if (JSON.stringify(now) !== drawn) fill(element, draw(now));
    drawn = JSON.stringify(now);
  });
}

/** The same for a list. An item that stays is not touched as others come and go. */
export function listRegion(selector, items, draw) {
  const element = h(selector);
  let drawn = new Map();
  return following(element, () => {
    const wanted = new Map(items().map((item) => [JSON.stringify(item), item]));
    for (const [key, child] of drawn) if (!wanted.has(key)) child.remove();
    drawn = new Map([...wanted].map(([key, item]) => [key, drawn.get(key) ?? draw(item)]));
    [...drawn.values()].forEach((child, i) => child.parentNode || element.insertBefore(child, element.children[i]));
  });
}

/** The control's element, tied to a value. Text that is not valid stays as typed, and stops the form. */
export function bound({ element, show, read }, get, set) {
  let shown = null;
  element.oninput = () => {
    element.setCustomValidity?.("");
    try {
      const value = read();
      if (element.validity?.valid === false && !element.validity.valueMissing) return;
      shown = JSON.stringify(value);
      set(value);
    } catch (error) {
      element.setCustomValidity(error.message);
    }
  };
  return following(element, () => {
    if (JSON.stringify(get()) !== shown || element.matches("select")) show(get());
    shown = JSON.stringify(get());
  });
}
