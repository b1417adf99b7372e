"""Where a missing value or an unseen label goes at a split that had too few of them to learn it.

Growth sends it down the heavier branch. That gives it the answer of the commonest value, which may be the riskiest.
"""

from dataclasses import replace

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, Records
from plaintree.compiled import kernel
from plaintree.learners.common.greedy.state import MIN_MISSING, MIN_MISSING_SHARE
from plaintree.model.layout import CATEGORICAL, FRACTIONAL, IS_MISSING, LABEL, OBLIQUE
from plaintree.model.tree import Tree
from plaintree.resampling.losses import target_variances
from plaintree.table.dataset import Dataset

ORDINARY_RATIO, ORDINARY_DEVIATIONS = 1.25, 0.25
"""How far a branch's answer may be from its split's: as a factor on each chance, or in the target's deviations."""
LEADING_GAIN = 0.25
"""The share of an oblique split's gain from which a term leads it."""
MIN_SHARED_WEIGHT = 0.05
"""The least share of the table that a split must hold. One that few rows reach is not worth a row's single rule."""


def scatter_missing(tree: Tree, weights: Floats, rng: np.random.Generator) -> Tree:
    """For an ensemble's member: draw the branch by the nodes' `weights`, so that many trees give the average."""
    nodes = _scatter(tree.nodes, tree.arrays.tests, np.ascontiguousarray(weights), rng.random(len(weights)))
    return replace(tree, arrays=tree.arrays._replace(nodes=nodes))


@kernel
def _scatter(nodes: Records, tests: Records, weights: Floats, draws: Floats) -> Records:
    scattered = nodes.copy()
    for index in np.flatnonzero(_unlearned(nodes, tests)):
        first = nodes[index]["first_child"]
        scattered[index]["missing"] = draws[index] * (weights[first] + weights[first + 1]) >= weights[first]
    return scattered


@kernel
def _unlearned(nodes: Records, tests: Records) -> Flags:
    flags = np.zeros(len(nodes), np.bool_)
    for index, node in enumerate(nodes):
        if node["n_children"] == 2 and node["missing"] != FRACTIONAL:
            kind, enough = tests[node["first_test"]]["kind"], min(MIN_MISSING, MIN_MISSING_SHARE * node["rows"])
            flags[index] = kind != IS_MISSING and node["n_missing"] < enough
    return flags


def share_missing_labels(tree: Tree, dataset: Dataset) -> Tree:
    """For a single tree: share the row among the branches where the commonest labels' answer is not an ordinary one.

    A number's heavier branch holds its median, which is ordinary as it is.
    """
    is_large = tree.nodes["weight"] >= MIN_SHARED_WEIGHT * tree.nodes["weight"][0]
    splits = np.flatnonzero(_unlearned(tree.nodes, tree.arrays.tests) & is_large)
    kinds = tree.arrays.tests["kind"][tree.nodes["first_test"][splits]]
    return _share_groupings(_share_sums(tree, splits[kinds == OBLIQUE]), splits[kinds == CATEGORICAL], dataset)


def _share_sums(tree: Tree, splits: Ints) -> Tree:
    """Leave a sum undecided without a label that leads it. A lesser one counts as 0, so that the others still speak."""
    nodes, terms = tree.nodes.copy(), tree.arrays.terms.copy()
    for split in splits:
        test = tree.arrays.tests[nodes["first_test"][split]]
        own = terms[test["first_term"] : test["first_term"] + test["n_terms"]]
        if (leading := (own["n_labels"] > 0) & (own["gain"] >= LEADING_GAIN * own["gain"].sum())).any():
            own["missing"][leading], nodes["missing"][split] = np.nan, FRACTIONAL
    return replace(tree, arrays=tree.arrays._replace(nodes=nodes, terms=terms))


def _share_groupings(tree: Tree, splits: Ints, dataset: Dataset) -> Tree:
    nodes, tests, terms, labels, values, coefficients, _ = tree.arrays
    usual, taken = values[splits], values[nodes["first_child"][splits] + nodes["missing"][splits]]
    if dataset.schema.target.kind == "numbers":
        is_odd = np.abs(taken - usual) > ORDINARY_DEVIATIONS * np.sqrt(target_variances(dataset))
    else:
        is_odd = np.maximum(taken, usual) > ORDINARY_RATIO * np.minimum(taken, usual)
    if not is_odd.any():
        return tree
    nodes, tests = nodes.copy(), tests.copy()
    for split in splits[is_odd.any(axis=1)]:
        # A known label that no row brought to this split keeps its branch, so that a complete row has one rule.
        test = tests[nodes["first_test"][split]]
        listed = labels[test["first_label"] : test["first_label"] + test["n_labels"]]
        complete = np.empty(len(dataset.schema.features[test["feature"]].levels), LABEL)
        complete["code"], complete["branch"] = np.arange(len(complete)), nodes["missing"][split]
        complete["branch"][listed["code"]] = listed["branch"]
        test["first_label"], test["n_labels"], nodes["missing"][split] = len(labels), len(complete), FRACTIONAL
        labels = np.concatenate([labels, complete], dtype=LABEL)
    return Tree.gathered(nodes, tests, terms, labels, values, coefficients, tree.statistics)
