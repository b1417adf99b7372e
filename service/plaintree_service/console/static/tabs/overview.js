// Whether a model beats guessing, what speaks against it, and its page or its tree.

import { get, path } from "../api.js";
import { asyncView, card, field, hint, select, warnings } from "../components.js";
import { h, moveFocus } from "../dom.js";
import { IN_UNITS, METRICS, count, counted, guessing, heldOut, metricsIn, withUnit } from "../format.js";
import { SMALLEST_SCALE, fetchPicture, figureOf, fittedView, picture } from "../picture.js";
import { sumView } from "./page.js";
import { badVerdicts } from "./reliability.js";

const HEADLINE = ["skill", "accuracy", "auc", "pinball_loss", "poisson_deviance", "mae"];
const MAX_DEPTH = 8;
const WIDE = 700;

export async function overviewTab(model) {
  const { version, address } = model;
  const { metrics } = version;
  return [
    h("p.verdict", version.verdict),
    await badVerdicts(version),
    warnings(version.warnings),
    asyncView(() => shape(model), "Drawing…"),
    h("dl.tiles", tiles(version)),
    metrics.rows > 0 && hint(heldOut(metrics), " ", h("a", { href: address("report") }, "The full report")),
  ];
}

function tiles(version) {
  const { metrics, size, unit } = version;
  const tile = (name, value, ...notes) =>
    h(
      "div",
      h("dt", name),
      h("dd.value", value),
      notes.map((note) => note && h("dd", note)),
    );
  const measured = metricsIn(metrics).filter(([id]) => HEADLINE.includes(id));
  const score = (id, of) => withUnit(of[id], IN_UNITS.includes(id) && unit, METRICS[id].format);
  const against = (id) =>
    id !== "auc" && metrics.baseline?.[id] != null && `${guessing(version)}: ${score(id, metrics.baseline)}`;
  const reading = size.lines ? `And ${counted(size.lines, "line")}` : `${counted(size.terms, "term")} to read`;
  return [
    measured.map(([id, { name, meaning }]) => tile(name, score(id, metrics), meaning, against(id))),
    size.trees > 1
      ? tile("Trees", count(size.trees), "Combined into one answer")
      : tile("Rules", count(size.leaves), reading),
  ];
}

async function shape(model) {
  const { version, address, query } = model;
  if (version.size.lines && !query.has("rule") && !query.has("node")) {
    const drawing = card("", picture(version, "page"));
    const page = await get(path`models/${version.ref}/page`);
    const yours = ["A made-up case. ", h("a", { href: address("what-if") }, "Try your own")];
    return [drawing, page.example && card("A worked example", hint(yours), sumView(page, page.example))];
  }
  const names = (await model.pictures()).pictures.map(({ name }) => name);
  if (names.includes("tree")) return tree(model);
  const note =
    "This model combines several trees, so there is no one tree to draw. “What if” explains any single prediction.";
  return card("", hint(note), names.includes("importance") && picture(version, "importance"));
}

function tree({ version, address, query }) {
  const { trees, depth: deepest } = version.size;
  const upTo = (last) => Array.from({ length: last }, (_, i) => i + 1);
  const onchange = () => drawing.reload();
  const depth = select([["", "Automatic"], ...upTo(Math.min(deepest, MAX_DEPTH))], "", { onchange });
  const step = select(upTo(trees), 1, { onchange });
  let [node, rule] = [query.get("node"), query.get("rule")];
  let hasMoved = Boolean(node || rule);
  const whole = h(
    "a",
    { href: address("overview"), hidden: !hasMoved },
    version.size.lines ? "Show the page" : "Show the whole tree",
  );
  // A change of address would build the whole tab again, from the top.
  const open = (event, group) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.pushState(null, "", event.currentTarget.getAttribute("href"));
    [node, rule, hasMoved, whole.hidden] = [group.dataset.node, null, true, false];
    drawing.reload();
  };
  const drawing = fittedView(async (room) => {
    // A tree that is wider still comes as an outline.
    const width = room < WIDE ? room : Math.floor(room / SMALLEST_SCALE);
    const options = { depth: depth.value, node, rule, width, step: trees > 1 ? step.value : null };
    const figure = await figureOf(await fetchPicture(version.ref, "tree", options), `${version.ref}-tree.svg`);
    const folded = trees > 1 ? [] : [...figure.querySelectorAll("[data-folded]")];
    for (const group of folded) makeLink(group, `${address("overview")}?node=${group.dataset.node}`, open);
    if (folded.length) figure.querySelector("svg").setAttribute("role", "group");
    // The figure is not in the page until the next frame.
    if (hasMoved) requestAnimationFrame(() => reveal(figure.querySelector(`[data-rule="${Number(rule)}"]`), box));
    hasMoved = false;
    return [figure, folded.length > 0 && hint("Pick a folded branch to open it.")];
  });
  const toolbar = h("div.toolbar", whole, trees > 1 && field("Step", step), deepest > 1 && field("Levels", depth));
  const box = card("", toolbar, drawing);
  return box;
}

function reveal(leaf, box) {
  moveFocus(leaf ?? box, { preventScroll: true });
  (leaf ?? box).scrollIntoView({ block: leaf ? "center" : "start" });
}

function makeLink(group, href, open) {
  const anchor = document.createElementNS(group.namespaceURI, "a");
  anchor.setAttribute("href", href);
  anchor.setAttribute("aria-label", `Open the branch: ${group.querySelector("title").textContent}`);
  anchor.addEventListener("click", (event) => open(event, group));
  group.replaceWith(anchor);
  anchor.append(group);
}
