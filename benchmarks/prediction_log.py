"""What the prediction log costs at full load, and what a `kill -9` at the end of that load loses. Needs wrk.

It runs on SQLite, and on PostgreSQL too if PLAINTREE_TEST_POSTGRES_URL is set. Rows have 20 numbers and a random id.
"""

import io
import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from uuid import uuid4

import polars as pl
import sqlalchemy as sa

from benchmarks.common import as_frame, print_row, simulated
from benchmarks.running import KEY, fit_file, serving
from benchmarks.serving_speed import parquet, question
from plaintree_service.database.engine import Database
from plaintree_service.database.tables import log_blocks
from tests.conftest import fresh_database

SECONDS, ROUNDS, FILE_ROWS = 3, 3, 300_000
_SCRIPT = """
local parts = {%s}
request = function()
  return wrk.format("POST", nil, nil, table.concat(parts, string.format("%%07x", math.random(2^28))))
end
done = function(summary) print("answered " .. summary.requests - summary.errors.status) end
"""


def send_records(n_rows, connections, client, model):
    """The rows that were answered, and the seconds that it took."""
    body = json.loads(question(model, n_rows))
    body["rows"] = [row | {"id": f"{uuid4().hex[:4] if n_rows > 1 else ''}@"} for row in body["rows"]]
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(_SCRIPT % ",".join(f"[==[{part}]==]" for part in json.dumps(body).split("@")))
        script.flush()
        command = ["wrk", "-t1", f"-c{connections}", f"-d{SECONDS}s", "-s", script.name]
        url = str(client.base_url.join("/predict"))
        report = subprocess.check_output([*command, "-H", f"Authorization: Bearer {KEY}", url], text=True)
    if "Non-2xx" in report:
        raise RuntimeError(report)
    return n_rows * int(re.search(r"answered (\d+)", report)[1]), SECONDS


def send_file(file, client, model):
    start = time.perf_counter()
    client.post("/predict/file", data={"model": model}, files={"file": file}).raise_for_status()
    return FILE_ROWS, time.perf_counter() - start


def csv_file():
    frame = as_frame(*simulated(FILE_ROWS, 20, "classification", seed=1)).drop("y")
    frame.with_columns(id=pl.int_range(FILE_ROWS).hash().cast(pl.String)).write_csv(
        file := io.BytesIO(), float_precision=4
    )
    return file.getvalue()


def logged_rows(url):
    with closing(Database(url)) as database:
        return database.read_now(lambda connection: connection.scalar(sa.select(sa.func.sum(log_blocks.c.n_rows))))


def measure(url, send):
    """Rows a second with the log, its ratio to those without, and the seconds' worth of rows that the kill lost."""
    with serving(PLAINTREE_DATABASE_URL=url) as (client, process, _):
        for name in ("plain", "logged"):
            fit_file(client, name, parquet(20_000), validation={"folds": 0})
        client.put("/models/logged/log", json={"id_field": "id"}).raise_for_status()
        send(client, "plain")  # The children start.
        rounds = [[send(client, name) for name in ("plain", "logged")] for _ in range(ROUNDS - 1)]
        time.sleep(1)
        before = logged_rows(url)  # It includes the requests that were under way when wrk stopped.
        rounds.append([send(client, name) for name in ("plain", "logged")])
        process.kill()
    rates = [[rows / seconds for rows, seconds in pair] for pair in rounds]
    lost = max(0, rounds[-1][1][0] - (logged_rows(url) - before))
    rate, ratio = median(logged for _, logged in rates), median(logged / plain for plain, logged in rates)
    return f"{rate:,.0f}", ratio, f"{lost:,}", lost / rates[-1][1]


def main():
    loads = {
        "single rows": partial(send_records, 1, 16),
        "batches of 300": partial(send_records, 300, 4),
        f"files of {FILE_ROWS:,}": partial(send_file, csv_file()),
    }
    print_row("Database", "Load", "Rows/s", "× without the log", "Rows lost", "In seconds", header=True)
    for kind in ["sqlite", *["postgresql"] * ("PLAINTREE_TEST_POSTGRES_URL" in os.environ)]:
        for name, send in loads.items():
            with tempfile.TemporaryDirectory() as folder, fresh_database(kind, Path(folder)) as url:
                print_row(kind, name, *measure(url, send))


if __name__ == "__main__":
    main()
