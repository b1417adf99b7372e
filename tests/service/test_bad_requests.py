"""Nothing that a client sends gives a 500, and every error is a problem document."""

import json

import pytest

from tests.conftest import eventually
from tests.service.support import as_csv, fit, label, new_name, ok, problem, send_predict, table

BODIES = [
    b"",
    b"[]",
    b"null",
    b"{",
    b"\xff\xfe{}",
    b'{"model": "\\ud800", "name": "\\ud800", "rows": []}',
    b'{"model": "a\\u0000", "name": "a\\u0000", "target": "y", "rows": [{"y": 1}]}',
    b'{"name": "a", "target": "y", "dataset": "a\\u0000"}',
    b'{"model": "a", "name": "a", "target": "y", "rows": [1, 2]}',
    b'{"rows": [{"x": NaN}]}',
    b'{"version": 99999999999999999999999}',
    b'{"version": true}',
    b"[" * 5000 + b"]" * 5000,
    b'{"name": "a", "target": "y", "rows": [{"y": 1, "x": ' + b"[" * 1000 + b"]" * 1000 + b"}]}",
]


def test_bad_json_is_refused_on_every_route(each_service):
    for body in BODIES:
        for route in ("POST /fit", "POST /predict", "POST /models/a/import", "PUT /models/a/aliases/live"):
            response = each_service.client.request(*route.split(), content=body)
            assert problem(response, response.status_code)["status"] in (400, 404, 422), (route, body[:80])


def test_odd_names_and_numbers_are_refused(each_service):
    name = fit(each_service)["name"]
    paths = {
        404: [f"/models/{name}@{'9' * 25}", f"/models/{name}@0", f"/models/{name}@x", "/datasets/a%00", "/nowhere"],
        422: [
            *(f"/models/{ref}" for ref in ("a%00", "%ED%A0%80", "a@", "a@1@2", f"a@{'9' * 5000}", "a@%D9%A3", "a%0A")),
            *(f"/models?{query}" for query in ("name=%00", "status=x", "limit=0", f"offset={'9' * 25}")),
            *("/models/a%00/aliases", "/models/a/aliases/b%00/history", f"/models/{name}/export?format=pickle"),
        ],
        405: ["/predict"],
    }
    for status, group in paths.items():
        for path in group:
            problem(each_service.client.get(path), status)


def test_a_nul_in_a_table_is_stored(each_service):
    rows = [{"x\0": row["x"], "y": row["y"], "note": "\0!"} for row in table()]
    version = fit(each_service, rows=rows, features=["x\0"])
    assert version["spec"]["features"] == ["x\0"]
    assert ok(send_predict(each_service, version["ref"], rows[:1]))["predictions"][0]["prediction"] == "a"
    assert ok(each_service.client.get(f"/datasets/{version['dataset']}"))["n_rows"] == len(rows)
    refusal = each_service.client.post("/fit", json={"name": "nul", "target": "note", "rows": rows})
    assert (refusal.status_code, "NUL" in refusal.text) == (422, True)


def test_a_nul_in_a_name_stops_no_gauge_or_recalibration(each_service):
    client, rows = each_service.client, [{"x\0": i % 50, "y": i % 50 + i % 7} for i in range(600)]
    name = fit(each_service, rows=rows)["name"]
    ok(client.put(f"/models/{name}/log", json={"id_field": "id"}))
    ok(send_predict(each_service, name, [{"id": i, "x\0": row["x\0"]} for i, row in enumerate(rows)], interval=0.8))
    outcomes = [{"id": i, "outcome": row["y"]} for i, row in enumerate(rows)]
    ok(client.post(f"/models/{name}/outcomes", json={"outcomes": outcomes}))
    assert eventually(lambda: f'plaintree_drift_rows{{model="{name}",version="1"}} 600' in client.get("/metrics").text)
    assert ok(client.post(f"/models/{name}/recalibrate"), 201)["changes"]["recalibration"]["rows"] == 600


@pytest.mark.parametrize("path", ["/fit/file", "/predict/file", "/datasets/file"])
def test_bad_forms_are_refused(service, path):
    for content_type, body in [
        ("multipart/form-data", b"x"),
        ("multipart/form-data; boundary=b", b"garbage"),
        ("multipart/form-data; boundary=b", b"--b\r\nContent-Disposition: form-data\r\n\r\nx\r\n--b--\r\n"),
        (
            "multipart/form-data; boundary=b",
            b'--b\r\nContent-Disposition: form-data; name="file"; filename="t"\r\n\r\nx',
        ),
        ("application/x-www-form-urlencoded", b"file=x&name=a&model=a"),
        ("application/json", b"{}"),
    ]:
        response = service.client.post(path, content=body, headers={"Content-Type": content_type})
        assert problem(response, response.status_code)["status"] in (400, 422), body


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"algorithm": "cart"}, "algorithm"),
        ({"target": ["x", "y"]}, "more than once"),
        ({"options": '{"target": "x"}'}, "differs"),
        ({"options": '{"wiat": 1}'}, "wiat"),
        ({"options": "[]"}, "JSON object"),
    ],
)
def test_no_field_of_a_form_is_silently_dropped(service, fields, named):
    form = {"name": new_name(), "target": "y"} | fields
    assert named in problem(service.client.post("/fit/file", data=form, files={"file": as_csv(table())}), 422)["detail"]


@pytest.mark.parametrize("depth", [300, 1000])
def test_a_deeply_nested_document_is_refused(service, depth):
    document = ok(service.client.get(f"/models/{fit(service)['ref']}/export")) | {"details": {"deep": "HERE"}}
    body = json.dumps(document).replace('"HERE"', "[" * depth + "]" * depth)
    assert "nested" in problem(service.client.post("/models/deep/import", content=body), 422)["detail"]


def test_json_may_have_a_bom_and_any_content_type(service):
    body = json.dumps({"name": (name := new_name()), "target": "y", "rows": table()}).encode("utf-8-sig")
    ok(service.client.post("/fit", content=body, headers={"Content-Type": "application/x-www-form-urlencoded"}), 201)
    assert label(service, name) == "a"
