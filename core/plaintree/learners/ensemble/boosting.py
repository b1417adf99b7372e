"""Gradient-boosted trees (Friedman 2001, 2002) with early stopping.

One tree a round serves all the classes: it is grown on their residuals together, and takes a Newton step for each.
A count's trees add up to its logarithm. A quantile's are grown on the pinball loss's slopes, and step towards that
quantile of each leaf's residuals.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats, Ints
from plaintree.learners.common import base
from plaintree.learners.common.bounds import target_bounds
from plaintree.learners.common.greedy.grower import Grower, GrownTree
from plaintree.learners.common.greedy.state import GrowthParams
from plaintree.learners.common.loss_trees import grown_quantiles
from plaintree.learners.common.missing import scatter_missing
from plaintree.learners.common.monotone import monotone_tree
from plaintree.learners.common.objective import Objective
from plaintree.model.links import LINKS, link_rows
from plaintree.model.model import Link, Model
from plaintree.model.node import Node, build_tree
from plaintree.model.tree import Tree
from plaintree.parallel import in_threads
from plaintree.progress import portion, tracked
from plaintree.resampling.folds import Fold, enough_folds
from plaintree.resampling.losses import (
    best_constant,
    common_value,
    pinball_slopes,
    rare_share,
    row_losses,
    weighted_quantile,
)
from plaintree.table.dataset import Dataset

ROUNDS_PER_CHECK = 20
PATIENCE = 40
TOLERANCE = 1e-4
"""Boosting stops after `PATIENCE` rounds that lower the held-out loss by less than this share of the first loss."""
HELD_OUT_ROWS, HELD_OUT_EVENTS = 1500, 150
"""Folds are added, up to all five, until so many rows decide when to stop, and so many with a rare outcome."""
EXHAUSTIVE_LABELS = 8
GRID = 0.5
"""A grid's unit over a typical first step."""
DOUBT = 1.0
"""The standard errors by which a leaf's quantile is moved towards no step."""


class BoostingSettings(base.LearnerSettings):
    n_trees: base.NTrees = 1000
    learning_rate: float = Field(default=0.06, gt=0, le=1, description="The share of each tree's step that is taken.")
    max_depth: base.MaxDepth = 6
    max_leaves: base.MaxLeaves = None
    min_samples_leaf: base.MinSamplesLeaf = 5
    features_per_split: base.FeaturesPerSplit = None
    subsample: float = Field(default=0.7, gt=0, le=1, description="The share of the rows that each tree draws.")
    l2: float = Field(default=1.0, gt=0, description="A ridge penalty on each leaf's step, in rows.")
    early_stopping: bool = Field(default=True, description="Choose the number of trees on held-out rows.")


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


