"""Gradient-boosted trees (Friedman 2001, 2002) with early stopping.

One tree a round serves all the classes: it is grown on their residuals together, and takes a Newton step for each.
A count's trees add up to its logarithm. A quantile's are grown on the pinball loss's slopes, and step towards that
quantile of each leaf's residuals.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats, Ints, Records, for_kernel
from plaintree.compiled import kernel
from plaintree.learners.common import base
from plaintree.learners.common.bounds import target_bounds
from plaintree.learners.common.greedy.grower import GrownTree, NodeSummary
from plaintree.learners.common.loss_trees import grown_quantiles
from plaintree.learners.common.monotone import monotone_tree
from plaintree.learners.ensemble.bins import Bins, bin_features
from plaintree.learners.ensemble.histograms import Limits
from plaintree.learners.ensemble.rounds import GIVEN, LOGISTIC, POISSON, SOFTMAX, SQUARED, Rounds, Task
from plaintree.model.model import Link, Model
from plaintree.model.node import Node, build_tree
from plaintree.model.tree import Tree
from plaintree.parallel import in_threads
from plaintree.progress import Progress, portion, tracked
from plaintree.resampling.folds import Fold, enough_folds
from plaintree.resampling.losses import (
    best_constant,
    common_value,
    pinball_losses,
    pinball_slopes,
    rare_share,
    weighted_quantile,
)
from plaintree.table.dataset import Dataset

ROUNDS_PER_CHECK = 20
PATIENCE = 40
TOLERANCE, TOLERANCE_RANGE = 0.01, np.array([1e-4, 1e-3])
"""Boosting stops after `PATIENCE` rounds that lower the held-out loss by less than this share of it, or than the nearer
end of this range of shares of the first loss."""
HELD_OUT_ROWS, HELD_OUT_EVENTS = 1500, 150
"""Folds are added, up to all five, until so many rows decide when to stop, and so many with a rare outcome."""
FIRST_RATE, RATE_RISE, LAST_RATE = 0.06, 0.001, 0.3
"""A noisy table stops while the steps are short. One that goes on has little noise, and can take longer ones."""
GRID = 0.5
"""A grid's unit over a typical first step."""
DOUBT = 1.0
"""The standard errors by which a leaf's quantile is moved towards no step."""


class BoostingSettings(base.LearnerSettings):
    n_trees: base.NTrees = 1000
    learning_rate: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description=f"The share of each tree's step that is taken. Unless given it is {FIRST_RATE}, and with early "
        f"stopping it rises to {LAST_RATE}.",
    )
    max_depth: base.MaxDepth = 6
    max_leaves: base.MaxLeaves = None
    min_samples_leaf: base.MinSamplesLeaf = 5
    features_per_split: base.FeaturesPerSplit = None
    subsample: float = Field(default=0.7, gt=0, le=1, description="The share of the rows that each tree draws.")
    l2: float = Field(default=1.0, gt=0, description="A ridge penalty on each leaf's step, in rows.")
    early_stopping: bool = Field(default=True, description="Choose the number of trees on held-out rows.")

    @property
    def rates(self) -> Floats:
        """For each tree, and one more."""
        rise = 0 if self.learning_rate or not self.early_stopping else RATE_RISE
        return (self.learning_rate or FIRST_RATE) + np.minimum(
            rise * np.arange(self.n_trees + 1), LAST_RATE - FIRST_RATE
        )


class _Grid(NamedTuple):
    """Where many rows share one value, a quantile moves in whole units from it, so that it can come back exactly."""

    origin: float
    unit: float
    """A power of two, whose multiples add up without error."""

    def rounded(self, steps: Floats) -> Floats:
        return np.asarray(np.rint(steps / self.unit) * self.unit + 0.0)


def _grid_around(y: Floats, learning_rate: float) -> _Grid | None:
    if (origin := common_value(y)) is None or not np.ptp(y):
        return None
    return _Grid(origin, 2.0 ** np.round(np.log2(GRID * learning_rate * np.median(np.abs(y[y != origin] - origin)))))


