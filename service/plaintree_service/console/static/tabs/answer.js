// One prediction, with its reasons.

import { h } from "../dom.js";
import { counted, number, percent, signed, toScale } from "../format.js";
import { bar, hint, notice, prose, warnings } from "../parts.js";

export const INTERVAL = 0.8;
const MOST_BARS = 7;

export function answerView(version, answer) {
  if (answer.error) return notice("bad", `Check ${answer.error.field}`, prose(answer.error.message));
  const targets = [version.target].flat();
  const parts = targets.map((name) => {
    const own = (value) => (targets.length > 1 ? value?.[name] : value);
    const [prediction, probabilities] = [own(answer.prediction), own(answer.probabilities)];
    return h(
      "div.answer",
      h(
        "div.stack.tight",
        h("h2", name),
        h("p.prediction", probabilities ? String(prediction) : number(prediction)),
        probabilities ? shares(probabilities, prediction) : forecast(answer),
      ),
      effects(own(answer.baseline), own(answer.contributions), probabilities && String(prediction)),
    );
  });
  return [warnings(answer.warnings), decision(answer), parts, reasons(answer)];
}

function forecast({ interval, exceeds }) {
  const chance = ([limit, share]) => h("p", `The chance of more than ${limit} is `, h("b", percent(share)), ".");
  return [
    interval &&
      h(
        "p",
        `${10 * INTERVAL} times in 10, it is between `,
        h("b", number(interval.low)),
        " and ",
        h("b", number(interval.high)),
        ".",
      ),
    Object.entries(exceeds ?? {}).map(chance),
  ];
}

function decision({ decision: band, score, reason_codes: codes }) {
  const item = ({ code, text }) => h("li", text, !text.includes(code) && [" ", h("code", code)]);
  return (
    band &&
    notice(
      "accent",
      `Decision: ${band}`,
      `The score is ${percent(score)}.`,
      codes.length > 0 && h("ol", codes.map(item)),
    )
  );
}

function shares(probabilities, prediction) {
  const ranked = Object.entries(probabilities).sort((one, other) => other[1] - one[1]);
  const line = ([label, share]) => [
    h("span", label),
    bar(share, label === String(prediction) ? "ink" : "faint"),
    h("span.numeric", percent(share)),
  ];
  return h("div.bars", ranked.slice(0, MOST_BARS).map(line));
}

/** From the answer before anything is known, through what each feature adds, to this row's. */
function effects(baseline, contributions, label) {
  const ranked = Object.entries(contributions).sort((one, other) => Math.abs(other[1]) - Math.abs(one[1]));
  const sum = (entries) => entries.reduce((total, [, size]) => total + size, 0);
  const rest = ranked.length > MOST_BARS ? ranked.splice(MOST_BARS - 1) : [];
  if (rest.length) ranked.push([`${rest.length} others`, sum(rest)]);
  const largest = Math.max(0, ...ranked.map(([, size]) => Math.abs(size)));
  const format = label == null ? toScale(largest || baseline) : percent;
  const line = ([name, size]) => [
    h("span", name),
    h("span.either-way", bar(Math.max(-size, 0) / largest, "faint"), bar(Math.max(size, 0) / largest, "ink")),
    h("span.numeric", signed(size, format)),
  ];
  const total = (name, value) => [h("b", name), h("span"), h("b.numeric", format(value))];
  return h(
    "div.stack.tight",
    h("h2", label == null ? "What moves it" : `What moves the chance of “${label}”`),
    h("div.bars", total("Starting point", baseline), ranked.map(line), total("This case", baseline + sum(ranked))),
  );
}

function reasons({ rule, support, reason, path }) {
  const steps =
    path?.length > 0 &&
    h(
      "ol.steps",
      path.map(({ text }) => h("li", h("span.chip", text))),
    );
  const title = rule == null ? "Why" : `Rule ${rule}, from ${counted(support, "training row")}`;
  return h("div.why.stack.tight", h("h2", title), steps, hint("The service gives this reason: ", h("q", reason)));
}
