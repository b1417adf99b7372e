// A forecast: one row's distribution, and how well such distributions did on held-out rows.

import { card, field, hint, numeric, table } from "../components.js";
import { h } from "../dom.js";
import { count, counted, interval, number, percent, toScale, withUnit } from "../format.js";

/** One per cent of the chance lies between two neighbours. */
const LEVELS = Array.from({ length: 99 }, (_, i) => (i + 1) / 100);
const LISTED = [0.1, 0.25, 0.5, 0.75, 0.9, 0.95];
const LEAST_SPIKE = 5;
const MAX_BINS = 20;
const MAX_TICKS = 7;

/** The `fields` that ask for a forecast, the part of the request that they `read` as, and the `view` of its answer.
 *  `start` is the column from which a duration counts. */
export function forecaster({ interval_columns: columns, target, unit }, start) {
  const now = h("input", { type: "datetime-local", max: "9999-12-01T00:00" });
  const limit = h("input", { type: "number", step: "any" });
  return {
    fields: columns && [
      start && field("Still waiting at", now, "Optional. A time by which it has not ended yet."),
      field("Chance of more than", limit, `Optional. ${unit ? `In ${unit}` : `A value of ${target}`}.`),
    ],
    read: () => ({
      times: Boolean(start),
      now: now.value || undefined,
      // The chance of more than 0 is that of being late.
      ...(columns && { quantiles: LEVELS, exceeds: [0, ...(limit.valueAsNumber ? [limit.valueAsNumber] : [])] }),
    }),
    view: (answer) => forecastView(unit, answer, start, limit.valueAsNumber),
  };
}

/** As the clocks of the start's zone show it. */
function timeText(iso, unit) {
  const weekday = new Date(iso.slice(0, 10)).toLocaleDateString("en", { weekday: "short", timeZone: "UTC" });
  return `${weekday} ${iso.slice(0, unit === "seconds" ? 19 : 16).replace("T", " ")}`;
}

function forecastView(unit, { outlook, quantiles, time, exceeds = {} }, start, limit) {
  const above = new Map(Object.entries(exceeds).map(([value, share]) => [Number(value), share]));
  const chance = (event, share) => h("p.chance", `The chance of ${event} is `, h("b", percent(share)), ".");
  const format = quantiles && toScale(quantiles[0.9] - quantiles[0.1] || quantiles[0.5]);
  const row = (level) => [
    percent(level),
    ...(time ? [timeText(time.quantiles[level], unit)] : []),
    format(quantiles[level]),
  ];
  const headings = time
    ? ["It ends by", numeric(`In ${unit}`)]
    : [numeric(`It is at most${unit ? `, in ${unit}` : ""}`)];
  return [
    time && h("p.time", "That is ", h("b", timeText(time.prediction, unit)), time.zone && ` (${time.zone})`, "."),
    start && above.get(0) < 1 && chance(`being on time, so no later than ${start},`, 1 - above.get(0)),
    above.has(limit) && chance(`more than ${withUnit(limit, unit)}`, above.get(limit)),
    outlook && h("p.outlook", outlook),
    quantiles &&
      h(
        "div.answer",
        distribution(quantiles, unit),
        h("div.compact", table("Quantiles", ["Chance, at least", ...headings], LISTED.map(row))),
      ),
  ];
}

/** The least of 1, 2 or 5 times a power of ten that is at least `size`. */
function roundStep(size) {
  const power = 10 ** Math.floor(Math.log10(size));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= size);
}

