"""Named keys, their scopes, and the audit trail."""

import json
import re
import time
from pathlib import Path

import pytest

from plaintree_service.http.access import OPEN_PATHS
from plaintree_service.http.refs import NAME_RULE
from tests.conftest import RunningService, eventually
from tests.service.support import as_csv, fit, new_name, ok, problem, send_fit, table


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def make_key(service, *scopes, name=None):
    return ok(service.client.post("/keys", json={"name": name or new_name(), "scopes": scopes}), 201)


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    service = RunningService(f"sqlite:///{folder / 'plaintree.db'}", folder, api_key="s3cret")
    try:
        yield service.wait_until_ready()
    finally:
        service.stop()


def test_every_route_lets_in_the_right_scopes_and_no_others(guarded):
    keys = {scope: make_key(guarded, scope)["key"] for scope in ("predict", "read", "write", "admin")} | {"": "wrong"}
    for template, operations in ok(guarded.client.get("/openapi.json"))["paths"].items():
        for method in () if template in OPEN_PATHS else operations:
            path = re.sub(r"{.*?}", "absent", template)
            statuses = {s: guarded.client.request(method, path, headers=bearer(k)).status_code for s, k in keys.items()}
            if path.startswith("/keys"):
                expected = set()
            elif method == "get" or path.endswith(("/path", "/preview")):
                expected = {"read", "write"} | ({"predict"} if path.startswith("/v2") else set())
            else:
                expected = {"predict" if re.search("^/predict|/infer$|/outcomes$", path) else "write"}
            assert {s for s, status in statuses.items() if status not in (401, 403)} == expected | {"admin"}, path


def test_a_path_that_only_the_router_takes_for_keys_needs_admin_too(guarded):
    headers = bearer(make_key(guarded, "write")["key"])
    for path in ("/keys%0A", "/%6Beys", "/keys/"):
        assert "`admin`" in problem(guarded.client.get(path, headers=headers), 403)["detail"]


def test_a_key_is_shown_once_and_its_name_is_never_reused(guarded):
    key = make_key(guarded, "read", "predict", "read")
    assert key["scopes"] == ["predict", "read"]
    ok(guarded.client.get("/models", headers=bearer(key["key"])))
    ok(guarded.client.delete(f"/keys/{key['name']}"), 204)
    problem(guarded.client.get("/models", headers=bearer(key["key"])), 401)
    problem(guarded.client.post("/keys", json={"name": key["name"], "scopes": ["read"]}), 409)
    assert ok(guarded.client.get("/keys"))["keys"][0]["revoked_at"]
    kept = [path.read_bytes() for path in Path(guarded.log_path.parent).iterdir() if path.is_file()]
    assert not any(key["key"].encode() in text for text in [*kept, guarded.client.get("/keys").content])


def test_the_first_key_ends_keyless_use_in_every_process_for_good(start_service, database_url):
    one, other = (service.wait_until_ready() for service in [start_service(database_url, ready=False) for _ in "ab"])
    assert "admin" in problem(one.client.post("/keys", json={"name": "a", "scopes": ["read"]}), 409)["detail"]
    headers = bearer(make_key(one, "admin", name="root")["key"])
    problem(one.client.get("/models"), 401)
    eventually(lambda: other.client.get("/models").status_code == 401)
    one.client.headers.update(headers)
    ok(other.client.get("/models", headers=bearer(make_key(one, "read")["key"])))
    ok(one.client.delete("/keys/root"), 204)
    time.sleep(1)
    for sent in (headers, {}):
        problem(other.client.get("/models", headers=sent), 401)


def test_an_idempotency_key_belongs_to_its_caller(guarded):
    def send(path, key, rows):
        fields, headers = {"name": name, "target": "y"}, bearer(key["key"]) | {"Idempotency-Key": f"nightly {path}"}
        options = {"algorithm": "cart", "wait": 100}
        if path == "/fit":
            return guarded.client.post(path, json=fields | options | {"rows": rows}, headers=headers)
        form = fields | {"options": json.dumps(options)}
        return guarded.client.post(path, data=form, files={"file": as_csv(rows)}, headers=headers)

    first, second, third = (make_key(guarded, "write") for _ in range(3))
    for path in ("/fit", "/fit/file"):
        name = new_name()
        calls = [(first, table()), (second, table()), (third, table(n=42))] * 2
        assert [ok(send(path, key, rows), 201)["version"] for key, rows in calls] == [1, 2, 3] * 2


def test_the_trail_says_who_did_what(guarded):
    key, name = make_key(guarded, "write"), new_name()
    client, headers = guarded.client, bearer(key["key"]) | {"X-Request-ID": "trace-7"}
    fit(guarded, name)
    order = {"name": name, "target": "y", "algorithm": "cart", "rows": table()}
    assert client.post("/fit", json=order, headers=headers).headers["x-request-id"] == "trace-7"
    ok(client.put(f"/models/{name}/aliases/live", json={"version": 2}, headers=headers))
    problem(client.delete(f"/models/{name}@2"), 409)
    ok(client.delete(f"/models/{name}@1"), 204)
    events = ok(client.get("/audit", params={"subject": name}))["events"][::-1]
    assert [(e["action"], e["actor"], e["details"]["version"]) for e in events] == [
        ("fit_submitted", "(administrator)", 1),
        ("alias_moved", "(service)", 1),
        ("model_ready", "(service)", 1),
        ("fit_submitted", key["name"], 2),
        ("model_ready", "(service)", 2),
        ("alias_moved", key["name"], 2),
        ("model_deleted", "(administrator)", 1),
    ]
    assert (events[5]["request_id"], events[5]["details"]["previous"]) == ("trace-7", 1)
    for _ in range(2):
        ok(client.delete(f"/keys/{key['name']}"), 204)
    events = ok(client.get("/audit", params={"subject": key["name"]}))["events"]
    assert [event["action"] for event in events] == ["key_revoked", "key_created"]


def test_a_bad_name_is_told_the_rule(guarded):
    for response in (send_fit(guarded, "two words"), guarded.client.get("/models/_x/aliases")):
        assert problem(response, 422)["errors"][0]["message"] == NAME_RULE
