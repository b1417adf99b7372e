// The service's SVG pictures, placed in the page so that their text can be searched and their nodes picked.

import { path, request } from "./api.js";
import { asyncView, scrolling } from "./components.js";
import { h, saveAs } from "./dom.js";

export const SMALLEST_SCALE = 0.9;
const LEAST_WIDTH = 260;
const RESIZING_MS = 250;
// The one place where text is parsed as markup. The service escapes what users wrote, and the page's policy runs no script in it.
const policy = window.trustedTypes?.createPolicy("picture", { createHTML: (svg) => svg });

export const fetchPicture = (ref, name, query) => request("GET", path`models/${ref}/pictures/${name}`, { query });

/** A picture is never shrunk much, since its text would be too. One that is too wide scrolls. */
export async function figureOf(blob, fileName) {
  const text = await blob.text();
  const svg = new DOMParser().parseFromString(policy?.createHTML(text) ?? text, "image/svg+xml").documentElement;
  const title = svg.querySelector("title").textContent;
  svg.style.minWidth = `${SMALLEST_SCALE * svg.getAttribute("width")}px`;
  const onclick = () => save.closest("[aria-busy]") || saveAs(fileName, blob);
  const save = h("button.link", { "aria-label": `Save as SVG: ${title}`, onclick }, "Save as SVG");
  const frame = scrolling(title, svg);
  const advice = h("small.advice", { hidden: true }, "Scroll sideways for the rest.");
  new ResizeObserver(() => {
    advice.hidden = frame.scrollWidth <= frame.clientWidth;
    frame.tabIndex = advice.hidden ? -1 : 0;
  }).observe(frame);
  return h("figure", frame, h("figcaption", advice, save));
}

/** An `asyncView` of `draw(width)`, which is drawn again when its room changes. */
export function fittedView(draw) {
  const placed = Promise.withResolvers();
  let width, timer;
  const box = asyncView(() => placed.promise.then(() => draw(width)), "Drawing…");
  new ResizeObserver(() => {
    const room = Math.max(LEAST_WIDTH, box.clientWidth);
    if (!box.clientWidth || room === width) return;
    if (width) {
      clearTimeout(timer);
      timer = setTimeout(box.reload, RESIZING_MS);
    }
    width = room;
    placed.resolve();
  }).observe(box);
  return box;
}

/** `options` is called anew on each `reload`. */
export const picture = (version, name, options = () => ({})) =>
  fittedView(async (width) =>
    figureOf(await fetchPicture(version.ref, name, { ...options(), width }), `${version.ref}-${name}.svg`),
  );
