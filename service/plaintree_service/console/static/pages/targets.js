// What a fit predicts: a column, several, or the time between two dates.

import { fill, h } from "../dom.js";
import { field, select } from "../parts.js";

// No column has this name, since a header's outer spaces are dropped.
const DURATION = " duration";
const UNITS = ["minutes", "hours", "days"];
const TASKS = [
  ["", "Choose…"],
  ["regression", "Amounts, such as a number of days"],
  ["classification", "Codes for classes"],
];

/** `onChange` hears which columns the target takes up. The form starts from the `earlier` request. */
export function targetsForm(dataset, earlier, onChange) {
  const names = (test) => dataset.columns.filter(test).map(({ name }) => name);
  const dates = names(({ type }) => type === "datetime");
  const pickers = h("div.stack.tight");
  const questions = h("div.stack.tight");
  const task = select(TASKS, earlier.task, { required: true });
  const before = earlier.durations?.[earlier.target];
  const [start, end, unit] = [
    select(dates, before?.start),
    select(dates, before?.end ?? dates[1]),
    select(UNITS, before?.unit ?? "hours"),
  ];
  const taskField = field("Its numbers are", task);
  const durationFields = [
    field("From", start, "Known beforehand, such as the announced arrival."),
    field("To", end),
    field("In", unit),
  ];

  const picked = () => [...new Set([...pickers.querySelectorAll("select")].map(({ value }) => value).filter(Boolean))];
  const columns = () => picked().map((name) => (name === DURATION ? end.value : name));
  const isAmbiguous = ({ name, type, distinct }) =>
    picked().includes(name) && type === "number" && distinct > 2 && distinct <= 10;
  pickers.onchange = () => {
    fill(questions, picked().includes(DURATION) && durationFields, dataset.columns.some(isAmbiguous) && taskField);
    onChange(columns());
  };
  end.onchange = () => onChange(columns());

  const choices = [["", "Choose a column…"], ...names(({ type }) => type && type !== "datetime")];
  if (dates.length > 1) choices.push([DURATION, "The time between two dates…"]);
  const addPicker = (label, chosen, attributes) =>
    pickers.appendChild(field(label, select(choices, chosen, attributes))).querySelector("select");
  const [first, ...others] = before ? [DURATION] : [earlier.target].flat();
  addPicker("Column to predict", first, { required: true, "data-start": true });
  for (const name of others) addPicker("And also", name);
  pickers.onchange();
  const another = h(
    "button.link",
    { type: "button", onclick: () => addPicker("And also").focus() },
    "Predict another column too",
  );

  const read = () => {
    const duration = `${unit.value} from ${start.value} to ${end.value}`;
    const targets = picked().map((name) => (name === DURATION ? duration : name));
    return {
      target: targets.length > 1 ? targets : targets[0],
      task: task.isConnected ? task.value : undefined,
      durations: end.isConnected ? { [duration]: { start: start.value, end: end.value, unit: unit.value } } : {},
    };
  };
  return { element: h("div.stack.tight", pickers, questions, h("div", another)), columns, read };
}
