"""What the client sends again, through a loopback proxy that loses requests and answers on their way."""

import io
import json
import pickle
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from plaintree.client import Client, FitFailedError, ServiceError, UnreachableError, api, connection
from tests.conftest import free_port
from tests.service.support import as_csv, fit, new_name, table

PROBLEM = {"Content-Type": "application/problem+json"}


def refuse(status, headers=PROBLEM):
    """Answer without asking the service."""
    return lambda forward: (status, headers, json.dumps({"detail": "Not now.", "errors": []}).encode())


def lose_answer(forward):
    forward()


def gateway_timeout(forward):
    forward()
    return 504, {"Content-Type": "text/html"}, b"<h1>Timeout</h1>"


def unavailable_after_commit(forward):
    forward()
    return refuse(503)(forward)


def cut_answer(forward):
    status, headers, body = forward()
    return status, headers | {"Content-Length": str(len(body))}, body[:-5]


@pytest.fixture
def proxy(service, monkeypatch):
    """Each of `faults` handles one request, and later requests pass. `pauses` records the client's backoff."""
    state = SimpleNamespace(faults=[], requests=[], pauses=[])
    monkeypatch.setattr(connection, "time", SimpleNamespace(time=time.time, sleep=state.pauses.append))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            state.requests.append(self.command)

            def forward():
                answer = service.client.request(self.command, self.path, content=body, headers=dict(self.headers))
                return answer.status_code, {"Content-Type": answer.headers.get("content-type", "")}, answer.content

            if answer := state.faults.pop(0)(forward) if state.faults else forward():
                status, headers, content = answer
                self.send_response(status)
                for header, value in headers.items():
                    self.send_header(header, value)
                self.end_headers()
                self.wfile.write(content)

        do_POST = do_PUT = do_DELETE = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        with Client(f"http://127.0.0.1:{server.server_port}", key="secret") as state.client:
            yield state
        server.shutdown()


@pytest.fixture(scope="module")
def name(service):
    return fit(service)["name"]


def test_a_read_is_sent_again_with_growing_pauses(proxy, name):
    proxy.faults += [lose_answer, gateway_timeout, cut_answer]
    assert proxy.client.version(name).ref == f"{name}@1"
    assert [0.25 * 2**n <= pause <= 0.5 * 2**n for n, pause in enumerate(proxy.pauses)] == [True] * 3


def test_retries_end_and_the_error_carries_the_last_problem(proxy):
    proxy.faults += [refuse(503)] * 9
    with pytest.raises(UnreachableError, match="Not now") as caught:
        proxy.client.versions()
    assert (len(proxy.requests), caught.value.status, caught.value.may_have_applied) == (4, 503, False)


@pytest.mark.parametrize(
    ("header", "seconds"), [(lambda: "7", 7), (lambda: formatdate(time.time() + 20, usegmt=True), 20), (lambda: "x", 0)]
)
def test_retry_after_sets_the_pause(proxy, header, seconds):
    proxy.faults.append(refuse(429, PROBLEM | {"Retry-After": header()}))
    proxy.client.create_policy(new_name(), [{"name": "allow"}, {"name": "block", "min_score": 0.5}])
    assert proxy.pauses == [pytest.approx(seconds, abs=3)]


@pytest.mark.parametrize("fault", [refuse(429, PROBLEM | {"Retry-After": "3600"}), refuse(500), refuse(404)])
def test_a_lasting_refusal_is_raised_at_once(proxy, fault):
    proxy.faults.append(fault)
    with pytest.raises(ServiceError, match="Not now"):
        proxy.client.versions()
    assert proxy.pauses == []


@pytest.mark.parametrize("source", [table, lambda: iter(table()), lambda: io.BytesIO(as_csv(table()))])
def test_a_fit_that_is_sent_again_makes_one_version(proxy, client, source):
    proxy.faults += [lose_answer, gateway_timeout, unavailable_after_commit]
    version = proxy.client.fit(source(), name=new_name(), target="y", algorithm="cart")
    assert proxy.requests.count("POST") == 4
    assert (version.status, client.versions(version.name)) == ("ready", [version])


