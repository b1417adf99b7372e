"""What the client commands do when their input, the connection or the answer is wrong."""

import json
import os
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.cli.support import environment, run
from tests.conftest import free_port

FIT = ["plaintree", "fit", "table.csv", "--name", "m", "--target", "y"]
PREDICT = ["plaintree", "predict", "table.csv", "--model", "m", "-o", "out.csv"]
COMPARE = ["plaintree", "compare", "table.csv", "--model", "m", "--against", "m@2"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "table.csv").write_text("x,y\n1,a\n")
    (tmp_path / "out.csv").write_text("earlier")
    return tmp_path


@pytest.fixture
def scripted():
    """`scripted(*answers)` is the URL of a server that sends these raw answers in turn, and then repeats the last."""
    answers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.wfile.write(answers.pop(0) if answers[1:] else answers[0])

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield lambda *raw: answers.extend(raw) or f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def answer(body, media_type="application/json", status="200 OK", cut=0):
    return (
        f"HTTP/1.0 {status}\r\nContent-Type: {media_type}\r\nContent-Length: {len(body) + cut}\r\n\r\n{body}".encode()
    )


def version(status, fraction=0.0, error=None):
    return {"ref": "m@1", "status": status, "progress": {"fraction": fraction, "stage": "growing"}, "error": error}


@pytest.mark.parametrize(
    ("command", "variables", "cause"),
    [
        (FIT, {}, "Start one with `plaintree serve`"),
        (FIT, {"PLAINTREE_URL": "localhost:1"}, "PLAINTREE_URL is not a web address"),
        (FIT, {"PLAINTREE_API_KEY": "secret\n"}, "PLAINTREE_API_KEY must"),
        ([*FIT, "--options", "{depth: 3}"], {}, "--options is not valid JSON"),
        ([*FIT, "--options", '{"params": {"max_depth": 3}}', "--max-depth", "2"], {}, "`max_depth` has one value"),
        ([*FIT, "--options", '{"progress": true}'], {}, "--options has no field `progress`"),
        ([*COMPARE, "--options", '{"against": "m@3"}'], {}, "--options has no field `against`"),
        ([*PREDICT, "--skip-bad-rows", "--options", '{"on_error": "fail"}'], {}, "`on_error` has one value"),
        (["plaintree", "rules", ".."], {}, "'..' is not a name"),
        (["plaintree", "predict", "absent.csv", "--model", "m"], {}, "absent.csv: No such file"),
        ([*PREDICT, "-o", "table.csv"], {}, "would replace the input"),
        ([*PREDICT, "-o", "absent/out.csv"], {}, "Cannot write in"),
    ],
)
def test_a_mistake_is_named(folder, command, variables, cause):
    nowhere = {"PLAINTREE_URL": f"http://user:secret@127.0.0.1:{free_port()}"}
    message = run(command, folder, status=1, **nowhere | variables).stderr
    assert cause in message
    assert "secret" not in message


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (answer("x,prediction\n1,", "text/csv", cut=100), "broke"),
        (answer("<h1>Sign in</h1>", "text/html"), "is not Plaintree's"),
    ],
    ids=["cut off", "a web page"],
)
def test_a_broken_or_foreign_answer_does_not_replace_the_output(folder, scripted, raw, cause):
    assert cause in run(PREDICT, folder, status=1, PLAINTREE_URL=scripted(raw)).stderr
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "table.csv": "x,y\n1,a\n",
        "out.csv": "earlier",
    }


def test_a_fit_that_fails_is_named_with_its_cause(folder, scripted):
    failed = version("failed", error={"detail": "Out of memory.", "errors": []})
    url = scripted(answer(json.dumps(version("queued"))), answer(json.dumps(failed)))
    assert run(FIT, folder, status=1, PLAINTREE_URL=url).stderr == "The fit of m@1 failed.\nOut of memory.\n"


def test_a_terminal_shows_progress_and_ctrl_c_leaves_the_fit_running(folder, scripted):
    env = environment(PLAINTREE_URL=scripted(answer(json.dumps(version("running", 0.42)))), TERM="xterm")
    screen, terminal = os.openpty()

    def wait_for(text):
        shown = b""
        while text not in shown:
            shown += os.read(screen, 4096)

    with subprocess.Popen(FIT, cwd=folder, env=env, stderr=terminal) as process:
        os.close(terminal)
        wait_for(b"42%")
        process.send_signal(signal.SIGINT)
        wait_for(b"The fit of m@1 goes on")
    os.close(screen)
    assert process.returncode == 130


def test_a_local_service_is_never_called_through_a_proxy(folder, scripted):
    url, proxy = scripted(answer('{"total": 0, "models": []}')), f"http://127.0.0.1:{free_port()}"
    done = run(["plaintree", "models"], folder, PLAINTREE_URL=url, http_proxy=proxy, no_proxy="", NO_PROXY="")
    assert "There is no model yet" in done.stderr
