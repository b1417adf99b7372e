import json

from plaintree.client import Client
from tests.assess.test_segments import POLICY, applicants
from tests.conftest import eventually
from tests.service.support import as_csv, fit, new_name, ok, problem


def test_the_report_and_an_evaluation_are_broken_down_under_a_policy(service):
    client, rows = service.client, applicants(600, 0)
    version = fit(service, rows=rows, features=["debt", "district"], protected=["sex"], validation={"folds": 2})
    policy = ok(client.post("/policies", json={"name": new_name(), **POLICY}), 201)["ref"]
    path, options = f"/models/{version['ref']}", {"by": ["region"], "policy": policy}
    (stored,) = ok(client.get(f"{path}/report"))["breakdowns"]
    region, sex = ok(client.get(f"{path}/report", params=options))["breakdowns"]
    assert [segment | {"bands": []} for segment in sex["segments"]] == stored["segments"]
    assert [band["name"] for band in region["segments"][0]["bands"]] == ["allow", "review", "block"]
    known = [row for row in rows if row["age"]]
    form = {"options": json.dumps(options)}
    from_file = ok(client.post(f"{path}/evaluate/file", files={"file": as_csv(known)}, data=form))
    assert from_file["breakdowns"] == ok(client.post(f"{path}/evaluate", json={"rows": known, **options}))["breakdowns"]
    assert "Did you mean 'region'" in problem(client.get(f"{path}/report?by=regoin"), 422)["detail"]
    problem(client.post(f"{path}/evaluate", json={"rows": rows, "policy": "no-such-policy"}), 404)
    imported = ok(client.post(f"/models/{new_name()}/import", content=client.get(f"{path}/export").content), 201)
    assert ok(client.get(f"/models/{imported['ref']}/report"))["breakdowns"] == [stored]
    assert "/evaluate" in problem(client.get(f"/models/{imported['ref']}/report?by=region"), 409)["detail"]


def test_live_metrics_are_broken_down_by_logged_and_by_joined_columns(each_service):
    rows = [row | {"id": at} for at, row in enumerate(applicants(500, 1))]
    model = fit(each_service, rows=applicants(600, 0), features=["debt", "district"], protected=["sex"])["name"]
    with Client(each_service.url, key="") as client:
        policy = client.create_policy(new_name(), POLICY["bands"])
        client.set_log(model, id_field="id")
        client.predict(model, rows[:400], policy=policy)
        client.predict(model, rows[400:])
        client.post_outcomes(model, {row["id"]: row["y"] for row in rows})
        eventually(lambda: client.live_metrics(model).rows == 500)
        options = {"by": ["debt", "region"], "policy": policy}
        joined = [{"id": f"{row['id']}.0", "region": row["region"], "sex": row["sex"]} for row in rows[::-1]]
        table = client.create_dataset(joined)
        found = client.live_metrics(model, dataset=table, **options)
        expected = client.evaluate(model, rows[:400], **options)
        assert [own["tables"] for own in found.breakdowns] == [own["tables"] for own in expected.breakdowns]
        assert "other_policy" in [warning.code for warning in found.warnings]
        assert "Predictions by sex, which is protected" in str(found)
    assert "`dataset`" in problem(each_service.client.get(f"/models/{model}/live-metrics?by=region"), 422)["detail"]
