"""Trees with a constant in each leaf, at each size: plain if-then rules."""

from dataclasses import replace
from functools import partial

import numpy as np

from plaintree.learners.auto.one_page.contest import Budget, Path, Sketch
from plaintree.learners.auto.one_page.settling import settled
from plaintree.learners.cart import CartSettings, grow_unpruned
from plaintree.learners.common.base import Run
from plaintree.learners.common.greedy.grower import Grower, GrownTree
from plaintree.learners.common.node_values import shrunk_tree
from plaintree.learners.common.objective import make_objective
from plaintree.model.model import Model
from plaintree.model.tree import Tree
from plaintree.table.dataset import Dataset

SHRINKAGE = 30.0
"""In rows, for a tree that explains next to nothing. It falls to 0 for one that explains everything."""


def cart_path(dataset: Dataset, budget: Budget) -> Path:
    grown = _grow(dataset, budget)
    for size in budget.sizes:
        leaves = min(size + 1, grown.tree.n_leaves)
        yield Sketch(
            leaves - 1, leaves, _cut_back(grown, leaves).outputs, partial(_finish, dataset, budget, grown, leaves)
        )
        if leaves == grown.tree.n_leaves:
            return


def _grow(dataset: Dataset, budget: Budget) -> GrownTree:
    smallest = int(np.clip(dataset.n_rows // 15, 1, 7))
    settings = CartSettings(
        max_leaves=min(budget.leaves, budget.terms + 1),
        max_depth=budget.depth,
        min_samples_leaf=smallest,
        min_samples_split=2 * smallest,
    )
    objective = make_objective(replace(dataset, costs=None))
    return grow_unpruned(Grower(dataset, keep_sorted=False), objective, settings, Run())


def _cut_back(grown: GrownTree, leaves: int) -> Tree:
    tree, _, _, summary = grown.limit_leaves(leaves)
    return shrunk_tree(tree, SHRINKAGE * summary.risks[tree.is_leaf].sum() / (summary.risks[0] or 1))


def _finish(seen: Dataset, budget: Budget, grown: GrownTree, leaves: int, dataset: Dataset) -> Model:
    tree = _cut_back(grown if dataset is seen else _grow(dataset, budget._replace(leaves=leaves)), leaves)
    return Model(dataset.schema, [settled(tree, dataset)], costs=dataset.costs)
