"""Outcomes as times, the coverage of what was served, and recalibration, through a running service."""

import csv
import io
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from plaintree.assess.arrivals import Arrivals
from plaintree.client import Client
from plaintree_service.database.engine import Database
from plaintree_service.http.refs import Ref
from plaintree_service.models import lookup
from plaintree_service.monitoring import log_store
from plaintree_service.monitoring.blocks import Note, as_time
from plaintree_service.monitoring.forecasts import Logged, without_late_repeats
from plaintree_service.monitoring.log_store import ForecastRow
from tests.assess.test_recalibration import DURATIONS, calls, hours_late, numbers
from tests.cli.support import run
from tests.conftest import eventually
from tests.service.support import as_csv, fit, new_name, ok, problem

OSLO = {"announced": {"time_zone": "Europe/Oslo"}, "actual": {"time_zone": "Europe/Oslo"}}


def as_text(rows):
    return [{key: str(cell) if isinstance(cell, datetime) else cell for key, cell in row.items()} for row in rows]


def questions(rows, prefix=""):
    return [
        {"call": f"{prefix}{i}", "size": row["size"], "announced": str(row["announced"])} for i, row in enumerate(rows)
    ]


def start(service, **fields):
    fields |= {"target": "delay", "durations": DURATIONS, "features": ["size"], "validation": {"folds": 3}}
    name = fit(service, rows=as_text(calls(1000, 0)), **fields)["name"]
    ok(service.client.put(f"/models/{name}/log", json={"id_field": "call", "keep_inputs": False}))
    return name


def measured(client, name, n_rows, **options):
    return eventually(lambda: (found := client.live_metrics(name, **options)).rows == n_rows and found)


@pytest.fixture
def client(service):
    with Client(service.url, key="") as client:
        yield client


def test_coverage_is_that_of_the_bounds_that_each_answer_had(service, client):
    name, rows = start(service), calls(300, 1)
    asked, y, now = questions(rows), hours_late(rows), datetime(2011, 1, 3)
    bounds = [[*client.predict(name, [row], interval=0.8)[0]["interval"].values()] for row in asked[:20]]
    answers = client.predict(name, asked[20:100], quantiles=[0.1, 0.9], interval=0.8, now=str(now), explain=True)
    bounds += [[*answer["quantiles"].values()] for answer in answers]
    client.predict_file(name, io.BytesIO(as_csv(asked[100:200])), scored := io.BytesIO(), quantiles=[0.9, 0.5, 0.1])
    bounds += [
        [row["quantile_0.1"], row["quantile_0.9"]] for row in csv.DictReader(scored.getvalue().decode().splitlines())
    ]
    inputs = [
        {
            "name": key,
            "shape": [50],
            "datatype": "FP64" if key == "size" else "BYTES",
            "data": [row[key] for row in asked[200:250]],
        }
        for key in asked[0]
    ]
    tensors = ok(
        service.client.post(f"/v2/models/{name}/infer", json={"inputs": inputs, "parameters": {"interval": 0.5}})
    )
    client.predict(name, asked[250:])
    client.post_outcomes(name, {str(i): row["actual"] for i, row in enumerate(rows)})

    found, (low, high) = measured(client, name, 300), np.array(bounds, float).T
    halves, interval = found.coverage
    outputs = {tensor["name"]: np.array(tensor["data"]) for tensor in tensors["outputs"]}
    inside = (outputs["interval_low"] <= y[200:250]) & (y[200:250] <= outputs["interval_high"])
    assert (y[200:250] == outputs["interval_low"]).any()  # exactly on time
    assert (halves.level, halves.rows, halves.covered.value) == (0.5, 50, pytest.approx(inside.mean()))
    y = y[:200]
    loss = np.mean([np.maximum(level * (y - end), (level - 1) * (y - end)) for level, end in ((0.1, low), (0.9, high))])
    assert (interval.level, interval.rows) == (0.8, 200)
    assert [interval.below, interval.above, interval.mean_width, interval.pinball_loss] == pytest.approx(
        [np.mean(y < low), np.mean(y > high), np.mean(high - low), loss]
    )
    assert [(own.level, own.rows) for own in found.served.quantiles][2] == (0.5, 100)
    assert "80% interval" in str(found)


