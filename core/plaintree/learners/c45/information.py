"""Entropy in bits, times the weight that it is the entropy of."""

import numpy as np

from plaintree.arrays import Floats
from plaintree.compiled import inlined, inner, int64
from plaintree.learners.c45.cases import TOLERANCE

_WHOLE = np.arange(4096) * np.log2(np.arange(4096).clip(1))
"""Most weights are small whole numbers, and a look-up is several times faster than a logarithm."""


@inlined
def n_log_n(weight: float) -> float:
    if weight < TOLERANCE:
        return 0.0
    result: float = (
        _WHOLE[int64(weight)] if weight < len(_WHOLE) and weight == int64(weight) else weight * np.log2(weight)
    )
    return result


@inner
def information(totals: Floats) -> tuple[float, float]:
    """From the weight of each class: the bits needed to name every row's class, and the weight in all."""
    bits, weight = 0.0, 0.0
    for total in totals:
        bits, weight = bits - n_log_n(total), weight + total
    return bits + n_log_n(weight), weight


@inner
def gain_ratio(gain: float, branch_terms: float, known: float, weight: float) -> float:
    """`branch_terms` sums `n_log_n` of the branches' weights. The missing weight counts as one more branch."""
    bits = n_log_n(weight) - branch_terms - n_log_n(weight - known)
    return gain * weight / bits if bits >= TOLERANCE else 0.0


@inner
def judge_branches(counts: Floats, before: float, weight: float, least: float, price: float) -> tuple[float, float]:
    """The gain, less `price` bits, and the gain ratio of (branches, classes) weights whose sum needs `before` bits.

    The gain is NaN unless two branches reach the `least` weight.
    """
    saved, branch_terms, known, large = before - price, 0.0, 0.0, 0
    for branch in range(len(counts)):
        bits, own = information(counts[branch])
        saved, branch_terms, known = saved - bits, branch_terms + n_log_n(own), known + own
        large += own > least - TOLERANCE
    if large < 2:
        return np.nan, 0.0
    gain = saved / weight if saved >= TOLERANCE else 0.0
    return gain, gain_ratio(gain, branch_terms, known, weight)
