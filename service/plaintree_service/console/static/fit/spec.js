// A fit's settings as the API takes them. The form changes only what it is asked to, so all else carries over.

const isEmpty = (value) => value === undefined || (value?.constructor === Object && !Object.keys(value).length);

/** A column may be called `constructor`, so only own properties count. */
export const valueAt = (spec, path) =>
  path.reduce((part, key) => (part != null && Object.hasOwn(part, key) ? (part[key] ?? undefined) : undefined), spec);

/** A copy with the value at this path. Undefined removes it, and any object that is then empty. */
export function withValue(spec, [key, ...rest], value) {
  const inner = rest.length ? withValue(valueAt(spec, [key]) ?? {}, rest, value) : value;
  const copy = { ...spec, [key]: inner };
  if (isEmpty(inner)) delete copy[key];
  return copy;
}

export const keysOf = (object) => Object.keys(object ?? {});
export const targetsOf = (spec) => [spec.target ?? []].flat();
export const newColumnsOf = (spec) => [...keysOf(spec.durations), ...keysOf(spec.history)];
export const toggled = (list, item, isIn) => [...(list ?? []).filter((own) => own !== item), ...(isIn ? [item] : [])];

/** What the column is, if not one to predict from. */
export function roleOf(spec, name) {
  const duration = (column) => valueAt(spec, ["durations", column]) ?? {};
  const outcomes = targetsOf(spec).flatMap((target) => [target, duration(target).end ?? target]);
  if (outcomes.includes(name)) return "Predicted";
  if (outcomes.includes(duration(name).start) || outcomes.includes(duration(name).end)) return "Known too late";
  if (targetsOf(spec).some((target) => duration(target).cancelled?.column === name)) return "Known too late";
  if (spec.protected?.includes(name)) return "Protected";
  if (spec.features?.includes(name)) return null;
  return name === spec.weight ? "Weight" : name === spec.validation?.group ? "Group" : null;
}

export const isUnticked = (spec, name) =>
  spec.features ? !spec.features.includes(name) : Boolean(spec.ignore?.includes(name));

/** A column's part, such as `month of created`, has the column's name in its own. */
const PART = /^((?:hour|weekday|month|date) of )(.+)$/is;

/** `rename` gives each column's new name. Where it gives none, lists lose the column and other settings keep it. */
export function withNames(spec, rename) {
  const inList = (name) => {
    const [, part, column] = name.match(PART) ?? [];
    return rename(name) ?? (column && rename(column) && part + rename(column));
  };
  let renamed = spec;
  const change = (path, make) => {
    if (valueAt(spec, path) !== undefined) renamed = withValue(renamed, path, make(valueAt(spec, path)));
  };
  for (const key of ["features", "ignore", "protected"]) change([key], (names) => names.map(inList).filter(Boolean));
  for (const key of ["columns", "monotone"]) {
    const entries = Object.entries(spec[key] ?? {}).map(([name, value]) => [inList(name), value]);
    change([key], () => Object.fromEntries(entries.filter(([name]) => name)));
  }
  const one = (name) => rename(name) ?? name;
  for (const path of pathsOfColumns(spec)) change(path, (name) => (Array.isArray(name) ? name.map(one) : one(name)));
  return renamed;
}

const pathsOfColumns = (spec) => [
  ["target"],
  ["weight"],
  ["validation", "group"],
  ["validation", "time"],
  ...keysOf(spec.durations).flatMap((name) =>
    [["start"], ["end"], ["cancelled", "column"]].map((keys) => ["durations", name, ...keys]),
  ),
  ...keysOf(spec.history).flatMap((name) => ["by", "time", "of"].map((key) => ["history", name, key])),
];

/** Earlier settings for a table with these headers, and the columns that they name and it lacks. */
export function carriedOver(spec, headers) {
  const folded = (name) => name.normalize("NFKC").trim().toLowerCase();
  const names = [...headers, ...newColumnsOf(spec)];
  const find = (name) => (names.includes(name) ? name : names.find((own) => folded(own) === folded(name)));
  const named = [
    ...pathsOfColumns(spec).flatMap((path) => valueAt(spec, path) ?? []),
    ...[spec.features ?? [], spec.protected ?? [], keysOf(spec.columns), keysOf(spec.monotone)].flat(),
  ];
  const lacking = named.filter((name) => !find(name) && !find(name.match(PART)?.[2] ?? name));
  return { spec: withNames(spec, find), lacking: [...new Set(lacking)] };
}

/** A cut-off says when one table was taken. */
export const withoutCutoffs = (spec) =>
  keysOf(spec.durations).reduce((rest, name) => withValue(rest, ["durations", name, "cutoff"], undefined), spec);

/** What to send. The form keeps a column's tick and direction while it is out of use, but the service refuses them. */
export function requestOf(spec) {
  const isUsed = (name) => !roleOf(spec, name) && (PART.test(name) || !isUnticked(spec, name));
  const kept = {
    features: spec.features?.filter((name) => !roleOf(spec, name)),
    protected: spec.protected?.filter((name) => !targetsOf(spec).includes(name)),
    monotone: Object.fromEntries(Object.entries(spec.monotone ?? {}).filter(([name]) => isUsed(name))),
  };
  return Object.entries(kept).reduce((request, [key, value]) => withValue(request, [key], value), spec);
}

const READ_WITH =
  "target task loss quantile extreme_targets columns durations features ignore protected monotone weight";

/** The settings on which the reading of the table depends. History is slow to work out, and changes no column. */
export function readingRequestOf(spec) {
  const request = withNames(requestOf(spec), (name) => (keysOf(spec.history).includes(name) ? null : name));
  return Object.fromEntries(READ_WITH.split(" ").map((key) => [key, request[key]]));
}
