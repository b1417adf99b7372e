"""No request holds the others: lanes, shared models, the bounds on uploads, and whose fault an error is."""

import gzip
import http.client
import json
import random
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil
import pytest

from tests.conftest import RunningService, eventually
from tests.service.support import (
    as_csv,
    fit,
    is_gone,
    label,
    ok,
    pool_processes,
    problem,
    reaches,
    send_fit,
    send_predict,
    table,
)

pytestmark = pytest.mark.system

MB = 2**20
GZIP = {"Content-Encoding": "gzip"}
ROW = {"x": 1}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("isolation")
    limits = {"max_json_mb": 8, "max_in_flight_mb": 8, "max_stall_seconds": 2}
    running = RunningService(f"sqlite:///{folder / 'db'}", folder, request_processes=1, **limits)
    try:
        fit(running.wait_until_ready(), "tree")
        yield running
        assert label(running, "tree") == "a"
        assert "Traceback" not in running.log_path.read_text()
    finally:
        running.stop()


@pytest.fixture(scope="module")
def forests(own):
    """Two whose documents are too large for the serving process to parse."""
    draw = random.Random(0).random
    rows = [{"x": draw(), "y": "ab"[draw() < 0.5]} for _ in range(1500)]
    fit(own, "forest-1", rows=rows, algorithm="forest", validation={"folds": 0})
    document = own.client.get("/models/forest-1/export").content
    assert len(document) > 2 * MB
    ok(own.client.post("/models/forest-2/import", content=document), 201)
    return ["forest-1", "forest-2"]


def bulk_child(service):
    """The one that reads a table is the one whose count of read bytes then grows."""

    def bytes_read():
        return {child: child.io_counters().read_chars for child in pool_processes(service)}

    upload = {"url": "/predict/file", "data": {"model": "tree"}, "files": {"file": b"x\n1\n"}}
    assert service.client.post(**upload).is_success
    before = bytes_read()
    ok(service.client.post("/predict", content=padded(3 * MB)))
    return next(child for child, count in bytes_read().items() if 3 * MB <= count - before.get(child, 0) < 3.1 * MB)


@contextmanager
def frozen(*processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def padded(size, rows=(ROW,)):
    return json.dumps({"model": "tree", "rows": list(rows)}).encode().ljust(size)


@contextmanager
def request_under_way(service, body, length=None, path="/predict"):
    with closing(http.client.HTTPConnection("127.0.0.1", service.client.base_url.port, timeout=60)) as connection:
        connection.request("POST", path, body, {"Content-Length": str(length or len(body))})
        yield connection


def scratch_files(service):
    return list(service.temp.glob("plaintree-scratch-*/*/*"))


def model_files(service):
    return {path for path in service.temp.glob("plaintree-scratch-*/*") if path.is_file()}


def test_a_few_rows_for_loaded_forests_need_no_child(own, forests):
    expected = [ok(send_predict(own, name, [{"x": 0.3}] * 10))["predictions"] for name in forests]
    with frozen(*pool_processes(own)):
        assert [ok(send_predict(own, name, [{"x": 0.3}] * 10))["predictions"] for name in forests * 2] == expected * 2


def test_children_map_the_file_of_a_forest_and_it_goes_with_the_version(own, forests):
    before, document = model_files(own), own.client.get("/models/forest-1/export").content
    ref = ok(own.client.post("/models/forest-1/import", content=document), 201)["ref"]
    alone = ok(send_predict(own, ref, [{"x": 0.3}]))["predictions"]
    (file,) = model_files(own) - before
    assert ok(send_predict(own, ref, [{"x": 0.3}] * 300))["predictions"] == alone * 300
    assert any(str(file) == mapping.path for child in pool_processes(own) for mapping in child.memory_maps())
    file.unlink()  # as a system that clears old temporary files would
    assert ok(own.client.get(f"/models/{ref}/pictures"))["features"] == ["x"]
    assert len(model_files(own) - before) == 1
    ok(own.client.delete(f"/models/{ref}"), 204)
    eventually(lambda: model_files(own) == before)


def test_a_service_is_ready_only_once_its_live_models_are_loaded(own, forests, start_service):
    second = start_service(own.database_url)
    with frozen(*(loaders := pool_processes(second))):
        for name in forests:
            ok(send_predict(second, name))
    assert pool_processes(second) == loaders


def test_a_service_that_answers_single_rows_has_no_child(start_service):
    first = start_service()
    name = fit(first)["name"]
    second = start_service(first.database_url)
    ok(send_predict(second, name))
    assert not second.children()


def test_a_batch_passes_slow_work_which_stops_when_its_client_leaves(own):
    child = bulk_child(own)
    with frozen(child):
        with request_under_way(own, padded(3 * MB)), request_under_way(own, padded(0, [ROW] * 20_000)):
            eventually(lambda: scratch_files(own))
            assert len(ok(send_predict(own, "tree", [ROW] * 300))["predictions"]) == 300
            tensor = {"name": "x", "shape": [2000], "datatype": "FP64", "data": [1] * 2000}
            ok(own.client.post("/v2/models/tree/infer", json={"inputs": [tensor]}))
        eventually(lambda: is_gone(child) and not scratch_files(own))


def test_a_killed_child_is_a_503(own):
    child = bulk_child(own)
    with ThreadPoolExecutor() as threads, frozen(child):
        sent = threads.submit(own.client.post, "/predict", content=padded(3 * MB))
        eventually(lambda: [file for file in scratch_files(own) if file.stat().st_size == 3 * MB])
        ok(send_predict(own, "tree", [ROW] * 300))  # By now the task has been sent.
        child.kill()
    problem(sent.result(), 503)
    assert sent.result().headers["retry-after"]


@pytest.mark.parametrize("in_child", [False, True])
def test_no_room_for_a_file_is_a_503_and_small_requests_need_none(own, in_child):
    process, room = (bulk_child(own), 100_000) if in_child else (psutil.Process(own.process.pid), 2 * MB)
    rows = [{"x": random.random(), "y": "ab"[i % 2]} for i in range(110_000)]
    table_file = {"files": {"file": as_csv(rows)}}
    requests = {
        "/predict": {"json": {"model": "tree", "rows": rows}},
        "/predict/file": {"data": {"model": "tree"}, **table_file},
        "/datasets": {"json": {"rows": rows}},
        "/fit/file": {"data": {"name": "never", "target": "y"}, **table_file},
    }
    limits = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        for path, request in requests.items():
            assert "temporary folder" in problem(own.client.post(path, **request), 503)["detail"], path
        ok(send_predict(own, "tree", [ROW] * 300))
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, limits)


