"""Rounding thresholds and coefficients. The model stores the rounded number, so what is printed is what is computed.

Each family places a threshold as its original does. Between the training values 1/3 and 1, `midpoint_threshold` gives
0.666667 (CART), `ObservedThresholds` 0.333334 (ctree and C4.5), and `roundest_threshold` 0.5 (auto).
"""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

import numpy as np

from plaintree.arrays import Floats
from plaintree.compiled import inner
from plaintree.learners.common.columns import ORDINAL, WHOLE
from plaintree.table.cells import EXACT_WHOLE

_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
"""The powers that a float holds exactly. Scaling a whole number by one gives the float of that decimal."""

RECORDED_DIGITS = 10
"""A training value with at most this many digits was probably typed that way, so it is used unrounded."""

COEFFICIENT_DIGITS = 3
"""The most significant digits in a coefficient."""


@inner
def nearest_decimal(value: float, digits: int) -> float:
    """`round_significant` for kernels. NaN if the value is too large or too small to scale exactly."""
    if value == 0:
        return 0.0
    decimals = digits - 1 - np.floor(np.log10(abs(value)))
    if not abs(decimals) < len(_POWERS_OF_TEN):
        return np.nan
    power = _POWERS_OF_TEN[int(abs(decimals))]
    return float(np.rint(value * power) / power if decimals >= 0 else np.rint(value / power) * power)


@inner
def midpoint_threshold(below: float, above: float, kind: int) -> float:
    """The midpoint of two neighbouring values, to six digits or as many more as keep `below <= threshold < above`."""
    middle = below / 2 + above / 2
    if kind == WHOLE:
        return float(np.floor(middle))
    if kind == ORDINAL:
        return float(np.ceil(middle) - 1)  # As in rpart, an absent level exactly in the middle goes with the upper.
    middle = middle if below <= middle < above else below
    for digits in range(6, 16):
        threshold = nearest_decimal(middle, digits)
        if below <= threshold < above:
            return threshold
    return middle


@inner
def shortest_decimal(value: float, tolerance: float) -> float:
    """The decimal with the fewest significant digits that is within the tolerance of the value."""
    if abs(value) <= tolerance:
        return 0.0
    for digits in range(1, 16):
        short = nearest_decimal(value, digits)
        if abs(short - value) <= tolerance:
            return short
    return value


@inner
def central_threshold(below: float, above: float) -> float:
    """An oblique split's threshold: the shortest decimal in the middle half of the gap between two sums."""
    threshold = shortest_decimal(below / 2 + above / 2, (above - below) / 4)
    return threshold if below <= threshold < above else below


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
    """Round up to six significant digits, or to as many more as stay within a tenth of the way to the next value."""
    exact = Decimal(repr(value))
    if (value.is_integer() and abs(value) < EXACT_WHOLE) or len(exact.as_tuple().digits) <= RECORDED_DIGITS:
        return value
    for digits in range(6, 17):
        rounded = float(Context(digits, ROUND_CEILING).plus(exact))
        if rounded - value < (above - value) / 10:
            return rounded
    return value


def round_significant(number: float, digits: int = COEFFICIENT_DIGITS) -> float:
    return float(f"{number:.{digits}g}")


def roundest(low: float, high: float) -> float:
    """The number from `low` to `high` with the fewest digits, and of those the nearest to the middle."""
    if low <= 0 <= high:
        return 0.0
    first, last = Decimal(repr(float(low))), Decimal(repr(float(high)))
    power = max(first.adjusted(), last.adjusted())
    while True:
        least = first.scaleb(-power).to_integral_value(ROUND_CEILING)
        most = last.scaleb(-power).to_integral_value(ROUND_FLOOR)
        if least <= most:
            fives = [digit for digit in range(int(least), int(most) + 1) if digit % 5 == 0]
            return float(Decimal(fives[0] if fives else (least + most) // 2).scaleb(power))
        power -= 1


def roundest_threshold(below: float, above: float) -> float:
    """The roundest number with `below <= threshold < above`."""
    return roundest(below, math.nextafter(above, -math.inf))


def round_within(number: float, tolerance: float) -> float:
    """Round to as few decimal places as keep the number within the tolerance."""
    return round(float(number), -math.floor(math.log10(2 * tolerance))) + 0.0 if tolerance > 0 else float(number)
