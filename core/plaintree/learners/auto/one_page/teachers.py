"""Models too large to read, which teach a small model or show what its brevity costs."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from plaintree.arrays import Floats
from plaintree.learners.auto.one_page.contest import Contest
from plaintree.learners.auto.one_page.lessons import Predict
from plaintree.learners.common.base import Run
from plaintree.learners.ensemble.forest import ForestSettings, fit_forest

YARDSTICK_TREES = 16
FOREST_CELLS = 100_000
"""Rows times outputs, beyond which a forest's leaves grow so that it stays in memory."""


def forests(contest: Contest, n_trees: int, seed: int) -> list[Predict]:
    """One for each fold."""
    cells = max(training.n_rows * training.schema.target.n_outputs for training in contest.trainings)
    settings = ForestSettings.model_validate({"n_trees": n_trees, "min_samples_leaf": 1 + cells // FOREST_CELLS})
    return [fit_forest(training, settings, Run(seed, reporting=False)).outputs for training in contest.trainings]


def forest_skill(contest: Contest, seed: int) -> float:
    """That of a forest of very many trees. Squared error falls as 1 / trees, so two small forests give its limit."""
    first, second = (forests(contest, YARDSTICK_TREES, 2 * seed + half) for half in (0, 1))
    both = [averaged(pair) for pair in zip(first, second, strict=True)]
    together, *apart = (contest.losses(models).sum() for models in (both, first, second))
    return float(1 - max(2 * together - np.mean(apart), 0))


def blended(contest: Contest, first: Sequence[Predict], second: Sequence[Predict]) -> list[Predict]:
    """Of two models for each fold, the weighted mean that does best on the held-out rows."""

    def blends(share: float) -> list[Predict]:
        return [partial(_weighted, pair, (share, 1 - share)) for pair in zip(first, second, strict=True)]

    # Squared error is a parabola in the share, so three points give its lowest.
    none, half, whole = (contest.losses(models).sum() for models in (second, blends(0.5), first))
    bend = 4 * (none + whole - 2 * half)
    return blends(float(np.clip(0.5 + (none - whole) / bend, 0, 1)) if bend > 1e-12 else 0.5)


def averaged(models: Sequence[Predict]) -> Predict:
    return partial(_weighted, models, [1 / len(models)] * len(models))


def _weighted(models: Sequence[Predict], shares: Sequence[float], x: Floats) -> Floats:
    return np.asarray(sum(share * model(x) for model, share in zip(models, shares, strict=True) if share))
