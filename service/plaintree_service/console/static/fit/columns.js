// The table of columns: whether each is used, and how it is read.

import { badge, numeric, table, withCodeSpans } from "../components.js";
import { h } from "../dom.js";
import { count, percent } from "../format.js";
import { labelOf, valueText } from "../words.js";
import { region } from "./draft.js";
import { predictedDuration } from "./duration.js";
import { readingSettingsOf, settingField, typeSelect, useTick } from "./fields.js";
import { remediesOf, uniquePaths } from "./remedies.js";
import { roleOf } from "./spec.js";

const HEADINGS = ["Column", "Use", "Read as", numeric("Missing"), numeric("Distinct"), "First values", ""];
const LEFT_OUT = {
  identifier: "Left out, since it looks like an identifier. Tick it to use it.",
  known_later: "Left out, since it seems to be filled in only afterwards. Tick it if it is known beforehand.",
  free_text: "Left out, since it looks like free text. Tick it to use it.",
};
const DIRECTIONS = { increasing: "Only up", decreasing: "Only down" };

export function columnsTable(draft) {
  const parts = new Map();
  const draw = (names) => {
    for (const name of names) if (!parts.has(name)) parts.set(name, columnParts(draft, name));
    const element = table(
      "Columns",
      HEADINGS,
      names.map((name) => parts.get(name).cells),
    );
    element.querySelectorAll("tbody tr").forEach((row, i) => row.after(parts.get(names[i]).panel));
    return element;
  };
  return region("div.columns", () => draft.names.filter((name) => name !== predictedDuration(draft)), draw);
}

/** The cells of a column's row, and the row under it that holds its settings. */
function columnParts(draft, name) {
  const stored = draft.dataset.columns.find((column) => column.name === name);
  const examples = new Set(draft.dataset.preview.map((row) => stored && row[name]).filter((cell) => cell != null));
  const [tick, type] = [useTick(draft, name), stored?.type && typeSelect(draft, name)];
  tick.setAttribute("aria-label", `Use ${name}`);
  type?.setAttribute("aria-label", `Type of ${name}`);
  const more = h(
    "button.link",
    { type: "button", "aria-label": `More about ${name}`, "aria-expanded": "false" },
    "More",
  );
  const panel = settingsPanel(draft, name, () => more.ariaExpanded === "true");
  more.onclick = () => {
    more.ariaExpanded = String(more.ariaExpanded !== "true");
    more.textContent = more.ariaExpanded === "true" ? "Less" : "More";
    panel.update();
  };
  const cells = [
    [
      name,
      region("div", () => remarkOn(draft, name), remark),
      region(
        "div.row.chosen",
        () => chosenFor(draft, name),
        (texts) => texts.map((text) => badge(text)),
      ),
    ],
    region(
      "div",
      () => roleOf(draft.spec, name),
      (role) => (role ? badge(role, "accent") : (tick.update(), tick)),
    ),
    type,
    stored?.missing ? percent(stored.missing / draft.dataset.n_rows) : "",
    stored && count(stored.distinct),
    stored && h("span.examples", [...examples].slice(0, 5).join(" · ")),
    more,
  ];
  const row = h("tr.panel", h("td", { colspan: HEADINGS.length }, panel));
  return { cells, panel: row };
}

const isRead = (draft, name) => draft.isTicked(name) || Boolean(roleOf(draft.spec, name));

/** An unreadable column matters only while it is read, and the first step speaks for the target. */
const faultOf = (draft, name) => {
  const fault = isRead(draft, name) && draft.columns.get(name)?.unreadable;
  return fault !== draft.reading.target_error?.detail && fault;
};

function remarkOn(draft, name) {
  const column = draft.columns.get(name);
  if (faultOf(draft, name)) return { text: faultOf(draft, name), isFault: true };
  if (!column || roleOf(draft.spec, name)) return {};
  if (!draft.isTicked(name)) return { text: LEFT_OUT[column.left_out_code] ?? column.left_out };
  const codes = column.possible_codes ?? [];
  return codes.length
    ? { text: `Has ${codes.join(", ")}, unlike its other values. If that is no amount, list it under \`special\`.` }
    : {};
}

const remark = ({ text, isFault }) => text && h(isFault ? "small.wrong" : "small", withCodeSpans(text));

/** What is set in the column's panel, so that nothing is hidden while that is closed. */
function chosenFor(draft, name) {
  if (!isRead(draft, name)) return [];
  const settings = Object.entries(draft.get("columns", name) ?? {}).filter(
    ([key, value]) => key !== "type" && value != null,
  );
  const text = (key, value) => (key === "levels" ? value.length : [value].flat().map(valueText).join(", ") || "none");
  const direction = !roleOf(draft.spec, name) && DIRECTIONS[draft.get("monotone", name)];
  return [direction, ...settings.map(([key, value]) => `${labelOf(key)}: ${text(key, value)}`)].filter(Boolean);
}

/** All of a column's settings while it `isOpen`. Else those that it has asked for, which stay once they are answered. */
function settingsPanel(draft, name, isOpen) {
  let asked = [];
  const paths = () => {
    const [type, fault, role] = [draft.typeOf(name), faultOf(draft, name), roleOf(draft.spec, name)];
    const reading = readingSettingsOf(draft, name).map((key) => ["columns", name, key]);
    const canRise = (!role && type !== "category") || draft.get("monotone", name);
    const canProtect = role !== "Predicted" && (draft.columns.has(name) || draft.get("durations", name));
    if (isOpen())
      return {
        type,
        all: [canRise && ["monotone", name], ...reading, canProtect && ["protected", name]].filter(Boolean),
      };
    const wanted = [
      ...(fault ? remediesOf(draft, { detail: fault }) : []),
      ...(!role && draft.columns.get(name)?.possible_codes?.length ? [["columns", name, "special"]] : []),
    ];
    asked = uniquePaths([...asked, ...wanted]);
    const isAsked = ([, , key]) => asked.some((path) => path[2] === key) || (key === "levels" && type === "ordinal");
    return { type, all: isRead(draft, name) ? reading.filter(isAsked) : [] };
  };
  const panel = region("div.fields", paths, ({ all }) => all.map((path) => settingField(draft, path)));
  panel.setAttribute("role", "group");
  panel.setAttribute("aria-label", `Settings of ${name}`);
  return panel;
}
