"""`Idempotency-Key`: however a fit is retried, it makes one version."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.support import as_csv, fit, new_name, ok, problem, stalled_fit, table


def order(name, **fields):
    return {"name": name, "target": "y", "algorithm": "cart", "wait": 100, "rows": table()} | fields


def send(service, key, body):
    return service.client.post("/fit", json=body, headers={"Idempotency-Key": key})


def count(service, path, **query):
    return ok(service.client.get(path, params=query))["total"]


def test_a_retry_gets_the_first_version_and_a_new_key_a_new_one(each_service):
    name = new_name()
    first = ok(send(each_service, name, order(name)), 201)
    reordered = dict(reversed(order(name, wait=0, rows=[dict(reversed(row.items())) for row in table()]).items()))
    again = send(each_service, name, reordered)
    assert (ok(again, 201), again.headers["Location"]) == (first, f"/models/{name}@1")
    assert ok(send(each_service, f"{name} 2", order(name)), 201)["version"] == 2


@pytest.mark.parametrize("change", [{"seed": 1}, {"promote": True}, {"name": "other"}, {"rows": table(high="c")}])
def test_a_key_cannot_be_used_for_another_fit(service, change):
    name = new_name()
    ok(send(service, name, order(name, wait=0)), 202)
    assert f"a different fit, {name}@1" in problem(send(service, name, order(name) | change), 422)["detail"]
    assert count(service, "/models", name=name) == 1


def test_a_file_is_known_by_its_contents(service):
    def send_file(rows, file_name):
        form = {"name": name, "target": "y", "options": json.dumps({"algorithm": "cart", "wait": 100})}
        files = {"file": (file_name, as_csv(rows))}
        return service.client.post("/fit/file", data=form, files=files, headers={"Idempotency-Key": name})

    name = new_name()
    assert ok(send_file(table(), "a.csv"), 201) == ok(send_file(table(), "b.csv"), 201)
    problem(send_file(table(n=42), "a.csv"), 422)


def test_a_refused_fit_or_a_deleted_version_frees_its_key(service):
    name = new_name()
    problem(send(service, name, order(name, target="absent")), 422)
    ok(send(service, name, order(name)), 201)
    ok(service.client.delete(f"/models/{name}@1"), 204)
    assert ok(send(service, name, order(name)), 201)["version"] == 2


@pytest.mark.parametrize("key", ["", "k" * 256, "é".encode()])
def test_a_malformed_key_is_refused(service, key):
    assert "printable ASCII" in problem(send(service, key, order(new_name())), 422)["detail"]


def test_simultaneous_retries_make_one_version_and_store_one_table(each_service):
    name, tables = new_name(), count(each_service, "/datasets")
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda _: send(each_service, name, order(name)), range(8)))
    assert {ok(answer, 201)["ref"] for answer in answers} == {f"{name}@1"}
    assert (count(each_service, "/models", name=name), count(each_service, "/datasets")) == (1, tables + 1)


@pytest.mark.system
def test_retries_at_two_processes_make_one_version(database_url, start_service):
    services = [start_service(database_url) for _ in range(2)]
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda i: send(services[i % 2], f"key {i // 8}", order("twin")), range(40)))
    versions = [ok(answer, 201)["version"] for answer in answers]
    assert [len(set(versions[start : start + 8])) for start in range(0, 40, 8)] == [1] * 5
    assert count(services[0], "/models") == count(services[0], "/datasets") == 5


@pytest.mark.system
def test_a_retry_is_answered_when_the_queue_is_full_and_after_a_cancel(start_service):
    service = start_service(max_queued_fits=1)
    fit(service)
    _, process = stalled_fit(service)
    ref = ok(send(service, "first", order("full", wait=0)), 202)["ref"]
    problem(send(service, "second", order("full", wait=0)), 429)
    assert ok(send(service, "first", order("full", wait=0)), 202)["ref"] == ref
    ok(service.client.post(f"/models/{ref}/cancel"))
    assert problem(send(service, "first", order("full")), 409)["ref"] == ref
    process.resume()
