import { asyncView, card, field, hint, select, warnings } from "../components.js";
import { h } from "../dom.js";
import { METRICS, count, counted, metricsIn } from "../format.js";
import { fetchPicture, figureOf, picture } from "../picture.js";

const HEADLINE = ["skill", "accuracy", "auc", "mae"];
const MAX_DEPTH = 8;

export async function overviewTab(model) {
  const { version, address } = model;
  const { metrics } = version;
  const source = metrics.rows
    ? [
        `Measured on ${counted(metrics.rows, "row")} that the model had not seen (${metrics.scheme}). `,
        h("a", { href: address("report") }, "The full report"),
      ]
    : "This version was fitted without validation, or imported without a table, so nothing says how good it is.";
  return [
    h("dl.tiles", tiles(version)),
    hint(source),
    warnings(version.warnings),
    asyncView(() => shape(model), "Drawing…"),
  ];
}

function tiles({ metrics, size }) {
  const tile = (name, value, note) => h("div", h("dt", name), h("dd.value", value), h("dd", note));
  const measured = metricsIn(metrics).filter(([id]) => HEADLINE.includes(id));
  const against = (id) => `Always guessing the usual: ${METRICS[id].format(metrics.baseline[id])}`;
  return [
    measured.map(([id, { name, format, meaning }]) =>
      tile(name, format(metrics[id]), metrics.baseline?.[id] == null ? meaning : against(id)),
    ),
    size.trees > 1
      ? tile("Trees", count(size.trees), "Combined into one answer")
      : tile("Rules", count(size.leaves), size.lines ? `And ${counted(size.lines, "line")}` : `${counted(size.terms, "term")} to read`),
  ];
}

async function shape(model) {
  const { version } = model;
  const names = (await model.pictures()).pictures.map(({ name }) => name);
  if (version.size.lines && !model.query.has("rule") && !model.query.has("node")) {
    return card("", picture(version, "page"));
  }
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
  const [node, rule] = [query.get("node"), query.get("rule")];
  const drawing = asyncView(async () => {
    const options = { depth: depth.value, node, rule, step: trees > 1 ? step.value : null };
    const figure = await figureOf(await fetchPicture(version.ref, "tree", options), `${version.ref}-tree.svg`);
    const folded = trees > 1 ? [] : [...figure.querySelectorAll("[data-folded]")];
    for (const group of folded) makeLink(group, `${address("overview")}?node=${group.dataset.node}`);
    if (folded.length) figure.querySelector("svg").setAttribute("role", "group");
    return [figure, folded.length > 0 && hint("Pick a folded branch to open it.")];
  }, "Drawing…");
  const whole = (node || rule) && h("a", { href: address("overview") }, version.size.lines ? "Show the page" : "Show the whole tree");
  return card(
    "",
    h("div.toolbar", whole, trees > 1 && field("Step", step), deepest > 1 && field("Levels", depth)),
    drawing,
  );
}

function makeLink(group, href) {
  const anchor = document.createElementNS(group.namespaceURI, "a");
  anchor.setAttribute("href", href);
  anchor.setAttribute("aria-label", `Open the branch: ${group.querySelector("title").textContent}`);
  group.replaceWith(anchor);
  anchor.append(group);
}
