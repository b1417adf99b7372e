import json

from tests.assess.test_segments import POLICY, applicants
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
