"""The delay of small requests while one worker is under each kind of load, and its memory. Needs PostgreSQL.

`python -m benchmarks.isolation [WORD ...]` runs only the loads whose names have one of the words.
"""

import http.client
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import partial
from itertools import count
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.common import as_frame, print_row, simulated
from benchmarks.running import KEY, fit_file, free_port, serving
from benchmarks.serving_speed import parquet, question

SECONDS = 10
PROBES = {"One row": ("auto", 1, 100), "300 rows": ("auto", 300, 30), "Two rows, forest": ("forest-1", 2, 50)}
"""The model, the rows of a request, and the requests in a second."""
FOREST_ROWS, FILE_ROWS, BODY_ROWS = 50_000, 500_000, 97_000
JSON = "application/json"
MB = 2**20


def connect(port):
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120))


def send(connection, body, path="/predict", media_type=JSON):
    connection.request("POST", path, body, {"Authorization": f"Bearer {KEY}", "Content-Type": media_type})


def status_of(connection):
    response = connection.getresponse()
    while response.read(MB):
        pass
    return response.status


def probe(port, body, per_second, is_over):
    """Each delay counts from when the request was due, so a stall counts for every request that it held back."""
    delays, start = [], time.perf_counter()
    with connect(port) as connection:
        for due in count(start, 1 / per_second):
            time.sleep(max(0, due - time.perf_counter()))
            send(connection, body)
            if (status := status_of(connection)) != 200:
                raise RuntimeError(f"A small request got {status}.")
            delays.append(time.perf_counter() - due)
            if is_over():
                break
    return 1000 * np.percentile(delays, 99), 1000 * max(delays)


def clients(port, n_clients, bodies, path="/predict", media_type=JSON, leave_after=None):
    """Each sends the bodies in turn until SECONDS have passed. Returns how often each status came."""
    deadline, bodies = time.monotonic() + SECONDS, [body.read_bytes() for body in bodies]

    def client(_):
        statuses = []
        while time.monotonic() < deadline:
            with connect(port) as connection:
                send(connection, bodies[len(statuses) % len(bodies)], path, media_type)
                if leave_after:
                    time.sleep(leave_after)
                statuses.append("left" if leave_after else status_of(connection))
            time.sleep(2 if statuses[-1] == 429 else 0)  # as Retry-After asks
        return Counter(statuses)

    with ThreadPoolExecutor(n_clients) as threads:
        return sum(threads.map(client, range(n_clients)), Counter())


def once_each(port, bodies):
    statuses = Counter()
    with connect(port) as connection:
        for body in bodies:
            send(connection, body.read_bytes())
            statuses[status_of(connection)] += 1
    return statuses


def nothing(_):
    time.sleep(SECONDS)
    return Counter()


def make_loads(folder):
    """By name, a function of the port. Bodies wait in files, since the loads run in a process of their own."""
    numbers = count()

    def stored(body):
        (path := folder / str(next(numbers))).write_bytes(body if isinstance(body, bytes) else body.encode())
        return path

    row = json.loads(question("auto", 1))["rows"][0]
    cells = ["1" * 120_000 + "x", "1" * 20_000 + "x", "a" + "\u0301\u0316" * 15_000]
    long_cells = [stored(json.dumps({"model": "auto", "rows": [row | {"x0": c}]}, ensure_ascii=False)) for c in cells]
    csv = as_frame(*simulated(FILE_ROWS, 20, "classification")).write_csv(float_precision=4).encode()
    form = httpx.Request("POST", "http://localhost", data={"model": "auto"}, files={"file": csv})
    files = {"bodies": [stored(form.read())], "path": "/predict/file", "media_type": form.headers["content-type"]}
    forests, large = [stored(question(f"forest-{n}", 2)) for n in range(1, 5)], stored(question("auto", BODY_ROWS))
    return {
        "Quiet": nothing,
        "Long cells": partial(clients, n_clients=2, bodies=long_cells),
        "Alternating forests": partial(clients, n_clients=1, bodies=forests[:2]),
        "Loading two forests": partial(once_each, bodies=forests[2:]),
        f"Four files of {len(csv) / 1e6:.0f} MB": partial(clients, n_clients=4, **files),
        "Four files whose clients leave": partial(clients, n_clients=4, leave_after=2, **files),
        f"Fifty bodies of {large.stat().st_size / 1e6:.0f} MB": partial(clients, n_clients=50, bodies=[large]),
        "Frozen PostgreSQL": partial(clients, n_clients=8, bodies=[stored(question("not-loaded", 300))]),
    }


