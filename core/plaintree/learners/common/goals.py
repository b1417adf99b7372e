"""What a table asks a tree to predict, and how its costs weigh the rows."""

from dataclasses import replace

import numpy as np

from plaintree.arrays import Floats
from plaintree.learners.common.greedy.grower import Criterion, Goal
from plaintree.resampling.losses import target_scales
from plaintree.table.dataset import Dataset


def goal_of(dataset: Dataset, criterion: Criterion | None = None, standardize: bool = True) -> Goal:
    target = dataset.schema.target
    if target.kind != "classes":
        return Goal(dataset.y, dataset.weights, scales=target_scales(dataset) if standardize else None)
    goal = Goal(dataset.y, dataset.weights, criterion or "gini", target.n_outputs)
    if dataset.costs is None:
        return goal
    return replace(goal, weights=staked_weights(dataset, least=1e-9), case_weights=dataset.weights)


def staked_weights(dataset: Dataset, least: float) -> Floats:
    """Altered priors: a row counts by what it costs to get its class wrong.

    No stake is below the share `least` of the highest, since a class that is free to miss still has to be seen.
    """
    if dataset.costs is None:
        return dataset.weights
    stakes = regrets(dataset.costs).sum(axis=1)
    return np.asarray(dataset.weights * np.maximum(stakes, least * stakes.max() or 1.0)[dataset.y[:, 0].astype(int)])


def regrets(costs: Floats) -> Floats:
    """Costs above the best that each actual class allows, which lead to the same decisions."""
    return np.asarray(costs - costs.min(axis=1, keepdims=True))
