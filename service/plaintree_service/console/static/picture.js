// The service's SVG pictures, placed in the page so that their text can be searched and their nodes picked.

import { path, request } from "./api.js";
import { asyncView, scrolling } from "./components.js";
import { h, saveAs } from "./dom.js";

const SMALLEST_SCALE = 0.8;
// The one place where text is parsed as markup. The service escapes what users wrote, and the page's policy runs no script in it.
const policy = window.trustedTypes?.createPolicy("picture", { createHTML: (svg) => svg });

export const fetchPicture = (ref, name, query) => request("GET", path`models/${ref}/pictures/${name}`, { query });

export async function figureOf(blob, fileName) {
  const text = await blob.text();
  const svg = new DOMParser().parseFromString(policy?.createHTML(text) ?? text, "image/svg+xml").documentElement;
  const title = svg.querySelector("title").textContent;
  const isWide = Boolean(svg.querySelector("[data-node], [data-line]"));
  if (isWide) svg.style.minWidth = `${SMALLEST_SCALE * svg.getAttribute("width")}px`;
  const save = h(
    "button.link",
    { "aria-label": `Save as SVG: ${title}`, onclick: () => saveAs(fileName, blob) },
    "Save as SVG",
  );
  if (!isWide) return h("figure", svg, h("figcaption", save));
  const frame = scrolling(title, svg);
  const advice = h("small.advice", { hidden: true }, "Scroll sideways for the rest.");
  new ResizeObserver(() => (advice.hidden = frame.scrollWidth <= frame.clientWidth)).observe(frame);
  return h("figure", frame, h("figcaption", advice, save));
}

/** `options` is called anew on each `reload`. */
export function picture(version, name, options = () => ({})) {
  const draw = async () => figureOf(await fetchPicture(version.ref, name, options()), `${version.ref}-${name}.svg`);
  return asyncView(draw, "Drawing…");
}
