"""One row, a batch that goes to a child process, and a file."""

import csv
import io
import json
import socket
from types import SimpleNamespace

import pytest

from plaintree_service.models.cache import ModelCache
from plaintree_service.predictions.schemas import Predictions
from tests.service.support import as_csv, fit, ok, problem, send_predict, table


@pytest.fixture(scope="module")
def ref(service):
    return fit(service)["ref"]


def test_a_row_gets_one_answer_alone_in_a_batch_and_in_a_file(service, ref):
    alone = [ok(send_predict(service, ref, [row]))["predictions"][0] for row in table()]
    batch = ok(send_predict(service, ref.partition("@")[0], table() * 200))
    assert (batch["model"], batch["predictions"]) == (ref, alone * 200)
    scored = service.client.post("/predict/file", data={"model": ref}, files={"file": as_csv(table())})
    assert (scored.headers["content-type"], scored.headers["plaintree-model"]) == ("text/csv; charset=utf-8", ref)
    rows = csv.DictReader(io.StringIO(scored.content.decode("utf-8-sig")))
    assert [(row["prediction"], row["reason"]) for row in rows] == [(a["prediction"], a["reason"]) for a in alone]


@pytest.mark.parametrize("good", [1, 1000])
def test_a_bad_row_fails_the_request_unless_it_is_skipped(service, ref, good):
    rows = [{"x": 1}] * good + [{"xx": 1}]
    fault = problem(send_predict(service, ref, rows), 422)["errors"][0]
    assert (fault["row"], fault["field"]) == (good, "x")
    skipped = ok(send_predict(service, ref, rows, on_error="skip", explain=True))
    assert [bool(answer.get("error")) for answer in skipped["predictions"]] == [False] * good + [True]
    assert skipped["predictions"][0]["path"]
    Predictions.model_validate(skipped)
    assert ok(send_predict(service, ref, rows, absent_as_missing=True))["predictions"][-1]["prediction"] in "ab"


@pytest.mark.parametrize("n_rows", [1, 1000])
def test_an_unknown_model_is_named(service, n_rows):
    assert "nobody" in problem(send_predict(service, "nobody", [{"x": 1}] * n_rows), 404)["detail"]


def test_a_bad_file_is_a_problem_and_not_half_an_answer(service, ref):
    send = {"files": {"file": b"x\n1\nabc\n"}, "url": "/predict/file"}
    assert problem(service.client.post(**send, data={"model": ref}), 422)["errors"][0]["row"] == 1
    skipped = service.client.post(**send, data={"model": ref, "options": '{"on_error": "skip"}'})
    assert len(skipped.text.splitlines()) == 3
    assert json.loads(skipped.headers["plaintree-counts"]) == {"rows": 2, "failed_rows": 1, "unknown_label_rows": 0}


def test_the_least_recently_used_model_is_evicted_and_one_larger_than_the_cache_is_kept():
    cache = ModelCache(100)
    for key in "abc":
        cache[key] = SimpleNamespace(nbytes=40)
        cache.get("a")
    assert sorted(cache) == ["a", "c"]
    cache["d"] = SimpleNamespace(nbytes=500)
    assert list(cache) == ["d"]
    cache["e"] = SimpleNamespace(nbytes=1)
    assert list(cache) == ["e"]


FOOTER = "Skipped 1 row of totals or notes below the table, from line 5 of the file on:"


@pytest.mark.parametrize(
    ("file", "warned"),
    [
        ("id,x\na,1\nb,2\nc,3\n,\n", None),
        ("id,x\na,1\n,\nb,2\nc,3\n", "Skipped blank rows between the rows of data."),
        ('x\n1\n""\n2\n3\n', "Skipped blank rows between the rows of data."),
        ("id,x\na,1\nb,2\nc,3\nTotal,6\n", f"{FOOTER} 'Total'."),
        ("id,x\na,1\nb,2\nc,3\n(3 rows)\n", f"{FOOTER} '(3 rows)'."),
    ],
)
def test_a_scored_file_says_what_was_skipped(service, ref, file, warned):
    scored = service.client.post("/predict/file", data={"model": ref}, files={"file": file.encode()})
    assert len(scored.text.splitlines()) == 4
    expected = [{"code": "skipped_rows", "message": warned}] if warned else []
    assert json.loads(scored.headers.get("plaintree-warnings", "[]")) == expected


@pytest.mark.parametrize("waits", [False, True])
def test_a_client_that_expects_to_continue_is_told_to_and_answered(service, ref, waits):
    body = json.dumps({"model": ref, "rows": [{"x": 1}]}).encode()
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nConnection: close\r\n"
    with socket.create_connection(("127.0.0.1", service.client.base_url.port), 60) as client:
        client.sendall(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), b"" if waits else body))
        with client.makefile("rb") as answer:
            assert answer.readline() + answer.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
            if waits:
                client.sendall(body)
            assert json.loads(answer.read().partition(b"\r\n\r\n")[2])["predictions"][0]["prediction"] == "a"