def memory(server):
    """In MB: the serving process's resident memory, and that of all processes, with what they share counted once."""
    usages = []
    for process in [server, *server.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            usages.append(process.memory_info())
    return usages[0].rss / MB, (sum(of.rss - of.shared for of in usages) + max(of.shared for of in usages)) / MB


def measure(server, other_process, load):
    port, samples = server.client.base_url.port, []
    bodies = [(question(model, rows).encode(), rate) for model, rows, rate in PROBES.values()]
    running = other_process.submit(load, port)
    with ThreadPoolExecutor() as threads:
        probes = [threads.submit(probe, port, *body, running.done) for body in bodies]
        while not running.done():
            samples.append(memory(server.process))
            time.sleep(0.2)
    return [done.result() for done in probes], np.max(samples, axis=0), running.result()


@contextmanager
def postgres(folder):
    """A server of its own on loopback, as its URL and its first process."""
    programs = Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).resolve().parent
    port, run = free_port(), {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    (folder / "password").write_text(KEY)
    if not os.geteuid():  # it refuses to run as root
        shutil.chown(folder, run.setdefault("user", "postgres"))
    access = ["--username=postgres", "--pwfile=password", "--auth=scram-sha-256"]
    subprocess.run([programs / "initdb", "-Ddata", "-EUTF8", "--no-sync", *access], check=True, **run)
    address = ["-h127.0.0.1", f"-p{port}"]
    with psutil.Popen([programs / "postgres", "-Ddata", *address, "-k", ""], **run) as process:
        try:
            while process.poll() is None and subprocess.call([programs / "pg_isready", *address], **run):
                time.sleep(0.1)
            yield f"postgresql://postgres:{KEY}@127.0.0.1:{port}/postgres", process
        finally:
            process.terminate()


@contextmanager
def frozen(first):
    with ExitStack() as stack:
        first.suspend()  # before its children are listed, so that it starts no more
        stack.callback(first.resume)
        for child in first.children():
            with suppress(psutil.NoSuchProcess):
                child.suspend()
                stack.callback(child.resume)
        yield


def fit_models(client):
    unvalidated, table = {"validation": {"folds": 0}}, parquet(FOREST_ROWS)
    for name in ("auto", "not-loaded"):
        fit_file(client, name, parquet(5000), **unvalidated)
    for number in range(1, 5):
        size = fit_file(client, f"forest-{number}", table, algorithm="forest", **unvalidated)["size"]
    print(f"Each forest has {size['trees']} trees and {size['leaves']:,} leaves.\n")
    for model, rows in [("auto", 300), ("forest-1", 2), ("forest-2", 2)]:
        client.post("/predict", content=question(model, rows)).raise_for_status()


def main(words):
    with (
        tempfile.TemporaryDirectory() as folder,
        postgres(Path(folder)) as (url, database),
        serving(PLAINTREE_DATABASE_URL=url) as server,
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as other_process,  # forked, so it knows KEY
    ):
        other_process.submit(os.getpid).result()
        fit_models(server.client)
        quiet = None
        columns = [f"{name}: p99 (worst), ms" for name in PROBES]
        print_row("Load", *columns, "Holds", "Serving, MB", "All, MB", "The load's answers", header=True)
        for name, load in make_loads(Path(folder)).items():
            if quiet and words and not any(word in name for word in words):
                continue
            time.sleep(3)  # for the load before to end
            with frozen(database) if name.startswith("Frozen") else nullcontext():
                delays, peaks, statuses = measure(server, other_process, load)
            quiet = quiet or delays
            holds = all(p99 <= max(10 * calm, 50) for (p99, _), (calm, _) in zip(delays, quiet, strict=True))
            answers = ", ".join(f"{times:,} × {status}" for status, times in statuses.items())
            cells = [f"{p99:.1f} ({worst:.0f})" for p99, worst in delays]
            print_row(name, *cells, "yes" if holds else "NO", *(f"{peak:,.0f}" for peak in peaks), answers)


if __name__ == "__main__":
    main(sys.argv[1:])
