"""Everything else that a user waits for, through the library, HTTP and the command, and on ten times the rows."""

import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import lightgbm

import plaintree
from benchmarks.common import print_row
from benchmarks.payments import HISTORY, payments
from benchmarks.real_tables import flights, for_lightgbm
from benchmarks.running import KEY, PLAINTREE, serving
from benchmarks.schedules import schedule
from plaintree.learners.registry import DEFAULT_ALGORITHM, LEARNERS

SIZES = 2000, 20_000
POLICY = {"bands": [{"name": "pass"}, {"name": "look", "capacity": 0.1}]}
DELAY = {"target": "delay", "durations": {"delay": {"start": "announced", "end": "actual", "unit": "minutes"}}}


def milliseconds(work):
    """The better of two runs, unless the first is so long that loading code cannot matter."""
    times = []
    while len(times) < 2 and sum(times) < 3:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times) * 1000


def works(client, folder, n_rows):
    """Each kind of work, with its calls in the library, over HTTP and as a command's arguments, or None."""
    table, calls = flights(2 * n_rows), schedule("UA").tail(n_rows)
    table.head(n_rows).write_csv(old := folder / "old.csv")
    table.tail(n_rows).write_csv(new := folder / "new.csv")
    table.tail(n_rows).write_excel(workbook := folder / "new.xlsx")
    peer = lightgbm.LGBMClassifier(verbose=-1).fit(for_lightgbm(table), table["y"].to_numpy())
    peer.booster_.save_model(booster := folder / "booster.txt")
    calls.write_csv(ships := folder / "ships.csv")
    payments(cards=n_rows // 40, days=35).write_csv(cards := folder / "cards.csv")
    fit, send = partial(plaintree.fit, progress=False), partial(client.fit, name=f"m{n_rows}", progress=False)
    model, rival, forecaster = fit(old, "y"), fit(old, "y", algorithm="boosting"), fit(ships, **DELAY)
    ref, other, eta = (
        send(old, target="y").ref,
        send(old, target="y", algorithm="boosting").ref,
        send(ships, **DELAY).ref,
    )
    history = {"target": "fraud", "history": HISTORY}
    watcher, watched = fit(cards, **history), send(cards, **history).ref
    policy, stored = client.create_policy(f"p{n_rows}", **POLICY).ref, client.create_dataset(new)
    edit, asked = [{"action": "drop", "line": model.page().lines[-1].feature}], {"interval": 0.8, "times": True}
    scored, drawn = folder / "scored.csv", folder / "picture.svg"

    def get(path, of=ref):
        return partial(client.request, "GET", f"/models/{of}/{path}")

    yield "Fit", lambda: fit(old, "y"), lambda: send(old, target="y"), ["fit", old, "--name", "c", "--target", "y"]
    for algorithm in (name for name in LEARNERS if name != DEFAULT_ALGORITHM):
        yield (
            f"Fit `{algorithm}`",
            partial(fit, old, "y", algorithm=algorithm),
            partial(send, old, target="y", algorithm=algorithm),
            ["fit", old, "--name", "c", "--target", "y", "--algorithm", algorithm],
        )
    yield "Fit a forecast", lambda: fit(ships, **DELAY), lambda: send(ships, **DELAY), None
    yield "Fit with history", lambda: fit(cards, **history), lambda: send(cards, **history), None
    yield "Work out history", lambda: watcher.history(cards), None, None
    yield (
        "Score with history",
        lambda: watcher.predict(cards, own_history=True),
        lambda: client.predict_file(watched, cards, scored, own_history=True),
        None,
    )
    for kind in ("stability", "reliability", "comparison"):
        asking = {"kind": kind, "wait": 600}
        yield f"Analysis `{kind}`", None, partial(client.request, "POST", f"/models/{ref}/analyses", json=asking), None
    yield "Retrain", None, lambda: client.retrain(ref, new, progress=False), ["retrain", ref, new]
    yield "Edit", lambda: model.edit(edit, progress=False), lambda: client.edit(ref, edit, progress=False), None
    yield (
        "Score a file",
        lambda: model.predict(new),
        lambda: client.predict_file(ref, new, scored),
        ["predict", new, "--model", ref, "-o", scored],
    )
    yield (
        "Score a workbook",
        lambda: model.predict(workbook),
        lambda: client.predict_file(ref, workbook, scored),
        ["predict", workbook, "--model", ref, "-o", scored],
    )
    yield (
        "With reason codes",
        lambda: model.predict(new, policy=POLICY),
        lambda: client.predict_file(ref, new, scored, policy=policy),
        None,
    )
    yield (
        "With times",
        lambda: forecaster.predict(ships, **asked),
        lambda: client.predict_file(eta, ships, scored, **asked),
        ["predict", ships, "--model", eta, "--interval", "0.8", "--times", "-o", scored],
    )
    yield "Evaluate", lambda: model.evaluate(new), lambda: client.evaluate(ref, new), None
    yield (
        "Compare two versions",
        lambda: model.compare(rival, new),
        lambda: client.compare(ref, other, new),
        ["compare", new, "--model", ref, "--against", other],
    )
    yield "Segments", lambda: model.report("dest", POLICY), lambda: client.report(ref, "dest", policy), None
    yield (
        "Preview a policy",
        lambda: model.preview(POLICY, new),
        lambda: client.preview_policy(policy, ref, dataset=stored),
        None,
    )
    yield "Drift", lambda: model.drift(new), lambda: client.drift(ref), ["drift", ref]
    yield "Page", model.page, get("page"), ["page", ref]
    yield "Card", model.card, get("card"), None
    for name in model.pictures():
        yield f"Picture `{name}`", lambda name=name: model.picture(name).save(drawn), get(f"pictures/{name}"), None
    yield "SQL of 100s of trees", rival.to_sql, get("export?format=sql", other), ["export", other, "--format", "sql"]
    yield "Their module", rival.to_python, get("export?format=python", other), ["export", other, "--format", "python"]
    yield "Their document", rival.to_json, get("export", other), ["export", other]
    yield (
        "Import LightGBM's model",
        lambda: plaintree.import_model(booster),
        lambda: client.push(booster, name="imported"),
        ["import", booster, "--name", "imported"],
    )


def main(server, folder):
    url, found = str(server.client.base_url), {}
    environment = os.environ | {"PLAINTREE_URL": url, "PLAINTREE_API_KEY": KEY}
    run = partial(subprocess.run, env=environment, check=True, capture_output=True)
    for n_rows in SIZES:
        for name, library, http, arguments in works(plaintree.Client(url, KEY), folder, n_rows):
            calls = library, http, arguments and partial(run, [PLAINTREE[0], *arguments])
            found.setdefault(name, []).append([call and f"{milliseconds(call):,.0f}" for call in calls])
    print_row("Work", "Library, ms", "HTTP", "Command", header=True)
    for name, sizes in found.items():
        print_row(name, *(" → ".join(own) if own[0] else "" for own in zip(*sizes, strict=True)))


if __name__ == "__main__":
    with serving() as running, tempfile.TemporaryDirectory() as scratch:
        main(running, Path(scratch))
