"""Fits on a Dask cluster."""

import re

import pytest

from tests.cluster.support import dask_cluster
from tests.conftest import RunningService, eventually
from tests.service.support import fit, new_name, ok, problem, reaches, send_fit
from tests.support import MIXED_COLUMNS, MIXED_FEATURES, mixed_rows

pytestmark = pytest.mark.system
MIXED = {"rows": mixed_rows(600, seed=0), "features": MIXED_FEATURES, "columns": MIXED_COLUMNS, "target": "grade"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask")) as running:
        yield running


@pytest.fixture(scope="module")
def remote(cluster):
    service = RunningService(f"sqlite:///{cluster.folder / 'db'}", cluster.folder, dask_scheduler=cluster.address)
    try:
        yield service.wait_until_ready()
    finally:
        service.stop()


def tasks_done(cluster):
    return cluster.client.run(lambda dask_worker: dask_worker.state.executed_count)


def document(service, **fields):
    order = {"name": new_name(), "wait": 600} | MIXED | fields
    ref = ok(service.client.post("/fit", json=order, timeout=620), 201)["ref"]  # a worker may have to compile
    return ok(service.client.get(f"/models/{ref}/export"))


def test_every_algorithm_gives_the_same_model_as_here(service, remote):
    for algorithm in ok(service.client.get("/algorithms"))["algorithms"]:
        params = {"n_trees": 8} if "n_trees" in algorithm["settings"]["properties"] else {}
        target = "grade" if "classes" in algorithm["targets"] else "score"
        fields = {"algorithm": algorithm["name"], "params": params, "target": target, "validation": {"folds": 2}}
        assert document(remote, **fields) == document(service, **fields), algorithm["name"]


def test_trees_and_folds_spread_over_both_workers(cluster, remote):
    before = tasks_done(cluster)
    document(remote, algorithm="forest", params={"n_trees": 60})
    done = [count - before[worker] for worker, count in tasks_done(cluster).items()]
    assert sum(done) >= 60 + 5
    assert min(done) > 1


@pytest.mark.parametrize("order", [{"kind": "reliability", "resamples": 10}, {"kind": "comparison", "candidates": []}])
def test_an_analysis_spreads_too_and_finds_the_same(cluster, service, remote, order):
    findings = []
    for where in (service, remote):
        ref, before = fit(where, **MIXED)["ref"], sum(tasks_done(cluster).values())
        analysis = ok(where.client.post(f"/models/{ref}/analyses", json=order | {"wait": 100}), 201)
        findings.append(re.sub(r"'seconds': [\d.e-]+", "", str(analysis[order["kind"]])))
    assert findings[0] == findings[1]
    assert sum(tasks_done(cluster).values()) - before >= 5


def test_a_cancelled_fit_frees_the_cluster_and_leaves_no_rows_there(cluster, remote):
    slow = {"rows": mixed_rows(5000, seed=0), "algorithm": "forest", "params": {"n_trees": 1000}, "wait": 0}
    ref = ok(send_fit(remote, **MIXED | slow), 202)["ref"]
    eventually(lambda: ok(remote.client.get(f"/models/{ref}"))["progress"]["fraction"] > 0)
    ok(remote.client.post(f"/models/{ref}/cancel"))
    eventually(lambda: not any(cluster.tasks().values()), seconds=20)
    eventually(lambda: not cluster.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
    assert not list(cluster.folder.glob("dask-*/worker-*/*/table"))
    assert "Gävle" not in cluster.log_path.read_text()


def test_a_fit_waits_for_its_cluster_and_a_refusal_comes_back_from_there(start_service, tmp_path):
    with dask_cluster(tmp_path, start=False) as late:
        service = start_service(dask_scheduler=late.address, max_model_mb=1)
        ref = ok(send_fit(service, wait=0), 202)["ref"]
        eventually(lambda: "Dask" in ok(service.client.get(f"/models/{ref}"))["progress"]["stage"])
        late.start()
        reaches(service, ref, "ready")
        large = send_fit(service, **MIXED, algorithm="forest", params={"n_trees": 200}, validation={"folds": 0})
        assert "PLAINTREE_MAX_MODEL_MB" in problem(large, 422)["detail"]
