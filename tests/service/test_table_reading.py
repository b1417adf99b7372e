"""A stored table is read as a fit with the same settings reads it."""

import numpy as np

from tests.service.support import as_csv, fit, ok, problem, send_fit


def stored(service, rows):
    return ok(service.client.post("/datasets/file", files={"file": ("t.csv", as_csv(rows))}), 201)


def reading(service, dataset, **settings):
    answer = ok(service.client.post(f"/datasets/{dataset['id']}/reading", json=settings))
    return answer | {"columns": {column["name"]: column for column in answer["columns"]}}


def coded_rows():
    """Only the target shows that `q` names things: neighbouring values have unlike outcomes."""
    rng = np.random.default_rng(0)
    codes = rng.choice(np.arange(3001, 9000), 40, replace=False)
    risky = set(codes[:12])
    return [{"q": code, "y": "bad" if code in risky else "good"} for code in rng.choice(codes, 800)]


def test_the_types_and_classes_are_those_of_the_fit(each_service):
    dataset = stored(each_service, coded_rows())
    assert reading(each_service, dataset)["columns"]["q"]["type"] == "number"
    read, version = reading(each_service, dataset, target="y"), fit(each_service, dataset=dataset["id"])
    assert read["columns"]["q"]["type"] == version["columns"][0]["type"] == "category"
    assert len(read["columns"]["q"]["labels"]) == 40
    assert [read[key] for key in ("task", "classes", "positive")] == ["classification", ["bad", "good"], "bad"]
    assert (version["classes"], version["positive"]) == (read["classes"], read["positive"])


def test_a_target_that_cannot_be_read_leaves_the_columns_under_their_settings(service):
    rows = [{"day": f"0{1 + i % 9}/07/2024", "debt": -999 if i % 10 == 0 else i, "y": i % 4} for i in range(60)]
    dataset = stored(service, rows)
    read = reading(service, dataset, target="y")
    assert read["target_error"]["detail"] == problem(send_fit(service, dataset=dataset["id"]), 422)["detail"]
    assert "date_order" in read["columns"]["day"]["unreadable"]
    assert read["columns"]["debt"]["possible_codes"] == [-999]
    read = reading(service, dataset, target="y", columns={"day": {"date_order": "dmy"}, "debt": {"special": []}})
    assert (read["columns"]["day"]["unreadable"], read["columns"]["debt"]["possible_codes"]) == (None, [])
    problem(service.client.post("/datasets/none/reading", json={}), 404)


def test_a_refused_row_has_its_line_of_the_file(service):
    dataset = stored(service, [{"x": "soon" if i in (3, 9) else i, "y": i % 2} for i in range(60)])
    refusal = problem(send_fit(service, dataset=dataset["id"], columns={"x": {"type": "number"}}), 422)
    assert [(fault["row"], fault["line"]) for fault in refusal["errors"]] == [(3, 5), (9, 11)]
