"""Every way to ask the service for a prediction works out the same history, and the log and the shadow see it."""

import csv
import io
import json

import polars as pl
import pytest

from plaintree import Client
from tests.conftest import eventually
from tests.service.support import as_csv, fit, ok, problem, send_predict
from tests.table.test_history import CARD, SPENT, payments

ROWS = payments()
EARLIER, LATER = ROWS[:200], ROWS[200:]
ASKED = [{"card": str(row["card"]), "at": row["at"]} for row in LATER]
TRUTH = [row["y"] for row in LATER]


@pytest.fixture(scope="module")
def version(service):
    return fit(service, rows=ROWS, history=SPENT, features=["spent"], validation={"folds": 0})


def labels(response):
    return [answer["prediction"] for answer in ok(response)["predictions"]]


def send_file(service, name, rows, **options):
    form = {"model": name, "options": json.dumps(options)}
    return service.client.post("/predict/file", data=form, files={"file": as_csv(rows)})


def scored(response):
    assert response.is_success, response.text
    return list(csv.DictReader(io.StringIO(response.text)))


def test_records_and_tensors_take_earlier_rows(service, version):
    name = version["name"]
    assert version["history"]["spent"].items() >= SPENT["spent"].items()
    assert labels(send_predict(service, name, ASKED, earlier=ROWS)) == TRUTH
    assert labels(send_predict(service, name, ASKED * 30, earlier=ROWS)) == TRUTH * 30  # in a child
    assert "`earlier`" in problem(send_predict(service, name, ASKED), 422)["detail"]

    def tensors(rows, prefix=""):
        return [
            {"name": prefix + field, "shape": [len(rows)], "datatype": "BYTES", "data": [row[field] for row in rows]}
            for field in rows[0]
        ]

    answer = ok(
        service.client.post(f"/v2/models/{name}/infer", json={"inputs": tensors(ASKED) + tensors(ROWS, "earlier:")})
    )
    assert answer["outputs"][0]["data"] == TRUTH


def test_a_file_follows_a_stored_table_or_is_its_own_history(service, version):
    name = version["name"]
    with Client(service.url) as client:
        stored = client.create_dataset(EARLIER)
        for data in (LATER, pl.DataFrame(LATER)):
            assert client.evaluate(name, data, earlier=stored).metrics["accuracy"].value == pytest.approx(1)
        assert [answer["prediction"] for answer in client.predict(name, ASKED, earlier=pl.DataFrame(ROWS))] == TRUTH
    whole = scored(send_file(service, name, ROWS, own_history=True))
    assert [row["prediction"] for row in whole[200:]] == TRUTH
    assert scored(send_file(service, name, LATER, own_history=True, earlier_dataset=stored.id)) == whole[200:]
    assert "own_history" in problem(send_file(service, name, ROWS), 422)["detail"]
    problem(send_file(service, name, ROWS, earlier_dataset="gone"), 404)
    assert ok(service.client.get(f"/models/{name}/dependence", params={"feature": "spent"}))["rows"] == len(ROWS)


def test_the_log_keeps_the_served_values_and_the_shadow_works_out_its_own(service):
    fields = {"rows": ROWS, "features": ["spent"], "validation": {"folds": 0}}
    name = fit(service, history=SPENT, **fields)["name"]
    fit(service, name, history={"spent": CARD | {"of": "amount", "take": "sum", "window": 3}}, **fields)
    ok(service.client.put(f"/models/{name}/aliases/shadow", json={"version": 2}))
    ok(service.client.put(f"/models/{name}/log", json={"id_field": "id"}))
    amounts = {"2025-01-01T12:00": 4, "2025-01-03T00:00": 30}
    earlier = [{"card": 1, "at": at, "amount": amount} for at, amount in amounts.items()]
    stored = ok(service.client.post("/datasets", json={"rows": earlier}), 201)["id"]
    row = {"card": 1, "at": "2025-01-04T00:00"}
    ok(send_predict(service, name, [row | {"id": "record"}], earlier=earlier))
    scored(send_file(service, name, [row | {"id": "file"}], earlier_dataset=stored))

    def logged(number):
        rows = ok(service.client.get(f"/models/{name}@{number}/predictions"))["rows"]
        return len(rows) == 2 and [float(row["inputs"]["spent"]) for row in rows]

    assert [eventually(lambda n=number: logged(n)) for number in (1, 2)] == [[30, 30], [34, 34]]
