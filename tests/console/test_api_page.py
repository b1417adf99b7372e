"""The API page, in a browser that notes any request to another host."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.system


def test_a_route_can_be_tried_from_the_page(service, visit):
    page = visit(service, "docs")
    page.locator('[data-path="/health"]').click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"status": "ok"')
