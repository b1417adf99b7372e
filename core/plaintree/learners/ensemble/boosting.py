"""Gradient-boosted trees (Friedman 2001, 2002) with early stopping.

One tree a round serves all the classes: it is grown on their residuals together, and takes a Newton step for each.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from pydantic import Field

from plaintree.arrays import Floats, Ints
from plaintree.learners.common import base
from plaintree.learners.common.bounds import target_bounds
from plaintree.learners.common.greedy.grower import Grower
from plaintree.learners.common.greedy.state import GrowthParams
from plaintree.learners.common.missing import scatter_missing
from plaintree.learners.common.monotone import monotone_tree
from plaintree.learners.common.objective import Objective
from plaintree.model.links import SOFTMAX, link_rows
from plaintree.model.model import Model
from plaintree.model.node import Node, build_tree
from plaintree.model.tree import Tree
from plaintree.parallel import in_threads
from plaintree.progress import portion, tracked
from plaintree.resampling.folds import Fold, enough_folds
from plaintree.resampling.losses import average_outputs, rare_share
from plaintree.table.dataset import Dataset

ROUNDS_PER_CHECK = 20
PATIENCE = 40
TOLERANCE = 1e-4
"""Boosting stops after `PATIENCE` rounds that lower the held-out loss by less than this share of the first loss."""
HELD_OUT_ROWS, HELD_OUT_EVENTS = 1500, 150
"""Folds are added, up to all five, until so many rows decide when to stop, and so many with a rare outcome."""
EXHAUSTIVE_LABELS = 8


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


class _Booster:
    """One sequence of trees on some rows, with its scores for all the rows."""

    def __init__(self, dataset: Dataset, grower: Grower, settings: BoostingSettings, rows: Ints, seed: int) -> None:
        self._dataset, self._grower, self._settings, self._rows = dataset, grower, settings, rows
        self._rng, self._truth = np.random.default_rng(seed), dataset.outputs()
        self._x, self._weights = np.ascontiguousarray(dataset.x), dataset.weights / dataset.weights.mean()
        self._is_classes = dataset.schema.target.kind == "classes"
        average = average_outputs(dataset.subset(rows, features=False))
        self.start = np.log(np.maximum(average, 1e-9)) if self._is_classes else average
        self._set_scores(np.tile(self.start, (dataset.n_rows, 1)))

    def _set_scores(self, scores: Floats) -> None:
        self._scores, self._outputs = scores, scores.copy() if self._is_classes else scores
        if self._is_classes:
            link_rows(SOFTMAX, self._outputs)

    def held_out_losses(self, rows: Ints) -> Iterator[float]:
        """Yield the summed squared error or Brier score before any tree, and then after each."""
        truth, weights = self._truth[rows], self._weights[rows]
        while True:
            yield float((((self._outputs[rows] - truth) ** 2).sum(axis=1) * weights).sum())
            self.add_tree()

    def add_tree(self) -> Tree:
        settings, outputs, n_features = self._settings, self._outputs, self._x.shape[1]
        drawn = self._rng.choice(self._rows, math.ceil(settings.subsample * len(self._rows)), False, shuffle=False)
        weights, residuals = np.zeros(len(outputs)), self._truth - outputs
        weights[drawn] = self._weights[drawn]
        params = GrowthParams(
            settings.max_depth,
            min_samples_split=2,
            min_samples_leaf=settings.min_samples_leaf,
            exhaustive_labels=EXHAUSTIVE_LABELS,
            features_per_split=settings.features_per_split or math.ceil(max(n_features / 4, math.sqrt(n_features))),
            seed=int(self._rng.integers(2**32)),
        )
        # Two classes' residuals mirror each other, and one column scans faster.
        objective = Objective(residuals[:, 1:] if residuals.shape[1] == 2 else residuals, weights)
        grown = self._grower.grow(objective, params).limit_leaves(settings.max_leaves)
        gradients, hessians = grown.node_sums(residuals * weights[:, None]), grown.summary.weights[:, None]
        rate = settings.learning_rate
        if self._is_classes:
            hessians = grown.node_sums(outputs * (1 - outputs) * weights[:, None])
            rate *= 1 - 1 / outputs.shape[1]  # Friedman's (K - 1) / K, since only differences of scores count.
        tree = grown.tree.with_values(rate * gradients / (hessians + settings.l2))
        # By the Hessians, an average of steps in log-odds follows the average chance, even of a rare class.
        tree = scatter_missing(tree, hessians.sum(axis=1), self._rng)
        tree = monotone_tree(tree, self._dataset, hessians[:, -1] + settings.l2)
        self._set_scores(self._scores + tree.outputs(self._x))
        return tree


def fit_boosting(dataset: Dataset, settings: BoostingSettings, run: base.Run) -> Model:
    grower, count, details, growing = Grower(dataset), settings.n_trees, {}, run.progress
    if settings.early_stopping:
        folds = enough_folds(dataset, 5, run.seed, deciding_rows(dataset))
        losses = held_out_losses(dataset, folds, settings, run, grower)
        count, growing = int(np.argmin(losses)), portion(run.progress, 0.6, 1)
        details = {"held_out_error": (losses / (losses[0] or 1)).round(5).tolist()}
    booster = _Booster(dataset, grower, settings, np.arange(dataset.n_rows), run.seed)
    trees = list(tracked((booster.add_tree() for _ in range(count)), count, growing, "growing the trees"))
    trees = trees or [build_tree(Node(0 * booster.start, dataset.n_rows, float(dataset.weights.sum())))]
    trees[0] = trees[0].with_values(trees[0].values + booster.start)
    return Model(
        dataset.schema,
        trees,
        [1.0] * len(trees),
        link="softmax" if dataset.schema.target.kind == "classes" else "identity",
        bounds=target_bounds(dataset) if dataset.schema.target.kind == "numbers" else None,
        costs=dataset.costs,
        details=details,
    )


def deciding_rows(dataset: Dataset) -> int:
    return max(HELD_OUT_ROWS, round(HELD_OUT_EVENTS / rare_share(dataset)))


def held_out_losses(
    dataset: Dataset, folds: Sequence[Fold], settings: BoostingSettings, run: base.Run, grower: Grower | None = None
) -> Floats:
    """The held-out loss after each number of trees, from none until it has stopped falling."""
    grower = grower or Grower(dataset)
    curves = [_Booster(dataset, grower, settings, fold.train, run.seed).held_out_losses(fold.test) for fold in folds]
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
)
