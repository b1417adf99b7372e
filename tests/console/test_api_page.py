"""The API page, in a browser that notes any request to another host."""

import pytest
from playwright.sync_api import expect

from plaintree_service.cli.serve import simulate_customers
from tests.service.support import fit

pytestmark = pytest.mark.system


def test_the_example_of_a_prediction_works_on_the_model_of_the_readme(service, visit):
    fit(service, "example", rows=simulate_customers(), target="left", validation={"folds": 0})
    page = visit(service, "docs")
    page.locator('[data-path="/predict"]').click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"prediction": "yes"')
