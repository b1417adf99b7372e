"""The record types of a tree's arrays. `docs/model-format.md` says what each field means."""

from typing import Any, NamedTuple

import numpy as np

from plaintree.arrays import Floats, Records

# The kinds of test.
NUMERIC, CATEGORICAL, IS_MISSING, OBLIQUE = range(4)

OPERATORS = ("", "/", "-", "*")
"""By a term's `operator`: how it joins its feature with its `second` one."""
ALONE, RATIO, DIFFERENCE, PRODUCT = range(4)

FRACTIONAL = -1
"""As a node's `missing`: an undecided row goes down every branch, in proportion to their weights."""


def _record(floats: str, integers: str) -> np.dtype[Any]:
    return np.dtype([(name, "f8") for name in floats.split()] + [(name, "i4") for name in integers.split()], align=True)


NODE = _record("rows weight", "first_child n_children first_test n_tests first_term n_terms missing n_missing")
TEST = _record("threshold gain", "kind feature flipped first_label n_labels first_term n_terms")
TERM = _record("low high missing origin centre gain", "feature operator second first_label n_labels")
LABEL = _record("", "code branch")

STEP = _record("threshold", "feature lower")
"""A compact copy of a node for `block_traversal`: a row goes to node `lower + (x[feature] > threshold)`.

A node that is not an unflipped numeric split has itself as `lower`, and a threshold of NaN, or infinity in a leaf.
"""


class TreeArrays(NamedTuple):
    """A tree's arrays, as kernels take them."""

    nodes: Records
    tests: Records
    terms: Records
    labels: Records
    values: Floats
    """(nodes, outputs)"""
    coefficients: Floats
    """(terms, outputs). A term of an oblique split uses the first column only."""
    steps: Records
