"""What ctree and Quinlan's learners have in common."""

from decimal import ROUND_CEILING, Context, Decimal

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.errors import Notice
from plaintree.model.node import Node
from plaintree.table.cells import EXACT_WHOLE
from plaintree.table.dataset import Dataset
from plaintree.table.schema import Schema

RECORDED_DIGITS = 10
"""A value with no more digits than this reads as someone recorded it, and is its own best threshold."""


def label_counts(schema: Schema) -> Ints:
    """For each feature, how many unordered labels it has; 0 if its values have an order."""
    return np.array([len(of.levels) if of.kind == "category" else 0 for of in schema.features], np.int64)


def fall_in_error(node: Node, scales: Floats | float = 1.0) -> float:
    """The squared error that a node's split saves, by which importance is measured."""
    steps = (np.array([child.value for child in node.children]) - node.value) * scales
    return float((steps * steps).sum(axis=1) @ [child.weight for child in node.children])


def light_weight_warnings(dataset: Dataset) -> list[Notice]:
    """For learners to which a weight is a number of rows."""
    total = dataset.weights.sum()
    message = (
        f"This method counts a weight as so many rows, so it saw {total:.3g} rows in place of {dataset.n_rows:,} and "
        "split less. If the weights are only relative, scale them to a mean of 1."
    )
    return [Notice(code="light_weights", message=message)] if total < 0.9 * dataset.n_rows else []


class ObservedThresholds:
    """Thresholds that lie on a training value, where party and C4.5 put theirs."""

    def __init__(self, x: Floats) -> None:
        self._x = x
        self._sorted: dict[int, Floats] = {}

    def at_or_below(self, feature: int, limit: float) -> float:
        """A threshold on the feature's largest training value up to `limit`, which no training value crosses."""
        if feature not in self._sorted:
            self._sorted[feature] = np.sort(self._x[:, feature])
        values = self._sorted[feature]
        position = values.searchsorted(limit, "right")
        return _rounded_up(float(values[position - 1]), float(values[position]))


def _rounded_up(value: float, above: float) -> float:
    """To six significant digits, or to as many more as stay within a tenth of the way to the next value."""
    exact = Decimal(repr(value))
    if (value.is_integer() and abs(value) < EXACT_WHOLE) or len(exact.as_tuple().digits) <= RECORDED_DIGITS:
        return value
    for digits in range(6, 17):
        rounded = float(Context(digits, ROUND_CEILING).plus(exact))
        if rounded - value < (above - value) / 10:
            return rounded
    return value
