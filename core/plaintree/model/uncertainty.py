"""Predictive distributions for regression, from a small tree whose leaves hold quantiles of held-out residuals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plaintree.arrays import Floats
from plaintree.model.tree import Tree
from plaintree.table.schema import Column, Schema, Target

LOGITS = np.linspace(-7, 7, 57)
"""The levels of the stored quantiles, as log-odds. On that scale a straight line is an exponential tail."""
TAIL, FARTHEST = 2.0, 40.0
"""Tails are extrapolated at the slope of their last TAIL log-odds, out to log-odds of FARTHEST."""


def region_schema(schema: Schema, outputs: int = len(LOGITS)) -> Schema:
    """The schema of the residual tree: the model's features, then its prediction as one more."""
    target = Target(kind="numbers", names=tuple(map(str, range(outputs))))
    return Schema.model_construct(columns=(*schema.columns, Column(name="", type="number")), target=target)


def with_tails(logits: Floats, quantiles: Floats) -> tuple[Floats, Floats]:
    """Extend increasing levels and their quantiles by one extrapolated point at each end."""
    lower, upper = np.interp([logits[0] + TAIL, logits[-1] - TAIL], logits, quantiles)
    lowest = quantiles[0] - (lower - quantiles[0]) / TAIL * (FARTHEST + logits[0])
    highest = quantiles[-1] + (quantiles[-1] - upper) / TAIL * (FARTHEST - logits[-1])
    return np.array([-FARTHEST, *logits, FARTHEST]), np.array([lowest, *quantiles, highest])


@dataclass(frozen=True, eq=False)
class Uncertainty:
    tree: Tree
    never_negative: bool
    """Whether to clip quantiles at 0, because no training target was negative."""

    def features(self, schema: Schema) -> list[int]:
        return sorted(set(self.tree.named_features.tolist()) - {len(schema.features)})

    def distributions(self, x: Floats, predictions: Floats) -> "Distributions":
        leaves = self.tree.leaves(np.column_stack([x, predictions]))
        return Distributions(self._residuals[leaves] + predictions[:, None], 0.0 if self.never_negative else -np.inf)

    @cached_property
    def _residuals(self) -> Floats:
        return np.array([with_tails(LOGITS, row)[1] for row in self.tree.values])


_KNOTS = with_tails(LOGITS, LOGITS)[0]


@dataclass(frozen=True, eq=False)
class Distributions:
    """One predictive distribution for each row, as a piecewise linear quantile function of the log-odds."""

    knots: Floats
    """(rows, levels)"""
    floor: float

    def quantile(self, level: float) -> Floats:
        position = np.interp(np.log(level) - np.log1p(-level), _KNOTS, np.arange(len(_KNOTS)))
        index = min(int(position), len(_KNOTS) - 2)
        below, above = self.knots[:, index], self.knots[:, index + 1]
        return np.asarray(np.maximum(below + (position - index) * (above - below), self.floor))

    def interval(self, level: float) -> tuple[Floats, Floats]:
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def chance_above(self, value: float) -> Floats:
        rows, n_below = np.arange(len(self.knots)), (self.knots <= value).sum(axis=1)
        index = (n_below - 1).clip(0, len(_KNOTS) - 2)
        below, above = self.knots[rows, index], self.knots[rows, index + 1]
        within = (n_below > 0) & (n_below < len(_KNOTS))
        fraction = np.divide(value - below, above - below, out=(n_below > 0).astype(np.float64), where=within)
        logits = _KNOTS[index] + fraction * (_KNOTS[index + 1] - _KNOTS[index])
        return np.ones(len(rows)) if value < self.floor else np.asarray(1 / (1 + np.exp(logits)))
