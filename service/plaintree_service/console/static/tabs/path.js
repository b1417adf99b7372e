import { path, request } from "../api.js";
import { later } from "../parts.js";
import { fetchPicture, figureOf } from "../picture.js";

/** The tree. A path that ends in a drawn leaf is lit at once; for any other, the service draws the tree anew. */
export function pathPicture(version) {
  let latest;
  const light = (figure) => {
    const leaf = figure.querySelector(`[data-rule="${latest?.answer.rule}"]`);
    if (!leaf) return false;
    const lit = [leaf.dataset.node, ...latest.answer.path.map(({ node }) => String(node))];
    for (const group of figure.querySelectorAll("[data-node], [data-terms]")) {
      group.setAttribute("opacity", lit.includes(group.dataset.node ?? group.dataset.terms) ? 1 : 0.35);
    }
    // A wide tree would hide the leaf. A new figure is not in the page until the next frame.
    const frame = figure.querySelector(".scrolling");
    requestAnimationFrame(() => frame.scrollBy(leaf.getBoundingClientRect().x - frame.getBoundingClientRect().x, 0));
    return true;
  };
  const box = later(async () => {
    const drawn = latest
      ? request("POST", path`models/${version.ref}/path`, { body: { row: latest.row } })
      : fetchPicture(version.ref, "tree");
    const wasBare = !latest;
    const figure = await figureOf(await drawn, `${version.ref}-tree.svg`);
    if (!light(figure) && wasBare && latest) queueMicrotask(box.reload);
    return figure;
  }, "Drawing…");
  box.follow = (answer, row) => {
    latest = { answer, row };
    if (box.querySelector("figure") && (!light(box) || box.hasAttribute("aria-busy"))) box.reload();
  };
  return box;
}
