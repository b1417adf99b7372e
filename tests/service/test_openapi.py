"""The OpenAPI document, the API page and the manual say what the service does."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.service.support import new_name, ok

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def document(service):
    return ok(service.client.get("/openapi.json"))


def test_operations_have_short_ids_and_documented_problems(document):
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    ids = [operation["operationId"] for operation in operations]
    assert len(set(ids)) == len(ids)
    assert {"fit", "predict", "fit_file", "get_rules", "set_alias"} <= set(ids)
    errors = [answer for o in operations for status, answer in o["responses"].items() if status >= "400"]
    assert {media_type for answer in errors for media_type in answer["content"]} == {"application/problem+json"}
    assert set(re.findall(r"#/components/schemas/([\w-]+)", str(document))) == set(document["components"]["schemas"])


def test_the_examples_work(service, document):
    schemas, name = document["components"]["schemas"], new_name()
    ok(service.client.post("/fit", json=schemas["FitRequest"]["examples"][0] | {"name": name}), 201)
    answer = ok(service.client.post("/predict", json=schemas["PredictRequest"]["examples"][0] | {"model": name}))
    assert answer["predictions"][0]["prediction"] == "yes"


def test_the_api_page_needs_no_other_host(service):
    page = service.client.get("/docs").text
    assert "//" not in re.sub(r"\s", "", page)
    assert [service.client.get(path).status_code for path in re.findall(r'(?:src|href)="(.*?)"', page)] == [200] * 3


def test_the_manual_names_every_route(document):
    api = (DOCS / "api.md").read_text()
    routes = [f"`{method.upper()} {path}`" for path, methods in document["paths"].items() for method in methods]
    assert [route for route in routes if route not in api] == []


def test_the_serving_process_imports_no_library_that_is_slow_to_load():
    code = "import sys, plaintree_service.cli, plaintree_service.cli.server, plaintree_service.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    slow = {"sklearn", "matplotlib", "scipy.optimize", "scipy.special", "scipy.stats", "httpx", "bs4", "alembic"}
    assert slow.isdisjoint(loaded)
