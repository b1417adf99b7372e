// Whether the answers that were served turned out right, from the log's outcomes.

import { get, path, send } from "../api.js";
import {
  asyncView,
  card,
  checkbox,
  field,
  form,
  hint,
  notice,
  numeric,
  refresh,
  select,
  table,
  warnings,
} from "../components.js";
import { h } from "../dom.js";
import { counted, interval, metricsIn } from "../format.js";
import { pairedScores } from "./changes.js";
import { SLIPPED } from "./coverage.js";

const SHOWN = ["skill", "auc", "accuracy", "mean_score", "mean_cost", "mae"];
const PERIODS = [
  ["", "All that are logged"],
  [720, "Last 30 days"],
  [168, "Last week"],
];
const ABOUT_COVERAGE = [SLIPPED, "too_recent", "many_overdue"];
const TITLE = "Was it right?";

/** `log` has the log's settings, unless it is off. */
export function liveCard({ version }, log) {
  if (!log?.id_field) return card(TITLE, logForm(version, log));
  const period = select(PERIODS, "", { onchange: () => body.reload() });
  const body = asyncView(async () =>
    liveScores(version, log, await get(path`models/${version.ref}/live-metrics`, { hours: period.value })),
  );
  const paused = log.paused && notice("plain", "The log is paused", "New answers are not kept.");
  return card(TITLE, h("div.toolbar", field("Answers", period)), paused, body);
}

function logForm({ name }, log) {
  const id = h("input", { required: true, maxlength: 200 });
  const days = h("input", {
    type: "number",
    required: true,
    step: "any",
    min: 0,
    max: 3660,
    value: log?.keep_days ?? 90,
  });
  const inputs = checkbox("Also keep the values that each answer was worked out from", log?.keep_inputs ?? true);
  const start = async () => {
    const settings = { id_field: id.value.trim(), keep_days: days.valueAsNumber, keep_inputs: inputs.input.checked };
    await send("PUT", path`models/${name}/log`, { ...settings, paused: log?.paused });
    refresh();
  };
  const fields = h(
    "div.fields",
    field("The column that identifies a row", id, "Such as a claim's number. Callers send it with each row."),
    field("Days to keep the answers", days, "Make it longer than outcomes take to arrive."),
  );
  return [
    hint(`To tell, the service must log each answer of ${name} with its row's id, and be told the outcome later.`),
    h("details", h("summary", "Start logging"), form([fields, inputs], "Log the answers", start)),
  ];
}

function liveScores(version, log, live) {
  const waiting = `${counted(live.rows_without_outcome, "logged answer")} without an outcome`;
  if (!live.rows) {
    const route = h("code", `POST /models/${version.name}/outcomes`);
    return notice(
      "plain",
      "No outcomes yet",
      `There ${live.rows_without_outcome === 1 ? "is" : "are"} ${waiting}. Your system sends them by their ${log.id_field} to `,
      route,
      ".",
    );
  }
  const scores = (performance, fitted) => {
    const rows = metricsIn(performance.metrics)
      .filter(([id]) => SHOWN.includes(id))
      .map(([id, { name, meaning, format }]) => [
        [name, h("small", meaning)],
        [h("b", format(performance.metrics[id].value)), h("small", interval(performance.metrics[id], format))],
        fitted?.[id] != null && format(fitted[id]),
        performance.baseline[id] != null && [
          format(performance.baseline[id]),
          id === "mean_score" && h("small", "the real rate"),
        ],
      ]);
    const headings = ["Live, and its likely range", "When it was fitted", "Guessing"];
    return [
      verdict(performance.metrics.skill, fitted?.skill),
      table("Live scores", ["Score", ...headings.map(numeric)], rows),
    ];
  };
  const { against, targets } = live;
  return [
    targets
      ? Object.entries(targets).map(([target, own]) => [h("b", target), scores(own, version.metrics.targets?.[target])])
      : scores(live, version.metrics),
    hint(
      `On ${counted(live.rows, "answer")} with an outcome.`,
      live.rows_without_outcome > 0 && ` That leaves out ${waiting}, which may differ from these.`,
    ),
    warnings(live.warnings.filter(({ code }) => !ABOUT_COVERAGE.includes(code))),
    against?.rows > 0 &&
      h(
        "details",
        h("summary", `Against the shadow, on ${counted(against.rows, "row")}`),
        pairedScores(
          "Against the shadow",
          [against.model, version.ref],
          against.other,
          against.own,
          against.difference,
        ),
      ),
  ];
}

/** By where the fit's skill lies against the interval of the live one. */
function verdict(skill, fitted) {
  if (skill?.low == null) return null;
  if (skill.high < fitted) return notice("caution", "Worse than when it was fitted", "Retrain it on recent rows.");
  if (skill.low > 0)
    return notice("good", "Better than guessing", fitted != null && "It is not clearly worse than when it was fitted.");
  return notice("caution", "Not clearly better than guessing", "More outcomes may tell.");
}
