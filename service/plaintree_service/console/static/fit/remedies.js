// The settings that would settle an error: those that its message has in backticks, and those that its faults name.

import { settingsUnder } from "./controls.js";
import { readingSettingsOf } from "./fields.js";
import { keysOf, roleOf, targetsOf } from "./spec.js";

/** Settings that have a place of their own in the form, or none. */
export const NOT_PLAIN =
  "name target rows dataset features ignore protected monotone columns durations history params validation wait promote".split(
    " ",
  );
const ONLY_FOR_TARGETS = ["cutoff", "cancelled"];
const MOST_FIELDS = 12;

export const uniquePaths = (paths) => [...new Map(paths.map((path) => [JSON.stringify(path), path])).values()];

export function remediesOf(draft, { detail, errors = [] }) {
  const marked = (text) => text.split("`").filter((_, i) => i % 2);
  const names = [detail, ...errors.map(({ message }) => message)].flatMap(marked);
  const fields = errors.map(({ field }) => field).filter(Boolean);
  const quoted = draft.names.filter((name) => detail.includes(`'${name}'`));
  const paths = [
    ...names.flatMap((name) => pathsOf(draft, name, quoted)),
    ...fields.flatMap((name) => (draft.columns.has(name) ? [] : pathsOf(draft, name, quoted))),
    // Whatever else is wrong with a column, the fit can do without it.
    ...fields.filter((name) => draft.columns.has(name) && !roleOf(draft.spec, name)).map((name) => ["use", name]),
    ...[["weight"], ["validation", "time"]].filter((path) => fields.includes(draft.get(...path))),
    ...(detail.split(/[ :.,]/).includes(draft.algorithm.name) ? [["algorithm"]] : []),
  ];
  return uniquePaths(paths).slice(0, MOST_FIELDS);
}

/** `quoted` are the columns that the message is about. */
function pathsOf(draft, name, quoted) {
  const [group, ...rest] = name.split(".");
  const under = (...path) => Object.keys(settingsUnder(draft, path)).map((key) => [...path, key]);
  const only = (paths, key) => paths.filter((path) => !key || path.at(-1) === key);
  const ofColumns = (names) => {
    const among = names.filter((own) => quoted.includes(own));
    return (among.length ? among : names).map((own) => [group, own]);
  };
  if (["columns", "history", "durations"].includes(group) && rest.length) {
    // A name may have dots of its own.
    const owners = group === "columns" ? draft.headers : keysOf(draft.spec[group]);
    const [owner] = owners
      .filter((own) => `${name}.`.startsWith(`${group}.${own}.`))
      .sort((a, b) => b.length - a.length);
    if (owner === undefined) return [];
    const settings =
      group === "columns"
        ? ["type", ...readingSettingsOf(draft, owner)].map((key) => [group, owner, key])
        : under(group, owner).filter(
            ([, , key]) => targetsOf(draft.spec).includes(owner) || !ONLY_FOR_TARGETS.includes(key),
          );
    return only(settings, name.slice(`${group}.${owner}.`.length).split(".")[0]);
  }
  if (group === "validation" || group === "params") return only(under(group), rest[0]);
  const ticks = quoted.filter((own) => !roleOf(draft.spec, own)).map((own) => ["use", own]);
  if (group === "features" || group === "ignore") return ticks;
  if (group === "columns") return quoted.filter((own) => draft.columns.has(own)).map((own) => [group, own, "type"]);
  if (group === "monotone") return ofColumns(keysOf(draft.spec.monotone));
  if (group === "protected") return [...ofColumns(draft.spec.protected ?? []), ...ticks];
  if (group === "cutoff") return targetsOf(draft.spec).map((own) => ["durations", own, group]);
  if (group === "target") return [[group]];
  if (NOT_PLAIN.includes(group)) return [];
  const histories = keysOf(draft.spec.history).filter(
    (own) => quoted.includes(own) || draft.get("history", own, group),
  );
  const places = [[], ["validation"], ["params"], ...histories.map((own) => ["history", own])];
  return places.flatMap((place) => only(under(...place), group));
}
