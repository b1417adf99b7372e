"""Small requests that arrive at once are predicted as one, and each gets what it would get alone."""

import json
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from http.client import HTTPConnection

import numpy as np
import psutil
import pytest

from tests.service.support import fit, new_name, ok, send_predict
from tests.support import MIXED_COLUMNS, MIXED_FEATURES, mixed_rows

ROWS = [{name: row[name] for name in MIXED_FEATURES} for row in mixed_rows(12, seed=1)]


def at_once(service, path, bodies):
    """The service is frozen while they are sent, so it reads them all in one turn. Each is a status and its JSON."""
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(HTTPConnection(service.url.partition("//")[2]))) for _ in bodies]
        for connection in connections:
            connection.request("GET", "/health/live")
            connection.getresponse().read()
        (process := psutil.Process(service.process.pid)).suspend()
        try:
            for connection, body in zip(connections, bodies, strict=True):
                connection.request("POST", path, json.dumps(body).encode())
        finally:
            process.resume()
        return [(response.status, json.load(response)) for response in (each.getresponse() for each in connections)]


def assert_as_alone(service, bodies, path="/predict"):
    alone = [service.client.post(path, content=json.dumps(body)) for body in bodies]
    together = at_once(service, path, bodies)
    for body, single, (status, answer) in zip(bodies, alone, together, strict=True):
        own_id = {} if "id" in body else {"id": None}
        assert (status, answer | own_id) == (single.status_code, single.json() | own_id)
    return [status for status, _ in together]


def fit_late(service):
    fields = {"features": MIXED_FEATURES, "columns": MIXED_COLUMNS, "params": {"cp": 0}, "validation": {"folds": 0}}
    return fit(service, rows=mixed_rows(400, seed=0), target="late", positive="yes", **fields)["name"]


@pytest.fixture(scope="module")
def name(service):
    return fit_late(service)


def test_each_request_keeps_its_own_rows_options_and_warnings(service, name):
    bands = [{"name": "allow"}, {"name": "block", "min_score": 0.5}]
    ok(service.client.post("/policies", json={"name": (policy := new_name()), "bands": bands}), 201)
    strange = [[ROWS[0] | {"size": "huge"}], [ROWS[1] | {"port": "Lima", "size": "huge"}], [ROWS[2] | {"age": 900}]]
    bodies = [
        {"model": name, "rows": rows, **options}
        for rows in (ROWS[:1], ROWS[1:4], [], *strange, ROWS * 2)
        for options in ({}, {"explain": True}, {"policy": policy})
    ]
    assert set(assert_as_alone(service, bodies)) == {200}


@pytest.mark.parametrize(("on_error", "status"), [("fail", 422), ("skip", 200)])
def test_a_bad_request_fails_alone_and_counts_its_own_rows(service, name, on_error, status):
    rows = [ROWS[:2], [ROWS[2], ROWS[3] | {"amount": "much"}], ROWS[4:5], [ROWS[5], 7], ROWS[6]]
    bodies = [{"model": name, "rows": own, "on_error": on_error} for own in rows]
    assert assert_as_alone(service, bodies) == [200, status, 200, 422, 422]


def test_tensors_keep_their_ids_and_lengths(service, name):
    def message(rows, **fields):
        columns = {column: [row[column] for row in rows] for column in MIXED_FEATURES}
        inputs = [{"name": key, "shape": [len(rows)], "datatype": "FP64", "data": columns[key]} for key in columns]
        return {"inputs": inputs, **fields}

    bodies = [message(ROWS[:1], id="a"), message(ROWS[1:4]), message([ROWS[4] | {"age": float("nan")}], id="")]
    bodies += [message(ROWS[5:6], outputs=[{"name": "rule"}]), message(ROWS[6:7], id=7)]
    assert assert_as_alone(service, bodies, f"/v2/models/{name}/infer") == [200, 200, 200, 200, 422]


def test_each_request_has_its_own_now(service):
    rng, first = np.random.default_rng(0), datetime(2024, 1, 1)
    calls = [
        {"x": x, "eta": str(first + timedelta(days=day)), "ata": str(first + timedelta(day, hours=x + rng.gamma(2, 3)))}
        for day, x in enumerate(rng.integers(0, 9, 300).tolist())
    ]
    delay = {"start": "eta", "end": "ata", "unit": "hours"}
    ref = fit(service, rows=calls, features=["x"], durations={"y": delay})["ref"]
    nows = [*(f"2025-03-01T{hour:02}:00" for hour in range(2, 20, 2)), "2025-03-01T09:00+02:00"]
    rows = [{"x": x, "eta": "2025-03-01T00:00"} for x in range(3)]
    bodies = [{"model": ref, "rows": rows[at % 3 :], "interval": 0.8, "now": now} for at, now in enumerate(nows)]
    assert set(assert_as_alone(service, bodies)) == {200}
    bad = [bodies[0] | {"now": now} for now in ("", "soon", 7, "2" * 101)]
    assert assert_as_alone(service, [bodies[1], *bad, bad[0] | {"rows": []}]) == [200, *[422] * 5]


@pytest.mark.parametrize("explain", [False, True])
def test_the_log_and_the_counts_have_each_row_once(service, explain):
    name, rows = fit_late(service), [row | {"id": str(at)} for at, row in enumerate(ROWS)]
    ok(service.client.put(f"/models/{name}/log", json={"id_field": "id"}))
    bodies = [{"model": name, "rows": own, "explain": explain} for own in (rows[:1], rows[1:4], rows[4:6])]
    ok(send_predict(service, name, ROWS, monitor=False))  # Requests that wait for a model go on one by one.
    answered = [answer for _, answer in at_once(service, "/predict", bodies)]
    logged = ok(service.client.get(f"/models/{name}/predictions"))["rows"][::-1]
    assert len({row["at"] for row in logged}) == 1  # They were predicted as one.
    found = {(row["prediction_id"], row["position"]): (row["row_id"], row["answer"]["reason"]) for row in logged}
    assert found == {
        (answer["id"], at): (row["id"], own["reason"])
        for body, answer in zip(bodies, answered, strict=True)
        for at, (row, own) in enumerate(zip(body["rows"], answer["predictions"], strict=True))
    }
    assert ok(service.client.get(f"/models/{name}/drift"))["rows"] == len(logged) == 6
