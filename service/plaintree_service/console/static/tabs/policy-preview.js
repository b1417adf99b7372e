// What each band of a policy would flag, catch and cost, as counts of rows.

import { bar, hint, numeric, table, warnings } from "../components.js";
import { h } from "../dom.js";
import { count, counted, number, percent } from "../format.js";

/** Shares without a table are told as counts among so many rows. */
const PER_ROWS = 1000;
const OF_OVERRIDES = ["Rows", "Moved by it", "Really cases"].map(numeric);

const total = (items, of) => items.reduce((sum, item) => sum + of(item), 0);
/** Rounded before they are added, so that the headline agrees with the table. */
const whole = (rows) => (rows < 10 ? rows : Math.round(rows));
const rounded = (rows) => count(whole(rows));

export function previewView({ target, positive, metrics }, policy, preview) {
  const { bands, overrides, cost, cost_if_all_pass: without } = preview;
  const rows = preview.rows ?? PER_ROWS;
  const hasOutcomes = bands.some(({ precision }) => precision != null);
  const taken = (band) => whole(band.share * rows);
  const cases = (band) => Math.min(taken(band), whole(band.share * rows * (band.precision ?? 0)));
  const wanted = positive ?? metrics.positive ?? "the class to find";
  const flagged = bands.slice(1);
  const headline = [
    `Of ${preview.rows ? "its" : "every"} ${counted(rows, "row")} it flags `,
    h("b", rounded(total(flagged, taken))),
    hasOutcomes && [
      ". That catches ",
      h("b", rounded(total(flagged, cases))),
      ` of the ${rounded(total(bands, cases))} cases`,
    ],
    ".",
    cost != null && [
      " The total cost is then ",
      h("b", number(cost * rows)),
      `, against ${number(without * rows)} if none were flagged.`,
    ],
  ];
  const withShare = (n, share, tone) => [rounded(n), share != null && [h("small", percent(share)), bar(share, tone)]];
  const row = (band, i) => [
    [band.name, i > 0 && h("small", from(band, policy))],
    withShare(taken(band), band.share, "ink"),
    ...(hasOutcomes
      ? [withShare(cases(band), band.recall, i ? "low" : "high"), i > 0 && rounded(taken(band) - cases(band))]
      : []),
    ...(cost == null ? [] : [number(band.cost * rows)]),
  ];
  const headings = ["Rows", ...(hasOutcomes ? ["Cases", "False alarms"] : []), ...(cost == null ? [] : ["Cost"])];
  const decided = overrides.map((own) => [
    [own.name, !own.rows && h("small", "It decides no row here. Check its values.")],
    count(own.rows),
    count(own.changed),
    own.precision != null && percent(own.precision),
  ]);
  return [
    h("p.headline", headline),
    h(
      "div.figures",
      table("What each band gets", ["Band", ...headings.map(numeric)], bands.map(row), { isMatrix: true }),
    ),
    hint(
      hasOutcomes
        ? `A case is a row in which ${target} is ${wanted}. Those in “${bands[0].name}” are missed.`
        : `This table has no ${target}, so it cannot say what is caught.`,
      policy.amount && !preview.rows && ` Try it on a table to see the costs, which depend on ${policy.amount}.`,
    ),
    decided.length > 0 &&
      table("What each override decides", ["Override", ...OF_OVERRIDES], decided, { isMatrix: true }),
    warnings(preview.warnings),
  ];
}

function from({ min_score: least, surcharge }, { amount }) {
  if (least == null) return "No chance leads here";
  const start = amount ? `Chances down to ${percent(least)}` : `From a chance of ${percent(least)}`;
  return surcharge ? `${start}. It is full: one more row would save about ${number(surcharge)}` : start;
}
