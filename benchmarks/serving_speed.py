"""The service over HTTP: one worker, with a key and metrics, and rows of 20 numbers. Needs wrk."""

import io
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from threading import Event

from benchmarks.common import as_frame, print_row, seconds, simulated
from benchmarks.running import fit_file, idle, serving, under_load

MODELS = {"cart": {"algorithm": "cart", "params": {"max_depth": 10, "cp": 0}}, "auto": {}}
ROUNDS, LONG_ROUNDS = 9, 5


def parquet(rows):
    as_frame(*simulated(rows, 20, "classification")).write_parquet(file := io.BytesIO())
    return file.getvalue()


def question(model, rows):
    records = as_frame(*simulated(rows, 20, "classification", seed=1)).drop("y").to_dicts()
    return json.dumps({"model": model, "rows": [{name: round(of, 4) for name, of in row.items()} for row in records]})


def p99_during(client, work):
    """While the work is done again and again."""
    measured = Event()

    def repeat():
        while not measured.is_set():
            work()

    with ThreadPoolExecutor() as pool:
        busy = pool.submit(repeat)
        time.sleep(1)
        try:
            return under_load(client, [question("auto", 1)], 1, duration=10).p99_ms
        finally:
            measured.set()
            busy.result()


def measure_predictions(client):
    """The machine's speed drifts, so all take short turns, and each figure is the median of the rounds."""
    for name, options in MODELS.items():
        fit_file(client, name, parquet(20_000), validation={"folds": 0}, **options)
        under_load(client, [question(name, 1000)], 4, duration=3)  # A child's first batch waits for it to start.
    rounds = {name: [] for name in MODELS}
    with idle("typed") as typed, idle("bare") as bare:
        for _ in range(ROUNDS):
            for name, figures in rounds.items():
                row, batch = [question(name, 1)], [question(name, 1000)]
                peer, own, least = (under_load(of, row, 16, 1).per_second for of in (typed.client, client, bare.client))
                p99, batches = under_load(client, row, 1, 1).p99_ms, under_load(client, batch, 4, 2)
                figures.append((own, own / peer, own / least, p99, 1000 * batches.per_second))
    print_row("Model", "Requests/s", "× typed FastAPI", "× bare ASGI", "p99, ms", "Rows/s by 1,000", header=True)
    for name, figures in rounds.items():
        rate, *middle, in_batches = map(median, zip(*figures, strict=True))
        print_row(name, f"{rate:,.0f}", *middle, f"{in_batches:,.0f}")


def measure_beside_heavy_work(client):
    """An idle app in a process of its own shows how much of the delay is the machine's."""
    body, headers = question("auto", 100_000).encode(), {"Content-Type": "application/json"}
    works = {
        "a fit of 500,000 rows": partial(fit_file, client, "large", parquet(500_000), **MODELS["cart"]),
        "batches of 100,000 rows": lambda: client.post("/predict", content=body, headers=headers).raise_for_status(),
    }
    print()
    print_row("p99 during", "Median, ms", "Worst round", "Bare ASGI's median", "Its worst round", header=True)
    with idle("bare") as bare:
        for name, work in works.items():
            rounds = [[p99_during(of, work) for of in (client, bare.client)] for _ in range(LONG_ROUNDS)]
            print_row(name, *(figure(of) for of in zip(*rounds, strict=True) for figure in (median, max)))


def measure_starts():
    def start_seconds(**environment):
        with serving(**environment) as server:
            return server.start_seconds

    with tempfile.TemporaryDirectory() as folder:
        stored = {"PLAINTREE_DATABASE_URL": f"sqlite:///{folder}/models.db"}
        with serving(**stored) as (client, *_):
            fit_file(client, "auto", parquet(2000), validation={"folds": 0})
        rounds = [(start_seconds(**stored), start_seconds()) for _ in range(ROUNDS)]
    print_row("Start to ready", "Median, s", "Slowest", header=True)
    for name, times in zip(("With a stored model", "On a new database"), zip(*rounds, strict=True), strict=True):
        print_row(name, median(times), max(times))


def main():
    with tempfile.TemporaryDirectory() as empty, serving(NUMBA_CACHE_DIR=empty) as first:
        first_start = first.start_seconds
    with serving() as (client, *_):
        measure_predictions(client)
        measure_beside_heavy_work(client)
        print()
        print_row("Measure", "Value", header=True)
        small_fit = partial(fit_file, client, "small", parquet(500), algorithm="cart")
        print_row("A validated cart fit of 500 rows, s", seconds(small_fit))
    print_row("The very first start, compiling, s", first_start)
    print()
    measure_starts()


if __name__ == "__main__":
    main()
