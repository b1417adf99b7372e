"""A model that uses every part of the representation, whichever learners exist."""

import numpy as np

from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import Model
from plaintree.model.node import CategoricalSplit, MissingSplit, Node, NumericSplit, ObliqueSplit, Term, build_tree
from tests.support import fit_rows, records

A, B, PORT = range(3)


def leaf(value, weight, **fields):
    return Node(np.array([float(value)]), weight, weight, **fields)


def handmade_model():
    schema = fit_rows(records(a=[0.5, 1.5, 2.5] * 9, b=[3.5, 4.5, 6.5] * 9, port=list("xyz") * 9, y=[0.5] * 27)).schema
    oblique = ObliqueSplit([Term(A, [1.0], gain=1), Term(B, [-1.8], gain=1)], 4.0)
    formula = [Term(B, [2.0], low=0, high=10, missing=5, centre=4), Term(PORT, [100.0], labels=[1], missing=0)]
    branches = [
        leaf(0, 10, tests=[oblique, NumericSplit(B, 0.0, flipped=True)], missing=1, children=[leaf(1, 4), leaf(2, 6)]),
        leaf(0, 20, tests=[MissingSplit(A, 1)], missing=1, children=[leaf(3, 15), leaf(4, 5)], terms=formula),
        leaf(5, 10, statistics={"p_value": 0.5}),
    ]
    root = leaf(0, 40, tests=[CategoricalSplit(PORT, {0: 0, 1: 1, 2: 2}, 1)], missing=FRACTIONAL, children=branches)
    return Model(schema, [build_tree(root)])
