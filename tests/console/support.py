"""What a person does in the console, and what the browser can measure of a page."""

import csv
import io
from pathlib import Path

from playwright.sync_api import expect

# Pairs of a picture's texts that overlap, and texts that leave it, as the browser really sets them.
COLLISIONS = """(pictures) => pictures.flatMap((svg) => {
  const frame = svg.getBoundingClientRect();
  const isSlanted = (text) => /rotate\\(-[1-8]/.test(text.getAttribute("transform"));
  const upright = [...svg.querySelectorAll("text")].filter((text) => !isSlanted(text));
  const boxes = upright.map((text) => [text.textContent, text.getBoundingClientRect()]);
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
  return boxes.flatMap(([text, box], i) => [
    ...(box.left < frame.left - 1 || box.right > frame.right + 1 || box.bottom > frame.bottom + 1 ? [[text]] : []),
    ...boxes.slice(0, i).filter(([, other]) => meet(box, other)).map(([other]) => [text, other]),
  ]);
})"""


def csv_file(rows, name="cases.csv"):
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return {"name": name, "mimeType": "text/csv", "buffer": text.getvalue().encode()}


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def tab_names(page):
    tabs = page.get_by_role("navigation", name="Model").get_by_role("link")
    expect(tabs.first).to_be_visible()
    return tabs.all_inner_texts()


def open_tab(page, name):
    tab = page.get_by_role("navigation", name="Model").get_by_role("link", name=name, exact=True)
    tab.click()
    expect(tab).to_have_attribute("aria-current", "page")
    settle(page)


def settle(page):
    expect(page.locator(".waiting, [aria-busy]")).to_have_count(0)


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth") > page.viewport_size["width"]


def downloaded(page, act):
    with page.expect_download() as download:
        act()
    return Path(download.value.path()).read_text(encoding="utf-8")


def take_refusal(page, status):
    """The browser logs every refused request."""
    (logged,) = page.faults
    assert f"status of {status}" in logged
    page.faults.clear()
