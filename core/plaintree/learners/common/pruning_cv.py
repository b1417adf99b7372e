"""Choosing a tree's size: the limits of its growth, and cross-validation of its pruning path."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats, Ints
from plaintree.compiled import inlined, int64, kernel
from plaintree.learners.common import base
from plaintree.learners.common.columns import sort_by
from plaintree.learners.common.greedy.grower import GrownTree
from plaintree.learners.common.greedy.state import GrowthParams
from plaintree.learners.common.objective import Objective
from plaintree.learners.common.pruning import PruningPath, pruning_path, weakest_link_complexities
from plaintree.model.model import Model
from plaintree.parallel import parallel_map
from plaintree.progress import tracked
from plaintree.resampling.folds import Fold, enough_folds
from plaintree.resampling.losses import LEAST_RATE, count_groups, select_size, standard_error_from_squares
from plaintree.table.dataset import Dataset

SizeRule: TypeAlias = Annotated[
    Literal["one_standard_error", "minimum"],
    Field(description="The smallest tree within one standard error of the lowest held-out error, or that lowest."),
]
PruningFolds: TypeAlias = Annotated[int, Field(ge=2, le=100, description="The folds that choose the tree's size.")]
GrowTree: TypeAlias = Callable[[Objective], GrownTree]

TABLE_ROWS = 100
HELD_OUT_ROWS = 500_000
"""Further folds would cost a tree each, and hardly move the choice."""


class GrowthSettings(base.TreeSettings):
    max_depth: base.MaxDepth = 30
    max_leaves: base.MaxLeaves = None
    min_samples_split: base.MinSamplesSplit = 20
    min_samples_leaf: base.MinSamplesLeaf = 7
    min_gain: base.MinGain = 0.0

    @property
    def shares_missing_labels(self) -> bool:
        return True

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
    """A tree grown on a fold's training rows (first three fields), and the fold's held-out rows (the others)."""

    parents: Ints
    values: Floats
    complexities: Floats
    """Scaled to the whole table's weight."""
    leaves: Ints
    y: Floats
    weights: Floats


class RowLoss(NamedTuple):
    """An `Objective`'s loss, as the kernel takes it."""

    scales: Floats
    by_class: bool
    is_poisson: bool
    level: float
    """0 unless it is the pinball loss."""


class PathLosses(NamedTuple):
    means: Floats
    standard_errors: Floats
    """Of each mean's difference from the lowest. Pairing removes the noise that all the subtrees share."""


def prune_by_cv(
    dataset: Dataset, objective: Objective, grow: GrowTree, rule: SizeRule, n_folds: int, run: base.Run
) -> Model:
    """Grow a tree and prune it at the cross-validated alpha. The model's details hold the pruning table."""
    grown = grow(objective)
    tree, risks = grown.tree, grown.summary.risks
    complexities = weakest_link_complexities(tree.nodes, risks)
    path = pruning_path(tree, risks, complexities)
    chosen, losses = 0, None  # With nothing to hold out there is no evidence for any split.
    if len(path.ccp_alphas) > 1 and (folds := enough_folds(dataset, n_folds, run.seed, HELD_OUT_ROWS)):
        growing = parallel_map(partial(_grow_fold, grow, dataset.x, objective), folds, dataset.x.size)
        trees = list(tracked(growing, len(folds), run.progress, "choosing the size"))
        groups = None if dataset.groups is None else dataset.groups[np.concatenate([fold.test for fold in folds])]
        losses = _path_losses(trees, groups, path.midpoint_alphas, objective)
        tolerances = losses.standard_errors if rule == "one_standard_error" else 0.0
        chosen = select_size(losses.means, tolerances + 1e-12 * losses.means[0])
    pruned, table = tree.pruned(complexities > path.ccp_alphas[chosen]), pruning_table(path, chosen, losses)
    return Model(dataset.schema, [pruned], costs=dataset.costs, details={"pruning": table})


def pruning_table(path: PruningPath, chosen: int, losses: PathLosses | None = None) -> list[dict[str, Any]]:
    """rpart's `cptable`, with errors as shares of the root's. A long path is thinned, mostly among large trees."""
    shown = set(range(len(path.ccp_alphas)))
    if len(shown) > TABLE_ROWS:
        shown = {chosen, *(np.geomspace(1, len(shown), TABLE_ROWS).round().astype(int) - 1).tolist()}
        shown |= {int(np.argmin(losses.means))} if losses else set()
    root = path.risks[0] or 1.0
    table = []
    for i in sorted(shown):
        cp, error = float(path.ccp_alphas[i] / root), float(path.risks[i] / root)
        row = {"cp": cp, "leaves": int(path.leaves[i]), "error": error}
        if losses:
            row["held_out_error"] = float(losses.means[i] / (losses.means[0] or 1))
            row["standard_error"] = float(losses.standard_errors[i] / (losses.means[0] or 1))
        table.append(row | {"chosen": i == chosen})
    return table


def _grow_fold(grow: GrowTree, x: Floats, objective: Objective, fold: Fold) -> FoldTree:
    weights = np.zeros(len(x))
    weights[fold.train] = objective.weights[fold.train]
    grown = grow(replace(objective, weights=weights))
    tree, (values, _, risks) = grown.tree, grown.summary
    complexities = weakest_link_complexities(tree.nodes, risks)
    complexities *= objective.weights.sum() / weights.sum()
    leaves = tree.leaves(x[fold.test])
    return FoldTree(tree.parents, values, complexities, leaves, objective.y[fold.test], objective.weights[fold.test])


