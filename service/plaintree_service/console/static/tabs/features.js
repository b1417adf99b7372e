import { get, path } from "../api.js";
import { card, empty, field, hint, select } from "../components.js";
import { h } from "../dom.js";
import { picture } from "../picture.js";

export async function featuresTab(model) {
  const { version } = model;
  const { pictures, features, oblique_nodes: nodes } = await model.pictures();
  const tree = nodes.length > 0 && (await get(path`models/${version.ref}/tree`));
  const targets = [version.target].flat();

  /** A picture under its pickers. Each choice is `[option, label, values, initial value]`. */
  const panel = (name, ...choices) => {
    const info = pictures.find((entry) => entry.name === name);
    if (!info) return null;
    if (targets.length > 1 && info.options.includes("target")) choices.push(["target", "Target", targets]);
    const pickers = new Map(choices.map(([option, , values, first]) => [option, select(values, first)]));
    const drawing = picture(version, name, () =>
      Object.fromEntries([...pickers].map(([option, { value }]) => [option, value])),
    );
    const onchange = ({ target }) => {
      keepApart(pickers.get("x"), pickers.get("y"), target);
      drawing.reload();
    };
    const fields = choices.map(([option, label]) => field(label, pickers.get(option)));
    return card("", fields.length > 0 && h("div.toolbar", { onchange }, fields), drawing);
  };

  const panels = [
    panel("importance"),
    panel("dependence", ["x", "Feature", features]),
    panel("regions", ["x", "Across", features], ["y", "Up", features, features[1]]),
    panel("split", ["node", "Split", nodes.map((node) => [node, tree.nodes[node].branches[0].text])]),
  ].filter(Boolean);
  if (!panels.length)
    return empty("This model uses no feature", "It gives every row the same answer. Try more rows or other columns.");
  return [
    h("div.grid", panels),
    !version.dataset && hint("More pictures need the training table, which this version does not have."),
  ];
}

function keepApart(x, y, changed) {
  if (!y || x.value !== y.value) return;
  (changed === x ? y : x).selectedIndex = x.selectedIndex ? 0 : 1;
}
