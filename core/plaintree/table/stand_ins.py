"""Finds values that are no measurements: dates and numbers that stand in for "none", and slips of the keyboard."""

import re
from datetime import date

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.table.schema import MAX_CODES, day_number, day_text

_YEAR = 365
_EPOCHS = (day_number(date(1900, 1, 1)), day_number(date(1970, 1, 1)))
"""What a zero becomes when a database or a program reads it as a date."""
_TURN_OF_A_YEAR = ("01-01", "12-30", "12-31")
_CODES = re.compile(r"9+[6-9](\.9+)?|7{4,}|8{3,}|32767|32768|65535|2147483647|2147483648|4294967295|2958465|99991231")
"""Runs of a digit, the limits of integers, and 9999-12-31 as a number."""
_MIN_HEAP = 10
_MIN_REPEATS, _MAX_HEAPS, _HEAP_CHANCE = 3, 3, 1e-8
_MIN_RANGE = 10
"""With fewer distinct values, there is no range for a heap to lie outside."""
_TAIL = (5, 50)
"""So many of the furthest values show how heavy a tail is."""
_CHANCE = 1e-4
"""For a very wide gap, which does more harm, ten times that is rare enough unless the tail is heavy."""
_HEAVY = 0.5
"""The mean gap from which a tail has no variance."""
_MIN_HARM = 0.25
"""Values that add less than this share to the others' sum of squares cannot ruin a fit."""


