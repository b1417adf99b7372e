"""A tree's size: the limits of its growth, and cross-validating its pruning sequence."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats
from plaintree.learners.common import base
from plaintree.learners.common.greedy.grower import Goal, Grown
from plaintree.learners.common.greedy.state import Rules
from plaintree.learners.common.pruning import (
    Losses,
    Path,
    Trial,
    held_out_losses,
    pruning_path,
    weakest_link_complexities,
)
from plaintree.model.tree import Tree
from plaintree.parallel import parallel_map
from plaintree.progress import tracked
from plaintree.resampling.folds import Fold, enough_folds
from plaintree.table.dataset import Dataset

SizeRule: TypeAlias = Annotated[
    Literal["one_standard_error", "minimum"],
    Field(description="The smallest tree within one standard error of the lowest held-out error, or that lowest."),
]
PruningFolds: TypeAlias = Annotated[int, Field(ge=2, le=100, description="The folds that choose the tree's size.")]

TABLE_ROWS = 100
HELD_OUT_ROWS = 500_000
"""Further folds would cost a tree each, and hardly move the choice."""


class GrowthSettings(base.TreeSettings):
    max_depth: base.MaxDepth = 30
    max_leaves: base.MaxLeaves = None
    min_samples_split: base.MinSamplesSplit = 20
    min_samples_leaf: base.MinSamplesLeaf = 7
    min_gain: base.MinGain = 0.0

    def rules(self, run: base.Run) -> Rules:
        return Rules(
            max_depth=min(self.max_depth, (self.max_leaves or base.DEEPEST + 1) - 1),
            min_samples_split=self.min_samples_split,
            min_samples_leaf=self.min_samples_leaf,
            min_gain=self.min_gain,
            features_per_split=run.features_per_split,
            seed=run.seed,
        )


def prune_by_validation(
    dataset: Dataset, goal: Goal, grow: Callable[[Goal], Grown], rule: SizeRule, n_folds: int, run: base.Run
) -> tuple[Tree, list[dict[str, Any]]]:
    """Grow a tree, and prune it as far as trees grown on folds suggest. Return it with its pruning table."""
    grown = grow(goal)
    tree, risks = grown.tree, grown.summary.errors
    complexities = weakest_link_complexities(tree.nodes, risks)
    path = pruning_path(tree, risks, complexities)
    folds = enough_folds(dataset, n_folds, run.seed, HELD_OUT_ROWS) if len(path.prices) > 1 else []
    results = parallel_map(partial(_trial, grow, dataset.x, goal), folds, dataset.x.size)
    trials = list(tracked(results, len(folds), run.progress, "choosing the size"))
    chosen, losses = choose_size(path, trials, rule, goal.target_scales, goal.n_classes > 0)
    return tree.pruned(complexities > path.prices[chosen]), pruning_table(path, chosen, losses)


def _trial(grow: Callable[[Goal], Grown], x: Floats, goal: Goal, fold: Fold) -> Trial:
    weights = np.zeros(len(x))
    weights[fold.train] = goal.weights[fold.train]
    grown = grow(replace(goal, weights=weights))
    tree, (values, _, risks) = grown.tree, grown.summary
    complexities = weakest_link_complexities(tree.nodes, risks)
    complexities *= goal.weights.sum() / weights.sum()
    leaves = tree.leaves(x[fold.test])
    return Trial(tree.parents, values, complexities, leaves, goal.y[fold.test], goal.weights[fold.test])


def choose_size(
    path: Path, trials: Sequence[Trial], rule: SizeRule, scales: Floats, by_class: bool
) -> tuple[int, Losses | None]:
    """A position in the path. With nothing to hold out there is no evidence for any split."""
    if not trials or len(path.prices) == 1:
        return 0, None
    losses = held_out_losses(trials, path.typical_prices, scales, by_class)
    allowance = losses.standard_errors if rule == "one_standard_error" else 0
    return int(np.argmax(losses.means <= losses.means.min() + allowance + 1e-12 * losses.means[0])), losses


def pruning_table(path: Path, chosen: int, losses: Losses | None = None) -> list[dict[str, Any]]:
    """Errors are shares of the single leaf's. A long path is thinned, most of all among the large trees."""
    shown = set(range(len(path.prices)))
    if len(shown) > TABLE_ROWS:
        shown = {chosen, *(np.geomspace(1, len(shown), TABLE_ROWS).round().astype(int) - 1).tolist()}
        shown |= {int(np.argmin(losses.means))} if losses else set()
    root = path.risks[0] or 1.0
    table = []
    for i in sorted(shown):
        row = {"cp": float(path.prices[i] / root), "leaves": int(path.leaves[i]), "error": float(path.risks[i] / root)}
        if losses:
            row["held_out_error"] = float(losses.means[i] / (losses.means[0] or 1))
            row["standard_error"] = float(losses.standard_errors[i] / (losses.means[0] or 1))
        table.append(row | {"chosen": i == chosen})
    return table