class Booster:
    """One sequence of trees on a fold's training rows, with its scores for all the rows."""

    def __init__(self, dataset: Dataset, bins: Bins, settings: BoostingSettings, fold: Fold, seed: int) -> None:
        self._dataset, self._settings, self._fold = dataset, settings, fold
        target, self._weights = dataset.schema.target, dataset.weights / dataset.weights.mean()
        self._level, is_poisson = target.level, target.loss == "poisson"
        self.link: Link = "softmax" if target.kind == "classes" else "exp" if is_poisson else "identity"
        constant = best_constant(dataset.subset(fold.train, features=False))
        least = 1e-9 * (dataset.y.max() or 1 if is_poisson else 1)
        self.start = constant if self.link == "identity" else np.log(np.maximum(constant, least))
        self.grid = _grid_around(dataset.y[fold.train, 0], settings.rates[0]) if self._level else None
        if self.grid:
            self.start = self.grid.origin + self.grid.rounded(self.start - self.grid.origin)
        truth, start = dataset.outputs().T, self.start
        loss = GIVEN if self._level else {"identity": SQUARED, "softmax": SOFTMAX, "exp": POISSON}[self.link]
        if loss == SOFTMAX and len(truth) == 2:
            loss, truth, start = LOGISTIC, truth[1:], np.diff(start)
        n_drawn, n_features = math.ceil(settings.subsample * len(fold.train)), len(bins.codes)
        unit = float(np.exp(start[0])) if is_poisson else 1.0
        train, test = (rows.astype(np.uint32) for rows in fold)
        self._task = Task(loss, for_kernel(truth), self._weights, train, test, n_drawn, settings.l2, unit)
        per_split = settings.features_per_split or math.ceil(max(n_features / 4, math.sqrt(n_features)))
        limits = Limits(settings.max_depth, settings.min_samples_leaf, min(per_split, n_features))
        self._rounds = Rounds(bins, self._task, limits, start, seed)
        self.losses: list[float] = []
        """The test rows' summed loss before each tree."""
        self.misses: list[float] = []
        """For a quantile, that of their residuals."""
        self.trees: list[Tree] = []
        """Kept only if no rows are held out."""

    def grow_to(self, count: int) -> None:
        rates, trees = self._settings.rates[len(self.losses) : count], None if len(self._fold.test) else self.trees
        if not (self._level or self._settings.max_leaves or self._dataset.monotone is not None):
            self.losses += self._rounds.run(rates, trees).tolist()
            return
        for rate in rates:
            tree = self._adjusted_tree(rate)
            if trees is not None:
                trees.append(tree)

    def _adjusted_tree(self, rate: float) -> Tree:
        """A round whose tree is changed once it is grown: cut back to `max_leaves`, given quantiles, or pooled."""
        state, weights, level, grown_trees = self._rounds.state, self._weights, self._level, list[Tree]()
        if level:
            residuals, (train, test) = self._task.truth[0] - state.scores[0], self._fold
            state.slopes[0, train] = weights[train] * pinball_slopes(residuals[train], weights[train], level)
        (loss,) = self._rounds.run(np.array([rate]), grown_trees, moves=False)
        if level and len(test):
            loss = pinball_losses(residuals[test], level) @ weights[test]
            self.misses.append(weighted_quantile(residuals[test], weights[test], level))
        self.losses.append(float(loss))
        (tree,) = grown_trees
        spans, risks = self._rounds.growth.spans[: len(tree.nodes)], np.zeros(len(tree.nodes))
        summary = NodeSummary(tree.values, tree.nodes["weight"], risks)
        grown = GrownTree(tree, state.drawn[:-1].astype(np.int64), spans, summary)
        if self._settings.max_leaves:  # Only the differences of the risks count.
            risks[:] = -(grown.node_sums(state.slopes.T) ** 2).sum(axis=1) / summary.weights
            grown = grown.limit_leaves(self._settings.max_leaves)
        tree = grown.tree.with_values(self._quantile_steps(grown, residuals, rate)) if level else grown.tree
        if self._dataset.monotone is not None:
            hessians = grown.node_sums(state.hessians[-1:].T)[:, 0]
            tree = monotone_tree(tree, self._dataset, hessians + self._settings.l2)
        values = np.diff(tree.values) if self._task.loss == LOGISTIC else tree.values
        state.scores[:] += values[_places_after_pruning(grown_trees[0].nodes, tree.nodes)].take(state.leaves, axis=0).T
        return tree

    def _quantile_steps(self, grown: GrownTree, residuals: Floats, rate: float) -> Floats:
        """A leaf takes the shortest step that its rows' quantile allows, give or take its sampling error.

        So a few rows' extreme does not pass for a tail, and an answer that many rows hit exactly stays where it is.
        """
        level = self._level
        assert level
        totals, doubts = grown.summary.weights, DOUBT * np.sqrt(level * (1 - level) / grown.tree.nodes["rows"])
        (low, _), (high, _) = grown_quantiles(grown, residuals, self._weights, level - doubts, level + doubts)
        whole = np.clip(0, low, high)
        steps = rate * whole * totals / (totals + self._settings.l2)
        if grid := self.grid:
            steps = np.where(rounded := grid.rounded(steps), rounded, grid.rounded(whole).clip(-grid.unit, grid.unit))
        return np.asarray(steps[:, None])