class _Booster:
    """One sequence of trees on some rows, with its scores for all the rows."""

    def __init__(self, dataset: Dataset, grower: Grower, settings: BoostingSettings, rows: Ints, seed: int) -> None:
        self._dataset, self._grower, self._settings, self._rows = dataset, grower, settings, rows
        self._rng, self._truth = np.random.default_rng(seed), dataset.outputs()
        self._x, self._weights = np.ascontiguousarray(dataset.x), dataset.weights / dataset.weights.mean()
        self._is_classes = dataset.schema.target.kind == "classes"
        self._level, self._is_poisson = dataset.schema.target.level, dataset.schema.target.loss == "poisson"
        self.link: Link = "softmax" if self._is_classes else "exp" if self._is_poisson else "identity"
        constant = best_constant(dataset.subset(rows, features=False))
        least = 1e-9 * (dataset.y.max() or 1 if self._is_poisson else 1)
        self.start = constant if self.link == "identity" else np.log(np.maximum(constant, least))
        self.grid = _grid_around(dataset.y[rows, 0], settings.learning_rate) if self._level else None
        if self.grid:
            self.start = self.grid.origin + self.grid.rounded(self.start - self.grid.origin)
        self.misses: list[float] = []
        """For a quantile, that of the held-out residuals after each number of trees."""
        self._set_scores(np.tile(self.start, (dataset.n_rows, 1)))

    def _set_scores(self, scores: Floats) -> None:
        self._scores, self._outputs = scores, scores if self.link == "identity" else scores.copy()
        if self.link != "identity":
            link_rows(LINKS[self.link], self._outputs)

    def held_out_losses(self, rows: Ints) -> Iterator[float]:
        """Yield the summed loss before any tree, and then after each."""
        truth, weights = self._dataset.subset(rows, features=False), self._weights[rows]
        while True:
            if self._level:
                self.misses.append(weighted_quantile((truth.y - self._outputs[rows])[:, 0], weights, self._level))
            yield float((row_losses(truth, self._outputs[rows]).sum(axis=1) * weights).sum())
            self.add_tree()

    def add_tree(self) -> Tree:
        settings, n_features = self._settings, self._x.shape[1]
        drawn = self._rng.choice(self._rows, math.ceil(settings.subsample * len(self._rows)), False, shuffle=False)
        weights = np.zeros(len(self._truth))
        weights[drawn] = self._weights[drawn]
        params = GrowthParams(
            settings.max_depth,
            min_samples_split=2,
            min_samples_leaf=settings.min_samples_leaf,
            exhaustive_labels=EXHAUSTIVE_LABELS,
            features_per_split=settings.features_per_split or math.ceil(max(n_features / 4, math.sqrt(n_features))),
            seed=int(self._rng.integers(2**32)),
        )
        step = self._quantile_step if self._level else self._poisson_step if self._is_poisson else self._newton_step
        tree, hessians = step(weights, params)
        # By the Hessians, an average of steps in log-odds follows the average chance, even of a rare class.
        tree = scatter_missing(tree, hessians.sum(axis=1), self._rng)
        tree = monotone_tree(tree, self._dataset, hessians[:, -1] + settings.l2)
        self._set_scores(self._scores + tree.outputs(self._x))
        return tree

    def _grow(self, objective: Objective, params: GrowthParams) -> GrownTree:
        return self._grower.grow(objective, params).limit_leaves(self._settings.max_leaves)

    def _newton_step(self, weights: Floats, params: GrowthParams) -> tuple[Tree, Floats]:
        """The tree, and its nodes' Hessians."""
        settings, outputs, residuals = self._settings, self._outputs, self._truth - self._outputs
        # Two classes' residuals mirror each other, and one column scans faster.
        grown = self._grow(Objective(residuals[:, 1:] if residuals.shape[1] == 2 else residuals, weights), params)
        gradients, hessians = grown.node_sums(residuals * weights[:, None]), grown.summary.weights[:, None]
        rate = settings.learning_rate
        if self._is_classes:
            hessians = grown.node_sums(outputs * (1 - outputs) * weights[:, None])
            rate *= 1 - 1 / outputs.shape[1]  # Friedman's (K - 1) / K, since only differences of scores count.
        return grown.tree.with_values(rate * gradients / (hessians + settings.l2)), hessians

    def _poisson_step(self, weights: Floats, params: GrowthParams) -> tuple[Tree, Floats]:
        """A leaf's best factor is its count over its expected count. The ridge adds `l2` average rows to both."""
        settings, average = self._settings, np.exp(self.start)
        grown = self._grow(Objective((self._truth - self._outputs) / average, weights), params)
        counts, expected = (grown.node_sums(own / average * weights[:, None]) for own in (self._truth, self._outputs))
        steps = np.log((counts.clip(min=0) + settings.l2) / (expected.clip(min=0) + settings.l2))
        return grown.tree.with_values(settings.learning_rate * steps), expected

    def _quantile_step(self, weights: Floats, params: GrowthParams) -> tuple[Tree, Floats]:
        """A leaf takes the shortest step that its rows' quantile allows, give or take its sampling error.

        So a few rows' extreme does not pass for a tail, and an answer that many rows hit exactly stays where it is.
        """
        settings, level, residuals = self._settings, self._level, (self._truth - self._outputs)[:, 0]
        assert level
        grown = self._grow(Objective(pinball_slopes(residuals, weights, level)[:, None], weights), params)
        totals, doubts = grown.summary.weights, DOUBT * np.sqrt(level * (1 - level) / grown.tree.nodes["rows"])
        low, high = (grown_quantiles(grown, residuals, weights, level + side * doubts)[0] for side in (-1, 1))
        whole = np.clip(0, low, high)
        steps = settings.learning_rate * whole * totals / (totals + settings.l2)
        if grid := self.grid:
            steps = np.where(rounded := grid.rounded(steps), rounded, grid.rounded(whole).clip(-grid.unit, grid.unit))
        return grown.tree.with_values(steps[:, None]), totals[:, None]


def fit_boosting(dataset: Dataset, settings: BoostingSettings, run: base.Run) -> Model:
    grower, count, details, growing, shift = Grower(dataset), settings.n_trees, {}, run.progress, 0.0
    if settings.early_stopping:
        folds = enough_folds(dataset, 5, run.seed, deciding_rows(dataset))
        boosters = [_Booster(dataset, grower, settings, fold.train, run.seed) for fold in folds]
        losses = _summed_losses(boosters, folds, settings, run)
        count, growing = int(np.argmin(losses)), portion(run.progress, 0.6, 1)
        details = {"held_out_error": (losses / (losses[0] or 1)).round(5).tolist()}
        if dataset.schema.target.level and count:  # Trees follow their own rows, so new ones pass a tail too often.
            shift = float(np.median([own.misses[count] for own in boosters]))
    booster = _Booster(dataset, grower, settings, np.arange(dataset.n_rows), run.seed)
    trees = list(tracked((booster.add_tree() for _ in range(count)), count, growing, "growing the trees"))
    trees = trees or [build_tree(Node(0 * booster.start, dataset.n_rows, float(dataset.weights.sum())))]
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
    grower = Grower(dataset)
    return _summed_losses(
        [_Booster(dataset, grower, settings, own.train, run.seed) for own in folds], folds, settings, run
    )


def _summed_losses(
    boosters: list[_Booster], folds: Sequence[Fold], settings: BoostingSettings, run: base.Run
) -> Floats:
    curves = [booster.held_out_losses(fold.test) for booster, fold in zip(boosters, folds, strict=True)]
    losses = np.array([sum(next(curve) for curve in curves)], np.float64)
    while curves and (wanted := min(ROUNDS_PER_CHECK, settings.n_trees + 1 - len(losses))):
        run.progress(0.6 * len(losses) / settings.n_trees, "choosing the number of trees")
        more = in_threads(lambda curve: list(islice(curve, wanted)), curves)
        losses = np.append(losses, np.sum(more, axis=0))
        if len(losses) > PATIENCE and losses[-PATIENCE:].min() >= losses[:-PATIENCE].min() - TOLERANCE * losses[0]:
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
