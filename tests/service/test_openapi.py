"""The OpenAPI document, the API page and the manual say what the service does."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from plaintree_service.cli.serve import simulate_customers
from tests.service.support import ok, problem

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


def test_the_examples_work_on_the_model_of_the_readme(start_service, document):
    service, schemas = start_service(), document["components"]["schemas"]
    ok(
        service.client.post(
            "/fit", json={"name": "example", "target": "left", "rows": simulate_customers(), "wait": 100}
        ),
        201,
    )
    tried = []
    for path, methods in document["paths"].items():
        if "_id}" in path or path.endswith("/recalibrate"):  # These need an upload's id, or a model of numbers.
            continue
        for method, operation in methods.items():
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            if examples := schemas.get(body.get("$ref", "").rpartition("/")[2], {}).get("examples"):
                given = {
                    p["name"]: p["schema"]["examples"][0]
                    for p in operation.get("parameters", ())
                    if "examples" in p["schema"]
                }
                query = {name: value for name, value in given.items() if f"{{{name}}}" not in path}
                tried.append((method, path.format(**given), query, examples[0]))
    # A comparison needs the fit's second version, and a rollback an earlier move.
    tried.sort(key=lambda call: (call[1] != "/fit", call[1].endswith("rollback")))
    answers = {
        path: service.client.request(method, path, params=query, json=body) for method, path, query, body in tried
    }
    assert {path: answer.text for path, answer in answers.items() if not answer.is_success} == {}
    assert answers["/predict"].json()["predictions"][0]["prediction"] == "yes"
    assert len(answers) > 10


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
