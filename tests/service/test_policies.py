import csv
import io
import json

import pytest

from plaintree.client import Client
from tests.assess.support import claims
from tests.conftest import eventually
from tests.service.support import as_csv, fit, new_name, ok, problem, send_predict

BANDS = [{"name": "allow"}, {"name": "review", "min_score": 0.3}, {"name": "block", "min_score": 0.9}]
STOLEN = [f"card-{number:024}" for number in range(100_000)]
ROWS = [{"x": 0.01, "card": STOLEN[-1].upper()}, {"x": 0.99, "card": "mine"}, {"x": 0.01, "card": "mine"}]
DECIDED = [("block", "stolen", "C1"), ("review", None, "x"), ("allow", None, None)]


@pytest.fixture(scope="module")
def name(service):
    """Of a model, and of a policy with a list that is larger than most routes take."""
    name = fit(service, rows=claims(1000, 0), features=["x"])["name"]
    rule = {"name": "stolen", "when": [{"field": "card", "one_of": STOLEN}], "then": "block", "code": "C1"}
    policy = {"name": name, "bands": BANDS, "overrides": [rule], "wording": {"C1": "=Call your bank."}}
    ok(service.client.post("/policies", json=policy), 201)
    return name


def decided(answers):
    return [
        (a["decision"], a["override"], a["reason_codes"][0]["code"] if a["reason_codes"] else None) for a in answers
    ]


def test_a_long_list_decides_alone_in_a_batch_and_in_a_file(service, name):
    assert decided(ok(send_predict(service, name, ROWS, policy=name))["predictions"]) == DECIDED
    assert decided(ok(send_predict(service, name, ROWS * 200, policy=name))["predictions"]) == DECIDED * 200
    form = {"model": name, "options": json.dumps({"policy": name})}
    scored = service.client.post("/predict/file", data=form, files={"file": as_csv(ROWS)})
    rows = list(csv.DictReader(io.StringIO(scored.text)))
    assert [(row["decision"], row["override"] or None, row["reason_code_1"] or None) for row in rows] == DECIDED
    assert rows[0]["reason_message_1"] == "'=Call your bank."
    assert problem(send_predict(service, name, [{"x": 0.5}], policy=name), 422)["errors"][0]["field"] == "card"


def test_tensors_get_the_decision(service, name):
    inputs = [
        {"name": field, "shape": [3], "datatype": datatype, "data": [row[field] for row in ROWS]}
        for field, datatype in (("x", "FP64"), ("card", "BYTES"))
    ]
    request, path = {"inputs": inputs, "parameters": {"policy": name}}, f"/v2/models/{name}/infer"
    answer = ok(service.client.post(path, json=request))
    data = {tensor["name"]: [cell or None for cell in tensor["data"]] for tensor in answer["outputs"]}
    assert list(zip(data["decision"], data["override"], data["reason_code_1"], strict=True)) == DECIDED
    assert (data["score"], answer["parameters"]) == (data["probability_fraud"], {"policy": f"{name}@1"})
    problem(service.client.post(path, json=request | {"inputs": inputs[:1]}), 422)
    problem(service.client.post(path, json={"inputs": inputs, "outputs": [{"name": "decision"}]}), 422)


def test_the_log_names_the_override_and_keeps_the_field_that_it_read(service, name):
    ok(service.client.put(f"/models/{name}/log", json={}))
    ok(send_predict(service, name, [ROWS[0] | {"note": "private"}], policy=name))
    [logged] = eventually(lambda: ok(service.client.get(f"/models/{name}/predictions"))["rows"])
    assert (logged["answer"]["override"], logged["inputs"]) == ("stolen", ROWS[0])


def test_the_client_lists_previews_and_exports_it(service, name):
    with Client(service.url) as client:
        assert [version.policy for version in client.policies(name)] == [None]
        assert client.policy(name).policy["overrides"][0]["when"][0]["one_of"] == STOLEN
        held_out = client.preview_policy(name, name)
        assert (held_out.in_sample, "without_overrides" in [w.code for w in held_out.warnings]) == (False, True)
        table = client.create_dataset(
            [row | {"y": y} for row, y in zip(ROWS, ["fraud", "fraud", "honest"], strict=True)]
        )
        on_table = client.preview_policy(name, name, dataset=table)
        assert [(band.rows, band.recall) for band in on_table.bands] == [(1, 0), (1, 0.5), (1, 0.5)]
        assert "stolen      1         1      100.0%" in str(on_table)
        exec(client.export(name, "python", policy=name), module := {})
        assert decided(map(module["predict"], ROWS)) == DECIDED
    problem(service.client.get(f"/models/{name}/export", params={"policy": name}), 422)


def test_a_policy_is_previewed_as_it_would_be_once_stored(service, name):
    with Client(service.url) as client:
        fields, table, stored = client.policy(name).policy, client.create_dataset(ROWS), len(client.policies())
        for rows in ({}, {"dataset": table}):
            expected = client.preview_policy(name, name, **rows).json
            assert client.preview_policy(fields, name, **rows).json == expected | {"policy": None}
        assert len(client.policies()) == stored
    falling = {"bands": [BANDS[0], BANDS[2], BANDS[1]]}
    refusal = problem(service.client.post("/policies/preview", json={"model": name, "policy": falling}), 422)
    assert "must rise" in refusal["detail"]


def test_a_preview_on_the_training_table_says_so(service, name):
    ref = ok(service.client.post("/policies", json={"name": new_name(), "bands": BANDS}), 201)["ref"]
    query = {"model": name, "dataset": ok(service.client.get(f"/models/{name}"))["dataset"]}
    assert ok(service.client.get(f"/policies/{ref}/preview", params=query))["in_sample"]


def test_a_retired_version_decides_nothing_but_can_be_read(each_service):
    model, name = fit(each_service, rows=claims(300, 0), features=["x"])["ref"], new_name()

    def deciding(policy):
        response = send_predict(each_service, model, policy=policy)
        return response.json().get("policy", response.status_code)

    with Client(each_service.url) as client:
        refs = [client.create_policy(name, BANDS).ref for _ in range(3)]
        assert list(map(deciding, [name, *refs])) == [refs[2], *refs]
        client.retire_policy(refs[2])
        assert list(map(deciding, [name, *refs])) == [refs[1], *refs[:2], 409]
        assert [version.ref for version in client.policies(name)] == refs[1::-1]
        client.retire_policy(name)
        client.retire_policy(name)
        assert list(map(deciding, [name, *refs])) == [409] * 4
        assert all(client.policy(ref).retired_at for ref in refs)
        assert (len(client.policies(name)), len(client.policies(name, retired=True))) == (0, 3)
        assert deciding(client.create_policy(name, BANDS).name) == f"{name}@4"
    events = ok(each_service.client.get("/audit", params={"subject": name, "action": "policy_retired"}))["events"]
    assert [event["details"]["versions"] for event in events] == [[1, 2], [3]]
    problem(each_service.client.post(f"/policies/{name}@9/retire"), 404)
