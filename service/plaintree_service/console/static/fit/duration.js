// The fields of a duration that is predicted.

import { field, hint } from "../components.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { linesControl, textControl, ticksControl } from "../schema-form.js";
import { labelOf } from "../words.js";
import { columnControl, describedControl } from "./controls.js";
import { bound, region } from "./draft.js";
import { withDefinition } from "./new-columns.js";
import { folded } from "./settings.js";
import { targetsOf, withValue } from "./spec.js";

const MOST_TICKS = 30;

export const durationName = ({ start, end, unit = "hours" }) => `${unit} from ${start} to ${end}`;

/** Its name, if the first target is one. */
export function predictedDuration(draft) {
  const [name] = targetsOf(draft.spec);
  return draft.get("durations", name) && name;
}

/** A duration that the form named is renamed as its ends change. */
function change(draft, path, value) {
  const name = predictedDuration(draft);
  const before = draft.get("durations", name) ?? {};
  const after = withValue(before, path, value);
  const newName = name === durationName(before) ? durationName(after) : name;
  const isWhole = name && after.start && after.end;
  draft.replace(isWhole ? withDefinition(draft.spec, "durations", name, newName, after) : draft.spec);
}

const tied = (draft, path, control) =>
  bound(
    control,
    () => draft.get("durations", predictedDuration(draft), ...path),
    (value) => change(draft, path, value),
  );

/** The browser's picker cannot show a time with an offset, which a program may have sent. */
function cutoffField(draft) {
  const element = h("input");
  const { show, read } = textControl(element);
  const showAny = (time) => {
    element.type = /^(\d{4}-\d\d-\d\dT\d\d:\d\d)?$/.test(time ?? "") ? "datetime-local" : "text";
    show(time);
  };
  const help = "When the table was taken, and so how long such a row had lasted. By default, the latest end.";
  return field(labelOf("cutoff"), tied(draft, ["cutoff"], { element, read, show: showAny }), help);
}

function cancelledField(draft) {
  const cancelled = () => draft.get("durations", predictedDuration(draft), "cancelled") ?? {};
  const setColumn = (column) => change(draft, ["cancelled"], column && { column });
  const column = bound(
    columnControl(draft, "No column says so", (type) => type !== "datetime"),
    () => cancelled().column,
    setColumn,
  );
  const labels = () => {
    const own = draft.columns.get(cancelled().column);
    return own && own.type !== "boolean" && (own.labels ?? []);
  };
  const labelsField = (all) => {
    const [label, path] = ["Labels that mean cancelled", ["cancelled", "labels"]];
    if (all.length && all.length <= MOST_TICKS) return field(label, tied(draft, path, ticksControl(all, label)));
    return field(label, tied(draft, path, linesControl()), "One a line. With none, the column is yes or no.");
  };
  const help = "A column that marks the calls that never took place. They are left out, and so is the column.";
  return h(
    "div.stack.tight",
    field(labelOf("cancelled"), column, help),
    region("div", labels, (all) => all && labelsField(all)),
  );
}

export function durationField(draft, key) {
  if (key === "cutoff") return cutoffField(draft);
  if (key === "cancelled") return cancelledField(draft);
  const { control, label, help } = describedControl(draft, ["durations", "", key]);
  return field(label, tied(draft, [key], control), help);
}

export const durationFields = (draft) => ["start", "end", "unit"].map((key) => durationField(draft, key));

/** How many rows of the table have no end. */
function nUnended(draft) {
  const end = draft.get("durations", predictedDuration(draft), "end");
  return draft.dataset.columns.find(({ name }) => name === end)?.missing ?? 0;
}

export function unendedRows(draft) {
  const keys = ["cutoff", "cancelled"];
  const chosen = () => keys.filter((key) => draft.get("durations", predictedDuration(draft), key)).map(labelOf);
  const explanation = (n) =>
    n > 0 &&
    hint(
      `The table has ${counted(n, "such row")}. The fit counts those that are overdue as still under way, unless they are too late ever to end.`,
    );
  const content = () =>
    folded(
      "Rows without an end",
      chosen,
      region("div", () => nUnended(draft), explanation),
      h(
        "div.fields",
        keys.map((key) => durationField(draft, key)),
      ),
    );
  return region(
    "div",
    () => Boolean(predictedDuration(draft)),
    (isDuration) => isDuration && content(),
  );
}