def test_one_actual_time_gives_each_revision_its_own_delay(service, client):
    name = start(service, columns=OSLO)
    revisions = ["2024-03-31 01:00", "2024-03-31 04:00", "2024-03-31T03:00Z"]  # The clocks go forward at 02:00.
    answers = client.predict(name, [{"call": 1, "size": 1, "announced": at} for at in revisions], interval=0.8)
    odd = [[], {}, True, 10**30, 1e308, "0001-01-01", "9999-12-31 23:59", "soon"]  # It reads no start, so they pass.
    client.predict(name, [{"call": 1, "size": 1}, *({"call": 2, "size": 1, "Announced": cell} for cell in odd)])
    ended = {"call": 1, "size": 1, "announced": revisions[0], "actual": "2024-03-31 06:00"}
    client.predict(name, [ended], interval=0.8, now="2024-04-01")
    in_tokyo = datetime(2024, 3, 31, 4, tzinfo=UTC).astimezone(ZoneInfo("Asia/Tokyo"))
    for outcome in ("2024-03-31 06:00", in_tokyo, {"actual": "31 March 2024 04:00 UTC"}):
        assert client.post_outcomes(name, {1: outcome}).warnings == []
        found = measured(client, name, 3)
        assert found.residuals["mean"]["value"] == pytest.approx(np.mean([4, 2, 1]) - answers[0]["prediction"])
        assert (found.ids, found.coverage[0].rows, found.coverage[0].ids) == (1, 3, 1)
        assert "no_start" in [notice.code for notice in found.warnings]
    client.post_outcomes(name, {1: 2.5})
    assert "revised_start" in [notice.code for notice in measured(client, name, 4).warnings]
    for bad, cause in (("2024-13-45 10:00", "date"), ("03/04/2024 10:00", "year-month-day"), ("soon", "number")):
        body = {"outcomes": [{"id": 1, "outcome": bad}]}
        assert cause in problem(service.client.post(f"/models/{name}/outcomes", json=body), 422)["detail"]


def test_drift_warns_of_a_slip_and_one_call_mends_it(each_service):
    service, name, rows = each_service, start(each_service), calls(1500, 1, growth=3)
    with Client(service.url, key="") as client:
        assert "asked for quantiles" in problem(service.client.post(f"/models/{name}/recalibrate"), 422)["detail"]
        for _ in range(2):
            client.predict(name, questions(rows), interval=0.8)
        assert client.drift(name).served is None
        end = rows[-1]["announced"]
        client.post_outcomes(name, {i: row["actual"] for i, row in enumerate(rows) if row["actual"] < end and i % 10})
        drift = client.drift(name)
        assert (drift.status, drift.warnings[0].code) == ("drifted", "coverage_slipped")
        assert min(drift.served.too_recent, drift.served.overdue) > 0
        alarm = f'plaintree_drift_alarm{{kind="coverage",model="{name}",name="the coverage",version="1"}} 1.0'
        eventually(lambda: alarm in service.client.get("/metrics").text)

        version = client.recalibrate(name, promote=True, idempotency_key=(key := new_name()))
        assert client.recalibrate(name, promote=True, idempotency_key=key).ref == version.ref
        parent, found = client.version(f"{name}@1"), version.changes.recalibration
        assert (version.parent, version.aliases, version.dataset) == (parent.ref, ["live"], parent.dataset)
        assert found.rows == found.ids == drift.served.intervals[0].ids
        assert found.before[1].above > 0.2 > 0.13 > found.after[1].above
        assert (client.rules(version), version.spec) == (client.rules(parent), parent.spec)
        assert client.report(version, by="size").breakdowns
        assert f"Recalibrated from {parent.ref}" in service.client.get(f"/models/{version.ref}/card").text
        (event,) = ok(service.client.get("/audit", params={"subject": name, "action": "model_recalibrated"}))["events"]
        assert event["details"] == {"version": 2, "promote": True, "parent": parent.ref}
        again = client.recalibrate(version).changes.recalibration  # From its parent's log, of which fewer are due.
        assert again.rows + again.too_recent + again.overdue == found.rows + found.too_recent + found.overdue

        later = calls(1500, 2, growth=3)
        client.predict(name, questions(later, "later"), interval=0.8)
        client.post_outcomes(name, {f"later{i}": row["actual"] for i, row in enumerate(later)})
        served = client.drift(name).served
        assert (served.slipped, served.intervals[0].above) == (False, pytest.approx(0.1, abs=0.04))


