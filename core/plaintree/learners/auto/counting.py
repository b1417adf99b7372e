"""Count a tree's nodes on the whole table, give it the roundest thresholds, and shrink its rules' averages."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.learners.common.loss_trees import positive_rates
from plaintree.learners.common.node_values import shrunk_tree
from plaintree.learners.common.rounding import roundest, roundest_threshold
from plaintree.model.node import Node, NumericSplit, ObliqueSplit, build_tree, read_nodes
from plaintree.model.page import term_values
from plaintree.model.tree import Tree
from plaintree.resampling.losses import best_constant, row_losses, target_scales
from plaintree.table.dataset import Dataset

SHRINKAGE = 30.0
"""In rows, for a tree that explains next to nothing. It falls to 0 for one that explains everything."""


def counted_tree(tree: Tree, dataset: Dataset, new_values: bool = False) -> Tree:
    """Every row keeps its leaf. With `new_values`, each node that has rows takes their best constant."""
    nodes = read_nodes(tree)
    for node, rows in zip(nodes, _rows_by_node(tree, dataset.x), strict=True):
        node.rows, node.weight = len(rows), float(dataset.weights[rows].sum())
        if new_values and len(rows):
            node.value = best_constant(dataset.subset(rows, features=False))
        if node.tests:
            _round_split(node, dataset, rows)
    tree, is_poisson = build_tree(nodes[0]), dataset.schema.target.loss == "poisson"
    return positive_rates(tree, dataset.y[:, 0], dataset.weights) if is_poisson else tree


def unexplained_share(predict: Callable[[Floats], Floats], dataset: Dataset) -> float:
    left, whole = (
        row_losses(dataset, outputs) @ target_scales(dataset) ** 2 @ (dataset.weights / dataset.weights.max())
        for outputs in (predict(dataset.x), best_constant(dataset))
    )
    return float(left / whole) if whole else 1.0


def shrunk_rules(tree: Tree, unexplained: float, level: float | None = None) -> Tree:
    """Quantiles stay as they are: a blend of two is no quantile, and would miss a value that many rows have."""
    return tree if level else shrunk_tree(tree, SHRINKAGE * unexplained)


def _rows_by_node(tree: Tree, x: Floats) -> list[Ints]:
    leaves = tree.leaves(x)
    rows: list[Ints] = [np.flatnonzero(leaves == node) for node in range(len(tree.nodes))]
    for node in range(len(rows) - 1, 0, -1):
        rows[tree.parents[node]] = np.concatenate([rows[tree.parents[node]], rows[node]])
    return rows


def _round_split(node: Node, dataset: Dataset, rows: Ints) -> None:
    test = node.tests[0]
    if isinstance(test, ObliqueSplit):
        cells = np.array([dataset.x[rows, term.feature] for term in test.terms])
        addends = [(term, term_values(term, column)) for term, column in zip(test.terms, cells, strict=True)]
        values = np.sum([term.coefficients[0] * column for term, column in addends], axis=0)
        test = replace(test, terms=[replace(term, centre=float(column.mean())) for term, column in addends])
        is_missing = np.isnan(cells).any(axis=0)
    else:
        values = dataset.x[rows, test.feature]
        is_missing = np.isnan(values)
    if isinstance(test, NumericSplit | ObliqueSplit):
        below, above = values[values <= test.threshold], values[values > test.threshold]
        if len(below) and len(above):
            low, high = below.max(), above.min()
            # A sum that equalled the threshold might fall on either side of it, by how it was added up.
            margin = (high - low) / 100 if isinstance(test, ObliqueSplit) else 0
            threshold = roundest(low + margin, high - margin) if margin else roundest_threshold(low, high)
            test = replace(test, threshold=threshold)
    node.tests, node.n_missing = [test], int(is_missing.sum())
