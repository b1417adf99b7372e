import { getAll } from "../api.js";
import { badges, card, numeric, table } from "../components.js";
import { h } from "../dom.js";
import { count, fixed, listed, size, time } from "../format.js";
import { uploadPage } from "./upload.js";

export async function modelsPage() {
  const byName = Map.groupBy(await getAll("models", "models"), (version) => version.name);
  if (!byName.size) return uploadPage(new URLSearchParams());
  const headings = ["Model", "Predicts", "Version", "Size", numeric("Skill"), numeric("Versions"), "Last fitted"];
  return [
    h("header.title", h("h1", "Models"), h("a.button.primary", { href: "#/new" }, "New model")),
    card("", table("Models", headings, [...byName].map(summary))),
  ];
}

function summary([name, versions]) {
  const shown = versions.find((version) => version.aliases.includes("live")) ?? versions[0];
  return [
    h("a", { href: `#/models/${name}` }, name),
    listed(shown.target),
    h("span.row", shown.version, badges(shown)),
    shown.size && size(shown.size),
    shown.metrics.skill != null && fixed(shown.metrics.skill),
    count(versions.length),
    time(versions[0].created_at),
  ];
}
