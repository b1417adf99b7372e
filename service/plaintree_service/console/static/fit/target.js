// What to predict, and the questions that this raises.

import { field, withCodeSpans } from "../components.js";
import { h } from "../dom.js";
import { choiceControl } from "../schema-form.js";
import { labelOf } from "../words.js";
import { bound, listRegion, region } from "./draft.js";
import { durationField, durationFields, durationName, predictedDuration } from "./duration.js";
import { settingField } from "./fields.js";
import { withDefinition } from "./new-columns.js";
import { remediesOf, uniquePaths } from "./remedies.js";
import { keysOf, targetsOf, withValue } from "./spec.js";

// No column has this name, since a header's outer spaces are dropped.
const DURATION = " duration";
/** Settings that mean nothing for another target. */
const OF_THE_TARGET = ["task", "positive", "costs", "extreme_targets", "loss", "quantile"];

const datesOf = (draft) => draft.headers.filter((name) => draft.typeOf(name) === "datetime");

export function targetFields(draft) {
  const nOthers = Math.max(targetsOf(draft.spec).length - 1, 0);
  const others = h(
    "div.stack.tight",
    Array.from({ length: nOthers }, (_, i) => picker(draft, i + 1)),
  );
  const addPicker = () => {
    others.append(picker(draft, others.children.length + 1));
    others.lastChild.querySelector("select").focus();
  };
  const another = h("button.link", { type: "button", onclick: addPicker }, "Predict another column too");
  return h("div.stack.tight", picker(draft, 0), others, h("div", another));
}

/** The field that the first step has for this path, if it is the target or a setting of the predicted duration. */
export function targetField(draft, [group, name, key]) {
  if (group === "target") return picker(draft, 0);
  return group === "durations" && name === predictedDuration(draft) ? durationField(draft, key) : null;
}

function picker(draft, position) {
  const control = choiceControl(
    () => [
      [undefined, "Choose a column…"],
      ...draft.headers.filter((name) => ![null, "datetime"].includes(draft.typeOf(name))).map((name) => [name, name]),
      ...(!position && datesOf(draft).length > 1 ? [[DURATION, "The time between two dates…"]] : []),
    ],
    (name) => (name === DURATION ? "The time between two dates…" : name),
  );
  const get = () => (!position && predictedDuration(draft) ? DURATION : targetsOf(draft.spec)[position]);
  const set = (choice) => {
    const [targets, before] = [targetsOf(draft.spec), !position && predictedDuration(draft)];
    let spec = before ? withDefinition(draft.spec, "durations", before) : draft.spec;
    targets[position] = choice;
    if (choice === DURATION) {
      const [start, end] = datesOf(draft).slice(-2);
      targets[0] = durationName({ start, end });
      spec = withValue(spec, ["durations", targets[0]], { start, end, unit: "hours" });
    }
    const chosen = [...new Set(targets.filter(Boolean))];
    spec = OF_THE_TARGET.reduce((rest, key) => withValue(rest, [key], undefined), spec);
    draft.replace(withValue(spec, ["target"], chosen.length > 1 ? chosen : chosen[0]));
  };
  const element = bound(control, get, set);
  element.required = !position;
  element.toggleAttribute("data-start", !position);
  return field(position ? "And also" : labelOf("target"), element);
}

/** What may be chosen for this kind of target. A setting that has a value is always among them. */
function choicesFor({ spec, reading }) {
  const offered = {
    task: false,
    extreme_targets: false,
    positive: reading.classes.length > 0,
    loss: (reading.task === "regression" && targetsOf(spec).length === 1) || spec.quantile != null,
    quantile: spec.loss === "quantile",
  };
  return keysOf(offered).filter((key) => offered[key] || spec[key] != null);
}

/** With the fields that would settle an error. They stay once it is settled, until the target changes. */
export function targetQuestions(draft) {
  let [target, asked] = [null, []];
  const paths = () => {
    const [error, duration] = [draft.reading.target_error, predictedDuration(draft)];
    const now = JSON.stringify(duration ? DURATION : draft.spec.target);
    const remedies = error ? remediesOf(draft, error).filter((path) => !targetField(draft, path)) : [];
    [target, asked] = [now, uniquePaths([...(now === target ? asked : []), ...remedies])];
    return uniquePaths([...asked, ...choicesFor(draft).map((key) => [key])]);
  };
  const fault = (detail) => detail && h("p.notice.caution", { role: "status" }, withCodeSpans(detail));
  return [
    region(
      "div.contents",
      () => Boolean(predictedDuration(draft)),
      (isDuration) => isDuration && durationFields(draft),
    ),
    region("div.wide", () => draft.reading.target_error?.detail, fault),
    listRegion("div.contents", paths, (path) => settingField(draft, path, { namesColumn: true })),
  ];
}
