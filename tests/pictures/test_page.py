import numpy as np
import pytest
from bs4 import BeautifulSoup

from plaintree.explain.card import model_card
from plaintree.explain.page import list_page
from plaintree.explain.pictures.gallery import Gallery
from plaintree.fitted import FittedModel
from plaintree.model.model import Model
from plaintree.model.node import Node, build_tree
from plaintree.model.page import Group, Line, Page, Subject, page_model
from plaintree.table.dataset import Dataset
from plaintree.table.schema import Column, Schema
from tests.explain.test_page import loans
from tests.model.test_page import TARGETS, encoded_rows, example
from tests.pictures.support import SVG, drawn, gallery_of, texts
from tests.support import records


def gallery_with_rows(combine):
    model, x = example(combine)[0], encoded_rows()
    return Gallery(model, lambda: Dataset(model.schema, x, np.arange(len(x))[:, None] % 3.0, np.ones(len(x))))


def charts(picture):
    return [group for group in picture.iter(f"{SVG}g") if "data-line" in group.attrib]


@pytest.mark.parametrize("combine", ["sum", "product"])
def test_each_line_is_a_chart_with_the_pages_own_amounts(combine):
    gallery = gallery_with_rows(combine)
    for chart, line in zip(charts(drawn(gallery, "page")), list_page(gallery.model).lines, strict=True):
        assert {line.feature, *(entry.amounts[0].replace("-", "−") for entry in line.entries)} <= set(texts(chart))


def test_a_long_name_is_wrapped_and_not_cut():
    name, x = "the amount of this payment over the card's usual amount", np.arange(200.0)
    gallery = gallery_of(records(**{name: x, "y": 3 * x}), "y", algorithm="auto", validation={"folds": 0})
    assert name in " ".join(texts(charts(drawn(gallery, "page"))[0]))
    assert name in " ".join(texts(drawn(gallery, "importance")))


@pytest.mark.parametrize("count", [11, 12])
def test_the_picture_says_if_a_line_has_more_amounts_than_its_chart_shows(count):
    column = Column(name="port", type="category", levels=tuple(f"p{code:02}" for code in range(count)))
    rules = Model(Schema(columns=(column,), target=TARGETS["sum"][0]), [build_tree(Node(np.zeros(1), count, count))])
    groups = [Group((code,), np.array([code + 1.0])) for code in range(count)]
    page = Page("sum", np.zeros((1, 1)), [Line(Subject(0), np.empty(0), np.empty((0, 1)), groups, np.zeros(1), 1)])
    shown = texts(drawn(Gallery(page_model(rules, page, np.arange(count)[:, None] + 0.0, np.ones(count))), "page"))
    assert (f"+{count}" in shown) == (count == 11)
    assert any("left out of this picture" in text for text in shown) == (count == 12)


def test_the_charts_have_one_scale():
    def height(chart, amount):
        return float(next(text for text in chart.iter(f"{SVG}text") if text.text == amount).get("y"))

    ratio, member, branch, *_ = charts(drawn(Gallery(loans()), "page"))
    per_point = (height(member, "0") - height(member, "+48")) / 48
    assert height(branch, "0") - height(ratio, "+16") == pytest.approx(16 * per_point, abs=0.05)


@pytest.mark.parametrize("combine", TARGETS)
def test_every_listed_picture_of_a_page_is_drawn(combine):
    gallery = gallery_with_rows(combine)
    drawable = {info.name for info in gallery.listing().pictures if texts(drawn(gallery, info.name))}
    assert {"page", "tree", "regions", "importance", "dependence"} <= drawable


@pytest.mark.parametrize(("limit", "is_cut"), [(1, True), (2, False)])
def test_the_card_says_if_it_leaves_out_rules_of_a_page(monkeypatch, limit, is_cut):
    monkeypatch.setattr("plaintree.explain.card.MAX_RULES", limit)
    card = BeautifulSoup(model_card(Gallery(loans()), "loans"), "html.parser")
    assert len(card.select(".rules > tr")) == limit
    assert (f"These are the first {limit} of 2 rules." in card.text) == is_cut


def test_the_page_is_the_default_picture_and_stands_on_the_card():
    assert FittedModel(loans()).picture().title == "The chance that status is bad"
    assert FittedModel(loans()).picture(rule=1).title == "The tree for status"
    card = BeautifulSoup(model_card(Gallery(loans()), "loans"), "html.parser")
    assert len(card.select("[data-line]")) == 5
    rows = [[cell.get_text() for cell in row.select("th, td")] for row in card.select(".lines > tr")]
    assert rows[0] == ["amount / price", "0.3 or less:\xa0-38 1 or more:\xa0+16 ", "-3", ""]