@kernel
def _places_after_pruning(grown: Records, pruned: Records) -> Ints:
    """For each node of a tree, the node of its pruned copy that holds its rows."""
    places = np.zeros(len(grown), np.int64)
    for index in range(len(grown)):
        kept = pruned[places[index]]
        for child in range(grown[index]["n_children"]):
            place = kept["first_child"] + child if kept["n_children"] else places[index]
            places[grown[index]["first_child"] + child] = place
    return places


def fit_boosting(dataset: Dataset, settings: BoostingSettings, run: base.Run) -> Model:
    bins, count, details, shift, done = bin_features(dataset), settings.n_trees, {}, 0.0, 0.0
    booster = Booster(dataset, bins, settings, Fold(np.arange(dataset.n_rows), np.arange(0)), run.seed)
    if settings.early_stopping:
        folds = enough_folds(dataset, 5, run.seed, deciding_rows(dataset))
        boosters = [Booster(dataset, bins, settings, fold, run.seed) for fold in folds]
        losses = _summed_losses(boosters, settings, portion(run.progress, 0, done := 0.9), booster)
        count, details = int(np.argmin(losses)), {"held_out_error": (losses / (losses[0] or 1)).round(5).tolist()}
        if dataset.schema.target.level and count:  # Trees follow their own rows, so new ones pass a tail too often.
            shift = float(np.median([own.misses[count] for own in boosters]))
    checks = range(len(booster.trees), count, ROUNDS_PER_CHECK)
    for grown in tracked(checks, len(checks), portion(run.progress, done, 1), "growing the trees"):
        booster.grow_to(min(grown + ROUNDS_PER_CHECK, count))
    trees = booster.trees or [build_tree(Node(0 * booster.start, dataset.n_rows, float(dataset.weights.sum())))]
    trees[0] = trees[0].with_values(
        trees[0].values + booster.start + (booster.grid.rounded(np.array(shift)) if booster.grid else shift)
    )
    return Model(
        dataset.schema,
        trees,
        [1.0] * len(trees),
        link=booster.link,
        bounds=target_bounds(dataset) if dataset.schema.target.kind == "numbers" else None,
        costs=dataset.costs,
        details=details,
    )


def deciding_rows(dataset: Dataset) -> int:
    return max(HELD_OUT_ROWS, round(HELD_OUT_EVENTS / rare_share(dataset)))


def held_out_losses(dataset: Dataset, folds: Sequence[Fold], settings: BoostingSettings, run: base.Run) -> Floats:
    """The held-out loss after each number of trees, from none until it has stopped falling."""
    bins = bin_features(dataset)
    return _summed_losses([Booster(dataset, bins, settings, fold, run.seed) for fold in folds], settings, run.progress)


def _summed_losses(
    boosters: list[Booster], settings: BoostingSettings, progress: Progress, follower: Booster | None = None
) -> Floats:
    """The `follower` grows beside the others, as far as the best count so far, which can only rise."""
    losses, count = np.zeros(1), 0
    while boosters and count <= settings.n_trees:
        progress(count / settings.n_trees, "choosing the number of trees")
        count = min(count + ROUNDS_PER_CHECK + (not count), settings.n_trees + 1)
        jobs = [(own, count) for own in boosters] + ([(follower, int(np.argmin(losses)))] if follower else [])
        in_threads(lambda job: job[0].grow_to(job[1]), jobs)
        losses = np.sum([own.losses for own in boosters], axis=0)
        tolerance = np.clip(TOLERANCE * losses.min(), *(TOLERANCE_RANGE * losses[0]))
        if count > PATIENCE and losses[-PATIENCE:].min() >= losses[:-PATIENCE].min() - tolerance:
            break
    return losses


BOOSTING = base.Learner(
    name="boosting",
    summary="Small trees that each mend the errors of those before. Often the most accurate; it has no rules to read.",
    settings=BoostingSettings,
    fit=fit_boosting,
    targets=("classes", "numbers"),
    provenance="described",
    monotone=True,
    losses=base.ALL_LOSSES,
)
