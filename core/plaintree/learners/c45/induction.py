"""From a dataset to a finished tree: grow it, prune it, and convert it to the stored `Tree`."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.random import Generator

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.compiled import int64, kernel
from plaintree.learners.c45.cases import (
    TOLERANCE,
    BestSplit,
    CaseData,
    GrowingNode,
    GrowingTree,
    Partition,
    branch_cases,
    largest_branch,
    make_leaf,
    partition_cases,
    root_partition,
    weight_and_errors,
    with_split,
)
from plaintree.learners.c45.pruning import PruningParams, collapse, prune
from plaintree.learners.c45.search import SplitParams, best_split
from plaintree.learners.common.base import Run, squared_error_reduction
from plaintree.learners.common.columns import ROW_MASK, label_counts, sort_columns
from plaintree.learners.common.rounding import ObservedThresholds
from plaintree.model.layout import FRACTIONAL
from plaintree.model.node import CategoricalSplit, Node, NumericSplit, build_tree
from plaintree.model.tree import Tree
from plaintree.table.dataset import Dataset

MIN_GAP = 1e-5
"""Weka never cuts between two values that are closer."""
MANY_LABELS = 0.3
"""A feature with this many labels per row has a gain so high that Weka keeps it out of the average."""
MAX_EMPTY_BRANCHES = 10
"""More labels than this without rows share one branch. They all get the same answer anyway."""


@dataclass(frozen=True)
class InductionParams:
    min_samples_leaf: int
    max_depth: int
    plain_gain: bool = False
    group_labels: bool = False
    feature_penalty: float = 0.0
    confidence: float = 0.0
    """0 for no pruning."""
    subtree_raising: bool = True
    relative_weights: bool = False


class Inducer:
    """Sorts a table once, for any number of trees with different weights."""

    def __init__(self, dataset: Dataset, params: InductionParams, run: Run) -> None:
        self._params, self._rng = params, np.random.default_rng(run.seed)
        self._thresholds = ObservedThresholds(dataset.x)
        x, n_labels, n_rows = for_kernel(dataset.x.T), label_counts(dataset.schema), dataset.n_rows
        self._columns = sort_columns(x, n_labels > 0)
        self._data = CaseData(
            x,
            dataset.y[:, 0].astype(np.int64),
            dataset.schema.target.n_outputs,
            dataset.weights,
            n_labels,
            row_weights=np.empty(n_rows),
            row_branches=np.empty(n_rows, np.int64),
            label_branches=np.empty(n_labels.max(initial=0), np.int64),
        )
        z = -NormalDist().inv_cdf(params.confidence or 0.5)
        self._pruning = PruningParams(params.confidence, z, params.subtree_raising, params.relative_weights)
        few_labels = n_labels < MANY_LABELS * n_rows
        self._split_params = SplitParams(
            params.plain_gain,
            params.group_labels,
            params.feature_penalty,
            float(params.min_samples_leaf),
            params.max_depth,
            run.features_per_split,
            min_gaps=np.array([_min_gap(x[j, column & ROW_MASK]) for j, column in enumerate(self._columns[:-1])]),
            averaged=few_labels | ~few_labels.any(),
        )

    def tree(self, weights: Floats) -> Tree:
        weights = for_kernel(weights)
        data = self._data._replace(weights=weights)
        root, rows = root_partition(self._columns, weights), root_partition(self._columns[-1:], weights)
        reachable = _induce(data, self._split_params, self._pruning, root, rows, self._rng)
        nodes = {index: _leaf(grown) for index, grown in reachable}
        for index, grown in reachable:
            if len(grown.split.children):
                node = nodes[index]
                node.missing, node.n_missing = FRACTIONAL, grown.n_missing
                node.children = [nodes[child] for child in grown.split.children.tolist()]
                node.statistics = {"gain": grown.split.gain, "gain_ratio": grown.split.gain_ratio}
                node.tests = [self._stored_split(node, grown.split)]
        return build_tree(nodes[0])

    def _stored_split(self, node: Node, split: BestSplit) -> NumericSplit | CategoricalSplit:
        gain = squared_error_reduction(node)
        if not len(split.codes):
            # The midpoint is lowered to a value of the whole table, which need not be one of this node's.
            return NumericSplit(split.feature, self._thresholds.at_or_below(split.feature, split.limit), gain=gain)
        children, branches = list(node.children), np.full(self._data.n_labels[split.feature], -1)
        branches[split.codes] = split.branches
        absent = np.flatnonzero(branches < 0)
        if self._params.group_labels:
            branches[absent] = np.argmax([child.weight for child in children])
        else:
            n_empty = len(absent) if len(absent) <= MAX_EMPTY_BRANCHES else 1
            branches[absent] = len(children) + np.arange(n_empty)
            children += [Node(node.value, 0, 0) for _ in range(n_empty)]
        order = list(dict.fromkeys(branches.tolist()))  # Branches are read in the order of their first labels.
        node.children = [children[branch] for branch in order]
        return CategoricalSplit(split.feature, dict(enumerate(np.argsort(order)[branches].tolist())), gain)


def _min_gap(in_order: Floats) -> float:
    """Weka's gap, unless it would hide most of the feature's cuts, as with tiny units or very many rows."""
    steps = np.diff(in_order / 2)
    steps = steps[steps > 0]
    return MIN_GAP if 2 * np.count_nonzero(steps > MIN_GAP / 2) >= len(steps) else 0.0


def _leaf(grown: GrowingNode) -> Node:
    weight = float(grown.totals.sum())
    return Node(grown.totals / weight, grown.rows, weight)


@kernel
def _induce(
    data: CaseData, params: SplitParams, pruning: PruningParams, root: Partition, rows: Partition, rng: Generator
) -> list[tuple[int, GrowingNode]]:
    """Grow and prune. Return the nodes that remain, each with its index."""
    tree = _grow(data, params, root, rng)
    if not params.plain_gain:
        collapse(tree)
    if pruning.confidence:
        prune(data, tree, rows, pruning)
    reachable, done = [(0, tree[0])], 0
    while done < len(reachable):
        for child in reachable[done][1].split.children:
            reachable.append((child, tree[child]))
        done += 1
    return reachable


@kernel
def _grow(data: CaseData, params: SplitParams, root: Partition, rng: Generator) -> GrowingTree:
    tree: GrowingTree = []
    features = np.arange(len(data.x))
    pending = [(np.zeros(1, np.int64), root, int64(0), int64(0))]
    while pending:
        siblings, source, branch, depth = pending.pop()
        siblings[branch], cases = len(tree), branch_cases(source, branch)
        grown = make_leaf(data, cases)
        weight, errors = weight_and_errors(grown.totals)
        if depth < params.max_depth and weight > 2 * params.min_weight - TOLERANCE and errors >= TOLERANCE:
            drawn = _draw_features(features, params.features_per_split, rng)
            split = best_split(data, params, cases, grown.totals, drawn)
            if len(split.children):
                partition = partition_cases(data, split, cases)
                grown = with_split(grown, split, partition)
                # The largest is grown last, so that a long chain of splits never holds its rows many times over.
                largest = largest_branch(partition.shares, weight)
                for step in range(len(split.children)):
                    pending.append((split.children, partition, (largest + step) % len(split.children), depth + 1))
        tree.append(grown)
    return tree


@kernel
def _draw_features(features: Ints, count: int, rng: Generator) -> Ints:
    for i in range(count):
        other = i + int64(rng.random() * (len(features) - i))
        features[i], features[other] = features[other], features[i]
    return features[:count] if count else features
