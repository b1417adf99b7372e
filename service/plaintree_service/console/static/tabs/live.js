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
import { ABOUT_COVERAGE } from "./coverage.js";

const SHOWN = ["skill", "auc", "accuracy", "mean_score", "mean_cost", "mae"];
const PERIODS = [
  ["", "All that are logged"],
  [720, "Last 30 days"],
  [168, "Last week"],
];
/** The verdict and the card about intervals say these. */
const SAID_ELSEWHERE = ["no_skill", ...ABOUT_COVERAGE];
const TITLE = "Was it right?";

/** `log` has the log's settings, unless it is off. */
export function liveCard(model, log) {
  const { version } = model;
  if (!log?.id_field) return card(TITLE, logForm(version, log));
  const period = select(PERIODS, "", { onchange: () => body.reload() });
  const body = asyncView(async () =>
    liveScores(model, log, await get(path`models/${version.ref}/live-metrics`, { hours: period.value })),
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

function liveScores({ version, address }, log, live) {
  const waiting = `${counted(live.rows_without_outcome, "logged answer")} without an outcome`;
  if (!live.rows) {
    const route = h("code", `POST /models/${version.name}/outcomes`);
    return notice(
      "plain",
      "No outcomes yet",
      `So far: ${waiting}. Your system sends each outcome with its ${log.id_field} to `,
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
      verdict(performance.metrics.skill, fitted?.skill, address("replace")),
      h("div.three-across", table("Live scores", ["Score", ...headings.map(numeric)], rows)),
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
    warnings(live.warnings.filter(({ code }) => !SAID_ELSEWHERE.includes(code))),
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
function verdict(skill, fitted, href) {
  if (skill?.low == null) return notice("plain", "Too early to say", "The outcomes are too few, or all alike.");
  const retrain = [h("a", { href }, "Retrain it"), " on recent rows."];
  if (skill.high < 0) return notice("bad", "Worse than guessing", retrain);
  if (skill.high < fitted) {
    const [tone, also] = skill.low > 0 ? ["caution", "It still beats"] : ["bad", "It no longer clearly beats"];
    return notice(tone, "Worse than when it was fitted", `${also} guessing. `, retrain);
  }
  if (skill.low > 0)
    return notice("good", "Better than guessing", fitted != null && "It is not clearly worse than when it was fitted.");
  return notice("caution", "Not clearly better than guessing", "More outcomes may tell.");
}
