"""The OpenAPI document, the API page and the manual say what the service does."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.service.support import new_name, ok, problem

DOCS = Path(__file__).parents[2] / "docs"
PROBLEM = {"schema": {"$ref": "#/components/schemas/Problem"}}


@pytest.fixture(scope="module")
def document(service):
    return ok(service.client.get("/openapi.json"))


def test_operations_have_short_ids_and_documented_problems(document):
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    ids = [operation["operationId"] for operation in operations]
    assert len(set(ids)) == len(ids)
    assert {"fit", "predict", "fit_file", "get_rules", "set_alias"} <= set(ids)
    for path, methods in document["paths"].items():
        errors = [answer for o in methods.values() for status, answer in o["responses"].items() if status >= "400"]
        media_type = "application/json" if path.startswith("/v2") else "application/problem+json"
        assert [answer["content"] for answer in errors if answer["content"] != {media_type: PROBLEM}] == []
    assert set(re.findall(r"#/components/schemas/([\w-]+)", str(document))) == set(document["components"]["schemas"])


def objects_in(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from objects_in(part)


def test_every_number_has_64_bits(document):
    numbers = [schema for schema in objects_in(document) if schema.get("type") in ("number", "integer")]
    assert {(schema["type"], schema.get("format")) for schema in numbers} == {
        ("number", "double"),
        ("integer", "int64"),
    }


def test_a_wrong_method_is_told_all_the_right_ones(service, document):
    def allowed(path):
        problem(response := service.client.patch(path), 405)
        methods = set(response.headers["allow"].split(", "))
        assert ("HEAD" in methods) == ("GET" in methods) == (service.client.head(path).status_code != 405)
        return methods - {"HEAD"}

    for path, methods in document["paths"].items():
        if path not in ("/datasets/file", "/policies/preview"):  # These may also name a table or a policy.
            assert allowed(re.sub(r"{\w+}", "x", path)) == set(map(str.upper, methods)), path
    assert allowed("/datasets/file") == {"POST", "GET", "DELETE"}  # the others take `file` for an id
    assert allowed("/") == {"GET"}
    assert allowed("/docs") == {"GET"}
    assert allowed("/docs/static/fit") == {"GET"}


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
