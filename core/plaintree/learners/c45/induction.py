"""From a dataset to a finished tree: grow a draft, prune it, and give every label and threshold its place."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from plaintree.arrays import Floats, for_kernel
from plaintree.compiled import kernel
from plaintree.learners.c45.cases import BestSplit, Bud, Parted, Table, whole
from plaintree.learners.c45.growth import collapse, grow
from plaintree.learners.c45.pessimism import Pruning, prune
from plaintree.learners.c45.search import Rules
from plaintree.learners.common.base import Run, squared_error_reduction
from plaintree.learners.common.columns import ROW_MASK, label_counts, sort_columns
from plaintree.learners.common.rounding import ObservedThresholds
from plaintree.model.layout import FRACTIONAL
from plaintree.model.node import CategoricalSplit, Node, NumericSplit, build_tree
from plaintree.model.tree import Tree
from plaintree.table.dataset import Dataset

LEAST_GAP = 1e-5
"""Weka never parts two values that are closer."""
MANY_LABELS = 0.3
"""A feature with this many labels per row has a gain so high that Weka keeps it out of the average."""
MOST_EMPTY_BRANCHES = 10
"""More labels than this without rows share one branch. They all get the same answer anyway."""


@dataclass(frozen=True)
class Recipe:
    min_samples_leaf: int
    max_depth: int
    plain_gain: bool = False
    group_labels: bool = False
    feature_price: float = 0.0
    confidence: float = 0.0
    """0 for no pruning."""
    raising: bool = True
    relative_weights: bool = False


class Inducer:
    """Sorts a table once, for any number of trees with different weights."""

    def __init__(self, dataset: Dataset, recipe: Recipe, run: Run) -> None:
        self._recipe, self._rng = recipe, np.random.default_rng(run.seed)
        self._thresholds = ObservedThresholds(dataset.x)
        x, n_labels, n_rows = for_kernel(dataset.x.T), label_counts(dataset.schema), dataset.n_rows
        self._columns = sort_columns(x, n_labels > 0)
        self._table = Table(
            x,
            dataset.y[:, 0].astype(np.int64),
            dataset.schema.target.n_outputs,
            dataset.weights,
            n_labels,
            weight_of_row=np.empty(n_rows),
            branch_of_row=np.empty(n_rows, np.int64),
            branch_of_label=np.empty(n_labels.max(initial=0), np.int64),
        )
        deviate = -NormalDist().inv_cdf(recipe.confidence or 0.5)
        self._pruning = Pruning(recipe.confidence, deviate, recipe.raising, recipe.relative_weights)
        few_labels = n_labels < MANY_LABELS * n_rows
        self._rules = Rules(
            recipe.plain_gain,
            recipe.group_labels,
            recipe.feature_price,
            float(recipe.min_samples_leaf),
            recipe.max_depth,
            run.features_per_split,
            gaps=np.array([_least_gap(of[column & ROW_MASK]) for of, column in zip(x, self._columns, strict=False)]),
            averaged=few_labels | ~few_labels.any(),
        )

    def tree(self, weights: Floats) -> Tree:
        weights = for_kernel(weights)
        table = self._table._replace(weights=weights)
        everyone, rows = whole(self._columns, weights), whole(self._columns[-1:], weights)
        buds = _induce(table, self._rules, self._pruning, everyone, rows, self._rng)
        nodes = {index: _leaf(bud) for index, bud in buds}
        for index, bud in buds:
            if len(bud.split.children):
                node = nodes[index]
                node.missing, node.n_missing = FRACTIONAL, bud.n_missing
                node.children = [nodes[child] for child in bud.split.children.tolist()]
                node.statistics = {"gain": bud.split.gain, "gain_ratio": bud.split.gain_ratio}
                node.tests = [self._test(node, bud.split)]
        return build_tree(nodes[0])

    def _test(self, node: Node, split: BestSplit) -> NumericSplit | CategoricalSplit:
        gain = squared_error_reduction(node)
        if not len(split.codes):
            # The midpoint is lowered to a value of the whole table, which need not be one of this node's.
            return NumericSplit(split.feature, self._thresholds.at_or_below(split.feature, split.limit), gain=gain)
        children, branches = list(node.children), np.full(self._table.n_labels[split.feature], -1)
        branches[split.codes] = split.branches
        absent = np.flatnonzero(branches < 0)
        if self._recipe.group_labels:
            branches[absent] = np.argmax([child.weight for child in children])
        else:
            n_empty = len(absent) if len(absent) <= MOST_EMPTY_BRANCHES else 1
            branches[absent] = len(children) + np.arange(n_empty)
            children += [Node(node.value, 0, 0) for _ in range(n_empty)]
        order = list(dict.fromkeys(branches.tolist()))  # Branches are read in the order of their first labels.
        node.children = [children[branch] for branch in order]
        return CategoricalSplit(split.feature, dict(enumerate(np.argsort(order)[branches].tolist())), gain)


def _least_gap(in_order: Floats) -> float:
    """Weka's gap, unless it would hide most of the feature's cuts, as with tiny units or very many rows."""
    steps = np.diff(in_order / 2)
    steps = steps[steps > 0]
    return LEAST_GAP if 2 * np.count_nonzero(steps > LEAST_GAP / 2) >= len(steps) else 0.0


def _leaf(bud: Bud) -> Node:
    weight = float(bud.totals.sum())
    return Node(bud.totals / weight, bud.rows, weight)


@kernel
def _induce(
    table: Table, rules: Rules, pruning: Pruning, everyone: Parted, rows: Parted, rng: np.random.Generator
) -> list[tuple[int, Bud]]:
    """The buds that remain, each with its place in the draft."""
    draft = grow(table, rules, everyone, rng)
    if not rules.plain_gain:
        collapse(draft)
    if pruning.confidence:
        prune(table, draft, rows, pruning)
    buds, done = [(0, draft[0])], 0
    while done < len(buds):
        for child in buds[done][1].split.children:
            buds.append((child, draft[child]))
        done += 1
    return buds
