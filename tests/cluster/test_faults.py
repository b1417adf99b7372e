"""Two services on one PostgreSQL and one Dask cluster keep their promises under load while their parts are killed."""

import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from typing import NamedTuple

import httpx
import pytest

from tests.cluster.support import dask_cluster, own_postgres
from tests.conftest import eventually
from tests.service.support import fit, ok, pool_processes, problem, send_fit, send_predict, table
from tests.support import MIXED_COLUMNS, MIXED_FEATURES, mixed_rows

pytestmark = pytest.mark.system

LABELS = {"scorer@1": "first", "scorer@2": "second"}
ANSWER_SECONDS = 1  # the longest that a loaded model may take while the database is down
FOLLOW_SECONDS = 1  # how soon every process must serve a moved alias
LONGEST_LOAD_SECONDS = 900
SLOW_FIT = {
    "rows": mixed_rows(4000, seed=0),
    "features": MIXED_FEATURES,
    "columns": MIXED_COLUMNS,
    "target": "late",
    "algorithm": "forest",
    "params": {"n_trees": 150, "max_depth": 8},
    "validation": {"folds": 2},
}


class Exchange(NamedTuple):
    url: str
    sent: float
    ended: float
    status: int | None
    body: dict | None


class Load:
    """For each service, a thread that predicts up to a hundred times a second and keeps every exchange."""

    def __init__(self):
        self.exchanges, self._threads = [], {}

    def add(self, service):
        thread = threading.Thread(target=self._predict, args=(service, stop := threading.Event()), daemon=True)
        self._threads[service] = thread, stop
        thread.start()

    def remove(self, service):
        thread, stop = self._threads.pop(service)
        stop.set()
        thread.join()

    def close(self):
        for service in list(self._threads):
            self.remove(service)

    @contextmanager
    def window(self):
        """Fills a list with the exchanges that began in the block, once every service has had some."""
        start, during = time.monotonic(), []

        def since_start():
            return [exchange for exchange in self.exchanges if exchange.sent > start]

        yield during
        end = time.monotonic()
        eventually(lambda: {e.url for e in since_start() if e.sent > end} >= {s.url for s in self._threads})
        during += since_start()

    def _predict(self, service, stop):
        deadline = time.monotonic() + LONGEST_LOAD_SECONDS
        with httpx.Client(base_url=service.url, headers=service.client.headers, timeout=30, trust_env=False) as client:
            while not stop.wait(0.01) and (sent := time.monotonic()) < deadline:
                try:
                    response = client.post("/predict", json={"model": "scorer", "rows": [{"x": 1}]})
                    outcome = response.status_code, response.json()
                except httpx.TransportError:
                    outcome = None, None
                self.exchanges.append(Exchange(service.url, sent, time.monotonic(), *outcome))


@pytest.fixture
def postgres():
    with own_postgres() as server:
        yield server


@pytest.fixture
def cluster(tmp_path):
    with dask_cluster(tmp_path) as running:
        yield running


@pytest.fixture
def load():
    with closing(Load()) as running:
        yield running


def begin_slow_fit(service, name, cluster):
    """Submit a fit, and return as soon as the cluster is growing its trees."""
    eventually(lambda: not any(cluster.tasks().values()))
    ref = ok(send_fit(service, name, wait=0, **SLOW_FIT), 202)["ref"]
    eventually(lambda: any("subtask" in key for keys in cluster.tasks().values() for key in keys), seconds=180)
    return ref


def await_end(service, ref):
    eventually(lambda: time.sleep(0.3) or ok(service.client.get(f"/models/{ref}"))["finished_at"], seconds=300)


def holds_a_fit(service, cluster):
    """A fit's child process is connected to the scheduler for as long as the fit runs."""
    connections = [each for child in pool_processes(service) for each in child.net_connections("tcp")]
    return any(each.raddr and each.raddr.port == cluster.port and each.status == "ESTABLISHED" for each in connections)


def move_live(service, version, load):
    ok(service.client.put("/models/scorer/aliases/live", json={"version": version}))
    time.sleep(FOLLOW_SECONDS)
    with load.window() as exchanges:
        time.sleep(0.5)
    assert {exchange.body["model"] for exchange in exchanges} == {f"scorer@{version}"}


def test_no_fit_is_lost_and_no_answer_is_wrong_while_parts_fail(postgres, cluster, start_service, load):
    def start():
        return start_service(postgres.url, dask_scheduler=cluster.address, api_key="key", lease_seconds=5)

    services = [start(), start()]
    for label in LABELS.values():
        fit(services[0], "scorer", rows=table(low=label, high="other"), wait=600)
    ok(services[0].client.put("/models/scorer/log", json={}))
    acknowledged = [fit(services[1], "undisturbed", wait=600, **SLOW_FIT)["ref"]]
    for service in services:
        load.add(service)

    acknowledged.append(begin_slow_fit(services[0], "service-killed", cluster))
    (victim,) = (service for service in services if holds_a_fit(service, cluster))
    killed_at = time.monotonic()
    victim.kill()
    load.remove(victim)
    services.remove(victim)
    await_end(services[0], acknowledged[-1])
    services.append(start())
    load.add(services[1])
    move_live(services[0], 2, load)

    for name, leads_the_fit in (("helping-worker-killed", False), ("leading-worker-killed", True)):
        acknowledged.append(begin_slow_fit(services[1], name, cluster))
        leading = {any(key.startswith("plaintree-") for key in keys): pid for pid, keys in cluster.tasks().items()}
        cluster.kill_worker(leading[leads_the_fit])
        await_end(services[0], acknowledged[-1])
        cluster.add_worker()
        cluster.client.wait_for_workers(2, timeout=120)

    acknowledged.append(begin_slow_fit(services[0], "database-restarted", cluster))
    with load.window() as outage:
        postgres.crash()
        for service in services:
            eventually(lambda running=service: ok(running.client.get("/health"))["database"] == "down")
            problem(send_fit(service, "refused"), 503)
            problem(service.client.get("/models/scorer/live-metrics"), 503)
            problem(send_predict(service, "undisturbed@challenger"), 503)
        time.sleep(6)  # past the fit's lease
        postgres.start()
    assert max(exchange.ended - exchange.sent for exchange in outage) < ANSWER_SECONDS
    for service in services:
        eventually(lambda running=service: ok(running.client.get("/health"))["database"] == "up")
    await_end(services[0], acknowledged[-1])
    move_live(services[1], 1, load)
    load.close()

    client = services[0].client
    versions = ok(client.get("/models"))["models"]
    assert sorted((v["ref"], v["status"]) for v in versions) == [
        (ref, "ready") for ref in sorted([*acknowledged, *LABELS])
    ]
    finished = ok(client.get("/audit?action=model_ready"))["events"]
    assert Counter(f"{e['subject']}@{e['details']['version']}" for e in finished) == Counter([*acknowledged, *LABELS])
    assert len({client.get(f"/models/{ref}/export").content for ref in acknowledged}) == 1

    answered = [e for e in load.exchanges if e.url != victim.url or e.ended < killed_at]
    assert {exchange.status for exchange in answered} == {200}
    assert all(e.body["predictions"][0]["prediction"] == LABELS[e.body["model"]] for e in answered)
    by_second = sum(exchange.body["model"] == "scorer@2" for exchange in answered)  # the whole outage is among them
    eventually(lambda: ok(client.get("/models/scorer@2/predictions"))["total"] == by_second)
    eventually(lambda: ok(client.get("/models/scorer@2/drift"))["rows"] == by_second)
