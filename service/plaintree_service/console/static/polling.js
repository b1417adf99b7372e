// Lists that keep up with the service.

import { failure } from "./components.js";
import { fill, h } from "./dom.js";

const IDLE_MS = 10_000;
const BUSY_MS = 1500;

/** Calls `load` again for as long as the returned element is on the page, and `show` with each result that differs. */
export function polled(first, load, show, isBusy = () => false) {
  const report = h("div");
  const poll = async (last) => {
    for (;;) {
      await new Promise((resolve) => setTimeout(resolve, isBusy(last) ? BUSY_MS : IDLE_MS));
      if (!report.isConnected) return;
      if (document.hidden) continue;
      try {
        const now = await load();
        if (JSON.stringify(now) !== JSON.stringify(last)) show((last = now));
        fill(report);
      } catch (error) {
        if (!report.hasChildNodes()) fill(report, failure(error, null, "This list may be out of date"));
      }
    }
  };
  show(first);
  poll(first);
  return report;
}