@pytest.mark.parametrize("fault", [lose_answer, gateway_timeout, unavailable_after_commit])
def test_a_change_that_may_have_been_made_is_not_sent_again(proxy, service, client, tmp_path, fault):
    name = fit(service)["name"]
    (document := tmp_path / "model.json").write_text(client.export(name))

    def fails(change, *faults):
        proxy.faults += faults
        with pytest.raises(UnreachableError) as caught:
            change()
        assert pickle.loads(pickle.dumps(caught.value)).may_have_applied

    fails(lambda: proxy.client.push(document, name=name), fault)
    fails(lambda: proxy.client.promote(client.version(f"{name}@2")), fault)
    fails(lambda: proxy.client.rollback(name), fault)
    assert client.versions(name).total == 2
    assert [change.version for change in client.alias_history(name)] == [1, 2, 1]


def test_a_prediction_never_counts_twice(proxy, service, client):
    name = fit(service)["name"]
    proxy.faults += [refuse(503), refuse(429)]
    assert proxy.client.predict(name, [{"x": 1}])[0]["prediction"] == "a"
    for fault in (lose_answer, gateway_timeout, cut_answer):
        proxy.faults.append(fault)
        with pytest.raises(UnreachableError):
            proxy.client.predict(name, [{"x": 1}])
    proxy.faults += [lose_answer, gateway_timeout]
    assert proxy.client.predict(name, [{"x": 1}], monitor=False)[0]["prediction"] == "a"
    assert client.drift(name).rows == 4


def test_a_scored_file_that_is_cut_off_leaves_the_output_alone(proxy, name, tmp_path):
    (output := tmp_path / "scored.csv").write_text("earlier")
    proxy.faults.append(cut_answer)
    with pytest.raises(UnreachableError, match="broke"):
        proxy.client.predict_file(name, io.BytesIO(b"x\n1\n"), output, monitor=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_change_that_never_left_is_sent_again_and_the_error_hides_the_secrets(proxy):
    with (
        Client(f"http://user:hunter2@127.0.0.1:{free_port()}", key="hunter2", retries=2) as client,
        pytest.raises(UnreachableError, match="No service answers") as caught,
    ):
        client.revoke_key("checkout")
    assert (len(proxy.pauses), caught.value.may_have_applied, caught.value.__context__) == (2, False, None)
    assert "hunter2" not in f"{client!r} {pickle.dumps(caught.value)}"


@pytest.mark.parametrize(
    "answer",
    [
        (307, {"Location": "/models"}, b""),
        (200, {"Content-Type": "application/json"}, b"<html>"),
        (403, PROBLEM, b'{"title": "Forbidden"}'),
    ],
    ids=["a redirect", "not JSON", "another server's problem"],
)
def test_a_foreign_answer_is_an_error_and_is_not_followed(proxy, answer):
    proxy.faults.append(lambda forward: answer)
    with pytest.raises(ServiceError, match="is not Plaintree's") as caught:
        proxy.client.versions()
    assert (len(proxy.requests), caught.value.status) == (1, answer[0])


def test_a_fit_that_fails_within_the_services_wait_names_its_version(proxy):
    problem = {"detail": "Out of memory.", "errors": [], "ref": "m@1"}
    proxy.faults.append(lambda forward: (422, PROBLEM, json.dumps(problem).encode()))
    with pytest.raises(FitFailedError, match="Out of memory") as caught:
        proxy.client.fit(table(), name="m", target="y", wait=30)
    assert (caught.value.ref, caught.value.status, proxy.pauses) == ("m@1", 422, [])


def running(fraction, **fields):
    def answer(forward):
        status, headers, body = forward()
        changes = {"status": "running", "progress": {"fraction": fraction, "stage": "growing"}} | fields
        return status, headers, json.dumps(json.loads(body) | changes).encode()

    return answer


def test_waiting_outlasts_a_restart(proxy, name):
    proxy.faults += [running(0.1), lose_answer, gateway_timeout, running(0.5)]
    seen = []
    assert proxy.client.wait(name, progress=lambda *report: seen.append(report)).status == "ready"
    assert seen == [(0.1, "growing"), *[(0.1, "waiting for the service")] * 2, (0.5, "growing")]


def test_waiting_ends(proxy, name, monkeypatch):
    proxy.faults += [running(0.1), running(0.1), lose_answer]
    with pytest.raises(TimeoutError, match="It goes on"):
        proxy.client.wait(name, timeout=0)
    monkeypatch.setattr(api, "_RESTART_SECONDS", 0)
    with pytest.raises(UnreachableError, match="goes on once the service is back"):
        proxy.client.wait(name)


def test_a_newer_services_fields_and_statuses_are_kept(proxy, name):
    proxy.faults.append(running(1, status="archived", owner={"team": "risk"}))
    version = proxy.client.version(name)
    assert (version.status, version.owner, version.metrics.rmse) == ("archived", {"team": "risk"}, None)
