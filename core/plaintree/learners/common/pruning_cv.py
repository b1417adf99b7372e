"""Choosing a tree's size by cross-validating its pruning path."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats, Ints
from plaintree.compiled import int64, kernel
from plaintree.learners.common import base
from plaintree.learners.common.greedy.grower import GrownTree
from plaintree.learners.common.greedy.state import GrowthParams
from plaintree.learners.common.objective import Objective
from plaintree.learners.common.pruning import (
    PruningPath,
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

    def growth_params(self, run: base.Run) -> GrowthParams:
        return GrowthParams(
            max_depth=min(self.max_depth, (self.max_leaves or base.MAX_DEPTH + 1) - 1),
            min_samples_split=self.min_samples_split,
            min_samples_leaf=self.min_samples_leaf,
            min_gain=self.min_gain,
            features_per_split=run.features_per_split,
            seed=run.seed,
        )


class FoldTree(NamedTuple):
    """A tree grown without some rows, and those rows."""

    parents: Ints
    values: Floats
    complexities: Floats
    """Scaled to the whole table's weight."""
    leaves: Ints
    y: Floats
    weights: Floats


class Losses(NamedTuple):
    means: Floats
    standard_errors: Floats
    """Of each mean's difference from the lowest. Pairing removes the noise that all the subtrees share."""


def prune_by_cv(
    dataset: Dataset,
    objective: Objective,
    grow: Callable[[Objective], GrownTree],
    rule: SizeRule,
    n_folds: int,
    run: base.Run,
) -> tuple[Tree, list[dict[str, Any]]]:
    """Grow a tree, and prune it as far as trees grown on folds suggest. Return it with its pruning table."""
    grown = grow(objective)
    tree, risks = grown.tree, grown.summary.risks
    complexities = weakest_link_complexities(tree.nodes, risks)
    path = pruning_path(tree, risks, complexities)
    folds = enough_folds(dataset, n_folds, run.seed, HELD_OUT_ROWS) if len(path.ccp_alphas) > 1 else []
    results = parallel_map(partial(_trial, grow, dataset.x, objective), folds, dataset.x.size)
    trials = list(tracked(results, len(folds), run.progress, "choosing the size"))
    chosen, losses = choose_size(path, trials, rule, objective.target_scales, objective.n_classes > 0)
    return tree.pruned(complexities > path.ccp_alphas[chosen]), pruning_table(path, chosen, losses)


def _trial(grow: Callable[[Objective], GrownTree], x: Floats, objective: Objective, fold: Fold) -> FoldTree:
    weights = np.zeros(len(x))
    weights[fold.train] = objective.weights[fold.train]
    grown = grow(replace(objective, weights=weights))
    tree, (values, _, risks) = grown.tree, grown.summary
    complexities = weakest_link_complexities(tree.nodes, risks)
    complexities *= objective.weights.sum() / weights.sum()
    leaves = tree.leaves(x[fold.test])
    return FoldTree(tree.parents, values, complexities, leaves, objective.y[fold.test], objective.weights[fold.test])


def choose_size(
    path: PruningPath, trials: Sequence[FoldTree], rule: SizeRule, scales: Floats, by_class: bool
) -> tuple[int, Losses | None]:
    """A position in the path. With nothing to hold out there is no evidence for any split."""
    if not trials or len(path.ccp_alphas) == 1:
        return 0, None
    losses = held_out_losses(trials, path.midpoint_alphas, scales, by_class)
    allowance = losses.standard_errors if rule == "one_standard_error" else 0
    return int(np.argmax(losses.means <= losses.means.min() + allowance + 1e-12 * losses.means[0])), losses


def pruning_table(path: PruningPath, chosen: int, losses: Losses | None = None) -> list[dict[str, Any]]:
    """Errors are shares of the single leaf's. A long path is thinned, most of all among the large trees."""
    shown = set(range(len(path.ccp_alphas)))
    if len(shown) > TABLE_ROWS:
        shown = {chosen, *(np.geomspace(1, len(shown), TABLE_ROWS).round().astype(int) - 1).tolist()}
        shown |= {int(np.argmin(losses.means))} if losses else set()
    root = path.risks[0] or 1.0
    table = []
    for i in sorted(shown):
        row = {
            "cp": float(path.ccp_alphas[i] / root),
            "leaves": int(path.leaves[i]),
            "error": float(path.risks[i] / root),
        }
        if losses:
            row["held_out_error"] = float(losses.means[i] / (losses.means[0] or 1))
            row["standard_error"] = float(losses.standard_errors[i] / (losses.means[0] or 1))
        table.append(row | {"chosen": i == chosen})
    return table


def held_out_losses(trials: Sequence[FoldTree], ccp_alphas: Floats, scales: Floats, by_class: bool) -> Losses:
    """The held-out squared error, or Brier score, of pruning at each of the falling `prices`."""
    total = sum(trial.weights.sum() for trial in trials)
    starts = [np.searchsorted(-ccp_alphas, -trial.complexities, side="right") for trial in trials]

    def moments(reference: int) -> Floats:
        changes = np.zeros((len(ccp_alphas) + 1, 3))
        for trial, start in zip(trials, starts, strict=True):
            _add_moments(trial, start, scales, by_class, reference, total, changes)
        return changes[:-1].cumsum(axis=0).T

    means = moments(-1)[0]
    excess, crossed, squared = moments(int(np.argmin(means)))
    concentration = sum(((trial.weights / total) ** 2).sum() for trial in trials)
    variances = squared - 2 * excess * crossed + excess**2 * concentration
    return Losses(np.maximum(means, 0), np.sqrt(np.maximum(variances, 0)))


@kernel
def _add_moments(
    trial: FoldTree, starts: Ints, scales: Floats, by_class: bool, reference: int, total: float, changes: Floats
) -> None:
    """A row stops at a node for the prices from its parent's start up to its own, so only the ends are written."""
    own_squares = np.zeros(len(starts))
    if by_class:
        for node in range(len(starts)):
            for share in trial.values[node]:
                own_squares[node] += share * share
    for row in range(len(trial.leaves)):
        weight, base = trial.weights[row] / total, 0.0
        for writing in range(reference < 0, 2):
            node, end = trial.leaves[row], len(changes) - 1
            while node >= 0:
                parent = trial.parents[node]
                start = starts[parent] if parent >= 0 else 0
                if start < end:
                    loss = 0.0
                    if by_class:
                        loss = own_squares[node] + 1 - 2 * trial.values[node, int64(trial.y[row, 0])]
                    else:
                        for k in range(len(scales)):
                            loss += ((trial.y[row, k] - trial.values[node, k]) * scales[k]) ** 2
                    if writing:
                        part = weight * (loss - base)
                        for k, moment in enumerate((part, weight * part, part * part)):
                            changes[start, k] += moment
                            changes[end, k] -= moment
                    elif start <= reference < end:
                        base = loss
                node, end = parent, start
