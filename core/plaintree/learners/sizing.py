"""Choosing a tree's size by cross-validating its pruning sequence."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats
from plaintree.learners.base import Run
from plaintree.learners.greedy.grower import Goal, Grown
from plaintree.learners.pruning import Losses, Path, Trial, held_out_losses, pruning_path, weakest_link_complexities
from plaintree.model.tree import Tree
from plaintree.parallel import spread
from plaintree.progress import tracked
from plaintree.resampling.folds import Fold, make_folds
from plaintree.table.dataset import Dataset

SizeRule: TypeAlias = Annotated[
    Literal["one_standard_error", "minimum"],
    Field(description="The smallest tree within one standard error of the lowest held-out error, or that lowest."),
]
PruningFolds: TypeAlias = Annotated[int, Field(ge=2, le=100, description="The folds that choose the tree's size.")]

TABLE_ROWS = 100


def prune_by_validation(
    dataset: Dataset, goal: Goal, grow: Callable[[Goal], Grown], rule: SizeRule, n_folds: int, run: Run
) -> tuple[Tree, list[dict[str, Any]]]:
    """Grow a tree, and prune it as far as trees grown on folds suggest. Return it with its pruning table."""
    grown = grow(goal)
    tree, risks = grown.tree, grown.summary.errors
    complexities = weakest_link_complexities(tree.nodes, risks)
    path = pruning_path(tree, risks, complexities)
    folds = make_folds(dataset, n_folds, run.seed) if len(path.prices) > 1 else []
    results = spread(partial(_trial, grow, dataset.x, goal), folds, dataset.x.size)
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