def test_a_fit_waits_for_room_instead_of_failing(own):
    processes = {bulk_child(own)} ^ set(pool_processes(own))
    for process in processes:
        process.rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    try:
        ref = ok(send_fit(own, wait=0), 202)["ref"]
        eventually(lambda: "waits for room" in own.log_path.read_text())
    finally:
        for process in processes:
            process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    reaches(own, ref, "ready")


def test_large_bodies_are_bounded_and_leave_room_for_smaller_ones(own):
    with frozen(bulk_child(own)), request_under_way(own, padded(7 * MB)):
        eventually(lambda: scratch_files(own))
        body = padded(3 * MB)
        for sent in ({"content": body}, {"content": iter([body])}, {"content": gzip.compress(body), "headers": GZIP}):
            problem(refused := own.client.post("/predict", **sent), 429)
            assert refused.headers["retry-after"]
        ok(own.client.post("/predict", content=padded(MB)))
        ok(own.client.post("/predict", content=iter([padded(0)])))
    eventually(lambda: own.client.post("/predict", content=body).is_success)


def test_a_client_that_stalls_is_given_up(own):
    address, many_rows = ("127.0.0.1", own.client.base_url.port), padded(0, [ROW] * 200_000)
    with ExitStack() as stack:
        download = stack.enter_context(request_under_way(own, many_rows))
        uploads = [stack.enter_context(request_under_way(own, b"{", length)) for length in (100, MB, 3 * MB)]
        (head := stack.enter_context(socket.create_connection(address, 60))).sendall(b"POST /predict HTTP/1.1\r\nHo")
        assert head.recv(100).startswith(b"HTTP/1.1 408")
        assert [upload.getresponse().status for upload in uploads] == [408] * 3
        answer, port, serving = download.getresponse(), download.sock.getsockname()[1], psutil.Process(own.process.pid)
        eventually(lambda: all(not each.raddr or each.raddr.port != port for each in serving.net_connections("tcp")))
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            answer.read()


