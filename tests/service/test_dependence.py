"""Partial dependence over HTTP."""

from tests.service.support import fit, new_name, ok, problem, table


def test_dependence_uses_the_training_table_or_a_named_one(service):
    version, copy = fit(service), new_name()
    answer = service.client.get(f"/models/{version['name']}/dependence", params={"feature": "x", "points": 2})
    assert answer.headers["Plaintree-Model"] == version["ref"]
    assert ok(answer)["outputs"] == ["a", "b"]
    assert [point["means"] for point in ok(answer)["points"]] == [[1, 0], [0, 1]]

    document = service.client.get(f"/models/{version['ref']}/export").content
    ok(service.client.post(f"/models/{copy}/import", content=document), 201)
    path, stored = f"/models/{copy}/dependence", ok(service.client.post("/datasets", json={"rows": table()}), 201)
    assert "`dataset`" in problem(service.client.get(path, params={"feature": "x"}), 409)["detail"]
    assert ok(service.client.get(path, params={"feature": "x", "points": 2, "dataset": stored["id"]})) == ok(answer)
    problem(service.client.get(path, params={"feature": "x", "dataset": "none"}), 404)
    problem(service.client.get(path, params={"feature": "y", "dataset": stored["id"]}), 422)
