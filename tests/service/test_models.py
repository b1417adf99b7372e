"""Fitting, naming, reading and deleting models, on both databases."""

import json
from concurrent.futures import ThreadPoolExecutor

from plaintree.explain.page import list_page
from plaintree.model.document import to_json
from tests.explain.test_page import LOANS, loans
from tests.service.support import as_csv, fit, label, new_name, ok, problem, reaches, send_fit, send_predict, table


def test_a_fit_answers_with_its_version(each_service):
    version = fit(each_service, name := new_name())
    assert version["ref"] == f"{name}@1"
    assert (version["status"], version["aliases"], version["task"]) == ("ready", ["live"], "classification")
    assert version["columns"] == [{"name": "x", "type": "number"}]
    assert version["size"] == {"trees": 1, "leaves": 2, "depth": 1, "terms": 1}
    assert version["metrics"]["auc"] > 0.9
    assert version["progress"] == {"fraction": 1, "stage": "ready"}
    for ref in (name, f"{name}@1", f"{name}@live"):
        assert ok(each_service.client.get(f"/models/{ref}")) == version
    assert len(ok(each_service.client.get(f"/models/{name}/rules"))["rules"]) == 2
    assert ok(each_service.client.get(f"/models/{name}/tree"))["nodes"][0]["features"] == ["x"]
    assert len(ok(each_service.client.get(f"/models/{name}/importance"))["importance"]) == 1


def test_a_single_tree_has_a_page_and_an_ensemble_says_why_not(service):
    ok(service.client.post(f"/models/{(name := new_name())}/import", content=to_json(loans())), 201)
    assert ok(service.client.get(f"/models/{name}/page")) == list_page(loans()).model_dump(mode="json")
    assert ok(service.client.get(f"/models/{name}"))["size"]["lines"] == 5
    assert ok(send_predict(service, name, LOANS[1:2], explain=True))["predictions"][0]["sum"]["total"] == [-58]
    forest = fit(service, algorithm="forest", params={"n_trees": 2})["ref"]
    assert "combines 2 trees" in problem(service.client.get(f"/models/{forest}/page"), 422)["detail"]


def test_a_fit_that_is_not_waited_for_says_where_to_look(service):
    response = send_fit(service, wait=0, validation={"folds": 0})
    assert response.headers["location"] == f"/models/{ok(response, 202)['ref']}"
    assert reaches(service, response.json()["ref"], "ready")["metrics"] == {}


def test_a_table_that_cannot_be_fitted_makes_no_version(each_service):
    name, stored = new_name(), ok(each_service.client.get("/datasets"))["total"]
    assert "nope" in problem(send_fit(each_service, name, target="nope"), 422)["detail"]
    assert "max_dept" in problem(send_fit(each_service, name, params={"max_dept": 2}), 422)["detail"]
    problem(send_fit(each_service, name, dataset="0" * 32), 404)
    assert ok(each_service.client.get("/datasets"))["total"] == stored
    assert fit(each_service, name)["version"] == 1


def test_simultaneous_fits_get_distinct_versions_and_one_is_live(each_service):
    name = new_name()
    with ThreadPoolExecutor(6) as threads:
        versions = list(threads.map(lambda _: fit(each_service, name), range(6)))
    assert sorted((v["version"], v["aliases"]) for v in versions) == [(1, ["live"]), *((n, []) for n in range(2, 7))]


def test_promotion_and_rollback_are_served_at_once_and_remembered(each_service):
    client, name = each_service.client, new_name()
    fit(each_service, name)
    fit(each_service, name, rows=table("c", "d"))
    assert label(each_service, name) == "a"
    fit(each_service, name, rows=table("b", "a"), promote=True)
    assert label(each_service, name) == "b"
    assert ok(client.put(f"/models/{name}/aliases/live", json={"version": 2}))["ref"] == f"{name}@2"
    assert label(each_service, name) == "c"
    problem(client.put(f"/models/{name}/aliases/live", json={"version": 9}), 404)
    history = ok(client.get(f"/models/{name}/aliases/live/history"))["history"]
    moves = [(change["previous"], change["version"], change["cause"]) for change in history]
    assert moves == [(3, 2, "request"), (1, 3, "promote"), (None, 1, "first_ready")]

    ok(client.put(f"/models/{name}/aliases/old", json={"version": 1}))
    assert label(each_service, f"{name}@old") == "a"
    assert [a["alias"] for a in ok(client.get(f"/models/{name}/aliases"))["aliases"]] == ["live", "old"]
    ok(client.delete(f"/models/{name}/aliases/old"), 204)
    problem(send_predict(each_service, f"{name}@old"), 404)


