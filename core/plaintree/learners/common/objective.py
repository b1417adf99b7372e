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
    """The targets, row weights and impurity criterion of one tree."""

    y: Floats
    """(rows, targets); for classes, one column of their positions."""
    weights: Floats
    """Rows of weight 0 take no part."""
    criterion: Criterion = "squared_error"
    n_classes: int = 0
    scales: Floats | None = None
    """A factor for each target, under squared error."""
    case_weights: Floats | None = None
    """The table's weights, if costs have altered `weights`. Node values and node weights use these."""
    level: float | None = None
    """With it, `loss_trees` grows a tree of this quantile."""
    is_poisson: bool = False

    @property
    def target_scales(self) -> Floats:
        return np.ones(self.y.shape[1]) if self.scales is None else self.scales


def make_objective(dataset: Dataset, criterion: Criterion | None = None, standardize: bool = True) -> Objective:
    target = dataset.schema.target
    if target.kind != "classes":
        scales, is_poisson = target_scales(dataset) if standardize else None, target.loss == "poisson"
        return Objective(dataset.y, dataset.weights, scales=scales, level=target.level, is_poisson=is_poisson)
    objective = Objective(dataset.y, dataset.weights, criterion or "gini", target.n_outputs)
    if dataset.costs is None:
        return objective
    return replace(objective, weights=cost_weights(dataset, min_share=1e-9), case_weights=dataset.weights)


def cost_weights(dataset: Dataset, min_share: float) -> Floats:
    """Breiman's altered priors: multiply each row's weight by the total cost of misclassifying its class.

    No class's cost is below `min_share` of the highest, since rows of weight 0 would drop out of the tree.
    """
    if dataset.costs is None:
        return dataset.weights
    class_costs = regrets(dataset.costs).sum(axis=1)
    class_costs = np.maximum(class_costs, min_share * class_costs.max() or 1.0)
    return np.asarray(dataset.weights * class_costs[dataset.y[:, 0].astype(int)])


def regrets(costs: Floats) -> Floats:
    """The costs less each actual class's lowest cost, which changes no decision."""
    return np.asarray(costs - costs.min(axis=1, keepdims=True))
