// A fit or an analysis that is under way.

import { get, send } from "./api.js";
import { action, failure, hint, refresh } from "./components.js";
import { fill, h } from "./dom.js";
import { sentenceCase } from "./format.js";

const POLL_MS = 400;

/** Follows the job at this address for as long as it is on the page, and refreshes the page when it ends. */
export function progressOf(job, address) {
  const progress = h("progress", { "aria-label": "Progress" });
  const stage = h("p", { role: "status" });
  const report = h("div");
  const cancel = action("Cancel", report, () => send("POST", `${address}/cancel`));
  const box = h("div.stack", progress, stage, h("div.row", cancel, hint("It goes on if you leave this page.")), report);
  const follow = async () => {
    for (let now = job; !now.finished_at; now = await get(address)) {
      const text = now.status === "queued" ? "Waiting for its turn…" : `${sentenceCase(now.progress.stage)}…`;
      if (text !== stage.textContent) fill(stage, text);
      progress.value = now.progress.fraction;
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      if (!box.isConnected) return;
    }
    if (box.isConnected) refresh();
  };
  follow().catch((error) => fill(report, failure(error, refresh)));
  return box;
}
