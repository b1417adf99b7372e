"""A document with one value changed is refused at import, or else no route fails on the model that it makes."""

import random
from collections import defaultdict

import pytest

from tests.fuzzing.support import ROWS, stock
from tests.service.support import ok, send_predict

pytestmark = pytest.mark.system
EDITS = 60
VALUES = [-1, 0, 0, 1, 3, 0.5, 2**31, 1e308, -1e308, None, "", "x\0", [], {}, True]


def places(value, kind=()):
    """Each place, with its path less any list positions, so that long lists do not get all the edits."""
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        inner = (*kind, key if isinstance(key, str) else "*")
        yield inner, value, key
        yield from places(value[key], inner)


def reading_paths(service):
    """Every GET of a model, once for each listed value of each parameter."""
    document = ok(service.client.get("/openapi.json"))
    for path, operations in document["paths"].items():
        if path.startswith("/models/{ref}") and "get" in operations:
            variants = []
            for parameter in operations["get"]["parameters"]:
                name, schema = parameter["name"], parameter["schema"]
                schema = document["components"]["schemas"].get(schema.get("$ref", "").rpartition("/")[2], schema)
                for value in schema.get("enum", []):
                    in_path = parameter["in"] == "path"
                    variants.append(path.replace(f"{{{name}}}", value) if in_path else f"{path}?{name}={value}")
            yield from variants or [path]


def test_no_edit_leads_to_a_500(start_service):
    service, rng, failures, imported = start_service(), random.Random(0), [], 0
    stock(service)
    paths = list(reading_paths(service))
    for name in ("churn", "amounts", "forest"):
        document, by_kind = ok(service.client.get(f"/models/{name}/export")), defaultdict(list)
        for kind, holder, key in places(document):
            by_kind[kind].append((holder, key))
        for kind in rng.sample(list(by_kind), EDITS):
            holder, key = rng.choice(by_kind[kind])
            original, holder[key] = holder[key], rng.choice(VALUES)
            answers = [service.client.post("/models/edited/import", json=document)]
            if answers[0].is_success:
                ref, imported = answers[0].json()["ref"], imported + 1
                answers += [service.client.get(path.replace("{ref}", ref)) for path in paths]
                answers.append(send_predict(service, ref, ROWS[:6], explain=True))
            failures += [(name, kind, holder[key], answer.url.path) for answer in answers if answer.is_server_error]
            holder[key] = original
    assert failures == [], service.log_path.read_text()
    assert imported >= 20
