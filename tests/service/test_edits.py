import pytest

from plaintree.client import Client
from tests.service.support import fit, new_name, ok, problem
from tests.test_editing import NEW, ROWS

SET = [{"action": "set", "rule": 1, "amount": 0.01}]
RUIN = [{"action": "set", "rule": 1, "amount": 1}]


@pytest.fixture
def parent(service):
    return fit(service, rows=ROWS, target="bad", features=["x", "twin"], validation={"folds": 3})


def test_an_edit_is_a_version_that_records_its_origin_and_waits_to_be_promoted(service, parent):
    with Client(service.url, key="") as client:
        version = client.edit(parent["ref"], SET, note="Too high.", idempotency_key=(key := new_name()))
        assert client.edit(parent["ref"], SET, note="Too high.", idempotency_key=key).ref == version.ref
        assert (version.parent, version.aliases, version.edit["edits"][0]["amount"]) == (parent["ref"], [], 0.01)
        assert version.edits[0].endswith("to 1%.")
        assert [rule["after"] for rule in version.changes.rules] == [["1%"]]
        assert version.metrics.brier != parent["metrics"]["brier"]
        assert client.report(version, by="job").breakdowns
        assert client.edit(version, {"action": "drop", "rule": 2}).edits[:2] == version.edits
        ruined = client.edit(parent["ref"], RUIN, promote=True)
        assert (ruined.aliases, "worse" in str(ruined.warnings)) == ([], True)
        client.promote(version)
        retrained = client.retrain(version, NEW[:1200], promote=True)
        assert (retrained.edits, retrained.aliases) == ([], [])
        assert "edits_not_repeated" in [warning.code for warning in retrained.warnings]
    problem(service.client.post(f"/models/{version.ref}/analyses", json={"kind": "stability"}), 409)
    events = ok(service.client.get("/audit", params={"subject": parent["name"], "action": "edit_submitted"}))
    assert events["total"] == 3


def test_a_bad_edit_makes_no_version(service, parent):
    answer = problem(
        service.client.post(f"/models/{parent['ref']}/edit", json={"edits": [SET[0] | {"rule": 999}]}), 422
    )
    assert (answer["errors"][0]["field"], answer.get("ref")) == ("edits.0", None)
    assert ok(service.client.get("/models", params={"name": parent["name"]}))["total"] == 1


def test_an_imported_version_is_measured_on_a_stored_table(each_service):
    service, parent = each_service, fit(each_service, rows=ROWS, target="bad", features=["x", "twin"])
    client = service.client
    document = client.get(f"/models/{parent['ref']}/export").content
    path = f"/models/{ok(client.post(f'/models/{new_name()}/import', content=document), 201)['ref']}/edit"
    assert "`dataset`" in problem(client.post(path, json={"edits": SET}), 409)["detail"]
    assert "flatter" in problem(client.post(path, json={"edits": SET, "dataset": parent["dataset"]}), 422)["detail"]
    dataset = ok(client.post("/datasets", json={"rows": NEW[:500]}), 201)["id"]
    version = ok(client.post(path, json={"edits": SET, "dataset": dataset}), 201)
    report = ok(client.post(f"/models/{version['ref']}/evaluate", json={"dataset": dataset}))
    assert (version["dataset"], version["metrics"]["auc"]) == (None, report["metrics"]["auc"]["value"])
    assert version["changes"]["new_rows"]["rows"] == 500


def test_training_rows_are_refused_in_any_table_and_after_any_edit(service, parent):
    def edit(ref, rows):
        dataset = ok(service.client.post("/datasets", json={"rows": rows}), 201)["id"]
        return service.client.post(f"/models/{ref}/edit", json={"edits": SET, "dataset": dataset})

    for ref in (parent["ref"], ok(edit(parent["ref"], NEW[:300]), 201)["ref"]):
        assert "would flatter it" in problem(edit(ref, ROWS[:100] + NEW[:300]), 422)["detail"]


def test_a_version_that_was_edited_on_another_table_is_still_known_by_its_training_table(service, parent):
    client, name = service.client, parent["name"]
    dataset = ok(client.post("/datasets", json={"rows": NEW[:300]}), 201)["id"]
    ref = ok(client.post(f"/models/{name}/edit", json={"edits": SET, "dataset": dataset}), 201)["ref"]
    other, mixed = fit(service, rows=NEW[:600], target="bad", features=["x", "twin"]), ROWS[:200] + NEW[600:900]

    compared = ok(client.post(f"/models/{ref}/compare", params={"against": other["ref"]}, json={"rows": mixed}))
    assert compared["model"]["training_rows"] == "left_out"
    retrained = [ok(client.post(f"/models/{own}/retrain", json={"rows": mixed}), 201) for own in (ref, parent["ref"])]
    paired, as_parent = (version["changes"]["new_rows"] for version in retrained)
    assert (paired["rows"], paired["certainly_new"]) == (as_parent["rows"], True)
    policy = {"bands": [{"name": "allow"}, {"name": "review", "min_score": 0.5}]}
    preview = ok(client.post("/policies/preview", json={"model": ref, "policy": policy, "dataset": parent["dataset"]}))
    assert preview["in_sample"]
    assert parent["dataset"] in client.get(f"/models/{ref}/card").text
    ok(client.get(f"/models/{ref}/dependence", params={"feature": "x"}))
    assert "edits" in problem(client.post(f"/models/{ref}/analyses", json={"kind": "stability"}), 409)["detail"]
