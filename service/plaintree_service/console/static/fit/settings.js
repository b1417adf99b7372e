// The optional settings, folded away. They follow from the list of algorithms and the OpenAPI document.

import { badge, hint } from "../components.js";
import { h } from "../dom.js";
import { labelOf } from "../words.js";
import { settingsUnder } from "./controls.js";
import { region } from "./draft.js";
import { settingField } from "./fields.js";
import { NOT_PLAIN } from "./remedies.js";
import { keysOf } from "./spec.js";

/** `chosen` gives short texts for what is set in it, so that nothing is hidden while it is closed. */
export function folded(title, chosen, ...content) {
  const badges = region("span.row.chosen", chosen, (texts) => texts.map((text) => badge(text)));
  return h("details", h("summary", h("span", title), badges), h("div.stack", content));
}

export function optionalSettings(draft) {
  const under = (...path) => keysOf(settingsUnder(draft, path)).map((key) => [...path, key]);
  const fields = (paths) =>
    h(
      "div.fields",
      paths.map((path) => settingField(draft, path)),
    );
  const chosen = (paths) =>
    paths.filter((path) => draft.get(...path) !== undefined).map((path) => labelOf(path.at(-1)));
  const others = under().filter(([key]) => ![...NOT_PLAIN, "algorithm", "positive", "loss", "quantile"].includes(key));
  const method = () => [...(draft.algorithm.default ? [] : [draft.algorithm.name]), ...chosen(under("params"))];
  const params = region(
    "div.stack",
    () => draft.algorithm.name,
    () => [hint(draft.algorithm.summary), fields(under("params"))],
  );
  return h(
    "div",
    folded("Method", method, fields([["algorithm"]]), params),
    folded("Validation", () => chosen(under("validation")), fields(under("validation"))),
    folded("Weights, costs and more", () => chosen(others), fields(others)),
  );
}
