"""What a tree is grown to predict, and how costs weigh its rows."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from plaintree.arrays import Floats
from plaintree.resampling.losses import target_scales
from plaintree.table.dataset import Dataset

Criterion: TypeAlias = Literal["gini", "entropy", "misclassification", "squared_error"]


@dataclass(frozen=True, eq=False)
class Objective:
    """What a tree is grown to predict."""

    y: Floats
    """(rows, targets); for classes, one column of their positions."""
    weights: Floats
    """Rows of weight 0 take no part."""
    criterion: Criterion = "squared_error"
    n_classes: int = 0
    scales: Floats | None = None
    """A factor for each target, under squared error."""
    case_weights: Floats | None = None
    """The rows' own weights, if the search is to use others. Node values and weights follow these."""

    @property
    def target_scales(self) -> Floats:
        return np.ones(self.y.shape[1]) if self.scales is None else self.scales


def make_objective(dataset: Dataset, criterion: Criterion | None = None, standardize: bool = True) -> Objective:
    target = dataset.schema.target
    if target.kind != "classes":
        return Objective(dataset.y, dataset.weights, scales=target_scales(dataset) if standardize else None)
    objective = Objective(dataset.y, dataset.weights, criterion or "gini", target.n_outputs)
    if dataset.costs is None:
        return objective
    return replace(objective, weights=cost_weights(dataset, least=1e-9), case_weights=dataset.weights)


def cost_weights(dataset: Dataset, least: float) -> Floats:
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
