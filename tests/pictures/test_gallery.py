"""Every picture that a model lists can be drawn, is inert, and keeps users' text as text."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from plaintree.errors import InputError
from plaintree.estimators import PlaintreeClassifier
from plaintree.explain.card import model_card
from plaintree.explain.pictures.gallery import Gallery
from plaintree.explain.pictures.style import MUTED, shorten, width_of, wrap
from plaintree.explain.rules import list_nodes, list_rules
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
from tests.support import mixed_rows, records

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


def test_an_oblique_split_is_drawn_in_its_plane_with_the_rows_that_reach_it():
    a, b = np.random.default_rng(0).random((2, 300)).round(3)
    gallery = gallery_of(
        records(a=a, b=b, y=(a + b > 1) + 2.5 * (a - b > 0.3)), "y", algorithm="tors", task="regression"
    )
    listed = list_nodes(gallery.model).nodes[gallery.listing().oblique_nodes[-1]]
    picture = drawn(gallery, "split", node=listed.id)
    assert {"a", "b"} <= set(texts(picture))
    assert picture.find(f"{SVG}title").text in listed.branches[0].text
    assert sum(dot.get("stroke") == MUTED for dot in picture.iter(f"{SVG}use")) == listed.support


RISING = np.arange(24)
ODD_TABLES = {
    "constant and empty features": records(a=RISING, b=np.ones(24), c=[1.5] + [None] * 23, y=RISING // 12 * 1.5),
    "huge and tiny numbers": records(a=RISING * 1e140, b=1 + RISING * 1e-15, y=RISING // 12 * 1e-30 + 1e-31),
    "dates": records(a=[f"2024-03-{day + 1:02} {day:02}:00" for day in RISING], y=np.where(RISING > 11, "p", "q")),
    "a class seen once": records(a=RISING, b=RISING % 2 > 0, y=["p"] * 11 + ["q"] * 12 + ["r"]),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ODD_TABLES)
@pytest.mark.system
def test_odd_tables_are_drawn_without_a_warning(name):
    rows = ODD_TABLES[name]
    gallery = gallery_of(rows, "y", features=list(rows[0])[:-1], params={"cp": 0})
    pictures = [drawn(gallery, picture) for picture in names(gallery)]
    pictures += [
        drawn(gallery, kind, x=x) for x in gallery.listing().features[1:] for kind in ("regions", "dependence")
    ]
    assert all(texts(picture) and not {"nan", "inf"} & set(texts(picture)) for picture in pictures)


@pytest.mark.parametrize("name", ["tree", "predictions"])
def test_a_scale_in_a_tiny_unit_is_not_all_zeros(name):
    x = np.linspace(-1, 1, 200)
    shown = texts(drawn(gallery_of(records(x=x, y=x * 2e-15), "y"), name))
    assert {"0", "2e−15"} <= set(shown)
