"""Choosing the threshold that is stored, and so both printed and computed."""

import numpy as np

from plaintree.arrays import Ints
from plaintree.compiled import inner
from plaintree.table.schema import Schema

NUMBER, WHOLE, ORDINAL, CATEGORY = range(4)
_KINDS = {"number": NUMBER, "whole": WHOLE, "date": WHOLE, "ordinal": ORDINAL, "category": CATEGORY}

_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
"""The powers that a float holds exactly. Scaling a whole number by one gives the float of that decimal."""


def feature_kinds(schema: Schema) -> Ints:
    return np.array([_KINDS[feature.kind] for feature in schema.features], np.int64)


@inner
def rounded(value: float, digits: int) -> float:
    """The float of the nearest decimal with so many significant digits; NaN if that is too large or small to form."""
    if value == 0:
        return 0.0
    decimals = digits - 1 - np.floor(np.log10(abs(value)))
    if not abs(decimals) < len(_POWERS_OF_TEN):
        return np.nan
    power = _POWERS_OF_TEN[int(abs(decimals))]
    return float(np.rint(value * power) / power if decimals >= 0 else np.rint(value / power) * power)


@inner
def shortened(threshold: float, below: float, above: float) -> float:
    """Round to six significant digits, or to as many more as keep `below <= threshold < above`."""
    for digits in range(6, 16):
        short = rounded(threshold, digits)
        if below <= short < above:
            return short
    return threshold


@inner
def midpoint(below: float, above: float, kind: int) -> float:
    """The threshold between two neighbouring values of a feature."""
    middle = below / 2 + above / 2
    if kind == WHOLE:
        return float(np.floor(middle))
    if kind == ORDINAL:
        return float(np.ceil(middle) - 1)  # As in rpart, an absent level exactly in the middle goes with the upper.
    return shortened(middle if below <= middle < above else below, below, above)
