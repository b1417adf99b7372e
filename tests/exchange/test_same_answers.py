"""Exports give the served answers: for every learner, and for random models made of every part."""

import random
from dataclasses import fields, replace
from functools import cache

import numpy as np
import pytest

from plaintree.learners.registry import LEARNERS
from plaintree.model.document import from_json, to_json
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import SELECTION_LOSS, Model
from plaintree.model.node import CategoricalSplit, MissingSplit, Node, NumericSplit, ObliqueSplit, Term, build_tree
from plaintree.table.schema import Column, Schema, Target
from tests.exchange.runners import assert_same, edge_rows
from tests.learners.test_contract import CASES, NEW, fit_case
from tests.model.handmade import handmade_model
from tests.model.test_page import example, example_rows

AWKWARD = ("O'Hare", 'say "hi"', "back\\", "\\'; DROP TABLE data; --", "two\nlines", "/* _rule", '"""', "%s ?", "é😀")
COLUMNS = (
    Column(name="_rule", type="number"),
    Column(name='a "b"\n-- c\\', type="number"),
    Column(name="true", type="number"),
    Column(name="O'Hare", type="category", levels=tuple(sorted(AWKWARD))),
    Column(name="prediction", type="category", levels=("007", "7", "MW", "mW")),
    Column(name="größe " * 12, type="ordinal", levels=("S", "M", "L")),
    Column(name="select", type="boolean"),
    Column(name="at", type="datetime", parts=("hour", "weekday", "month", "date"), time_zone="Europe/Oslo"),
)
TARGETS = [
    Target(kind="numbers", names=("y",)),
    Target(kind="numbers", names=("y", "Y", "it's")),
    Target(kind="classes", names=("y",), classes=(tuple(sorted(AWKWARD)),)),
    Target(kind="classes", names=("y",), classes=((False, True),)),
    Target(kind="classes", names=("y",), classes=((-1, 2.5, 10),)),
    Target(kind="flags", names=("late", "lost"), classes=(("no", "yes"), (0, 1))),
]
COMBINES = ["alone", "sum", "median", "minimum", "maximum", "selection"]


class RandomModel:
    def __init__(self, target, combine, seed):
        self.rng = rng = random.Random(seed)
        self.schema, self.width = Schema(columns=COLUMNS, target=target), target.n_outputs
        link = rng.choice(["normalize", "softmax"]) if target.kind == "classes" else "identity"
        self.formulas = (link == "softmax" or target.kind == "numbers") and combine != "selection" and seed % 2
        count = 1 if combine == "alone" else rng.choice([3, 4])
        trees = [build_tree(self.node(4, spreads=seed % 3 == index % 3)) for index in range(count)]
        costs = np.array([[rng.randrange(3) for _ in range(self.width)] for _ in range(self.width)], float)
        weights = [1.0] if count == 1 else [rng.random() / count for _ in trees]
        model = Model(self.schema, trees, weights, "sum" if count == 1 else combine, link)
        model = replace(model, costs=costs) if target.kind == "classes" and rng.random() < 0.5 else model
        self.model = from_json(to_json(model))

    def pick(self, *kinds):
        return self.rng.choice([(i, of) for i, of in enumerate(self.schema.features) if of.kind in kinds])

    def cut(self, feature):
        low, high = {"whole": (0, 23), "date": (19720, 20090), "ordinal": (0, 2)}.get(feature.kind, (-9, 9))
        return round(self.rng.uniform(low, high), self.rng.choice([0, 1, 17]))

    def term(self, width, whole):
        rng, (index, feature) = self.rng, self.pick("number", "number", "whole", "date", "ordinal", "category")
        coefficients = [rng.uniform(-2, 2) for _ in range(width)]
        low, high = sorted([self.cut(feature), self.cut(feature)])
        limits = {"low": low, "high": high, "missing": rng.random()}
        limits = limits if whole else dict(rng.sample(sorted(limits.items()), rng.randrange(4)))
        labels = rng.sample(range(len(feature.levels)), rng.randrange(2)) if feature.levels else ()
        return Term(index, coefficients, labels, **limits)

    def test(self, branches):
        rng, kind = self.rng, self.rng.choice("tttglp") if branches == 2 else "g"
        if kind == "g":
            index, feature = self.pick("category", "ordinal")
            codes = rng.sample(range(len(feature.levels)), len(feature.levels) - rng.randrange(2))
            return CategoricalSplit(index, {code: rng.randrange(branches) for code in codes})
        if kind == "l":
            plain = [Term(index, [rng.uniform(-2, 2)]) for index in range(3)]
            return ObliqueSplit(rng.choice([plain, [self.term(1, whole=False) for _ in range(3)]]), rng.uniform(-3, 3))
        index, feature = self.pick("number", "whole", "date", "ordinal", *["category"][: kind == "p"])
        return MissingSplit(index) if kind == "p" else NumericSplit(index, self.cut(feature), rng.random() < 0.3)

    def node(self, depth, spreads):
        rng = self.rng
        node = Node(np.array([rng.randrange(5) / 4 for _ in range(self.width)]), 5, rng.uniform(1, 9))
        node.statistics[SELECTION_LOSS] = rng.random()
        node.terms = [self.term(self.width, whole=True) for _ in range(rng.randrange(3) * self.formulas)]
        if depth == 4 or (depth and rng.random() < 0.7):
            node.children = [self.node(depth - 1, spreads) for _ in range(rng.choice([2, 2, 2, 4]))]
            node.children[-1].weight *= rng.random() < 0.9
            node.tests = [self.test(len(node.children)) for _ in range(rng.choice([1, 1, 3]))]
            node.missing = FRACTIONAL if spreads and rng.random() < 0.7 else rng.randrange(len(node.children))
        return node


