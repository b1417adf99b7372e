"""ID3 (Quinlan 1986) and C4.5 (Quinlan 1993), as Weka's Id3 and J48 grow them."""

from statistics import NormalDist

import numpy as np
from numpy.random import Generator
from pydantic import Field

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.compiled import allocating, int64, kernel
from plaintree.learners.c45.cases import (
    TOLERANCE,
    BestSplit,
    CaseData,
    GrowingNode,
    GrowingTree,
    InductionParams,
    Partition,
    branch_cases,
    largest_branch,
    make_leaf,
    partition_cases,
    root_partition,
    weight_and_errors,
    with_split,
)
from plaintree.learners.c45.pruning import collapse, prune
from plaintree.learners.c45.search import best_split
from plaintree.learners.common import base
from plaintree.learners.common.columns import ROW_MASK, label_counts, sort_columns
from plaintree.learners.common.rounding import ObservedThresholds
from plaintree.model.layout import FRACTIONAL
from plaintree.model.model import Model
from plaintree.model.node import CategoricalSplit, Node, NumericSplit, build_tree
from plaintree.model.tree import Tree
from plaintree.table.dataset import Dataset

MIN_GAP = 1e-5
"""Weka never cuts between two values that are closer."""
MANY_LABELS = 0.3
"""A feature with this many labels per row has a gain so high that Weka keeps it out of the average."""
MAX_EMPTY_BRANCHES = 10
"""More labels than this without rows share one branch. They all get the same answer anyway."""


class Id3Settings(base.TreeSettings):
    max_depth: base.MaxDepth = base.MAX_DEPTH
    min_samples_leaf: base.MinSamplesLeaf = 1

    def induction_params(self) -> InductionParams:
        return InductionParams(float(self.min_samples_leaf), self.max_depth, plain_gain=True)


class C45Settings(base.TreeSettings):
    max_depth: base.MaxDepth = base.MAX_DEPTH
    min_samples_leaf: base.MinSamplesLeaf = 2
    prune: bool = Field(default=True, description="Prune by the errors to be expected on new rows.")
    confidence: float = Field(
        default=0.25, gt=0, le=0.5, description="How likely a leaf's error is to exceed its estimate. Less prunes more."
    )
    subtree_raising: bool = Field(default=True, description="Let pruning replace a split by its largest branch.")

    def check(self, dataset: Dataset) -> None:
        if not self.prune:
            self.refuse_changed(["confidence", "subtree_raising"], "the tree is not pruned")

    def induction_params(self) -> InductionParams:
        params = InductionParams(float(self.min_samples_leaf), self.max_depth, subtree_raising=self.subtree_raising)
        z = -NormalDist().inv_cdf(self.confidence)
        return params._replace(confidence=self.confidence, z=z) if self.prune else params


def fit_c45(dataset: Dataset, settings: Id3Settings | C45Settings, run: base.Run) -> Model:
    run.progress(0, "growing the tree")
    tree = Inducer(dataset, settings.induction_params(), run).tree(dataset.weights)
    return Model(dataset.schema, [tree], costs=dataset.costs)


class Inducer:
    """Sorts a table once, for any number of trees with different weights."""

    def __init__(self, dataset: Dataset, params: InductionParams, run: base.Run) -> None:
        self._params = params._replace(features_per_split=run.features_per_split)
        self._rng, self._thresholds = np.random.default_rng(run.seed), ObservedThresholds(dataset.x)
        x, n_labels, n_rows = for_kernel(dataset.x.T), label_counts(dataset.schema), dataset.n_rows
        self._columns = sort_columns(x, n_labels > 0)
        few_labels = n_labels < MANY_LABELS * n_rows
        self._data = CaseData(
            x,
            dataset.y[:, 0].astype(np.int64),
            dataset.schema.target.n_outputs,
            dataset.weights,
            n_labels,
            min_gaps=np.array([_min_gap(x[j, column & ROW_MASK]) for j, column in enumerate(self._columns[:-1])]),
            averaged=few_labels | ~few_labels.any(),
            row_weights=np.empty(n_rows),
            row_branches=np.empty(n_rows, np.int64),
            label_branches=np.empty(n_labels.max(initial=0), np.int64),
        )

    def tree(self, weights: Floats) -> Tree:
        weights = for_kernel(weights)
        data = self._data._replace(weights=weights)
        root, rows = root_partition(self._columns, weights), root_partition(self._columns[-1:], weights)
        reachable = _induce(data, self._params, root, rows, self._rng)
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
        gain = base.squared_error_reduction(node)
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
    data: CaseData, params: InductionParams, root: Partition, rows: Partition, rng: Generator
) -> list[tuple[int, GrowingNode]]:
    """Grow and prune. Return the nodes that remain, each with its index."""
    tree = _grow(data, params, root, rng)
    if not params.plain_gain:
        collapse(tree)
    if params.confidence:
        prune(data, tree, rows, params)
    reachable, done = [(0, tree[0])], 0
    while done < len(reachable):
        for child in reachable[done][1].split.children:
            reachable.append((child, tree[child]))
        done += 1
    return reachable


@kernel
def _grow(data: CaseData, params: InductionParams, root: Partition, rng: Generator) -> GrowingTree:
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


@allocating
def _draw_features(features: Ints, count: int, rng: Generator) -> Ints:
    for i in range(count):
        other = i + int64(rng.random() * (len(features) - i))
        features[i], features[other] = features[other], features[i]
    return features[:count] if count else features


ID3 = base.Learner(
    name="id3",
    summary="A branch for every label, chosen by information gain and never pruned. As Weka's Id3.",
    settings=Id3Settings,
    fit=fit_c45,
    targets=("classes",),
    provenance="checked",
    weights_are_counts=True,
    forest_defaults={"min_samples_leaf": 1},
)
C45 = base.Learner(
    name="c45",
    summary="A branch for every label, chosen by gain ratio; missing values take all branches. As Weka's J48.",
    settings=C45Settings,
    fit=fit_c45,
    targets=("classes",),
    provenance="checked",
    weights_are_counts=True,
    forest_defaults={"prune": False, "min_samples_leaf": 1},
)
