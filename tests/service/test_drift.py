"""Drift through a running service: over time, against a given table, for stored models, and in Prometheus."""

import asyncio
import json
from collections import Counter
from contextlib import closing
from datetime import timedelta

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import update

from plaintree.assess.traffic import Cohort
from plaintree_service.database import tables
from plaintree_service.database.engine import Database
from plaintree_service.monitoring import store
from plaintree_service.monitoring.monitor import Monitor
from plaintree_service.runtime.metrics import ServiceMetrics
from plaintree_service.settings import Settings
from tests.conftest import eventually
from tests.service.support import fit, new_name, ok, problem, send_predict
from tests.service.test_saving_counts import add_version
from tests.support import records


def claims(count, seed, factor=1):
    rng = np.random.default_rng(seed)
    weight, amount = rng.normal(2800, 400, count).round(), rng.uniform(0, 100, count).round(2)
    return records(
        weight=weight * factor, amount=amount, y=np.where(weight + rng.normal(0, 200, count) > 3200, "yes", "no")
    )


def drift(service, ref):
    return ok(service.client.get(f"/models/{ref}/drift"))


def gauges(service, name):
    families = text_string_to_metric_families(service.client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.labels.get("model") == name]
    return {(sample.name.removeprefix("plaintree_"), sample.labels.get("name")): sample.value for sample in samples}


def test_a_fresh_shift_is_named_in_the_report_the_history_and_prometheus(each_service):
    service, name = each_service, fit(each_service, rows=claims(600, seed=0), features=["weight"])["name"]
    bands = [{"name": "pay"}, {"name": "review", "cost": 20}]
    policy = ok(service.client.post("/policies", json={"name": name, "bands": bands, "amount": "amount"}), 201)["ref"]
    answers = ok(send_predict(service, name, claims(600, seed=0), policy=name, monitor=False))["predictions"]
    ok(send_predict(service, name, claims(5000, seed=1), policy=name))
    before = drift(service, name)
    assert (before["status"], before["warnings"], before["notes"]) == ("stable", [], [])
    reviewed = np.mean([answer["decision"] == "review" for answer in answers])
    assert before["bands"][1]["training_share"] == pytest.approx(reviewed, rel=1e-4)
    assert eventually(lambda: gauges(service, name).get(("drifted", None)) == 0)

    with closing(Database(service.database_url)) as database:
        own = tables.traffic.c.version_id == database.read_now(store.lookup.find, store.Ref(name, 1))["id"]
        earlier = update(tables.traffic).where(own).values(hour=store.start_of_hour(5))
        database.write_now(lambda connection: connection.execute(earlier))
    ok(send_predict(service, name, claims(300, seed=2, factor=1.5), policy=name))
    found = drift(service, name)
    assert (found["rows"], found["latest"]["rows"], found["status"]) == (5300, 300, "drifted")
    assert [warning["code"] for warning in found["warnings"]] == [
        "value_drift",
        "score_drift",
        "band_drift",
        "rule_drift",
    ]
    assert "weight: median 2,800 in training, 4,200 now" in found["warnings"][0]["message"]
    assert [(hour["rows"], hour["drifted_features"]) for hour in found["history"]] == [(5000, []), (300, ["weight"])]
    now = eventually(lambda: (now := gauges(service, name))["drifted", None] and now)
    assert now["drift_psi", "weight"] == found["latest"]["features"][0]["psi"]
    assert now["drift_alarm", "weight"] == now["drift_alarm", f"review of {policy}"] == 1


def test_a_version_without_figures_is_checked_once_it_has_a_table(each_service):
    service, name = each_service, new_name()
    fitted = fit(service, rows=claims(600, seed=0))
    document = ok(service.client.get(f"/models/{fitted['ref']}/export?format=json"))
    del document["training"]["reference"]
    ok(service.client.post(f"/models/{name}/import", content=json.dumps(document)), 201)
    ok(send_predict(service, name, claims(500, seed=1)))
    assert (drift(service, name)["status"], drift(service, name)["warnings"][0]["code"]) == ("not_checked",) * 2
    assert ("drifted", None) not in eventually(
        lambda: (now := gauges(service, name)).get(("drift_not_checked", None)) and now
    )

    def set_reference(rows, **fields):
        dataset = ok(service.client.post("/datasets", json={"rows": rows}), 201)["id"]
        return service.client.put(f"/models/{name}/drift/reference", json={"dataset": dataset} | fields)

    assert "no column 'weight'" in problem(set_reference([{"amount": 1}] * 50), 422)["detail"]
    assert "needs 20" in problem(set_reference(claims(5, seed=0)), 422)["detail"]
    assert "`weight`" in problem(set_reference(claims(50, seed=0), weight="w"), 422)["detail"]
    problem(service.client.put(f"/models/{name}/drift/reference", json={"dataset": "none"}), 404)
    given = ok(set_reference(claims(600, seed=0)))
    assert ((found := drift(service, name))["status"], found["reference"]) == ("stable", given)
    ok(service.client.delete(f"/datasets/{ok(set_reference(claims(600, seed=0, factor=2)))['dataset']}"), 204)
    assert drift(service, name)["features"][0]["change"] == "median 5,600 in training, 2,800 now"
    assert eventually(lambda: gauges(service, name).get(("drifted", None)))
    ok(service.client.delete(f"/models/{name}/drift/reference"), 204)
    problem(service.client.delete(f"/models/{name}/drift/reference"), 404)
    assert drift(service, name)["status"] == "not_checked"
    actions = [event["action"] for event in ok(service.client.get(f"/audit?subject={name}"))["events"]]
    assert actions[:3] == ["reference_removed", "reference_set", "reference_set"]


def test_the_latest_rows_are_those_that_came_last_whichever_process_saves_first(database_url):
    with closing(Database(database_url)) as database:
        database.migrate()
        database.write_now(add_version)
        first, second = (Monitor(Settings(), database, ServiceMetrics(), None, None, bool) for _ in range(2))
        start = store.start_of_hour(1)
        for monitor, seconds, rows in [(first, 2, 500), (second, 1, 5000), (second, 0, 7), *[(first, 3, 40)] * 4]:
            monitor.add_counts("m@1", Cohort((start + timedelta(seconds=seconds)).timestamp(), Counter(rows=rows)))
            asyncio.run(monitor.save_counts())
        assert [cohort.rows for cohort in database.read_now(store.latest, "id", start)] == [5000, 500, 120, 40]
