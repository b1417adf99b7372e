"""What ten times the work costs in time and memory, through the service."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from benchmarks.common import as_frame, print_row, seconds, simulated
from benchmarks.running import fit_file, serving

CART = {"algorithm": "cart", "params": {"max_depth": 10}}


def table(rows=20_000, columns=20, labels=0):
    frame = as_frame(*simulated(rows, columns, "regression"))
    codes = pl.Series(np.random.default_rng(0).integers(labels or 1, size=rows))
    return frame.with_columns(kind="k" + codes.cast(pl.String), y=frame["y"] + codes % 2) if labels else frame


def cost(server, work):
    """Seconds, and how far the memory of all the service's processes rose, in MB."""

    def memory():
        total = 0
        for process in [server.process, *server.process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        return total / 1e6

    peak = before = memory()
    start = time.perf_counter()
    with ThreadPoolExecutor() as pool:
        done = pool.submit(work)
        while not done.done():
            peak = max(peak, memory())
            time.sleep(0.05)
        done.result()
    return time.perf_counter() - start, peak - before


def fresh_cost(frame, options=None):
    """Of fitting the frame, or without options of scoring it as CSV. A used service would reuse its memory."""
    with tempfile.TemporaryDirectory() as folder, serving(PLAINTREE_MAX_FILE_MB="2000") as server:
        path = Path(folder, "table")
        table(500).write_csv(path)
        fit_file(server.client, "small", path.read_bytes(), **(options or CART))
        (frame.write_csv if options is None else frame.write_parquet)(path)
        with path.open("rb") as file:
            if options is None:
                return cost(server, partial(score, server.client, file))
            return cost(
                server, partial(fit_file, server.client, "large", file, features=frame.drop("y").columns, **options)
            )


def score(client, file):
    with client.stream("POST", "/predict/file", data={"model": "small"}, files={"file": file}) as response:
        for _ in response.raise_for_status().iter_bytes():
            pass


def compare(title, small, large, options=None):
    (short, little), (long, much) = fresh_cost(small, options), fresh_cost(large, options)
    print_row(title, f"{short:.2f} → {long:.2f}", f"{little:.0f} → {much:.0f}")


def stored_models():
    """Listing a page, finding a version and predicting, among 200 models and among 2,000."""
    with serving() as (client, process, _):
        fit_file(client, "first", table(500).write_csv().encode(), **CART)
        document, row = client.get("/models/first/export?format=json").content, table(1).row(0, named=True)

        def use():
            for _ in range(100):
                client.get("/models").raise_for_status()
                client.get("/models/first").raise_for_status()
                client.post("/predict", json={"model": "first", "rows": [row]}).raise_for_status()

        times, sizes = [], []
        for names in (range(200), range(200, 2000)):
            for name in names:
                headers = {"Content-Type": "application/json"}
                client.post(f"/models/m{name}/import", content=document, headers=headers).raise_for_status()
            times.append(f"{seconds(use):.2f}")
            sizes.append(f"{process.memory_info().rss / 1e6:.0f}")
    print_row(
        "300 requests among 200 → 2,000 stored models (all of the server's memory)", *map(" → ".join, (times, sizes))
    )


def main():
    print_row("Work", "Seconds", "Added memory, MB", header=True)
    for name, options in {"cart": CART, "auto": {}}.items():
        compare(f"{name}, 20,000 → 200,000 rows", table(), table(200_000), options)
        compare(f"{name}, 20 → 200 columns", table(), table(columns=200), options)
        compare(f"{name}, 100 → 1,000 labels", table(labels=100), table(labels=1000), options)
    compare("Scoring a CSV file, 100,000 → 1,000,000 rows", table(100_000), table(1_000_000))
    stored_models()


if __name__ == "__main__":
    main()
