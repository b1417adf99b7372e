"""The wait for a first prediction after an install, and an idle service's memory."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import print_row, print_targets, seconds
from benchmarks.real_tables import real_table
from benchmarks.running import fit_file, serving

IN_THE_LIBRARY = """
import os, sys
os.environ["NUMBA_CACHE_DIR"] = sys.argv[2]
import plaintree, polars
plaintree.fit(sys.argv[1], target="y").predict(polars.read_csv(sys.argv[1], n_rows=1).to_dicts())
"""
SETTLING_SECONDS = 5


def python(*arguments):
    subprocess.run([sys.executable, "-W", "ignore", "-c", *arguments], check=True)


def predict(server, row):
    server.client.post("/predict", json={"model": "first", "rows": [row]}).raise_for_status()


def megabytes(server):
    time.sleep(SETTLING_SECONDS)
    processes = [server.process, *server.process.children(recursive=True)]
    return sum(process.memory_full_info().pss for process in processes) / 2**20


def await_compiler(server):
    """Or the next start would compile what this one had left."""
    before, spent = None, 0.0
    while before is None or spent - before > 0.1:
        time.sleep(1)
        own = server.process.cpu_times()  # It counts the children that have ended.
        children = [child.cpu_times().user for child in server.process.children(recursive=True)]
        before, spent = spent, own.user + own.children_user + sum(children)


def main(folder):
    table = real_table("modeldata/credit_data")
    table.write_csv(file := folder / "table.csv")
    row, own = table.drop("y").row(0, named=True), {"PLAINTREE_DATABASE_URL": f"sqlite:///{folder}/models.db"}
    importing = seconds(lambda: python("import sklearn.ensemble"))
    library = seconds(lambda: python(IN_THE_LIBRARY, file, folder / "library"), repeats=1)

    own["NUMBA_CACHE_DIR"], start = str(folder / "service"), time.perf_counter()
    with serving(**own) as first:
        fit_file(first.client, "first", file.read_bytes())
        predict(first, row)
        service, after_a_fit = time.perf_counter() - start, megabytes(first)
        await_compiler(first)
        compiled, after_compiling = time.perf_counter() - start, first.process.memory_info().rss / 2**20
    with serving(**own) as second:
        predict(second, row)
        idle = megabytes(second)
        fitting = seconds(lambda: fit_file(second.client, "first", file.read_bytes()), repeats=1)
        refitting = seconds(lambda: fit_file(second.client, "first", file.read_bytes()))

    print_row("Measure", "Figure", header=True)
    print_row("`import sklearn.ensemble`, seconds", importing)
    print_row("The first start, until ready", first.start_seconds)
    print_row("Until it has compiled every kernel", compiled)
    print_row("A later start", second.start_seconds)
    print_row("A fit that starts its processes", fitting)
    print_row("A fit that finds them running", refitting)
    print_row("Memory while those of the first fit still run, MB", round(after_a_fit))
    print_row("Resident memory of the serving process that compiled, MB", round(after_compiling))
    print()
    print_targets(
        [
            ("From an install to the first default fit's prediction, over that import", service / importing, 15, 3),
            ("The same in the library", library / importing, 15, 3),
            ("An idle service with a live model, proportional set size in MB", idle, 300, 150),
        ]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
