"""Small requests over HTTP, each kind beside its yardstick: one worker with a key, drift counts and metrics. Needs wrk.

The models are default fits of real tables, and the requests go through a thousand of their rows over 16 connections.
"""

import io
import json
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import polars as pl
import sqlalchemy as sa

from benchmarks.common import print_row, print_targets
from benchmarks.real_tables import real_table
from benchmarks.running import fit_file, idle, serving, under_load
from benchmarks.schedules import schedule
from plaintree_service.database.engine import Database
from plaintree_service.database.tables import log_blocks

ROUNDS, CONNECTIONS, N_ROWS = 4, 16, 1000
BANDS = [{"name": "allow"}, {"name": "review", "capacity": 0.03}, {"name": "block", "min_score": 0.99}]
OVERRIDES = [
    {"name": "known", "when": [{"field": "id", "one_of": [f"c{i}" for i in range(100_000)]}], "then": "block"},
    {"name": "large", "when": [{"field": "Amount", "above": 4000}], "then": "review"},
]
DELAY = {"start": "announced", "end": "actual", "unit": "minutes"}
TARGETS = [
    ("One row with its reason, over bare ASGI", "row", "bare", 0.45, 0.6),
    ("With a policy, over one row", "policy", "row", 0.75, 0.9),
    ("With an interval, over one row of that model", "interval", "delay", 0.75, 0.9),
    ("Through /v2, over one row", "v2", "row", 0.6, 0.9),
    ("With the log on, over one row", "logged", "row", 0.6, 0.9),
    ("Two rows of a forest, over one row of it", "forest twice", "forest", 0.5, 0.8),
]
BATCHES = {"forest twice": ("forest", 2), "forest 50": ("forest", 50), "17 rows": ("row", 17), "100 rows": ("row", 100)}
"""With the kind that has one such row, and how many.
From 17 a request is predicted alone, and 50 or 100 go to a child."""
OTHERS = [
    ("With overrides too, one of 100,000 entries, over one row", "overrides", "row"),
    ("With an interval as times, over one row of that model", "times", "delay"),
    ("With three windows", "windows", "delay"),
    ("With `now`, a different one in each request", "now", "delay"),
    ("One connection, over bare ASGI's", "row alone", "bare alone"),
]


def fit(client, name, frame, **options):
    frame.write_parquet(file := io.BytesIO())
    fit_file(client, name, file.getvalue(), **options)


def prepare(client):
    credit = real_table("modeldata/credit_data")
    for name, options in {"credit": {}, "logged": {}, "forest": {"algorithm": "forest"}}.items():
        fit(client, name, credit, positive="bad", **options)
    fit(client, "delay", schedule("WN").tail(5000), durations={"y": DELAY})
    client.put("/models/logged/log", json={"id_field": "id"}).raise_for_status()
    for name, overrides in {"bands": [], "overrides": OVERRIDES}.items():
        client.post("/policies", json={"name": name, "bands": BANDS, "overrides": overrides}).raise_for_status()


def as_tensors(row):
    types = {name: "BYTES" if isinstance(cell, str) else "FP64" for name, cell in row.items()}
    return {"inputs": [{"name": name, "shape": [1], "datatype": types[name], "data": [row[name]]} for name in row]}


def requests():
    """The bodies of each kind."""
    credit = real_table("modeldata/credit_data").drop("y").sample(N_ROWS, seed=0)
    loans = credit.with_columns(id=pl.int_range(N_ROWS).hash().cast(pl.String)).to_dicts()
    flights = schedule("WN").tail(N_ROWS).drop("actual").to_dicts()
    shifts = [{"start": f"2013-12-20T{hour:02}:00", "end": f"2013-12-20T{hour + 7:02}:00"} for hour in (0, 7, 14)]

    def each(model, rows, **options):
        return [{"model": model, "rows": [row], **options} for row in rows]

    def batches(model, size):
        return [{"model": model, "rows": loans[at : at + size]} for at in range(0, N_ROWS - size + 1, size)]

    kinds = {
        "row": each("credit", loans),
        "policy": each("credit", loans, policy="bands"),
        "overrides": each("credit", loans, policy="overrides"),
        "v2": list(map(as_tensors, loans)),
        "logged": each("logged", loans),
        "forest": each("forest", loans),
        "forest twice": batches("forest", 2),
        "forest 50": batches("forest", 50),
        "17 rows": batches("credit", 17),
        "100 rows": batches("credit", 100),
        "delay": each("delay", flights),
        "interval": each("delay", flights, interval=0.8),
        "times": each("delay", flights, interval=0.8, times=True),
        "windows": each("delay", flights, windows=shifts),
        "now": [{"model": "delay", "rows": [row], "now": row["announced"] + timedelta(minutes=5)} for row in flights],
    }
    return {kind: [json.dumps(body, default=str) for body in bodies] for kind, bodies in kinds.items()}


def logged_rows(url):
    with closing(Database(url)) as database:
        return database.read_now(lambda connection: connection.scalar(sa.select(sa.func.sum(log_blocks.c.n_rows))))


def one_round(client, bare, bodies, url):
    """Each kind's requests a second, and the seconds' worth of answers that the log lacked when its load ended."""
    rates = {"bare": under_load(bare, bodies["row"], CONNECTIONS, 1).per_second}
    for kind, own in bodies.items():
        path = "/v2/models/credit/infer" if kind == "v2" else "/predict"
        rates[kind] = under_load(client, own, CONNECTIONS, 1, path).per_second
        if kind == "logged":
            at_once = logged_rows(url)
            time.sleep(1)  # The log's work must not be charged to the next kind.
            behind = (logged_rows(url) - at_once) / rates[kind]
    for kind, server in {"bare alone": bare, "row alone": client}.items():
        rates[kind] = under_load(server, bodies["row"], 1, 1).per_second
    return rates, behind


def main():
    bodies = requests()
    with TemporaryDirectory() as folder, idle("bare") as bare:
        url = f"sqlite:///{Path(folder, 'models.db')}"
        with serving(PLAINTREE_DATABASE_URL=url) as (client, *_):
            prepare(client)
            for kind in ("forest 50", "100 rows", "overrides"):  # Children start, and load their models.
                client.post("/predict", content=bodies[kind][0]).raise_for_status()
            rounds, behind = zip(*(one_round(client, bare.client, bodies, url) for _ in range(ROUNDS)), strict=True)

    def ratio(kind, yardstick):
        return median(rates[kind] / rates[yardstick] for rates in rounds)

    print_row("Work", "Requests/s", "Ratio", header=True)
    for work, kind, yardstick, *_ in TARGETS + OTHERS:
        print_row(work, f"{median(rates[kind] for rates in rounds):,.0f}", ratio(kind, yardstick))
    print()
    lines = [(work, ratio(kind, yardstick), must, aim) for work, kind, yardstick, must, aim in TARGETS]
    dearest = max(1 / (size * ratio(kind, single)) for kind, (single, size) in BATCHES.items())
    lines.append(("The time of a request of 2 to 100 rows, over that of its rows one by one, at most", dearest, 1, 0.5))
    print_targets([*lines, ("Seconds by which the log is behind under load", max(behind), 1, 0.2)])


if __name__ == "__main__":
    main()