/** A histogram, in per cent. A value that several quantiles share is a spike, and stands apart from the bars. */
function distribution(quantiles, unit) {
  const [least, most] = [quantiles[0.03], quantiles[0.97]];
  if (most - least <= 1e-9 * Math.abs(most)) return null;
  const step = roundStep((most - least) / MAX_BINS);
  const [first, last] = [Math.floor(least / step), Math.floor(most / step) + 1];
  const across = (value) => (100 * (value / step - first)) / (last - first);
  const values = LEVELS.map((level) => quantiles[level]);
  const spikes = [...Map.groupBy(values, (value) => value)].filter(([, same]) => same.length > LEAST_SPIKE);
  const stretches = values
    .slice(1)
    .map((high, i) => [values[i], high])
    .filter(([low, high]) => low < high || !spikes.some(([at]) => at === low));
  const partBelow = (value, [low, high]) => (value <= low ? 0 : Math.min(1, (value - low) / (high - low)));
  const below = (value) => stretches.reduce((sum, stretch) => sum + partBelow(value, stretch), 0);
  const edges = Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step);
  const bins = edges.slice(1).map((end, i) => [edges[i], below(end) - below(edges[i])]);
  const pins = spikes.map(([at, same]) => [at, same.length]);
  const sizesOf = (marks) => marks.map(([, size]) => size);
  const tallest = Math.max(...sizesOf([...bins, ...pins]));
  const mark = (selector, [at, size], text, style) =>
    h(selector, {
      title: `${text}: about ${number(Number(size.toPrecision(size < 1 ? 1 : 2)))}%`,
      style: { left: `${across(at)}%`, height: `${(100 * size) / tallest}%`, ...style },
    });
  const width = `${100 / bins.length}%`;
  const tickStep = roundStep((bins.length * step) / MAX_TICKS) * (number(most).length > 5 ? 2 : 1);
  const tickText = toScale(100 * tickStep);
  const ticks = Array.from({ length: MAX_TICKS + 1 }, (_, i) => (Math.ceil(edges[0] / tickStep) + i) * tickStep)
    .filter((at) => across(at) <= 100)
    .map((at) => h("span", { style: { left: `${across(at)}%` } }, tickText(at)));
  const band = { left: `${across(quantiles[0.1])}%`, right: `${100 - across(quantiles[0.9])}%` };
  const legend = [
    `Each bar is the chance of a span of ${withUnit(step, unit)}; the tallest is about ${Math.round(Math.max(...sizesOf(bins)))}%.`,
    pins.length > 0 && ` A black pin is that of exactly ${pins.map(([at]) => number(at)).join(" or ")}.`,
    " The shaded part holds at least 8 cases in 10. The rarest values are not drawn.",
  ];
  return h(
    "figure.distribution",
    h(
      "div.plot",
      { role: "img", "aria-label": "The forecast's distribution" },
      h("span.band", { style: band }),
      bins.map((bin) => mark("span.bin", bin, `${number(bin[0])} to ${number(bin[0] + step)}`, { width })),
      pins.map((pin) => mark("span.spike", pin, `Exactly ${number(pin[0])}`)),
    ),
    h("div.ticks", { "aria-hidden": "true" }, ticks),
    h("small", legend),
  );
}

export function forecastReport({ unit }, { forecast }) {
  if (!forecast) return null;
  const { pinball, prediction, median, announced, by_lead_time: bands } = forecast;
  const [format, gain] = [toScale(pinball.value), 1 - pinball.value / forecast.baseline_pinball];
  const rows = [
    [
      "This model's forecast",
      [h("b", format(pinball.value)), h("small", interval(pinball, format))],
      format(median.mae),
    ],
    ["Its single answer", "", format(prediction.mae)],
    ["The same forecast for every row", format(forecast.baseline_pinball), ""],
    announced && ["Taking the announced time as right", format(announced.mae / 2), format(announced.mae)],
  ];
  const bandRow = (band) => [
    `${number(band.low)} to ${withUnit(band.high, unit)}`,
    count(band.rows),
    percent(band.interval.covered.value),
    format(band.interval.mean_width),
    h("b", format(band.pinball.value)),
    format(band.baseline_pinball),
    format(band.announced.mae / 2),
  ];
  const headings = [
    "Rows",
    "Inside the 80% interval",
    "Its width",
    "Pinball loss",
    "Same forecast for all",
    "Announced time",
  ];
  return card(
    "How good are its forecasts?",
    h(
      "p",
      "The interval that should hold 80% of the outcomes held ",
      h("b", percent(forecast.interval.covered.value)),
      ` of ${counted(forecast.rows, "row")} that the model had not seen, and was ${withUnit(forecast.interval.mean_width, unit, format)} wide on average. `,
      forecast.baseline_pinball > 0 && [
        "The pinball loss was ",
        h("b", `${percent(Math.abs(gain))} ${gain < 0 ? "more" : "less"}`),
        " than with the same forecast for every row.",
      ],
    ),
    table(
      "Forecasts",
      [unit ? `In ${unit}` : "", numeric("Pinball loss"), numeric("Typical error")],
      rows.filter(Boolean),
    ),
    hint(
      "The pinball loss is the error of a whole forecast: it is small if the intervals are both narrow and right. ",
      "A forecast's typical error is that of its middle value. Lower is better for both.",
    ),
    bands.length > 0 && [
      h("h2", "By how far ahead it was made"),
      table("Lead times", ["Ahead by", ...headings.map(numeric)], bands.map(bandRow)),
      hint("The last two columns are the pinball losses to beat."),
    ],
  );
}
