"""Every picture that a model lists can be drawn, is inert, and keeps users' text as text."""

import base64
from dataclasses import replace
from io import BytesIO
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib.image import imread

from plaintree.assess.comparison import Comparison, Contender
from plaintree.assess.stability import Stability
from plaintree.errors import InputError, Notice
from plaintree.estimators import PlaintreeClassifier
from plaintree.explain.card import model_card
from plaintree.explain.pictures.gallery import Gallery
from plaintree.explain.pictures.style import INK, LOW_TO_HIGH, shorten, width_of, wrap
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
    nodes,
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


@pytest.mark.parametrize("name", ["predictions", "residuals"])
def test_of_several_numbers_the_chosen_one_is_drawn(name):
    gallery = mixed_gallery(["score", "spend"])
    assert drawn(gallery, name, target="spend").find(f"{SVG}title").text.endswith(" spend")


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


def test_the_card_leads_with_its_table_and_every_bad_verdict(awkward):
    notices = [Notice(code=code, message=f"About {code}.") for code in ("identifier", "thin_rules", "leakage")]
    unstable = Stability.model_construct(verdict="unstable", message="Much of it is chance.")
    rivals = [Contender.model_construct(name=verdict, verdict=verdict) for verdict in ("worse", "better")]
    gallery, comparison = (
        Gallery(replace(awkward.model, warnings=notices)),
        Comparison.model_construct(contenders=rivals),
    )
    card = BeautifulSoup(model_card(gallery, "ships", {}, "calls.csv", unstable, comparison), "html.parser")
    lead = [" ".join(paragraph.text.split()) for paragraph in card.h2.find_all_previous("p")][::-1]
    assert lead[1].endswith("Fitted on 400 rows of calls.csv.")
    assert lead[2].startswith("It beats guessing")
    assert lead[3:] == [
        "Serious warning. About leakage.",
        "Serious warning. Its single predictions are unstable. Much of it is chance.",
        "Serious warning. Other methods did clearly better on the same rows: better.",
        "Warning. About thin_rules.",
    ]
    assert "About identifier." in card.text


def background(picture):
    """The regions' pixels, as (up, across, colour)."""
    encoded = next(picture.iter(f"{SVG}image")).get("href").partition(",")[2]
    return imread(BytesIO(base64.b64decode(encoded)))[:, :, :3]


def test_the_cards_notes_leave_out_the_settings_that_would_change_them():
    rows = records(**{"ticket id": [f"t{i}" for i in range(60)]}, x=np.arange(60) % 2, y=["a", "b"] * 30)
    notes = [note.get_text() for note in BeautifulSoup(model_card(gallery_of(rows, "y"), "m"), "html.parser")("li")]
    assert "'ticket id' is left out: it looks like an identifier, with 60 distinct values in 60 rows." in notes


def test_a_regressions_regions_have_the_colours_of_their_bar():
    a, b = np.random.default_rng(0).random((2, 200))
    pixels = background(drawn(gallery_of(records(a=a, b=b, y=20.5 + 14 * (a > 0.5)), "y"), "regions", x="a", y="b"))
    assert pixels[5, [5, -5]] == pytest.approx(LOW_TO_HIGH([0.0, 1.0])[:, :3], abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_a_region_has_the_class_that_all_the_rows_give_it(seed):
    a, b = np.random.default_rng(seed).random((2, 1000))
    is_second = np.random.default_rng(seed).permutation(1000) < 510
    rows = records(a=a, b=b, c=is_second, y=np.where(a < 0.3, "r", np.where(is_second, "q", "p")))
    pixels = background(drawn(gallery_of(rows, "y", validation={"folds": 0}), "regions", x="a", y="b"))
    red, _, blue = pixels[5, -5]
    assert red > blue + 0.1  # q is orange, and p blue


def test_a_region_that_the_sample_cannot_call_is_white(monkeypatch):
    monkeypatch.setattr("plaintree.explain.pictures.feature_plots._MAX_CELLS", 1)
    a, b = np.random.default_rng(0).random((2, 1000))
    rows = records(a=a, b=b, c=b > 0.5, d=np.arange(1000) % 2, y=np.where(a < 0.3, "r", ["p", "q"] * 500))
    picture = drawn(gallery_of(rows, "y", validation={"folds": 0}), "regions", x="a", y="b")
    assert [(pixel == 1).all() for pixel in background(picture)[5, [5, -5]]] == [False, True]
    assert "close to call" in " ".join(texts(picture))


def test_rare_frauds_at_large_amounts_show_in_the_dependence_and_among_the_dots():
    amount = np.random.default_rng(0).uniform(0, 100, 5000).round(2)
    amount[:25] = np.linspace(115, 125, 25)
    gallery = gallery_of(records(amount=amount, hour=np.arange(5000) % 24, fraud=amount > 110), "fraud")
    assert "100%" in texts(drawn(gallery, "dependence", x="amount"))
    groups = drawn(gallery, "regions", x="amount", y="hour").iter(f"{SVG}g")
    assert 25 in [len(group.findall(f"{SVG}use")) for group in groups]


def test_a_picture_keeps_within_a_width_and_a_tree_keeps_its_rules(awkward):
    assert {drawn(awkward, name, width=280).get("width") for name in ("tree", "importance", "roc")} == {"280"}
    wide, narrow = nodes(drawn(awkward)), nodes(drawn(awkward, width=280))
    assert {node: group.attrib for node, group in narrow.items()} == {
        node: group.attrib for node, group in wide.items()
    }


def test_an_oblique_split_is_drawn_in_its_plane_with_the_rows_that_reach_it():
    a, b = np.random.default_rng(0).random((2, 300)).round(3)
    gallery = gallery_of(
        records(a=a, b=b, y=(a + b > 1) + 2.5 * (a - b > 0.3)), "y", algorithm="tors", task="regression"
    )
    listed = list_nodes(gallery.model).nodes[gallery.listing().oblique_nodes[-1]]
    picture = drawn(gallery, "split", node=listed.id)
    assert {"a", "b"} <= set(texts(picture))
    assert picture.find(f"{SVG}title").text in listed.branches[0].text
    assert sum(dot.get("stroke") == INK for dot in picture.iter(f"{SVG}use")) == listed.support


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
