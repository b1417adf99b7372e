// A policy as the form holds it, and as the API takes it.

import { linesOf } from "../format.js";

const RANGES = ["above", "at_least", "below", "at_most"];
export const LISTS = ["one_of", "none_of"];
export const BY_COSTS = ["cost", "false_alarm_cost", "catches", "min_score", "capacity"];
export const NEW_POLICY = { bands: [{ name: "allow" }, { name: "review", capacity: 0.05 }] };

// Its keys are users' text, which may be `constructor`.
const dictionary = (entries) => Object.assign(Object.create(null), entries);

/** An override holds its band itself, so that it follows a change of name. A range becomes a condition for each end. */
export function draftOf(name, policy) {
  const bands = policy.bands.map((band) => ({ ...band, limit: band.min_score == null ? "capacity" : "min_score" }));
  const conditions = ({ field, if_missing, is_missing, ...tests }) => {
    if (is_missing != null) return { field, test: is_missing ? "missing" : "present" };
    const used = [...LISTS, ...RANGES].filter((test) => tests[test] != null);
    const value = (test) => (LISTS.includes(test) ? { list: tests[test].join("\n") } : { number: tests[test] });
    return used.map((test) => ({ field, test, if_missing, ...value(test) }));
  };
  return {
    name,
    bands,
    byCosts: policy.miss_cost != null || policy.amount != null,
    miss_cost: policy.miss_cost,
    amount: policy.amount,
    overrides: (policy.overrides ?? []).map(({ then, when, ...own }) => ({
      ...own,
      band: bands.find((band) => band.name === then),
      when: when.flatMap(conditions),
    })),
    reason_codes: dictionary(policy.reason_codes),
    wording: dictionary(policy.wording),
    never_cite: policy.never_cite?.join("\n"),
  };
}

export function policyOf({ bands, byCosts, miss_cost, amount, overrides, reason_codes, wording, never_cite }) {
  const band = (own, i) => {
    const settings = !i ? [] : byCosts ? BY_COSTS : [own.limit];
    return Object.fromEntries(["name", ...settings].map((setting) => [setting, own[setting]]));
  };
  const condition = ({ field, test, list, number, if_missing }) => {
    if (LISTS.includes(test)) return { field, [test]: linesOf(list), if_missing };
    return RANGES.includes(test) ? { field, [test]: number, if_missing } : { field, is_missing: test === "missing" };
  };
  return {
    bands: bands.map(band),
    ...(byCosts && { miss_cost: miss_cost ?? 0, amount }),
    overrides: overrides.map(({ band, when, ...own }) => ({ ...own, then: band?.name, when: when.map(condition) })),
    reason_codes,
    wording,
    never_cite: linesOf(never_cite),
  };
}
