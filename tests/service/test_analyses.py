import csv
import io

import pytest

from tests.assess.support import claims
from tests.conftest import eventually
from tests.service.support import as_csv, fit, fit_process, new_name, ok, problem, send_predict, table

QUICK = {"kind": "stability", "resamples": 10}
BANDS = [{"name": "allow"}, {"name": "review", "min_score": 0.2}]


def analyse(service, ref, **fields):
    return service.client.post(f"/models/{ref}/analyses", json=QUICK | fields)


def reaches(service, analysis, status):
    def look():
        fetched = ok(service.client.get(f"/analyses/{analysis['id']}"))
        return fetched["status"] == status and fetched

    return eventually(look)


def test_a_report_and_an_evaluation_have_one_form(service):
    version = fit(service, rows=claims(400, 0), top_k=20)
    path, fresh = f"/models/{version['ref']}", claims(100, 1)
    stored = ok(service.client.get(f"{path}/report"))
    assert stored["metrics"]["precision_at_k"]["value"] == version["metrics"]["precision_at_k"]
    dataset = ok(service.client.post("/datasets", json={"rows": fresh}), 201)["id"]
    fetched = ok(service.client.post(f"{path}/evaluate", json={"rows": fresh}))
    assert (fetched.keys(), fetched["rows"], fetched["positive"]) == (stored.keys(), 100, "fraud")
    assert ok(service.client.post(f"{path}/evaluate", json={"dataset": dataset})) == fetched
    assert ok(service.client.post(f"{path}/evaluate/file", files={"file": as_csv(fresh)})) == fetched
    assert "no column" in problem(service.client.post(f"{path}/evaluate", json={"rows": [{"x": 1}]}), 422)["detail"]


def test_analyses_are_stored_with_the_version_and_go_with_it(each_service):
    client, ref = each_service.client, fit(each_service, rows=table(n=100))["ref"]
    first = ok(analyse(each_service, ref, kind="reliability"), 201)
    second = ok(
        analyse(each_service, ref, kind="comparison", resamples=None, candidates=[], yardsticks=["linear"]), 201
    )
    assert (first["reliability"]["verdict"], first["stability"]["verdict"]) == ("reliable", "stable")
    assert [entry["name"] for entry in second["comparison"]["contenders"]] == ["cart", "linear"]
    assert ok(client.get(f"/models/{ref}/analyses"))["analyses"] == [second, first]
    problem(client.post(f"/analyses/{first['id']}/cancel"), 409)
    ok(client.delete(f"/analyses/{first['id']}"), 204)
    ok(client.delete(f"/models/{ref}"), 204)
    for analysis in (first["id"], second["id"], "%00"):
        problem(client.get(f"/analyses/{analysis}"), 404)


def test_an_analysis_that_cannot_run_is_refused_before_it_is_queued(service):
    version = fit(service, target="x")
    assert "stability" in problem(analyse(service, version["ref"], kind="reliability"), 422)["detail"]
    ok(service.client.delete(f"/datasets/{version['dataset']}"), 204)
    assert "deleted" in problem(analyse(service, version["ref"]), 409)["detail"]
    assert ok(service.client.get(f"/models/{version['ref']}/analyses"))["total"] == 0


@pytest.mark.system
def test_an_analysis_can_be_cancelled_outlives_the_service_and_leaves_its_model_alone(start_service, database_url):
    service = start_service(database_url, lease_seconds=1)
    version = fit(service)
    frozen = fit_process(service)
    frozen.suspend()
    kept, dropped = (ok(analyse(service, version["ref"], wait=0), 202) for _ in range(2))
    reaches(service, kept, "running")
    problem(service.client.post(f"/models/{version['ref']}/cancel"), 409)
    problem(service.client.delete(f"/datasets/{version['dataset']}"), 409)
    assert ok(service.client.get("/models"))["models"] == [version]
    assert ok(service.client.post(f"/analyses/{dropped['id']}/cancel"))["status"] == "cancelled"
    service.kill()
    frozen.kill()
    again = start_service(database_url)
    assert reaches(again, kept, "ready")["stability"]["resamples"] == 10
    assert reaches(again, dropped, "cancelled")["stability"] is None


def test_a_policy_has_versions_of_its_own(each_service):
    client, name, ref = each_service.client, new_name(), fit(each_service, rows=claims(1000, 0))["ref"]
    for bands in (BANDS, [BANDS[0], {"name": "block", "min_score": 0.2}]):
        ok(client.post("/policies", json={"name": name, "bands": bands}), 201)
    for policy, version, decision in ((name, 2, "block"), (f"{name}@1", 1, "review")):
        answer = ok(send_predict(each_service, ref, [{"x": 0.99, "noise": 0}], policy=policy))
        assert (answer["policy"], answer["predictions"][0]["decision"]) == (f"{name}@{version}", decision)
    assert [entry["version"] for entry in ok(client.get("/policies", params={"name": name}))["policies"]] == [2, 1]
    bands = ok(client.get(f"/policies/{name}/preview", params={"model": ref}))["bands"]
    assert sum(band["share"] for band in bands) == pytest.approx(1)
    problem(send_predict(each_service, ref, policy=f"{name}@3"), 404)
    problem(send_predict(each_service, ref, policy=name, interval=0.8), 422)


def test_a_row_gets_one_decision_alone_in_a_batch_and_in_a_file(service):
    rows, name = claims(1000, 0), new_name()
    ref = fit(service, rows=rows)["ref"]
    ok(service.client.post("/policies", json={"name": name, "bands": BANDS}), 201)
    batch = ok(send_predict(service, ref, rows, policy=name))["predictions"]
    assert ok(send_predict(service, ref, rows[:20], policy=name))["predictions"] == batch[:20]
    form = {"model": ref, "options": f'{{"policy": "{name}"}}'}
    scored = service.client.post("/predict/file", data=form, files={"file": as_csv(rows)})
    assert scored.headers["Plaintree-Policy"] == f"{name}@1"
    assert [(row["decision"], row["reason_code_1"]) for row in csv.DictReader(io.StringIO(scored.text))] == [
        (answer["decision"], answer["reason_codes"][0]["code"] if answer["reason_codes"] else "") for answer in batch
    ]


def test_the_log_keeps_a_decision_with_the_policy_that_made_it(service):
    client, name = service.client, fit(service, rows=claims(1000, 0))["name"]
    ok(client.post("/policies", json={"name": name, "bands": BANDS}), 201)
    ok(client.put(f"/models/{name}/log", json={}))
    [served] = ok(send_predict(service, name, [{"x": 0.99, "noise": 0}], policy=name))["predictions"]
    ok(client.post("/policies", json={"name": name, "bands": [BANDS[0], {"name": "block", "min_score": 0}]}), 201)
    [logged] = eventually(lambda: ok(client.get(f"/models/{name}/predictions"))["rows"])
    assert (logged["answer"]["decision"], logged["answer"]["policy"]) == (served["decision"], f"{name}@1")