def test_a_table_needs_no_log_and_the_commands_do_the_same(service, client, tmp_path):
    name, rows = start(service), calls(1200, 1, growth=3)
    table = [asked | {"actual": str(row["actual"])} for asked, row in zip(questions(rows), rows, strict=True)]
    table[0]["actual"] = ""
    (tmp_path / "recent.csv").write_bytes(as_csv(table))
    client.predict(name, table, interval=0.8)
    script = f"""
        plaintree outcomes recent.csv --name {name} --column actual
        plaintree live-metrics {name}; plaintree drift {name}; plaintree recalibrate {name} recent.csv
    """
    done = run(script, tmp_path, PLAINTREE_URL=service.url)
    assert "Stored 1,199 outcomes, of which 0" in done.stderr
    assert done.stdout.count("The 80% interval held") == 2
    offset = (rows[1]["actual"] + timedelta(hours=1)).isoformat() + "+01:00"
    assert [notice.code for notice in client.post_outcomes(name, {1: offset}).warnings] == ["assumed_utc"]

    client.delete_log(name)
    assert "give a table" in problem(service.client.post(f"/models/{name}/recalibrate", json={}), 409)["detail"]
    from_file = client.version(f"{name}@2").changes
    for source in (table, client.create_dataset(table)):
        assert client.recalibrate(name, source).changes == from_file
    with_training = client.recalibrate(name, as_text(calls(1000, 0)) + table)
    assert with_training.changes.json == from_file.json
    assert "seen_rows" in [notice.code for notice in with_training.warnings]
    for body in ({"group": "call"}, {"rows": table[:50]}, {"rows": table, "dataset": "x"}, {"rows": []}):
        problem(service.client.post(f"/models/{name}/recalibrate", json=body), 422)
    labels = fit(service)["ref"]
    assert "numeric target" in problem(service.client.post(f"/models/{labels}/recalibrate"), 422)["detail"]


def test_a_repeated_forecast_counts_unless_only_a_late_ship_could_have_had_it():
    def row(hour, after=None):
        return ForecastRow(hour * 3600 * 10**6, "call", 0.0, Note(start=10 * 3600, region=0, after=after))

    rows = [row(1), row(2), row(11), row(12, after=2), row(13)]
    logged = Logged(rows, Arrivals(*np.zeros((5, 5))), np.zeros(5), is_sample=False)
    assert without_late_repeats(logged).rows == [rows[0], rows[1], rows[3]]


def test_a_number_slips_within_a_day_and_a_long_log_is_sampled(each_service):
    service, name = each_service, fit(each_service, rows=numbers(0, 1), target="y", validation={"folds": 3})["name"]
    with Client(service.url, key="") as client:
        client.set_log(name, id_field="id")
        for part in range(3):
            client.predict(name, [{"id": f"{part}-{i}", "x": 1} for i in range(1000)], interval=0.8)
        for noise, slipped in ((1, False), (2, True)):
            y = 10 + noise * np.random.default_rng(0).normal(size=(3, 1000))
            client.post_outcomes(name, {f"{part}-{i}": value for (part, i), value in np.ndenumerate(y)})
            assert client.drift(name).served.slipped == slipped
    with closing(Database(service.database_url)) as database:
        ids = [database.read_now(lookup.find, Ref(name, 1))["id"]]
        rows, posted, is_sample = database.read_now(log_store.forecast_rows, name, ids, as_time(0), 1500)
    assert (len(rows) in (1000, 2000), len(posted), is_sample) == (True, len(rows), True)
