"""The examples on the pages about exports, integration and pictures run as they stand."""

import re
import sys

import pytest

from tests.cli.support import ROOT, run

pytestmark = pytest.mark.system


@pytest.mark.parametrize("page", ["exports.md", "integration.md", "pictures.md"])
def test_the_examples_run(service, tmp_path, page):
    if service.client.get("/models/customers").status_code == 404:
        fit = "plaintree example > c.csv; plaintree fit c.csv --name customers --target left --algorithm cart"
        run(fit, tmp_path, PLAINTREE_URL=service.url)
    text = (ROOT / "docs" / page).read_text().replace("127.0.0.1:8000", service.url.removeprefix("http://"))
    blocks = re.findall(r"```(sh(?=\nplaintree)|python)\n(.*?)```", text, re.DOTALL)
    assert len(blocks) >= 2
    for language, code in blocks:
        run(code if language == "sh" else [sys.executable, "-c", code], tmp_path, PLAINTREE_URL=service.url)
