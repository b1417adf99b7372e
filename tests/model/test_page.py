import numpy as np
import pytest

from plaintree.model import document
from plaintree.model.layout import DIFFERENCE, PRODUCT, RATIO
from plaintree.model.model import Model
from plaintree.model.node import Node, NumericSplit, build_tree
from plaintree.model.page import Group, Line, Page, Subject, as_scores, page_model, read_page, shown
from plaintree.table.schema import Column, Schema, Target

COLUMNS = (
    Column(name="amount", type="number"),
    Column(name="price", type="number"),
    Column(name="job", type="category", levels=("fixed", "free", "part")),
    Column(name="months", type="number", special=(-9, -8)),
)
TARGETS = {
    "points": (Target(kind="classes", names=("y",), classes=(("a", "b", "c"),)), "softmax"),
    "sum": (Target(kind="numbers", names=("y",)), "identity"),
    "product": (Target(kind="numbers", names=("y",)), "exp"),
}


def encoded_rows(count=300):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.integers(top, size=count) for top in (100, 8, 3, 60, 3)]).astype(np.float64)
    x[rng.random(x.shape) < 0.1] = np.nan
    x[x[:, 4] != 2, 3] = np.nan
    x[np.isnan(x[:, 3]) & (x[:, 4] == 2), 4] = np.nan
    return x


def example_rows():
    """The encoded rows as records."""

    def record(amount, price, job, months, code):
        cells = {"amount": amount, "price": price, "months": COLUMNS[3].special[int(code)] if code < 2 else months}
        return {name: None if np.isnan(cell) else cell for name, cell in cells.items()} | {
            "job": None if np.isnan(job) else COLUMNS[2].levels[int(job)]
        }

    return [record(*row) for row in encoded_rows().tolist()]


def example(combine):
    """A model with every kind of line, and the page that it was made from."""
    target, link = TARGETS[combine]

    def scores(*amounts):
        amounts = np.array(amounts, np.float64)[:, None]
        if combine == "points":
            amounts = np.hstack([0 * amounts, amounts, np.round(-amounts / 3)])
        return as_scores(combine, 1 + amounts / 100 if combine == "product" else amounts)

    def groups(*pairs):
        return [Group(codes, scores(amount)[0]) for codes, amount in pairs]

    lines = [
        Line(Subject(0), np.array([0, 20, 50, 80.0]), scores(-23, 5, 5, 40), [], scores(7)[0], 6),
        Line(Subject(2), np.empty(0), scores(0)[:0], groups(((0, 2), 0), ((1,), 39)), scores(8)[0], 5),
        Line(Subject(3), np.array([0, 50.0]), scores(-10, 12), groups(((0,), 30), ((1,), -5)), scores(2)[0], 4),
        Line(Subject(0, RATIO, 1), np.array([5, 30.0]), scores(-38, 16), [], scores(-3)[0], 3),
        Line(Subject(0, DIFFERENCE, 1), np.array([0, 90.0]), scores(0, 16), [], scores(0)[0], 2),
        Line(Subject(0, PRODUCT, 1), np.array([10, 400.0]), scores(11, -4), [], scores(1)[0], 1),
    ]
    page, x = Page(combine, scores(0, -22, 36), lines), encoded_rows()
    leaves = [Node(np.zeros(target.n_outputs), 150, 150) for _ in range(2)]
    tree = build_tree(Node(np.zeros(target.n_outputs), 300, 300, [NumericSplit(1, 3)], children=leaves))
    bounds = {"sum": np.array([[-60, 110.0]]), "product": np.array([[0.5, 2.5]])}.get(combine)
    rules = Model(Schema(columns=COLUMNS, target=target), [tree], link=link, bounds=bounds)
    return page_model(rules, page, x, np.ones(len(x))), page


@pytest.mark.parametrize("combine", TARGETS)
def test_the_model_answers_as_its_page_does(combine):
    (model, page), x = example(combine), encoded_rows()
    totals = page.starts[np.where(x[:, 1] > 3, 2, 1)] + sum(line.scores(model.schema, x) for line in page.lines)
    expected = totals if combine == "sum" else np.exp(totals)
    expected = (
        expected / expected.sum(axis=1, keepdims=True) if combine == "points" else expected.clip(*model.bounds[0])
    )
    np.testing.assert_allclose(model.outputs(x), expected, atol=1e-12)


@pytest.mark.parametrize("combine", TARGETS)
def test_a_stored_page_reads_back_with_its_own_amounts(combine):
    model, page = example(combine)

    def printed(page):
        return shown(combine, page.starts).tolist(), [
            (
                line.subject,
                line.knots.tolist(),
                shown(combine, np.vstack([line.amounts, line.missing, *(own for _, own in line.groups)])).tolist(),
                [codes for codes, _ in line.groups],
            )
            for line in page.lines
        ]

    assert printed(read_page(document.from_json(document.to_json(model)))) == printed(page)
    assert model.size.terms == 10
