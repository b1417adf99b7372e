"""Metrics, logs, health and shutdown."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from urllib.parse import urlsplit

import httpx
from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from plaintree_service import settings
from plaintree_service.runtime.metrics import ServiceMetrics
from tests.conftest import eventually
from tests.service.support import fit, is_gone, ok, pool_processes, problem, send_predict


def metric(service, name, **labels):
    text = httpx.get(f"{service.url}/metrics", trust_env=False).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def test_buffered_request_times_give_the_histogram_that_observing_each_would():
    def samples(text):
        families = text_string_to_metric_families(text.decode())
        return next(family.samples for family in families if family.name == "plaintree_request_seconds")

    metrics, registry, times = ServiceMetrics(), CollectorRegistry(), [0, 2**-12, 0.25, 0.25, 0.5, 60, 64]
    for index, seconds in enumerate(times):
        metrics.record_request("POST", "/predict", 200, seconds)
        if index == 2:
            metrics.flush()
    buffered = samples(metrics.exposition(None))
    bounds = [sample.labels["le"] for sample in buffered if "le" in sample.labels]
    plain = Histogram("plaintree_request_seconds", "", ["method", "route", "status"], registry=registry, buckets=bounds)
    for seconds in times:
        plain.labels("POST", "/predict", "200").observe(seconds)
    assert buffered == samples(generate_latest(registry))


def test_the_metrics_folder_of_another_program_is_left_alone(start_service, monkeypatch, tmp_path):
    (folder := tmp_path / "other").mkdir()
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(folder))
    assert metric(start_service(), "plaintree_request_seconds_count", route="/health") >= 1
    assert list(folder.iterdir()) == []


def test_metrics_add_up_over_workers_and_outlive_one(start_service):
    service = start_service(workers=2)
    name = fit(service)["name"]

    def predict_on_a_new_connection(_):
        with httpx.Client(base_url=service.url, trust_env=False, verify=False) as client:
            ok(client.post("/predict", json={"model": name, "rows": [{"x": 1}] * 3}))
            client.get("/models/absent")

    def workers_that_logged():
        lines = map(json.loads, service.log_path.read_text().splitlines())
        return {line["process"] for line in lines if line.get("status") == 404}

    sent = 0
    with ThreadPoolExecutor(4) as threads:
        while len(workers_that_logged()) < 2:
            sent += len(list(threads.map(predict_on_a_new_connection, range(20))))
            assert sent < 5000
    eventually(lambda: metric(service, "plaintree_predicted_rows_total", model=name, version="1") == 3 * sent)
    for labels in ({"route": "/predict", "status": "200"}, {"route": "/models/{ref}", "status": "404"}):
        eventually(
            lambda wanted=labels: metric(service, "plaintree_request_seconds_bucket", le="60.0", **wanted) == sent
        )
    assert metric(service, "plaintree_versions", status="ready") == metric(service, "plaintree_database_up") == 1
    worker = next(child for child in service.children() if child.pid in workers_that_logged())
    eventually(lambda: all(metric(service, "plaintree_predicted_rows_total") == 3 * sent for _ in range(8)))
    worker.kill()
    eventually(lambda: is_gone(worker))
    assert metric(service, "plaintree_predicted_rows_total") == 3 * sent


def test_a_request_is_logged_by_its_id_and_route_without_its_values(service):
    given = service.client.get("/models/private-name?x=private-value", headers={"X-Request-ID": "trace-1"})
    made = service.client.post("/predict", json={"rows": "private-value"}, headers={"X-Request-ID": 'a "b'})
    assert (given.headers["x-request-id"], len(made.headers["x-request-id"])) == ("trace-1", 32)
    eventually(lambda: made.headers["x-request-id"] in service.log_path.read_text())
    lines = {line.get("request_id"): line for line in map(json.loads, service.log_path.read_text().splitlines())}
    expected = {"actor": "(local)", "method": "GET", "route": "/models/{ref}", "status": 404}
    assert lines["trace-1"].items() >= expected.items()
    assert "private-" not in service.log_path.read_text()


def test_the_log_stays_json_through_an_undecodable_file_and_a_stop_after_a_fit(start_service):
    service = start_service()
    undecodable = b"x,y\n" + bytes(range(128, 256)) * 9 + b",1\n"
    assert "read.encoding" in problem(service.client.post("/datasets/file", files={"file": undecodable}), 422)["detail"]
    fit(service)
    children = service.children()
    service.stop()
    eventually(lambda: all(map(is_gone, children)))
    assert [line for line in service.log_path.read_text().splitlines() if not line.startswith('{"time"')] == []


def test_a_stopping_service_is_not_ready_but_alive_and_finishes_its_requests(start_service):
    service = start_service(drain_seconds=2)
    name = fit(service)["name"]
    assert ok(service.client.get("/health")) == {"status": "ok", "database": "up"}
    body, address = json.dumps({"model": name, "rows": [{"x": 1}]}).encode(), urlsplit(service.url)
    with socket.create_connection((address.hostname, address.port)) as slow:
        slow.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body))
        service.process.terminate()
        problem(eventually(lambda: (answer := service.client.get("/health")).is_error and answer), 503)
        ok(service.client.get("/health/live"))
        ok(send_predict(service, name))
        eventually(lambda: "Shutting down" in service.log_path.read_text())
        slow.sendall(body)
        assert f'"{name}@1"'.encode() in slow.makefile("rb").read()
    service.process.wait(20)


def test_a_request_that_outlasts_the_stop_gets_a_503_and_no_traceback(start_service):
    service = start_service()
    address = urlsplit(service.url)
    with socket.create_connection((address.hostname, address.port)) as stalled:
        stalled.sendall(b"POST /fit HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n\r\n{")
        ok(service.client.get("/health"))
        service.process.terminate()
        assert stalled.makefile("rb").readline().startswith(b"HTTP/1.1 503")
        service.process.wait(60)
    assert "CancelledError" not in service.log_path.read_text()


def test_the_memory_limits_follow_a_containers(monkeypatch, tmp_path):
    monkeypatch.setattr(settings, "_CONTAINER_LIMITS", [limit := tmp_path / "memory.max"])
    unlimited = settings.Settings().max_fit_memory_mb
    for text, expected in (("max\n", unlimited), (f"{2**63}\n", unlimited), (f"{400 * 2**20}\n", 300)):
        limit.write_text(text)
        assert settings.Settings().max_fit_memory_mb == expected


def test_children_outlast_signals_that_are_meant_for_the_service(start_service):
    service = start_service(request_processes=1, keep_warm=True)
    children = pool_processes(service)
    assert len(children) == 3
    for _ in ("while they start", "once they are warm"):
        for child, number in product(children, (signal.SIGINT, signal.SIGTERM)):
            child.send_signal(number)
        fit(service)
    assert pool_processes(service) == children
    assert "Traceback" not in service.log_path.read_text()
