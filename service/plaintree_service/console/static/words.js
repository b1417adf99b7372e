// The console's names for the API's settings, for forms and for the service's messages that name them.

import { sentenceCase } from "./format.js";

/** Only those that are not simply the setting's own name, in words. */
const LABELS = new Map(
  Object.entries({
    target: "Column to predict",
    task: "Kind of answer",
    positive: "Class to find",
    loss: "What to aim for",
    extreme_targets: "Values that look like mistakes",
    monotone: "Direction",
    type: "Read as",
    levels: "Labels",
    decimal: "Decimal mark",
    special: "Special codes",
    top_k: "Rows that can be reviewed",
    auto_group: "Find a group by itself",
    start: "From",
    end: "To",
    unit: "In",
    cutoff: "Cut-off",
    cancelled: "Cancelled rows",
    by: "For each",
    absent_as_missing: "Take columns that the file lacks as missing",
    own_history: "Work out history from the file's own rows",
    refit: "Adjust the other amounts to make up for them",
    min_score: "Lowest chance",
    capacity: "Largest share of rows",
    cost: "Cost of each row",
    false_alarm_cost: "Cost of a false alarm",
    catches: "Loss that it prevents",
    miss_cost: "Cost of a missed case",
    amount: "Plus the amount in",
    never_cite: "Columns that must not be reasons",
  }),
);
export const labelOf = (setting) => LABELS.get(setting) ?? sentenceCase(setting);

const VALUES = new Map([
  [true, "yes"],
  [false, "no"],
  ["\t", "tab"],
  ["dmy", "Day first"],
  ["mdy", "Month first"],
]);
export const valueText = (value) => VALUES.get(value) ?? String(value);

const NESTED = /^(?:(?:columns|history|durations)\..+|validation|params|read)\.([a-z_]+)$/s;
const OWNER = /^(?:columns|history|durations)\.(.+)$/s;
const PLAIN = new Set(
  `target task positive loss quantile extreme_targets protected monotone history durations weight
  weights_are_counts costs validation algorithm treatment calibrate top_k seed levels special known_after time group
  absent_as_missing own_history cutoff of equals folds holdout gap max_leaves min_samples_leaf refit min_score capacity
  cost false_alarm_cost miss_cost amount never_cite`.split(/\s+/),
);

/** The label of the setting that a message has in backticks, if it is one. */
export function labelInMessage(name) {
  const setting = name.match(NESTED)?.[1] ?? (PLAIN.has(name) && name);
  return setting ? labelOf(setting) : name.match(OWNER)?.[1];
}

// Advice that is worded for a program, and the same for a person at a form.
const REWORDINGS = [
  [/List it in `features` to use it/g, "To use it, tick it when fitting"],
  [/List it in `features` if/g, "Tick it if"],
  [/list (it|its column) in `ignore`/g, "untick $1 in a new version"],
  [/with it in `ignore`/g, "with it unticked"],
  [/`features` is empty\..*/g, "No column is ticked. Tick those to predict from."],
  [/list them from lowest to highest as its `levels` in `columns`/g, "read it as an ordered category"],
  [/Remove it from `features`/g, "Untick it"],
  [/set `history` to \{.*/gs, "add the suggested history in a new version."],
  [/send \{"folds": 0\}/g, "set `folds` to 0"],
  [/, or give an `amount`/g, ""],
  [/`wording`/g, "wording"],
  [/, or set `absent_as_missing`/g, ""],
  [/(` to )dmy or mdy/g, "$1day first or month first"],
  [/(`loss` to )absolute/g, "$1the median"],
  [/set (`[^`]+`) to the decimal mark/g, "choose its $1"],
  [/list the parts that you want in/g, "tick it in a new version, under the column's More and"],
  [/(If letters look wrong), set/g, "$1, send it again, and under “If the file is read wrongly” set"],
  [/(` to )datetime/g, "$1date or time"],
  [/((?:auto_group|weights_are_counts)` to )true/g, "$1yes"],
  [/((?:auto_group|weights_are_counts)` to )false/g, "$1no"],
  [/(` to |or else to )\[\]/g, "$1none"],
  [/(\.special` to )\[(.+?)\]/g, "$1$2"],
  [/Row \d+ \(line (\d+) of the file\)/g, "Line $1 of the file"],
  [/(?:rows? )?\d+ \((line \d+) of the file\)/g, "$1"],
  [/(?<=\.) [^.']*\b(?:GET|POST) \/(?:datasets|models|policies|keys|fit)\b[^']*?\.(?= |$)/g, ""],
];

/** For a form that has this box. Elsewhere, the advice to tick it is left out. */
export function adviseAbsentAsMissing(error) {
  error.message = error.message.replaceAll("set `absent_as_missing`", "tick `absent_as_missing`");
  throw error;
}

export const reworded = (message) => REWORDINGS.reduce((text, pair) => text.replace(...pair), message);