@pytest.mark.parametrize("combine", COMBINES)
@pytest.mark.parametrize("target", TARGETS, ids=lambda target: f"{target.n_outputs} {target.kind}")
def test_random_models(runner, target, combine):
    for seed in range(6) if combine == "alone" else [TARGETS.index(target) + COMBINES.index(combine)]:
        model = RandomModel(target, combine, seed).model
        assert_same(runner, model, edge_rows(model, 60, seed))


def test_the_handmade_model(runner):
    assert_same(runner, model := handmade_model(), edge_rows(model))


@pytest.mark.parametrize("combine", ["points", "sum", "product"])
def test_a_page_with_every_kind_of_line(runner, combine):
    model, _ = example(combine)
    assert_same(runner, model, [*example_rows(), *edge_rows(model, 60)])


@pytest.mark.parametrize("n_trees", [1, 2])
def test_plain_trees_are_held_within_bounds(runner, n_trees):
    leaves = [Node(np.array([value]), 1, 1) for value in (-5.0, 5.0)]
    tree = build_tree(Node(np.zeros(1), 2, 2, [NumericSplit(0, 0)], children=leaves))
    model = Model(Schema.numeric(["x"], TARGETS[0]), [tree] * n_trees, [1.0] * n_trees, bounds=np.array([[-1.0, 7]]))
    assert [row[0] for row in runner.run(model, [{"x": -1}, {"x": 1}])] == [-1, min(5 * n_trees, 7)]


fitted = cache(fit_case)


@pytest.mark.parametrize("case", [case for case, (*_, able) in CASES.items() if able])
def test_every_learner(runner, case):
    assert_same(runner, model := fitted(case), [*NEW[:40], *edge_rows(model, 80)])


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_every_learner_with_costs(runner, algorithm):
    model = costly(algorithm)
    assert_same(runner, model, edge_rows(model, 80))


@cache
def costly(algorithm):
    return fit_case(f"{algorithm}, two classes", costs={"yes": {"no": 4}, "no": {"yes": 1}})


def test_no_part_of_a_model_is_overlooked():
    """A new field must be exported, refused, or listed here as having no bearing on predictions."""
    exported = {"schema", "trees", "tree_weights", "combine", "link", "bounds", "costs"}
    descriptive = {
        "is_page",
        "monotone",
        "joins",
        "algorithm",
        "params",
        "details",
        "metrics",
        "warnings",
        "assessment",
        "training",
        "from_format_1",
        "edits",
        "held_out",
    }
    on_request = {"uncertainty"}
    assert {field.name for field in fields(Model)} == exported | descriptive | on_request
