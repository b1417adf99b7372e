"""Frames and files through the default model, on real tables with labels and missing values."""

import tempfile
from functools import partial
from pathlib import Path

import lightgbm as lgb
import polars as pl

import plaintree
from benchmarks.common import in_turns, print_row, print_targets, seconds
from benchmarks.real_tables import flights, for_lightgbm
from benchmarks.running import KEY, serving
from plaintree.estimators import PlaintreeClassifier

ROWS, TRAINING_ROWS, SINGLE_ROWS = 500_000, 20_000, 100


def race(title, peer, calls, rounds, scale=1.0):
    """Each call's time over the peer's."""
    times, ratios = in_turns([partial(seconds, call, repeats=1) for call in (peer, *calls.values())], rounds)
    for name, time, ratio in zip(calls, times[1:], ratios[1:], strict=True):
        print_row(f"{title}, {name}", time * scale * 1000, times[0] * scale * 1000, ratio)
    return dict(zip(calls, ratios[1:], strict=True))


def score_file(client, path):
    with (
        path.open("rb") as file,
        client.stream("POST", "/predict/file", data={"model": "m"}, files={"file": file}) as reply,
    ):
        assert sum(map(len, reply.raise_for_status().iter_raw())) > 3 * path.stat().st_size


def file_ratio(model, frame):
    with tempfile.TemporaryDirectory() as folder, serving() as server:
        frame.write_csv(path := Path(folder, "rows.csv"))
        plaintree.Client(str(server.client.base_url), KEY).push(model, name="m", promote=True)
        score_file(server.client, path)
        peer = lambda: pl.read_csv(path).write_csv(Path(folder, "copy.csv"))  # noqa: E731
        return race("A file", peer, {"over HTTP": partial(score_file, server.client, path)}, rounds=7)["over HTTP"]


def one_by_one(predict, frame):
    rows = [frame[row : row + 1] for row in range(SINGLE_ROWS)]
    return lambda: list(map(predict, rows))


def main():
    training, frame = flights(TRAINING_ROWS), flights(ROWS).drop("y")
    frames = {"pandas": for_lightgbm(frame), "polars": frame}
    estimator = PlaintreeClassifier().fit(training.drop("y"), training["y"])
    model = estimator.fitted_model_
    peer = lgb.LGBMClassifier(verbose=-1).fit(for_lightgbm(training), training["y"].to_numpy()).booster_.predict
    ways = {"estimator": estimator.predict_proba, "with reasons": model.predict}

    print_row("Work", "Milliseconds", "The peer's", "Ratio", header=True)
    calls = {f"{kind}, {way}": one_by_one(ways[way], frames[kind]) for kind in frames for way in ways}
    alone = partial(peer, num_threads=1)  # Threads only slow one row down.
    one = race("One row", one_by_one(alone, frames["pandas"]), calls, rounds=9, scale=1 / SINGLE_ROWS)
    ways["without reasons"] = partial(model.predict, reasons=False)
    calls = {f"{kind}, {way}": partial(ways[way], frames[kind]) for kind in frames for way in ways}
    many = race(f"{ROWS:,} rows", partial(peer, frames["pandas"]), calls, rounds=5)
    bare = max(ratio for way, ratio in many.items() if "with reasons" not in way)
    file = file_ratio(model, frame)
    print()
    print_targets(
        [
            (f"A file of {ROWS:,} rows scored over HTTP, over polars reading and writing it", file, 12, 5),
            ("One row of a frame, over LightGBM's: the slowest way", max(one.values()), 0.5, 0.1),
            (f"{ROWS:,} rows of a frame, over LightGBM's: the slowest way without reasons", bare, 0.2, 0.05),
        ]
    )


if __name__ == "__main__":
    main()