def stand_in_days(days: Ints) -> list[float]:
    """Days such as 9999-12-31, which lie far from all the others, and an epoch on which the rows are heaped."""
    distinct, counts = np.unique(days.astype(np.float64), return_counts=True)
    if len(distinct) < 2:
        return []
    found = {day for day in distinct[[0, -1]].tolist() if day_text(day)[:4] in ("0001", "9999")}
    most = np.sort(counts)[-2]
    found.update(distinct[np.isin(distinct, _EPOCHS) & (counts >= _MIN_HEAP * most)].tolist())
    n_ends = min(MAX_CODES // 2 - 1, (len(distinct) - 1) // 3)
    inner = distinct[n_ends : len(distinct) - n_ends]
    far, far_if_round = max(3 * np.ptp(inner), 50 * _YEAR), max(5 * np.diff(inner).max(), 2 * _YEAR)
    for outward in (distinct[n_ends::-1].tolist(), distinct[-n_ends - 1 :].tolist()):
        for at, gap in enumerate(np.abs(np.diff(outward)), 1):
            if gap > far or (gap > far_if_round and day_text(outward[at])[5:] in _TURN_OF_A_YEAR):
                found.update(outward[at:])
                break
    return sorted(found) if len(found) < len(distinct) else []


def stand_in_numbers(values: Floats) -> list[float]:
    """Codes at either end of the values: such as 9999 far beyond the others, or -1 where no other is negative."""
    if not len(values) or not any(map(_may_be_code, (np.fmin.reduce(values), np.fmax.reduce(values)))):
        return []
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    n_low, n_high = (_leading_codes(outer[:MAX_CODES]) for outer in (distinct, distinct[::-1][distinct[::-1] > 0]))
    rest, rest_counts = distinct[n_low : len(distinct) - n_high], counts[n_low : len(distinct) - n_high]
    if len(rest) < 3 or np.mean(np.floor(np.abs(rest)) % 10 == 9) > 0.4:  # Prices end in nines too.
        return []
    middle, found = (rest[0] + rest[-1]) / 2, []
    for at in (*range(n_low), *range(len(distinct) - n_high, len(distinct))):
        value, count = float(distinct[at]), int(counts[at])
        reach = abs(value - middle) / (rest[-1] - middle)
        if abs(value) >= 96 and count >= (1 if abs(value) > 900 and reach > 10 else 3 if value > 0 else 2):
            is_code = reach > 3 or value < 0 <= rest[0]
        else:
            is_code = value < 0 <= rest[0] and (value < -900 or _stands_below(value, count, rest, rest_counts))
        found += [value] * bool(is_code)
    # Small negative numbers are codes all together or not at all.
    return found if set(distinct[:n_low][distinct[:n_low] > -10]) <= set(found) else [v for v in found if abs(v) > 10]


def _may_be_code(value: float) -> bool:
    return value in range(-9, 0) or _CODES.fullmatch(f"{abs(value):.15g}") is not None


def _leading_codes(values: Floats) -> int:
    return next((at for at, value in enumerate(values.tolist()) if not _may_be_code(value)), 0)


def _stands_below(value: float, count: int, rest: Floats, counts: Ints) -> bool:
    """Whether a repeated number is parted from the lowest others by a gap, or is much commoner than they are."""
    spacing = np.diff(rest[:10]).mean()
    is_heap = count >= _MIN_HEAP and count >= (5 if len(rest) < 30 else 2) * counts[int(spacing > 2) : 6].max()
    return bool(is_heap or (count >= 3 and rest[0] - value >= 5 * spacing))


def heaped_numbers(values: Floats) -> list[float]:
    """Values of any digits that repeat far beyond all the others. The range continues up to a cap, so that passes."""
    values = values[values != 0]  # Zero is an answer, however far from the others.
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= _MIN_RANGE:
        return []
    distances = np.abs(distinct - np.median(values))
    order = np.argsort(-distances)
    logs = np.log(distances[order] + np.median(distances.repeat(counts)) / 2 + np.finfo(float).tiny)
    n_heaps = int(np.cumprod(counts[order[: min(MAX_CODES, len(distinct) - _MIN_RANGE)]] >= _MIN_REPEATS).sum())
    for at in range(n_heaps, 0, -1):
        gap, rest = logs[at - 1] - logs[at], logs[at:].repeat(counts[order[at:]])
        tail = np.clip(len(rest) // 4, *_TAIL)
        scale = rest[:tail].mean() - rest[tail]
        # A capped heavy tail heaps a few rows after a gap too, so the gap must be unlikely for that many rows.
        is_unlikely = (len(values) - len(rest)) * gap > -np.log(_HEAP_CHANCE) * scale
        steps = -np.diff(logs[at : at + _MIN_RANGE // 2])  # The tiers of a price list are all far apart.
        if gap > max(np.log(3), 4 * steps.max()) and is_unlikely and at <= _MAX_HEAPS:
            return sorted(distinct[order[:at]].tolist())
    # Beside a long upper tail, a negative heap is not the furthest value.
    if distinct[0] < 0 < distinct[1] and _MIN_REPEATS <= counts[0] <= len(values) / 4:
        return [float(distinct[0])] * bool(distinct[1] - distinct[0] > np.median(values[values > 0]) - distinct[1])
    return []


def wild_numbers(values: Floats) -> list[float]:
    """A few values so far beyond the others that not even their tail, however heavy, would reach there.

    In a Pareto tail, i times the log of the ratio of the i-th largest distance to the next is exponential (Hill 1975).
    The mean of those further in says how likely the gap is. Lighter tails have smaller gaps, so they pass too.
    """
    if not len(values):
        return []
    distinct, counts = np.unique(values, return_counts=True)
    distances = np.abs(distinct - np.median(values))
    usual = np.median(distances.repeat(counts))
    order = np.argsort(-distances)
    order = order[(distances[order] > 0) & (distinct[order] != 0)]  # Zero is an answer, however far from the others.
    distinct, counts, distances = distinct[order], counts[order], distances[order]
    if len(distinct) < 3:
        return []
    # The usual distance is added, since near the median even small gaps are large ratios.
    gaps, ranks = -np.diff(np.log(distances + usual / 2)), counts.cumsum()
    few, several = max(3, len(values) // 500), max(3, len(values) // 50)
    tail = np.clip(ranks[-1] // 4, *_TAIL)
    slips = max(3, len(values) // 25)
    for at in np.flatnonzero(gaps[:slips] >= np.log(10))[::-1].tolist():
        most = few if gaps[at] < np.log(100) else several if at else len(values) // 4
        if _are_shifted(distinct[: at + 1], distinct[at + 1 :]):
            most = max(most, slips)
        inner = gaps[at + 1 :][: min(np.searchsorted(ranks, ranks[at] + tail) - at, (len(gaps) - at) // 2)]
        if ranks[at] > max(few, most) or not len(inner):
            continue
        inner_ranks = ranks[at + 1 : at + 1 + len(inner)] - ranks[at]
        n_values = min(inner_ranks[-1], tail)
        scale = (inner * inner_ranks).sum() / inner_ranks[-1]
        squares = counts * (distances / distances[0]) ** 2
        chance = 10 * _CHANCE if gaps[at] >= np.log(50) and scale < _HEAVY else _CHANCE
        is_unlikely = scale == 0 or n_values * np.log1p(gaps[at] / scale / n_values) > -np.log(chance)
        if is_unlikely and squares[: at + 1].sum() > _MIN_HARM * squares[at + 1 :].sum():
            return sorted(distinct[: at + 1].tolist())
    return []


def _are_shifted(far: Floats, rest: Floats) -> bool:
    """Whether each would be an ordinary value but for a lost decimal point, or a unit 100 or 1,000 times too small."""
    shifted, margin = far[:, None] / [100, 1000], np.ptp(rest) / 10
    is_ordinary = (shifted >= rest.min() - margin) & (shifted <= rest.max() + margin)
    return bool(rest.min() > 0 and is_ordinary.any(axis=1).all())
