// Numbers, times and the names of metrics as a reader sees them.

// What rounds to zero has no minus sign.
const english = (options) => new Intl.NumberFormat("en", { signDisplay: "negative", ...options }).format;
export const withMinus = (text) => text.replace("-", "−");

export const count = english({ maximumFractionDigits: 1 });
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const toDecimals = (most, least = most) => (value) =>
  withMinus(english({ minimumFractionDigits: least, maximumFractionDigits: most })(value));
export const fixed = toDecimals(3);
export const number = (value) =>
  withMinus(english(Math.abs(value) < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 })(value));
export function signed(value, format = number) {
  const size = format(Math.abs(value));
  return size === format(0) ? size : `${value < 0 ? "−" : "+"}${size}`;
}
/** A label as it is, and a number much as it was typed. Four digits have no comma, since they may be a year or a code. */
export function valueText(value) {
  if (typeof value !== "number") return String(value);
  return Math.abs(value) < 100 ? number(value) : withMinus(english({ maximumFractionDigits: 2, useGrouping: "min2" })(value));
}
/** Such as `1 hour`, `2.5 hours` or `12%`. */
export function withUnit(value, unit, format = number) {
  const text = format(value);
  const isOne = /^−?1$/.test(text) && /^(second|minute|hour|day)s$/.test(unit);
  return !unit ? text : unit === "%" ? `${text}%` : `${text} ${isOne ? unit.slice(0, -1) : unit}`;
}
export const time = (iso) => new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
export const listed = (names) => [names].flat().join(", ");
export const linesOf = (text = "") => text.split("\n").flatMap((line) => line.trim() || []);
export const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
export const sentenceCase = (name) => capitalized(name).replaceAll("_", " ");

// For fields. They round, since 57 / 100 and 0.07 * 100 are not exact.
export const toPercent = (share) => Number((100 * share).toPrecision(15));
export const fromPercent = (text) => Number((text / 100).toPrecision(15));

/** Never rounded to 0% or 100%, which would claim a certainty. */
export function percent(share) {
  if (share > 0 && share < 0.0005) return "<0.1%";
  if (share < 1 && share >= 0.9995) return ">99.9%";
  return withMinus(english({ style: "percent", maximumFractionDigits: 1 })(share));
}

/** A format with as many decimals as give `scale` three digits, so that a column of numbers lines up. */
export function toScale(scale) {
  return toDecimals(Math.min(20, Math.max(0, 2 - Math.floor(Math.log10(Math.abs(scale) || 1)))));
}

export function size({ trees, leaves, lines, terms }) {
  if (trees > 1) return counted(trees, "tree");
  return `${counted(leaves, "rule")}, ${lines ? counted(lines, "line") : counted(terms, "term")}`;
}

/** How a version was made. */
export function origin({ edit, changes, parent, spec }) {
  if (edit) return "Edited";
  if (changes?.recalibration) return "Recalibrated";
  if (parent) return "Retrained";
  return spec ? "Fitted" : "Imported";
}

const metric = (name, format, better, meaning) => ({ name, format, better, meaning });

/** In the order shown. `better` is 1 if higher is better, and -1 if lower is. */
export const METRICS = {
  skill: metric("Skill", fixed, 1, "The share of guessing's error that it removes. 0 is guessing, and 1 is perfect."),
  accuracy: metric("Accuracy", percent, 1, "The share of predictions that were right."),
  auc: metric("AUC", fixed, 1, "How often a row with the outcome scores higher than one without. 0.5 is guessing, and 1 is perfect."),
  average_precision: metric("Average precision", fixed, 1, "How many flagged rows are cases, over all thresholds."),
  precision_at_k: metric("Precision in the top", percent, 1, "The share of the reviewed rows that are cases."),
  recall_at_k: metric("Recall in the top", percent, 1, "The share of cases that are among the reviewed rows."),
  brier: metric("Brier score", fixed, -1, "The squared error of the probabilities. Lower is better."),
  mean_score: metric("Mean score", percent, 0, "The mean probability of a case. It should be near the real rate."),
  mean_cost: metric("Mean cost", number, -1, "What a prediction costs, by the costs that were given."),
  pinball_loss: metric("Pinball loss", number, -1, "The mean error, weighed by the quantile's level. Lower is better."),
  poisson_deviance: metric("Poisson deviance", number, -1, "The mean error of a count. Lower is better."),
  share_below: metric("Below the answer", percent, 0, "The share of rows whose outcome was lower than predicted."),
  share_above: metric("Above the answer", percent, 0, "The share of rows whose outcome was higher than predicted."),
  mae: metric("Typical error", number, -1, "How far off it is on average."),
  rmse: metric("RMSE", number, -1, "The root mean squared error, in which large errors weigh more."),
  r2: metric("R²", fixed, 1, "The share of the target's variance that is explained."),
};

/** The scores that are in the target's unit. */
export const IN_UNITS = ["pinball_loss", "mae", "rmse"];
export const guessing = ({ task, metrics }) =>
  `Always guessing the ${metrics.statistic ?? (task === "regression" ? "average" : "usual")}`;

/** How a version was measured, with what a fold is. */
export function heldOut({ rows, scheme, folds }) {
  const fold = folds > 1 ? " A fold is one part of the rows, predicted by a model that was fitted without it." : "";
  return `Measured on ${counted(rows, "row")} that the model had not seen (${scheme}).${fold}`;
}

export const metricsIn = (...scores) =>
  Object.entries(METRICS).filter(([id]) => scores.some((score) => score[id] != null));
export const interval = ({ low, high }, format) => (low == null ? "" : `${format(low)} to ${format(high)}`);