def test_deleting_spares_an_aliased_version_and_never_frees_a_number(each_service):
    client, name = each_service.client, new_name()
    fit(each_service, name), fit(each_service, name)
    assert label(each_service, f"{name}@2") == label(each_service, name) == "a"
    assert "live" in problem(client.delete(f"/models/{name}@1"), 409)["detail"]
    for ref in (f"{name}@2", name):
        ok(client.delete(f"/models/{ref}"), 204)
        problem(send_predict(each_service, ref), 404)
    assert fit(each_service, name, rows=table("c", "d"))["version"] == 3
    assert label(each_service, name) == "c"


def test_an_inline_table_goes_with_its_last_version_and_an_uploaded_one_stays(each_service):
    client = each_service.client
    first = fit(each_service)
    second = fit(each_service, dataset=first["dataset"])
    for version, status in ((first, 200), (second, 404)):
        ok(client.delete(f"/models/{version['ref']}"), 204)
        assert client.get(f"/datasets/{first['dataset']}").status_code == status

    uploaded = ok(client.post("/datasets", json={"rows": table()}), 201)["id"]
    ok(client.delete(f"/models/{fit(each_service, dataset=uploaded)['ref']}"), 204)
    kept = fit(each_service, dataset=uploaded)["ref"]
    ok(client.delete(f"/datasets/{uploaded}"), 204)
    assert ok(client.get(f"/models/{kept}"))["dataset"] is None
    assert label(each_service, kept) == "a"


def test_an_upload_is_previewed_and_listed(each_service):
    client = each_service.client
    dataset = ok(client.post("/datasets/file", files={"file": ("t.csv", as_csv(table()))}), 201)
    assert (dataset["name"], dataset["n_rows"], len(dataset["preview"])) == ("t.csv", 40, 20)
    assert [(c["name"], c["type"]) for c in dataset["columns"]] == [("x", "number"), ("y", "category")]
    assert ok(client.get(f"/datasets/{dataset['id']}")) == dataset
    assert [d["id"] for d in ok(client.get("/datasets", params={"limit": 1}))["datasets"]] == [dataset["id"]]


def test_versions_are_paged_and_filtered(each_service):
    name = new_name()
    for _ in range(3):
        fit(each_service, name)
    page = ok(each_service.client.get("/models", params={"name": name, "limit": 2, "offset": 1}))
    assert (page["total"], [version["version"] for version in page["models"]]) == (3, [2, 1])
    assert ok(each_service.client.get("/models", params={"name": name, "status": "failed"}))["total"] == 0


def test_an_export_is_imported_as_the_same_model(each_service):
    original, name = fit(each_service), new_name()
    document = each_service.client.get(f"/models/{original['ref']}/export", params={"format": "json"}).content
    copy = ok(each_service.client.post(f"/models/{name}/import", content=document), 201)
    assert (copy["aliases"], copy["size"], copy["metrics"]) == (["live"], original["size"], original["metrics"])
    answers = [ok(send_predict(each_service, ref, table()))["predictions"] for ref in (original["ref"], name)]
    assert answers[0] == answers[1]
    problem(each_service.client.post(f"/models/{name}/import", content=document[:-9]), 422)


def test_a_file_gives_the_model_of_its_records(service):
    options = {"algorithm": "cart", "params": {"max_depth": 2}}
    form = {"name": (name := new_name()), "target": "y", "options": json.dumps(options)}
    ok(service.client.post("/fit/file", data=form, files={"file": as_csv(table())}), 201)
    rules = [ok(service.client.get(f"/models/{ref}/rules")) for ref in (name, fit(service, **options)["ref"])]
    assert rules[0] == rules[1]


def test_the_algorithms_come_with_their_settings(service):
    algorithms = {entry["name"]: entry for entry in ok(service.client.get("/algorithms"))["algorithms"]}
    assert "max_depth" in algorithms["cart"]["settings"]["properties"]
    assert sum(entry["default"] for entry in algorithms.values()) == 1


def test_a_model_is_deleted_whole_and_its_neighbours_stay(each_service):
    client, other = each_service.client, fit(each_service)["name"]
    first = fit(each_service)
    name = fit(each_service, first["name"])["name"]
    ok(client.put(f"/models/{name}/aliases/shadow", json={"version": 2}))
    ok(client.put(f"/models/{name}/log", json={}))
    assert label(each_service, name) == "a"
    ok(client.delete(f"/models/{name}/versions"), 204)
    problem(send_predict(each_service, name), 404)
    problem(client.get(f"/datasets/{first['dataset']}"), 404)
    problem(client.delete(f"/models/{name}/versions"), 404)
    assert label(each_service, other) == "a"
    again = fit(each_service, name)
    assert (again["version"], again["aliases"]) == (3, ["live"])
    problem(client.get(f"/models/{name}/log"), 404)
