"""Pictures over HTTP."""

from hashlib import sha256
from xml.etree import ElementTree

from tests.pictures.support import nodes, texts
from tests.service.support import fit, ok, problem, table

ROWS = [row | {"z": i % 7} for i, row in enumerate(table())]


def picture(response):
    assert (response.status_code, response.headers["content-type"]) == (200, "image/svg+xml"), response.text
    return ElementTree.fromstring(response.content)


def test_a_version_lists_and_draws_its_pictures(service):
    version = fit(service, rows=ROWS)
    base = f"/models/{version['name']}"
    listing = ok(service.client.get(f"{base}/pictures"))
    assert listing["features"] == ["x", "z"]
    response = service.client.get(f"{base}/pictures/tree", params={"depth": 1})
    assert "≤ 20" in texts(picture(response))
    assert response.headers["Plaintree-Model"] == version["ref"]
    assert "y by z and x" in texts(picture(service.client.get(f"{base}/pictures/regions", params={"x": "z"})))
    path = picture(service.client.post(f"{base}/path", json={"row": {"x": 30}}))
    assert [node for node, group in nodes(path).items() if "opacity" in group.attrib] == [1]


def test_bad_requests_for_pictures_name_their_cause(service):
    base = f"/models/{fit(service, rows=ROWS)['ref']}"
    for path, cause in {
        "sunburst": "`picture`",
        "tree?deep=1": "no such field",
        "tree?depth=-1": "`depth`",
        "importance?depth=1": "no option depth",
        "regions?x=nothing": "no feature",
        "regions?x=z&y=z": "same feature",
        "split": "two features",
    }.items():
        assert cause in problem(service.client.get(f"{base}/pictures/{path}"), 422)["detail"]
    problem(service.client.get("/models/no-such-model/pictures/tree"), 404)


def test_a_deleted_table_takes_its_rows_out_of_the_pictures(service):
    dataset = ok(service.client.post("/datasets", json={"rows": ROWS}), 201)["id"]
    base = f"/models/{fit(service, dataset=dataset)['ref']}/pictures"
    ok(service.client.delete(f"/datasets/{dataset}"), 204)
    assert "regions" not in [picture["name"] for picture in ok(service.client.get(base))["pictures"]]
    assert "training rows" in problem(service.client.get(f"{base}/regions"), 422)["detail"]
    assert "40 rows" in texts(picture(service.client.get(f"{base}/tree")))


def test_the_card_names_the_version_and_the_document_that_it_describes(service):
    ref = fit(service, rows=ROWS)["ref"]
    card = service.client.get(f"/models/{ref}/card")
    assert (card.status_code, card.headers["content-type"]) == (200, "text/html; charset=utf-8")
    assert f"<h1>{ref}</h1>" in card.text
    assert sha256(service.client.get(f"/models/{ref}/export").content).hexdigest() in card.text