def _concatenate(trees: Sequence[FoldTree]) -> FoldTree:
    """Join the folds' trees, since with a time column a group can be held out by several folds."""
    renumbered, offset = [], 0
    for tree in trees:
        parents = np.where(tree.parents < 0, -1, tree.parents + offset)
        renumbered.append(tree._replace(parents=parents, leaves=tree.leaves + offset))
        offset += len(parents)
    return FoldTree(*map(np.concatenate, zip(*renumbered, strict=True)))


def _path_losses(trees: Sequence[FoldTree], groups: Ints | None, alphas: Floats, objective: Objective) -> PathLosses:
    """The held-out loss at each of the falling `alphas`.

    A sampling unit is a group, or else a row. With `d` its weighted loss less that at the best alpha, `w` its share of
    the weight and `D = Σd`, the standard error needs `Σ(d - wD)² = Σd² - 2D Σwd + D² Σw²`. Summing those moments takes
    no (alphas, units) matrix, which would be quadratic in the rows.
    """
    total, joined = sum(tree.weights.sum() for tree in trees), _concatenate(trees)
    joined = joined._replace(weights=joined.weights / total)
    units = np.arange(len(joined.y)) if groups is None else groups
    order, n_units = np.argsort(units, kind="stable"), count_groups(units)
    starts = np.searchsorted(-alphas, -joined.complexities, side="right")
    loss = RowLoss(objective.target_scales, objective.n_classes > 0, objective.is_poisson, objective.level or 0.0)
    moments = partial(_moment_steps, joined, starts, units, order, loss)
    means = moments(len(alphas), -1)[:, 0].cumsum()
    excess, crossed, squared = moments(len(alphas), int(np.argmin(means))).cumsum(axis=0).T
    unit_weights = [tree.weights for tree in trees] if groups is None else [np.bincount(groups, joined.weights) * total]
    squared_shares = sum(((weights / total) ** 2).sum() for weights in unit_weights)
    squares = np.maximum(squared - 2 * excess * crossed + excess**2 * squared_shares, 0)
    # Like rpart, make no small-sample correction for rows. Groups can be few enough for it to matter.
    errors = standard_error_from_squares(squares, n_units, corrected=groups is not None and n_units > 1)
    return PathLosses(np.maximum(means, 0), errors)


@kernel
def _moment_steps(
    trees: FoldTree, starts: Ints, units: Ints, order: Ints, loss: RowLoss, n_alphas: int, best: int
) -> Floats:
    """How `Σd`, `Σwd` and `Σd²` change from one alpha to the next. With `best` -1, `d` is the weighted loss itself.

    A node is split from the alpha at position `starts[node]` on. A row therefore stops at a node from its parent's
    start up to the node's, and its loss is a step function with one step for each node on its path.
    """
    steps, norms = np.zeros((n_alphas + 1, 3)), np.zeros(len(starts))
    if loss.by_class:
        for node in range(len(starts)):
            for share in trees.values[node]:
                norms[node] += share * share
    # The current unit's step function: the losses of the intervals that start, and that end, at each position.
    starting, ending, is_break = np.zeros(n_alphas + 1), np.zeros(n_alphas + 1), np.zeros(n_alphas, np.bool_)
    breaks, keys, n_breaks, unit_weight = np.empty(n_alphas, np.int64), np.empty(n_alphas), 0, 0.0
    for i, row in enumerate(order):
        unit_weight += trees.weights[row]
        best_loss = 0.0
        for recording in range(best < 0, 2):  # The first pass up the path only finds `best_loss`.
            node, end = trees.leaves[row], n_alphas
            while node >= 0:
                parent = trees.parents[node]
                start = starts[parent] if parent >= 0 else 0
                if recording and start < end:
                    difference = trees.weights[row] * (_loss(trees, norms, loss, row, node) - best_loss)
                    starting[start] += difference
                    ending[end] += difference
                    if not is_break[start]:
                        is_break[start], breaks[n_breaks], n_breaks = True, start, n_breaks + 1
                elif start <= best < end:
                    best_loss = _loss(trees, norms, loss, row, node)
                node, end = parent, start
        if i + 1 < len(order) and units[order[i + 1]] == units[row]:
            continue
        if i and units[order[i - 1]] == units[row]:  # A single row's breaks are in falling order already.
            for k in range(n_breaks):
                keys[k] = -breaks[k]
            sort_by(keys, breaks[:n_breaks])
        difference, end = 0.0, n_alphas
        for start in breaks[:n_breaks]:
            difference += ending[end]
            for k, moment in enumerate((difference, unit_weight * difference, difference * difference)):
                steps[start, k] += moment
                steps[end, k] -= moment
            difference -= starting[start]
            starting[start], ending[end], is_break[start] = 0.0, 0.0, False
            end = start
        n_breaks, unit_weight = 0, 0.0
    return steps[:-1]


@inlined
def _loss(trees: FoldTree, norms: Floats, loss: RowLoss, row: int, node: int) -> float:
    if loss.by_class:
        return float(norms[node] + 1 - 2 * trees.values[node, int64(trees.y[row, 0])])
    actual, value = trees.y[row, 0], trees.values[node, 0]
    if loss.level:
        return float((actual - value) * (loss.level - (actual < value)))
    if loss.is_poisson:
        return float(2 * (value - actual + (actual * np.log(actual / (value or LEAST_RATE * actual)) if actual else 0)))
    total = 0.0
    for k in range(len(loss.scales)):
        total += ((trees.y[row, k] - trees.values[node, k]) * loss.scales[k]) ** 2
    return total
