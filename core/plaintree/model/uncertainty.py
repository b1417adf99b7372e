"""Predictive distributions for regression: a tree finds a row's region of similar rows, which holds their quantiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.compiled import inner, kernel
from plaintree.model import routing
from plaintree.model.layout import TreeArrays
from plaintree.model.tree import Tree, join_trees
from plaintree.table.schema import Column, Schema, Target

LOGITS = np.linspace(-7, 7, 57)
"""The usual levels of the stored quantiles, as log-odds. On that scale a straight line is an exponential tail."""
TAIL, FARTHEST = 2.0, 40.0
"""Tails are extrapolated at the slope of their last TAIL log-odds, out to log-odds of FARTHEST."""

_MEAN_LEVELS = 1 / (1 + np.exp(-np.linspace(-12, 12, 193)))
_MEAN_WEIGHTS = _MEAN_LEVELS * (1 - _MEAN_LEVELS) / (_MEAN_LEVELS @ (1 - _MEAN_LEVELS))


def with_outputs(schema: Schema, outputs: int, further_features: int = 0) -> Schema:
    """The model's features, and for the tree of regions its prediction and the scores as further ones."""
    target = Target(kind="numbers", names=tuple(map(str, range(outputs))))
    further = [Column(name="", type="number")] * further_features
    return Schema.model_construct(columns=(*schema.columns, *further), target=target)


def with_tails(logits: Floats, quantiles: Floats) -> tuple[Floats, Floats]:
    """Extend increasing levels and their quantiles by one extrapolated point at each end."""
    lower, upper = np.interp([logits[0] + TAIL, logits[-1] - TAIL], logits, quantiles)
    lowest = quantiles[0] - (lower - quantiles[0]) / TAIL * (FARTHEST + logits[0])
    highest = quantiles[-1] + (quantiles[-1] - upper) / TAIL * (FARTHEST - logits[-1])
    return np.array([-FARTHEST, *logits, FARTHEST]), np.array([lowest, *quantiles, highest])


class Knots(NamedTuple):
    """(nodes, knots): each region's quantile function, which is linear in the log-odds between its knots."""

    logits: Floats
    values: Floats
    """A spike, such as exactly on time, is two knots with one value."""


@dataclass(frozen=True, eq=False)
class Uncertainty:
    tree: Tree
    """Its leaves are the regions, and their values are quantiles. It reads `inputs`."""
    logits: Floats
    """The level of each of the tree's values, as log-odds."""
    never_negative: bool
    """Whether to clip quantiles at 0, because no training target was negative."""
    relative: bool = True
    """Whether the quantiles are of residuals, to be added to the prediction, or of the target itself."""
    scorers: Sequence[Tree] = ()
    """The sums of their outputs are a row's scores, by which similar rows are found."""

    @property
    def floor(self) -> float:
        return 0.0 if self.never_negative else -np.inf

    def features(self, schema: Schema) -> list[int]:
        named = np.unique(np.concatenate([tree.named_features for tree in (self.tree, *self.scorers)]))
        return [feature for feature in named.tolist() if feature < len(schema.features)]

    def inputs(self, x: Floats, predictions: Floats) -> Floats:
        """The features, then the prediction, then the scores."""
        if not self.scorers:
            return np.column_stack([x, predictions])
        scores = np.zeros((len(x), self.scorers[0].values.shape[1]))
        routing.add_outputs(*self._joined_scorers, False, for_kernel(x), scores)
        return np.column_stack([x, predictions, scores])

    def distributions(self, x: Floats, predictions: Floats, after: Floats | None = None) -> "Distributions":
        """`after` has for each row a value that its target is known to exceed, or minus infinity."""
        regions = self.tree.leaves(self.inputs(x, predictions))
        shifts = for_kernel(predictions) if self.relative else np.zeros(len(x))
        return Distributions(self, regions, shifts, np.full(len(x), -np.inf) if after is None else for_kernel(after))

    @cached_property
    def knots(self) -> Knots:
        logits, values = zip(*map(with_tails, self.logits, self.tree.values), strict=True)
        return Knots(np.array(logits), np.array(values))

    @cached_property
    def _joined_scorers(self) -> tuple[TreeArrays, Ints, Floats]:
        return *join_trees(self.scorers), np.ones(len(self.scorers))


