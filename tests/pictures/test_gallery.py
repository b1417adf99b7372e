"""Every picture that a model lists can be drawn, is inert, and keeps users' text as text."""

from dataclasses import replace
from xml.etree import ElementTree

import pandas as pd
import pytest
from bs4 import BeautifulSoup

from plaintree.errors import InputError
from plaintree.estimators import PlaintreeClassifier
from plaintree.explain.card import model_card
from plaintree.explain.pictures.gallery import Gallery
from plaintree.explain.pictures.text import shorten, width_of, wrap
from plaintree.explain.rules import list_rules
from tests.pictures.support import (
    LONG,
    MATHS,
    OUTCOME,
    SCRIPT,
    SVG,
    awkward_rows,
    drawn,
    gallery_of,
    mixed_gallery,
    texts,
)
from tests.support import mixed_rows

SHAPES = {f"{SVG}{tag}" for tag in ["svg", "g", "defs", "path", "rect", "use", "text", "title", "clipPath", "image"]}


def names(gallery):
    return [picture.name for picture in gallery.listing().pictures]


@pytest.fixture(scope="module")
def awkward():
    return gallery_of(awkward_rows(), OUTCOME)


def test_users_text_stays_text_and_nothing_in_a_picture_can_run_or_fetch(awkward):
    pictures = {name: drawn(awkward, name) for name in names(awkward)}
    assert {
        "tree",
        "regions",
        "importance",
        "dependence",
        "pruning",
        "roc",
        "precision_recall",
        "calibration",
    } <= pictures.keys()
    for element in (element for picture in pictures.values() for element in picture.iter()):
        assert element.tag in SHAPES
        assert not any(name == "style" or name.startswith("on") for name in element.attrib)
        assert element.get("href", "#").startswith(("#", "data:image/png"))
    assert {SCRIPT, MATHS} <= set(texts(pictures["importance"]))
    assert {"<i>$late$</i>", "_$1 to $2"} <= set(texts(drawn(awkward, "regions", x=SCRIPT, y=MATHS)))
    assert LONG in [title.text for title in pictures["importance"].iter(f"{SVG}title")]


@pytest.mark.parametrize(
    ("target", "fields", "expected"),
    [
        ("grade", {}, {"tree", "roc"}),
        ("score", {"algorithm": "forest", "params": {"n_trees": 3}}, {"regions", "predictions", "residuals"}),
        (["score", "spend"], {}, {"tree", "residuals"}),
        (["late", "large"], {}, {"tree", "calibration"}),
    ],
)
def test_all_listed_pictures_are_drawn(target, fields, expected):
    gallery = mixed_gallery(target, **fields)
    assert expected <= {name for name in names(gallery) if texts(drawn(gallery, name))}


def test_the_same_model_gives_the_same_bytes(awkward):
    assert awkward.draw("regions").svg == awkward.draw("regions").svg


def test_a_picture_that_a_model_lacks_is_not_listed_and_says_what_it_needs(awkward):
    imported = Gallery(replace(awkward.model, details={"pruning": "anything"}))
    for name, need in (("regions", "training rows"), ("pruning", "pruned"), ("residuals", "numeric target")):
        assert name not in names(imported)
        with pytest.raises(InputError, match=need):
            imported.draw(name)


@pytest.mark.parametrize("text", [LONG, "x" * 500, "港" * 80, "nul\x00 and\nnewline \ud800" * 9])
def test_text_is_fitted_to_its_width(text):
    lines = [shorten(text, 120), *wrap(text, 120, 3)]
    assert len(lines) == 4
    assert all(0 < width_of(line) <= 120 and line.isprintable() for line in lines)


def test_a_notebook_shows_an_estimator_and_its_pictures(tmp_path):
    frame = pd.DataFrame(mixed_rows(200, seed=0, gaps=0))
    X, y = frame[["amount", "age", "port"]], frame["late"]
    estimator = PlaintreeClassifier("cart", max_depth=2)
    assert "image/svg+xml" not in estimator._repr_mimebundle_()
    assert "200 rows" in texts(ElementTree.fromstring(estimator.fit(X, y)._repr_mimebundle_()["image/svg+xml"]))
    picture = estimator.picture("regions", X, y, x="age")
    picture.save(tmp_path / "regions.svg")
    assert (tmp_path / "regions.svg").read_text(encoding="utf-8") == picture._repr_svg_()
    assert {"age", "yes", "no"} <= set(texts(ElementTree.fromstring(picture.svg)))
    assert sum(marker.tag == f"{SVG}use" for marker in ElementTree.fromstring(picture.svg).iter()) >= 200


def test_the_card_holds_every_rule_as_text_and_fetches_nothing(awkward):
    card = BeautifulSoup(model_card(awkward, SCRIPT, {"Owner": OUTCOME}), "html.parser")
    assert not card.select("script, img, link, a, i, [src]")
    assert card.h1.text == SCRIPT
    assert all(rule.text in card.text for rule in list_rules(awkward.model).rules)
    assert f"{awkward.model.metrics.auc:.3g}" in card.find(string="AUC").find_parent("tr").text
    assert card.select("svg [data-rule]")
