"""The main path and every tab, in Firefox and on PostgreSQL."""

import pytest
from playwright.sync_api import expect

from tests.assess.test_segments import applicants
from tests.conftest import eventually
from tests.console.support import COLLISIONS, csv_file, open_tab, overflows, press, tab_names
from tests.service.support import new_name, ok, send_predict

pytestmark = [pytest.mark.system, pytest.mark.parametrize("browser", ["firefox"], indirect=True)]


def test_from_a_file_through_every_tab_to_an_edited_live_version(postgresql_service, visit, downloads):
    service, name, rows = postgresql_service, new_name(), applicants(400, 0)
    page = visit(service, "#/new")
    page.get_by_label("Drop a file here").set_input_files(csv_file(rows, f"{name}.csv"))
    page.get_by_label("Column to predict").select_option("y")
    press(page, "Fit the model")
    tabs = tab_names(page)
    ok(send_predict(service, name, rows))
    for tab in tabs:
        open_tab(page, tab)
        assert page.get_by_role("alert").all_inner_texts() == [], tab
        assert page.locator("figure svg").evaluate_all(COLLISIONS) == [], tab
        for width in (360, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert not overflows(page), tab

    open_tab(page, "What if")
    for debt, prediction in (("3", "1"), ("-3", "0")):
        page.get_by_label("debt", exact=True).fill(debt)
        expect(page.locator(".prediction")).to_have_text(prediction)

    open_tab(page, "Policy")
    page.get_by_label("Largest share").press("ControlOrMeta+a")  # `fill` appends to a number in Firefox.
    page.keyboard.type("20")
    press(page, "Save the policy")
    expect(page.get_by_text(f"Saved as {name}@1")).to_be_visible()
    assert ok(service.client.get(f"/policies/{name}"))["policy"]["bands"][1]["capacity"] == 0.2

    open_tab(page, "Edit")
    page.locator("summary", has_text="missing").first.click()
    page.get_by_label("missing").first.fill("5")
    press(page, "Make a new version")
    expect(page.get_by_role("heading", name="What the edits cost")).to_be_visible()
    press(page, "Make live")
    press(page, "Make it live")
    expect(page.get_by_label("Version", exact=True)).to_contain_text("Version 2 (live)")

    open_tab(page, "Use it")
    press(page, "Download: Model card")
    # Playwright is not told of the download of a blob in Firefox.
    eventually(lambda: any(f"<h1>{name}@2</h1>" in card.read_text("utf-8") for card in downloads.glob("*-card.html")))