def test_a_slow_upload_and_a_connection_that_rests_are_no_stalls(own):
    with request_under_way(own, b"{", 2, "/nowhere") as resting:
        assert resting.getresponse().read()
        resting.send(b"}")  # after its answer

        def slowly():
            for piece in [padded(0), *[b" " * 4096] * 10]:
                yield piece
                time.sleep(0.25)

        ok(own.client.post("/predict", content=slowly()))
        resting.request("GET", "/health")
        assert resting.getresponse().status == 200


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_of_http_2_is_passed_over(own, chunked):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABkAAQAoAAAAAIAAAAA"}
    connection = http.client.HTTPConnection("127.0.0.1", own.client.base_url.port, timeout=60)
    for n_rows in (1, 30_000, 2):
        body = padded(0, [ROW] * n_rows)
        headers = offer | {"Authorization": own.client.headers.get("authorization", "")}
        connection.request("POST", "/predict", iter([body[:9], body[9:]]) if chunked else body, headers)
        assert len(json.load(connection.getresponse())["predictions"]) == n_rows
    connection.request("GET", "/health", headers=offer)
    assert connection.getresponse().status == 200
    connection.close()


def test_endless_headers_and_fields_are_refused(own):
    with socket.create_connection(("127.0.0.1", own.client.base_url.port), 60) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nX: ")
        with pytest.raises(ConnectionError):
            any(connection.sendall(b"x" * MB) for _ in range(100))
    assert "multipart" in problem(own.client.post("/predict/file", data={"file": "%" * MB}), 422)["detail"]
    assert "parameters" in problem(own.client.get("/models?" + "a=1&" * 3000), 422)["detail"]
    form = {"data": {f"field{i}": "" for i in range(500)}, "files": {"file": b"x\n1\n"}}
    assert "fields" in problem(own.client.post("/predict/file", **form), 400)["detail"]


def test_a_gzip_body_is_unpacked_on_any_route(own):
    body = padded(0, table() * 2000)
    expected = ok(own.client.post("/predict", content=body))["predictions"]
    for packed in (gzip.compress(body), gzip.compress(body[:9]) + gzip.compress(body[9:])):
        assert ok(own.client.post("/predict", content=packed, headers=GZIP))["predictions"] == expected
    form = own.client.build_request("POST", "/datasets/file", files={"file": as_csv(table())})
    headers = GZIP | {"Content-Type": form.headers["content-type"]}
    assert ok(own.client.post(form.url, content=gzip.compress(form.read()), headers=headers), 201)["n_rows"] == 40


@pytest.mark.parametrize(
    ("body", "encoding", "status", "named"),
    [
        (gzip.compress(padded(9 * MB)), "gzip", 413, "PLAINTREE_MAX_JSON_MB"),
        (gzip.compress(padded(0))[:-4], "gzip", 400, "cut short"),
        (padded(0), "GZIP", 400, "not gzip"),
        (padded(0), "br", 415, "'br'"),
    ],
    ids=range(4),
)
def test_a_body_that_cannot_be_unpacked_is_refused_by_name(own, body, encoding, status, named):
    for path in ("/predict", "/fit"):
        response = own.client.post(path, content=body, headers={"Content-Encoding": encoding})
        assert named in problem(response, status)["detail"]


@pytest.mark.parametrize("depth", [300, 900, 1020])
def test_a_deeply_nested_cell_is_the_callers_fault_on_every_route(own, depth):
    def nested(value):
        return json.dumps(value).replace('"HERE"', "[" * depth + "1" + "]" * depth)

    row, fit_fields = {"x": "HERE", "y": "a"}, {"name": "deep", "target": "y", "algorithm": "cart"}
    ok(own.client.put("/models/tree/log", json={"id_field": "id"}))
    bodies = [
        ("/predict", {"model": "tree", "rows": [row]}),
        ("/predict", {"model": "tree", "rows": [row] * 300}),
        ("/v2/models/tree/infer", {"inputs": [{"name": "x", "shape": [1], "datatype": "FP64", "data": ["HERE"]}]}),
        ("/models/tree/path", {"row": row}),
        ("/models/tree/evaluate", {"rows": [row]}),
        ("/models/tree/outcomes", {"outcomes": [{"id": 1, "outcome": "HERE"}]}),
        ("/models/tree/analyses", {"kind": "comparison", "params": {"cp": "HERE"}}),
        ("/fit", fit_fields | {"rows": table(), "params": {"cp": "HERE"}}),
    ]
    for path, body in bodies:
        assert own.client.post(path, content=nested(body)).status_code in (400, 422), path
    form = {"name": "deep", "options": nested(fit_fields | {"params": {"cp": "HERE"}})}
    problem(own.client.post("/fit/file", data=form, files={"file": as_csv(table())}), 422)
    for path, body in [("/fit", fit_fields | {"rows": [*table(), row]}), ("/datasets", {"rows": [row]})]:
        assert own.client.post(path, content=nested(body)).status_code < 500, path
    ok(own.client.delete("/models/tree/log"), 204)
