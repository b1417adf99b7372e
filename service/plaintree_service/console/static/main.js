// Shows the page that the address names, once there is a key if the service wants one.

import { get, key } from "./api.js";
import { empty, failure, link, waiting } from "./components.js";
import { fill } from "./dom.js";
import { fitPage } from "./pages/fit.js";
import { importPage } from "./pages/import.js";
import { keyPage } from "./pages/key.js";
import { modelPage } from "./pages/model.js";
import { modelsPage } from "./pages/models.js";
import { uploadPage } from "./pages/upload.js";

const ROUTES = [
  [/^\/?$/, modelsPage],
  [/^\/new$/, uploadPage],
  [/^\/new\/(\w+)$/, fitPage],
  [/^\/import$/, importPage],
  [/^\/models\/([\w.-]+)(?:\/(\d+))?(?:\/([\w-]+))?$/, modelPage],
];
const SPINNER_DELAY_MS = 200;

const main = document.querySelector("main");
const forgetKey = document.querySelector("#forget-key");
let visits = 0;

async function currentPage() {
  if (!key.get() && (await get("console/access")).key_required) return keyPage();
  const [address, search] = location.hash.slice(1).split("?");
  const [pattern, page] = ROUTES.find(([pattern]) => pattern.test(address)) ?? [];
  if (!page) return empty("There is no such page", "Check the address.", link("#/", "See the models"));
  return page(...address.match(pattern).slice(1), new URLSearchParams(search));
}

/** With `inPlace`, the reader stays where they were. */
async function show(page = currentPage, inPlace = false) {
  const visit = ++visits;
  const cameBy = [".tabs a", ".title select"].find((selector) => document.activeElement.matches(selector));
  // The page would be short while it loads, and the browser would scroll up.
  main.style.minHeight = inPlace ? `${main.offsetHeight}px` : "";
  const slow = setTimeout(() => visit === visits && fill(main, waiting("Loading…")), SPINNER_DELAY_MS);
  const content = await page().catch((error) => [failure(error, show), link("#/", "See the models")]);
  clearTimeout(slow);
  if (visit !== visits) return;
  fill(main, content);
  forgetKey.hidden = !key.get();
  document.title = [main.querySelector("h1")?.textContent, "Plaintree"].filter(Boolean).join(" · ");
  const start = main.querySelector(cameBy === ".tabs a" ? ".tabs [aria-current]" : (cameBy ?? "[data-start]")) ?? main;
  if (!cameBy && !inPlace) scrollTo(0, 0);
  if (visits > 1 || start !== main) start.focus({ preventScroll: inPlace || start === main });
}

addEventListener("hashchange", () => show());
addEventListener("refresh", () => show(currentPage, true));
addEventListener("keyrefused", () => {
  const wasRefused = Boolean(key.get());
  key.forget();
  if (!main.querySelector("input[type=password]")) show(async () => keyPage(wasRefused));
});
forgetKey.addEventListener("click", () => {
  key.forget();
  show();
});
show();
