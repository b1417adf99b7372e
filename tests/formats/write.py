"""Keep what this release stores, for every later one to open: `python -m tests.formats.write`.

Run it once when the format version rises. It replaces the folder of the current version, so never run it again after a
release has used that version. All tables here are simulated.
"""

import gzip
import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

from plaintree.model.document import VERSION
from tests.conftest import RunningService
from tests.service.support import ok, send_predict
from tests.support import MIXED_COLUMNS, MIXED_FEATURES, mixed_rows

FOLDER = Path(__file__).parent
FEATURES = [*MIXED_FEATURES, "placed"]
SPECIAL_FITS = {
    "default-two-classes": {"target": "late", "validation": {"folds": 2}},
    "default-number": {"target": "score", "validation": {"folds": 2}},
    "default-positive-number": {"target": "spend"},
    "codes-and-direction": {
        "target": "score",
        "columns": MIXED_COLUMNS | {"age": {"special": [18, 19]}},
        "monotone": {"amount": "increasing"},
    },
    "costs": {"target": "late", "algorithm": "cart", "costs": {"yes": {"no": 5}, "no": {"yes": 1}}},
    "several-numbers": {"target": ["score", "spend"], "algorithm": "cart"},
    "several-flags": {"target": ["late", "large"], "algorithm": "cart"},
}


def simulated(count, seed):
    start, rows = datetime(2024, 1, 1), mixed_rows(count, seed)
    return [
        row | {"placed": str(start + timedelta(hours=round(row["score"] * 3) + 24 * i))} for i, row in enumerate(rows)
    ]


def fits(client):
    """One for each algorithm, and those above."""
    for algorithm in ok(client.get("/algorithms"))["algorithms"]:
        params = {"n_trees": 3} if "n_trees" in algorithm["settings"]["properties"] else {}
        target = "grade" if "classes" in algorithm["targets"] else "score"
        yield algorithm["name"], {"target": target, "algorithm": algorithm["name"], "params": params}
    yield from SPECIAL_FITS.items()


def fill(service, folder):
    client, answers = service.client, {}
    rows = [{name: row[name] for name in FEATURES} for row in simulated(20, seed=1)]
    rows += [rows[0] | {"port": "Atlantis", "amount": 1e6}, dict.fromkeys(FEATURES)]
    dataset = ok(client.post("/datasets", json={"rows": simulated(200, seed=0)}), 201)["id"]
    shared = {"dataset": dataset, "features": FEATURES, "columns": MIXED_COLUMNS, "validation": {"folds": 0}}
    for name, fields in fits(client):
        ok(client.post("/fit", json={"name": name, "wait": 600} | shared | fields, timeout=620), 201)
        (folder / f"{name}.json.gz").write_bytes(gzip.compress(client.get(f"/models/{name}/export").content, mtime=0))
        answers[name] = [outcome(answer) for answer in ok(send_predict(service, name, rows))["predictions"]]
    ok(client.put("/models/costs/log", json={"id_field": "id", "keep_days": 3660}))
    ok(send_predict(service, "costs", [rows[0] | {"id": 1}]))
    ok(client.post("/models/costs/outcomes", json={"outcomes": [{"id": 1, "outcome": "yes"}]}))
    key = ok(client.post("/keys", json={"name": "fixture", "scopes": ["admin"]}), 201)["key"]
    expected = {"key": key, "rows": rows, "answers": answers}
    (folder / "expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n", encoding="utf-8")


def outcome(answer):
    """What must never change. The wording of a reason may."""
    return {name: answer.get(name) for name in ("prediction", "probabilities", "rule")}


def main():
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        (written := work / "written").mkdir()
        service = RunningService(f"sqlite:///{work / 'live.db'}", work)
        try:
            fill(service.wait_until_ready(), written)
        finally:
            service.stop()
        with closing(sqlite3.connect(work / "live.db")) as database:
            database.execute("VACUUM INTO ?", [str(work / "copy.db")])
        (written / "plaintree.db.gz").write_bytes(gzip.compress((work / "copy.db").read_bytes(), mtime=0))
        shutil.rmtree(FOLDER / str(VERSION), ignore_errors=True)
        shutil.copytree(written, FOLDER / str(VERSION))


if __name__ == "__main__":
    main()
