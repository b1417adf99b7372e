"""Servers on loopback, and load on them."""

import json
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

KEY = secrets.token_hex()
PLAINTREE = [str(Path(sys.executable).with_name("plaintree")), "serve"]


class Server(NamedTuple):
    client: httpx.Client
    process: psutil.Process
    start_seconds: float


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(command=PLAINTREE, **environment):
    """The command is given `--port`, and is ready when /health answers."""
    port, headers = free_port(), {"Authorization": f"Bearer {KEY}"}
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=900, trust_env=False)
    with tempfile.TemporaryDirectory() as folder, client, Path(folder, "log").open("wb") as log:
        own = {"PLAINTREE_API_KEY": KEY, "PLAINTREE_DATABASE_URL": f"sqlite:///{folder}/models.db"}
        start = time.perf_counter()
        process = psutil.Popen(
            [*command, "--port", str(port)], env=os.environ | own | environment, stdout=log, stderr=log
        )
        try:
            while not _is_ready(client):
                if process.poll() is not None:
                    raise RuntimeError(Path(log.name).read_text())
                time.sleep(0.02)
            yield Server(client, process, time.perf_counter() - start)
        finally:
            process.terminate()
            process.wait()


def idle(app):
    """One of `idle_apps`."""
    return serving(
        [sys.executable, "-m", "uvicorn", "--no-access-log", "--lifespan=off", f"benchmarks.idle_apps:{app}"]
    )


def _is_ready(client):
    with suppress(httpx.TransportError):
        return client.get("/health").is_success


def fit_file(client, name, file, **options):
    form = {"name": name, "target": "y", "options": json.dumps({"wait": 600} | options)}
    version = client.post("/fit/file", data=form, files={"file": file}).raise_for_status().json()
    assert version["status"] == "ready"
    return version


class Load(NamedTuple):
    per_second: float
    p99_ms: float


_IN_TURN = """
local bodies, requests, sent = {%s}, {}, 0
init = function() for at, body in ipairs(bodies) do requests[at] = wrk.format("POST", nil, nil, body) end end
request = function() sent = sent + 1 return requests[1 + sent %% #requests] end
done = function(_, latency) print("p99 " .. latency:percentile(99)) end
"""


def under_load(client, bodies, connections, duration=5, path="/predict"):
    """POST the bodies in turn with wrk. Any answer but a success is an error."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(_IN_TURN % ",".join(f"[==[{body}]==]" for body in bodies))
        script.flush()
        headers = ["-H", f"Authorization: Bearer {KEY}", "-H", "Content-Type: application/json"]
        command = ["wrk", "-t1", f"-c{connections}", f"-d{duration}s", "-s", script.name, *headers]
        report = subprocess.check_output([*command, str(client.base_url.join(path))], text=True)
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(report)
    return Load(float(re.search(r"Requests/sec:\s*(\S+)", report)[1]), float(report.split()[-1]) / 1000)