class Distributions(NamedTuple):
    """One for each row. Levels and values are a list for all the rows, or (rows, any); results are (rows, any)."""

    uncertainty: Uncertainty
    regions: Ints
    shifts: Floats
    after: Floats

    @property
    def similar(self) -> Floats:
        """How many held-out rows each rests on."""
        return np.asarray(self.uncertainty.tree.nodes["rows"][self.regions])

    def quantiles(self, levels: ArrayLike) -> Floats:
        return _quantiles(*self._arguments(levels))

    def chances_above(self, values: ArrayLike) -> Floats:
        return _chances(*self._arguments(values), False)

    def chances_from(self, values: ArrayLike) -> Floats:
        """Of each value or more. It differs from `chances_above` at a spike."""
        return _chances(*self._arguments(values), True)

    def mean(self) -> Floats:
        # The last digits of a matrix product would depend on the other rows.
        return np.asarray((self.quantiles(_MEAN_LEVELS) * _MEAN_WEIGHTS).sum(axis=1))

    def _arguments(self, asked: ArrayLike) -> tuple[Floats, Floats, float, Ints, Floats, Floats, Floats]:
        asked = for_kernel(asked)
        asked = asked[None] if asked.ndim == 1 else asked
        return *self.uncertainty.knots, self.uncertainty.floor, self.regions, self.shifts, self.after, asked


@inner
def _segment(knots: Floats, shift: float, value: float, strictly: bool) -> int:
    """The last knot at or, if `strictly`, before the value, but neither before the first nor the very last."""
    low, high = 0, len(knots) - 2
    while low < high:
        middle = (low + high + 1) >> 1
        if knots[middle] + shift < value or (knots[middle] + shift == value and not strictly):
            low = middle
        else:
            high = middle - 1
    return low


@inner
def _log_survival(logits: Floats, values: Floats, floor: float, shift: float, value: float, inclusive: bool) -> float:
    """The logarithm of the chance of more than the value or, if `inclusive`, of at least it."""
    lowest = max(floor, values[0] + shift)
    if not value >= lowest or (inclusive and value == lowest):
        return 0.0
    at = _segment(values, shift, value, inclusive)
    below, above = values[at] + shift, values[at + 1] + shift
    fraction = (value - below) / (above - below) if above > below else np.inf
    logit: float = logits[at] + fraction * (logits[at + 1] - logits[at])
    return float(-max(logit, 0.0) - np.log1p(np.exp(-abs(logit))))


@kernel
def _quantiles(
    logits: Floats, values: Floats, floor: float, regions: Ints, shifts: Floats, after: Floats, levels: Floats
) -> Floats:
    quantiles = np.empty((len(regions), levels.shape[1]))
    for row, region in enumerate(regions):
        own_logits, own_values = logits[region], values[region]
        remaining = _log_survival(own_logits, own_values, floor, shifts[row], after[row], False)
        for k in range(levels.shape[1]):
            survival = np.log1p(-levels[min(row, len(levels) - 1), k]) + remaining
            logit = np.log(-np.expm1(survival)) - survival
            at = _segment(own_logits, 0.0, logit, False)
            rise = own_values[at + 1] - own_values[at]
            fraction = (logit - own_logits[at]) / (own_logits[at + 1] - own_logits[at]) if rise else 0.0
            quantiles[row, k] = max(own_values[at] + fraction * rise + shifts[row], floor, after[row])
    return quantiles


@kernel
def _chances(
    logits: Floats,
    values: Floats,
    floor: float,
    regions: Ints,
    shifts: Floats,
    after: Floats,
    limits: Floats,
    inclusive: bool,
) -> Floats:
    chances = np.empty((len(regions), limits.shape[1]))
    for row, region in enumerate(regions):
        remaining = _log_survival(logits[region], values[region], floor, shifts[row], after[row], False)
        for k in range(limits.shape[1]):
            limit = limits[min(row, len(limits) - 1), k]
            survival = _log_survival(logits[region], values[region], floor, shifts[row], limit, inclusive)
            chances[row, k] = (
                1.0 if limit <= after[row] else np.exp(survival - remaining) if survival > -np.inf else 0.0
            )
    return chances
