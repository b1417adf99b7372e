// Whether the intervals that were served held their outcomes, and recalibrating them.

import { path, send } from "../api.js";
import { card, form, hint, notice, numeric, table, withCodeSpans } from "../components.js";
import { h } from "../dom.js";
import { count, counted, interval, percent, toScale, withUnit } from "../format.js";
import { tablePicker } from "../table-picker.js";

export const SLIPPED = "coverage_slipped";
export const ABOUT_COVERAGE = [SLIPPED, "too_recent", "many_overdue"];

/** Of a drift report's notes. The card gives their numbers. */
export const isAboutCoverage = (note) => note.startsWith("The coverage leaves out");

export async function coverageCard({ version, address }, { served, warnings }) {
  if (!version.interval_columns) return null;
  const { intervals = [], quantiles = [], too_recent: tooRecent, overdue } = served ?? {};
  const isJudged = intervals.length + quantiles.length > 0;
  const rows = await tablePicker("Learn from", [["", isJudged ? "The logged outcomes" : "Choose a table"]], {
    version,
    withTraining: false,
  });
  rows.querySelector("select").required = !isJudged;
  const recalibrate = async () => {
    const made = await send("POST", path`models/${version.ref}/recalibrate`, { dataset: rows.value || null });
    location.hash = address("versions", made);
  };
  const slip = warnings.find(({ code }) => code === SLIPPED);
  const effect = [
    "This makes a new version with the same rules, whose intervals suit recent outcomes.",
    " It does not go live by itself.",
  ];
  return card(
    "Do its intervals hold?",
    slip && notice("caution", "No longer", withCodeSpans(slip.message)),
    intervals.length > 0 && intervalTable(intervals, version.unit),
    !intervals.length && quantiles.length > 0 && quantileTable(quantiles),
    hint(
      isJudged
        ? "These are all the logged forecasts, whatever the period."
        : "No logged answer with an interval can be judged yet.",
      tooRecent > 0 && ` Left out, since the late ones are not in yet: ${counted(tooRecent, "recent forecast")}.`,
      overdue > 0 && ` Due, but without an outcome: ${count(overdue)}.`,
    ),
    h(
      "details",
      { open: Boolean(slip) },
      h("summary", "Recalibrate the intervals"),
      form([hint(effect), h("div.fields", rows)], "Recalibrate", recalibrate),
    ),
  );
}

function intervalTable(intervals, unit) {
  const rows = intervals.map(({ level, covered, below, above, mean_width: width, rows }) => [
    `Should hold ${percent(level)}`,
    [h("b", percent(covered.value)), h("small", interval(covered, percent))],
    percent(below),
    percent(above),
    withUnit(width, unit, toScale(width)),
    count(rows),
  ]);
  const headings = ["Held, and its likely range", "Fell below", "Fell above", "Average width", "Outcomes"];
  return table("Intervals", ["Interval", ...headings.map(numeric)], rows);
}

function quantileTable(quantiles) {
  const rows = quantiles.map(({ level, below, above, rows }) => [
    `Should have ${percent(level)} below it`,
    percent(below),
    percent(above),
    count(rows),
  ]);
  return table("Quantiles", ["Quantile", ...["Fell below", "Fell above", "Outcomes"].map(numeric)], rows);
}
