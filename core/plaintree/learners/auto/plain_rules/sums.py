"""If-then rules whose conditions may compare a short weighted sum with a threshold, at each size."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from plaintree.arrays import Ints
from plaintree.learners.auto.counting import counted_tree
from plaintree.learners.auto.plain_rules.inner_cv import Candidate, Path, sizes_within
from plaintree.learners.auto.training_rows import Budget, TrainingRows
from plaintree.learners.common.greedy.state import GrowthParams
from plaintree.learners.common.objective import Objective
from plaintree.learners.oblique.grower import ObliqueGrower, grown_tree
from plaintree.learners.oblique.regression import REGRESSION_PARAMS, split_node
from plaintree.model.model import Model
from plaintree.model.tree import Tree
from plaintree.resampling.losses import target_scales
from plaintree.table.dataset import Dataset
from plaintree.table.schema import Schema

MIN_REAL_ROWS = 5
"""In a leaf, not counting synthetic rows."""


def summed_path(rows: TrainingRows, budget: Budget, longest: int) -> Path:
    """`longest` is the most features in one condition."""
    grower = _BestFirstGrower(rows, budget, longest)
    for size in sizes_within(budget):
        can_grow = grower.grow(size)
        tree = grown_tree(grower.state, grower.objective).tree
        yield Candidate(grower.n_terms, tree.n_leaves, tree.outputs, partial(_finish, rows, tree))
        if not can_grow:
            return


def _finish(rows: TrainingRows, tree: Tree, dataset: Dataset) -> Model:
    return Model(dataset.schema, [counted_tree(tree, dataset, dataset is not rows.dataset)], costs=dataset.costs)


def _narrowed(rows: TrainingRows) -> tuple[Dataset, Ints]:
    """The rows with only the columns of the searched features, and the table's index of each feature that is left."""
    schema = rows.dataset.schema
    columns = {schema.origins[j][0].name: schema.origins[j][0] for j in rows.features}
    features = np.flatnonzero([column.name in columns for column, _ in schema.origins])
    narrow = Schema.model_construct(columns=tuple(columns.values()), target=schema.target)
    return replace(rows.dataset, schema=narrow, x=rows.x.T[features].T), features


class _LeafSplit(NamedTuple):
    score: float
    n_terms: int
    node: int
    record: np.void
    """The node's record once it is split."""


class _BestFirstGrower:
    """Finds each new leaf's split at once, but puts it into the tree only when it is the best that remains."""

    def __init__(self, rows: TrainingRows, budget: Budget, longest: int) -> None:
        self._n_real, self._budget, self._longest = rows.dataset.n_rows, budget, longest
        dataset, self._features = _narrowed(rows)
        # A date's days since 1970 and an ordinal's position would be hard to read in a sum.
        self._may_sum = np.array([feature.kind not in ("date", "ordinal") for feature in dataset.schema.features], bool)
        scales, min_leaf = target_scales(dataset), round(MIN_REAL_ROWS * len(rows.x) / dataset.n_rows)
        self.objective = Objective(rows.truth, rows.weights, scales=np.resize(scales, rows.truth.shape[1]))
        params = GrowthParams(budget.depth, 2 * min_leaf, min_leaf, exhaustive_labels=0)
        self.state = ObliqueGrower(dataset, REGRESSION_PARAMS).start(self.objective, params)
        self.n_terms, self._n_leaves = 0, 1
        self._splits = self._find_split(0)

    def _find_split(self, node: int) -> list[_LeafSplit]:
        """One split, or none."""
        max_terms = min(self._longest, self._budget.terms - self.n_terms)
        self.state = state = split_node(self.state, node, self._may_sum, max_terms)
        record, state.nodes[node] = state.nodes[node].copy(), 0
        if not record["n_children"]:
            return []
        for start, end, _ in state.spans[record["first_child"] :][:2]:
            if np.count_nonzero(state.columns[-1, start:end] < self._n_real) < MIN_REAL_ROWS:
                return []
        test = state.buffer.tests[record["first_test"]]
        terms = state.terms[test["first_term"] :][: test["n_terms"]]
        for records in (test, terms):
            records["feature"] = self._features[records["feature"]]
        return [_LeafSplit(state.cursor[0]["score"], max(len(terms), 1), node, record)]

    def grow(self, size: int) -> bool:
        """Until the next split would pass this many terms. Return whether there is such a split."""
        while self._n_leaves < self._budget.leaves:
            self._splits = [split for split in self._splits if self.n_terms + split.n_terms <= self._budget.terms]
            if not self._splits:
                break
            self._splits.sort(key=lambda split: split.score)
            if self.n_terms + self._splits[-1].n_terms > size:
                return True
            _, n_terms, node, record = self._splits.pop()
            self.state.nodes[node], self.n_terms, self._n_leaves = record, self.n_terms + n_terms, self._n_leaves + 1
            self._splits += self._find_split(record["first_child"]) + self._find_split(record["first_child"] + 1)
        return False
