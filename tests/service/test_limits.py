"""Past a limit comes a clear refusal, and the service carries on."""

import json
import socket
import urllib.error
import urllib.request

import pytest

from plaintree_service.runtime.lanes import LOW_PRIORITY
from tests.conftest import RunningService, eventually
from tests.service.support import fit, is_gone, label, ok, pool_processes, problem, reaches, send_fit, stalled_fit

pytestmark = pytest.mark.system

MB = 2**20


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    limits = {"max_json_mb": 1, "max_file_mb": 2, "max_columns": 5, "max_classes": 3, "max_queued_fits": 1}
    running = RunningService(f"sqlite:///{folder / 'db'}", folder, request_processes=1, max_fit_seconds=4, **limits)
    try:
        fit(running.wait_until_ready(), "kept")
        yield running
        assert label(running, "kept") == "a"
    finally:
        running.stop()


@pytest.mark.parametrize("path", ["/fit", "/predict", "/datasets", "/models/kept/evaluate"])
@pytest.mark.parametrize("chunked", [False, True])
def test_too_much_json_is_refused(small, path, chunked):
    pieces = [b" " * MB] * 3
    response = small.client.post(path, content=iter(pieces) if chunked else b"".join(pieces))
    assert "PLAINTREE_MAX_JSON_MB" in problem(response, 413)["detail"]


def test_every_route_that_takes_a_table_has_the_limits_of_one(small):
    paths = [
        path.format(ref="kept") for path in ok(small.client.get("/openapi.json"))["paths"] if path.endswith("/file")
    ]
    assert "/models/kept/retrain/file" in paths
    for path in paths:
        for route, setting in ((path, "MAX_FILE_MB"), (path.removesuffix("/file"), "MAX_JSON_MB")):
            assert setting in problem(small.client.post(route, content=b" " * 4 * MB), 413)["detail"], route


@pytest.mark.parametrize("alias", ["file", "import", "infer"])
def test_an_alias_cannot_borrow_the_limit_of_the_route_that_it_is_named_like(small, alias):
    response = small.client.put(f"/models/kept/aliases/{alias}", content=b" " * 2 * MB)
    assert "takes no table" in problem(response, 413)["detail"]


@pytest.mark.parametrize("size", [2 * MB + 100, 5 * MB])
@pytest.mark.parametrize("chunked", [False, True])
def test_too_large_a_file_is_refused(small, size, chunked):
    request = small.client.build_request("POST", "/datasets/file", files={"file": b"x,y\n" * (size // 4)})
    body, headers = request.read(), {"Content-Type": request.headers["Content-Type"]}
    problem(small.client.post("/datasets/file", content=iter([body]) if chunked else body, headers=headers), 413)


def test_a_declared_length_is_refused_before_the_body_is_sent(small):
    with socket.create_connection(("127.0.0.1", small.client.base_url.port), timeout=30) as connection:
        connection.sendall(b"POST /fit HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999999999\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_client_that_sends_everything_first_still_reads_the_refusal(small):
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{small.url}/fit", b" " * (30 * MB))
    with refusal.value:
        assert json.load(refusal.value)["status"] == 413


def test_too_many_columns_or_classes_are_refused(small):
    wide = [dict.fromkeys("abcdefy", 1.5)]
    assert "columns" in problem(send_fit(small, rows=wide), 422)["detail"]
    assert "classes" in problem(send_fit(small, rows=[{"x": 1, "y": y} for y in "abcd" * 9]), 422)["detail"]


def test_a_full_queue_refuses_and_a_fit_past_its_time_fails(small):
    stalled, process = stalled_fit(small)
    waiting = ok(send_fit(small, wait=0), 202)["ref"]
    refused = send_fit(small)
    problem(refused, 429)
    assert refused.headers["retry-after"]
    assert "PLAINTREE_MAX_FIT_SECONDS" in reaches(small, stalled, "failed")["error"]["detail"]
    reaches(small, waiting, "ready")
    assert is_gone(process)


def test_a_request_process_that_died_is_replaced(small):
    fit(small)
    reader = pool_processes(small, LOW_PRIORITY)[0]
    reader.kill()
    eventually(lambda: is_gone(reader))
    assert fit(small)["status"] == "ready"


def test_a_fit_past_its_memory_fails_and_carries_its_ref(start_service):
    service = start_service(max_fit_memory_mb=20)
    refusal = problem(send_fit(service, "hungry"), 422)
    assert (refusal["ref"], "PLAINTREE_MAX_FIT_MEMORY_MB" in refusal["detail"]) == ("hungry@1", True)
    assert reaches(service, "hungry@1", "failed")["error"]["detail"] == refusal["detail"]
