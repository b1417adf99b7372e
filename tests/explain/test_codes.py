"""Rules and reasons of a number with special codes."""

import numpy as np
import pytest

from plaintree.explain.rules import list_rules
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import Model
from plaintree.model.node import CategoricalSplit, MissingSplit, Node, NumericSplit, build_tree
from plaintree.table.schema import Column, Schema, Target
from tests.support import answers

SCHEMA = Schema(
    columns=(Column(name="months", type="number", special=(-9, 99)),), target=Target(kind="numbers", names=("y",))
)
IS_MINUS_9 = CategoricalSplit(1, {0: 0, 1: 1, 2: 1})


def split(test, missing, second=None):
    leaf = Node(np.zeros(1), 10, 10)
    return Node(np.zeros(1), 20, 20, [test], children=[leaf, second or Node(np.ones(1), 10, 10)], missing=missing)


@pytest.mark.parametrize(
    ("root", "rules", "reasons"),
    [
        (
            split(NumericSplit(0, 30), 1),
            ["months <= 30 (not -9)", "(months > 30 or months is -9 or 99)"],
            ["months is -9", "months is 99", "months <= 30", "months is missing"],
        ),
        (
            split(MissingSplit(0), 1),
            ["months is known and not -9 or 99", "months is -9 or 99 or missing"],
            ["months is -9", "months is 99", "months is known and not -9 or 99", "months is missing"],
        ),
        (
            split(IS_MINUS_9, 1, split(NumericSplit(0, 30), 0)),
            ["months is -9", "months is not -9 and (months <= 30 or months is 99)", "months > 30 (not 99)"],
            ["months is -9", "months is 99", "months <= 30", "months is missing"],
        ),
    ],
)
def test_rules_say_where_codes_go_and_reasons_quote_them(root, rules, reasons):
    model = Model(SCHEMA, [build_tree(root)])
    assert [" and ".join(condition.text for condition in rule.conditions) for rule in list_rules(model).rules] == rules
    assert [answer["reason"] for answer in answers(model, [{"months": m} for m in (-9, 99, 5, None)])] == reasons


def test_a_shared_code_is_mentioned():
    rule = list_rules(Model(SCHEMA, [build_tree(split(NumericSplit(0, 30), FRACTIONAL))])).rules[0]
    assert rule.missing == "It takes a share of a row with a missing months (or -9 or 99)."
    assert rule.conditions[0].special == ["-9", "99"]
