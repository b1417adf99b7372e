"""Real processes that are killed, stopped and started together."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from plaintree_service.runtime.runner import FIT_PRIORITY
from tests.conftest import eventually
from tests.service.support import (
    fit,
    is_gone,
    label,
    ok,
    pool_processes,
    problem,
    reaches,
    send_fit,
    send_predict,
    stalled_fit,
    table,
)

pytestmark = pytest.mark.system


def test_fits_survive_kill_9_in_order_and_no_process_or_file_is_left(start_service, database_url):
    first = start_service(database_url, lease_seconds=1)
    before = ok(send_predict(first, fit(first, "old")["ref"], table()))["predictions"]
    interrupted, process = stalled_fit(first, "new")
    queued = ok(send_fit(first, "new", wait=0), 202)["ref"]
    children = first.children()
    assert eventually(lambda: list(first.temp.rglob("table")))
    first.kill()
    process.resume()
    eventually(lambda: all(map(is_gone, children)))

    second = start_service(database_url)
    reaches(second, queued, "ready")
    assert reaches(second, interrupted, "ready")["aliases"] == ["live"]
    assert ok(send_predict(second, "old", table()))["predictions"] == before
    second.stop()
    assert not list(second.temp.glob("plaintree-*"))


def test_cancelling_stops_the_process_and_a_crash_loop_ends_failed(start_service, database_url):
    service = start_service(database_url, request_processes=1, max_fit_attempts=2)
    dataset = ok(service.client.post("/datasets", json={"rows": table()}), 201)["id"]
    fit(service)  # A process that is still warming up has no task, and would be spared.
    ref, process = stalled_fit(service, dataset=dataset)
    assert ref in problem(service.client.delete(f"/datasets/{dataset}"), 409)["detail"]
    problem(send_predict(service, ref), 409)
    assert ok(service.client.post(f"/models/{ref}/cancel"))["status"] == "cancelled"
    eventually(lambda: is_gone(process) and pool_processes(service, FIT_PRIORITY))
    ok(service.client.delete(f"/datasets/{dataset}"), 204)

    ref, process = stalled_fit(service)

    def failed_under_fire():
        version = ok(service.client.get(f"/models/{ref}"))
        if version["status"] == "running":
            for child in pool_processes(service, FIT_PRIORITY):
                child.kill()
        return version["error"]

    failure = eventually(failed_under_fire)
    assert "died 2 times" in failure["detail"]
    assert failure["status"] == 503
    problem(service.client.post(f"/models/{ref}/cancel"), 409)
    assert label(service, fit(service)["ref"]) == "a"


def test_processes_that_start_together_share_the_work_and_follow_each_other(start_service, database_url):
    services = [start_service(database_url, ready=False) for _ in range(2)]
    one, other = (service.wait_until_ready() for service in services)
    with ThreadPoolExecutor(4) as threads:
        versions = list(threads.map(lambda i: fit(services[i % 2], "m"), range(4)))
    assert sorted(version["version"] for version in versions) == [1, 2, 3, 4]
    assert label(other, "m") == label(other, "m@4") == "a"
    fit(one, "m", rows=table("b", "a"), promote=True)
    ok(one.client.delete("/models/m@4"), 204)
    time.sleep(1)
    assert label(other, "m") == "b"
    problem(send_predict(other, "m@4"), 404)


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_loaded_models_answer_while_the_database_is_away(start_service, database_url):
    service, url = start_service(database_url), sa.make_url(database_url)
    assert label(service, fit(service, "m")["name"]) == "a"
    server = sa.create_engine(url.set(database="postgres"), isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)

    def allow_connections(allowed):
        with server.connect() as connection:
            connection.exec_driver_sql(f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS {allowed}")
            end = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s AND NOT %s"
            connection.exec_driver_sql(end, (url.database, allowed))

    allow_connections(False)
    problem(service.client.get("/models"), 503)
    for n_rows in (1, 1000):
        ok(send_predict(service, "m", [{"x": 1}] * n_rows))
    allow_connections(True)
    # By hand, since `promote` holds back a version that contradicts the answers to the rows served above.
    version = fit(service, "m", rows=table("b", "a"))["version"]
    ok(service.client.put("/models/m/aliases/live", json={"version": version}))
    assert label(service, "m") == "b"


def test_a_shutdown_answers_who_waits_and_hands_the_fit_back(start_service):
    first = start_service(lease_seconds=600, max_fit_attempts=1)
    ref, process = stalled_fit(first, "m")
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(send_fit, first, "m")
        eventually(lambda: first.client.get("/models/m@2").status_code == 200)
        first.process.terminate()
        assert ok(waiting.result(), 202)["status"] == "queued"
    first.stop()
    assert is_gone(process)
    reaches(start_service(max_fit_attempts=1), ref, "ready")


def test_deleting_removes_the_bytes_from_the_sqlite_file_and_its_log(start_service):
    service = start_service()
    path = Path(service.database_url.removeprefix("sqlite:///"))

    def on_disk(pieces):
        files = b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))
        return [piece for piece in pieces if piece in files]

    ref = fit(service, rows=table("secret-low", "secret-high", n=5000))["ref"]
    with closing(sqlite3.connect(path)) as database:
        stored = [data for (data,) in database.execute("SELECT data FROM chunks")]
    samples = [data[at : at + 24] for data in stored for at in range(10, len(data) - 24, 100)]
    pieces = [b"secret-low", *(sample for sample in samples if len(set(sample)) > 12)]
    assert len(on_disk(pieces)) > 0.9 * len(pieces) > 10  # the end of a page cuts a few in two
    ok(service.client.delete(f"/models/{ref}"), 204)
    assert on_disk(pieces) == []
