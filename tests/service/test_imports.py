"""Other libraries' models through the service, the client and the command."""

import json
import pickle

import numpy as np
import pytest

from plaintree import Client
from tests.cli.support import run
from tests.importing.support import PORTS, as_codes, as_records, classes, matrix, ships, train_lightgbm, train_xgboost
from tests.service.support import new_name, ok, problem, send_predict

FRAME, SCORE = ships(900)
LATE = classes(SCORE)
NEW = FRAME[600:].assign(late=np.array(["no", "yes"])[LATE[600:]])
ROWS = as_records(NEW)


@pytest.fixture(scope="module")
def booster():
    return train_lightgbm(FRAME[:600], LATE[:600], objective="binary")


def send_import(service, content, name=None, **query):
    return service.client.post(f"/models/{name or new_name()}/import", params=query, content=content)


def chances(service, ref, label):
    return [answer["probabilities"][label] for answer in ok(send_predict(service, ref, ROWS))["predictions"]]


def test_both_formats_give_the_originals_numbers(each_service, booster):
    version = ok(send_import(each_service, booster.model_to_string(), format="lightgbm"), 201)
    assert (version["algorithm"], version["target"], version["aliases"]) == ("lightgbm", "target", ["live"])
    assert chances(each_service, version["ref"], "1") == pytest.approx(booster.predict(FRAME[600:]), rel=1e-12)
    other = train_xgboost(matrix(FRAME, LATE), objective="binary:logistic")
    named = {"format": "xgboost", "labels": ["no", "yes"], "target": "late"}
    ref = ok(send_import(each_service, bytes(other.save_raw("json")), **named), 201)["ref"]
    assert chances(each_service, ref, "yes") == pytest.approx(other.predict(matrix(FRAME[600:])), abs=1e-6)
    assert ok(each_service.client.post(f"/models/{ref}/evaluate", json={"rows": ROWS}))["metrics"]["auc"]["value"] > 0.9


def test_what_cannot_be_imported_makes_no_version(service, booster):
    name, text = new_name(), booster.model_to_string()
    for content, query, words in [
        (pickle.dumps(booster), {"format": "lightgbm"}, "pickle"),
        (text[: len(text) // 2], {"format": "lightgbm"}, "ends before its last tree"),
        (text, {"format": "xgboost"}, "this file's is lightgbm"),
        (text, {"format": "catboost"}, "format"),
        (text, {"label": "yes"}, "no such field"),
        (text, {"labels": "no,yes"}, "has 2 classes"),
        (text, {"labels": ["null", "1"]}, "labels.0"),
        (text, {"categories": "port"}, "JSON object"),
    ]:
        assert words in problem(send_import(service, content, name, **query), 422)["detail"]
    problem(send_import(service, text, name, dataset="0" * 32), 404)
    problem(service.client.get(f"/models/{name}"), 404)


def test_a_table_gives_it_metrics_and_capacities(service, booster):
    with Client(service.url) as client:
        bands = [{"name": "pass"}, {"name": "review", "capacity": 0.1}]
        policy, named = client.create_policy(new_name(), bands), {"target": "late", "labels": ["no", "yes"]}
        bare = client.push(booster.model_to_string(), name=new_name(), **named)
        assert (
            "how the scores are distributed"
            in problem(send_predict(service, bare.ref, ROWS, policy=policy.ref), 422)["detail"]
        )
        version = client.push(booster, name=new_name(), dataset=client.create_dataset(NEW), **named)
        assert version.metrics.auc == client.evaluate(bare, NEW).metrics["auc"].value
        decisions = [answer["decision"] for answer in client.predict(version, ROWS, policy=policy)]
        assert 20 <= decisions.count("review") <= 30


def test_the_command_names_labels_and_codes(service, tmp_path):
    codes = as_codes(FRAME)
    (booster := train_lightgbm(codes, LATE, categorical=["port"], objective="binary")).save_model(tmp_path / "m.txt")
    (tmp_path / "options.json").write_text(json.dumps({"categories": {"port": PORTS}}))
    name = new_name()
    command = (
        f'plaintree import m.txt --name {name} --target late --label false --label true --options "$(cat options.json)"'
    )
    assert "lightgbm, classification of late" in run(command, tmp_path, PLAINTREE_URL=service.url).stdout
    answers = ok(send_predict(service, name, as_records(codes.assign(port=FRAME.port))))["predictions"]
    assert [answer["prediction"] for answer in answers] == (booster.predict(codes) > 0.5).tolist()
    assert {type(answer["prediction"]) for answer in answers} == {bool}


def test_a_fit_is_compared_with_the_live_import(each_service, booster, tmp_path):
    table, name = FRAME.assign(late=np.array(["no", "yes"])[LATE]), new_name()
    with Client(each_service.url) as client:
        client.push(booster, name=name, target="late", labels=["no", "yes"])
        tree = client.fit(table[:600], name=name, target="late", algorithm="cart", params={"max_leaves": 3})
        answer = ok(each_service.client.post(f"/models/{tree.ref}/compare", json={"rows": ROWS}))
        assert (answer["verdict"], answer["rows"], answer["against"]["name"]) == ("worse", 300, f"{name}@1")
        whole = client.compare(tree, name, client.create_dataset(table))
        assert (whole.conclusion, whole.model.training_rows) == (answer["conclusion"], "left_out")
    NEW.to_csv(tmp_path / "new.csv", index=False)
    command = f"plaintree compare new.csv --model {tree.ref} --against {name}"
    assert answer["conclusion"] in " ".join(run(command, tmp_path, PLAINTREE_URL=each_service.url).stdout.split())
    assert (
        "Both are" in problem(each_service.client.post(f"/models/{name}/compare", json={"rows": ROWS}), 422)["detail"]
    )
    assert (
        "/compare"
        in problem(each_service.client.post(f"/models/{name}/analyses", json={"kind": "comparison"}), 409)["detail"]
    )
