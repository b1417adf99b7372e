"""The best piece of one feature in one node, judged after projecting out every column that the model has.

A row's `profile` is its weighted, whitened columns followed by its descent. Summed over a candidate's rows, the first
part says how much of the candidate the model holds already, and the second how much the loss wants it.
"""

from typing import NamedTuple

import numpy as np

from plaintree.arrays import Floats, Ints, Records
from plaintree.compiled import inlined, inner, kernel
from plaintree.learners.auto.stepwise.grid import MOST_LABELS, Bins
from plaintree.learners.auto.stepwise.pieces import GAP, LABELS, RAMP, STEP

FOUND = np.dtype(
    [(name, "f8") for name in ("net", "price", "centre")]
    + [(name, "i8") for name in ("kind", "low", "high")]
    + [("chosen", "u1", MOST_LABELS + 1)],
    align=True,
)
"""A candidate: its gain net of its price, and its knots or the bins in which it is 1."""

SPLIT_PRICE = 8.0
LABEL_PRICE = 0.6
"""Like all prices, about what chance would gain, in units of the noise: here for each label that is free to move."""
MADE_UP = 2.0**-20
"""As a count of rows: enough to show that a bin is not empty."""


class Tariff(NamedTuple):
    """What a candidate must pay and keep to."""

    ridge: float
    noise: float
    knot_price: float
    min_rows: float
    n_real: int
    """Later rows are made up, and do not count towards `min_rows`."""


class Sums(NamedTuple):
    """For each bin."""

    rows: Floats
    weights: Floats
    """(bins, 3): curvature times the fraction to the powers 0, 1 and 2."""
    profiles: Floats
    tilted: Floats
    """Profiles times the fraction."""
    n_columns: int


class Residuals(NamedTuple):
    """What the model leaves to be explained."""

    curvature: Floats
    profiles: Floats
    n_columns: int
    freed: Floats
    """Empty, or the profile of a unit direction that the model is to do without."""


@kernel
def scan(bins: Bins, members: Ints, asked: Ints, residuals: Residuals, tariff: Tariff, found: Records) -> None:
    """Each row of `asked` holds a feature, the bounds of a node's rows in `members`, and whether it may split."""
    for at in range(len(asked)):
        feature, start, end, may_split = asked[at]
        _scan_feature(bins, feature, members[start:end], may_split != 0, residuals, tariff, found[at:])


@kernel
def _scan_feature(
    bins: Bins, feature: int, rows: Ints, may_split: bool, residuals: Residuals, tariff: Tariff, found: Records
) -> None:
    curvature, profiles, n_columns, freed = residuals
    count, width = bins.counts[feature], profiles.shape[1]
    sums = Sums(np.zeros(count), np.zeros((count, 3)), np.zeros((count, width)), np.zeros((count, width)), n_columns)
    _add_rows(bins, feature, rows, curvature, profiles, tariff.n_real, sums)
    if len(freed):
        _free(sums.profiles, freed, n_columns)
        _free(sums.tilted, freed, n_columns)
    found[0]["net"] = -np.inf
    room = np.zeros((2, width))
    if not bins.is_category[feature]:
        _scan_ramps(sums, bins.widths[feature], tariff, np.zeros((count, width)), room, found)
    whole = sums.weights[:, 0].sum()
    total = sums.profiles.sum(axis=0)
    for code in range(count):
        for k in range(width):
            sums.profiles[code, k] -= total[k] * sums.weights[code, 0] / whole
    order = np.arange(count)
    _scan_prefixes(sums, order[::-1].copy(), 1, GAP, 0.0, tariff, room[0], found)
    if bins.is_category[feature]:
        _scan_labels(sums, tariff, room[0], found)
    elif may_split:
        _scan_prefixes(sums, order, count - 2, STEP, SPLIT_PRICE, tariff, room[0], found)
        if sums.rows[-1]:
            _scan_prefixes(sums, (order + count - 1) % count, count - 1, STEP, SPLIT_PRICE, tariff, room[0], found)


@inner
def _add_rows(
    bins: Bins, feature: int, rows: Ints, curvature: Floats, profiles: Floats, n_real: int, sums: Sums
) -> None:
    codes, fractions = bins.codes[feature], bins.fractions[feature]
    for row in rows:
        code, fraction, weight = codes[row], fractions[row], curvature[row]
        sums.rows[code] += 1 if row < n_real else MADE_UP
        sums.weights[code, 0] += weight
        sums.weights[code, 1] += weight * fraction
        sums.weights[code, 2] += weight * fraction * fraction
        profile, plain, tilted = profiles[row], sums.profiles[code], sums.tilted[code]
        for k in range(len(profile)):
            plain[k] += profile[k]
        if fraction:
            for k in range(len(profile)):
                tilted[k] += fraction * profile[k]


@inner
def _free(profiles: Floats, freed: Floats, n_columns: int) -> None:
    for profile in profiles:
        along = 0.0
        for k in range(n_columns):
            along += profile[k] * freed[k]
        for k in range(len(profile)):
            profile[k] -= along * freed[k]


@inlined
def _gain(profile: Floats, n_columns: int, spread: float, ridge: float) -> float:
    # Four sums, since the compiler may not reorder one.
    a = b = c = d = wanted = 0.0
    for k in range(0, n_columns - 3, 4):
        a, b, c, d = a + profile[k] ** 2, b + profile[k + 1] ** 2, c + profile[k + 2] ** 2, d + profile[k + 3] ** 2
    for k in range(n_columns - n_columns % 4, n_columns):
        a += profile[k] ** 2
    for k in range(n_columns, len(profile)):
        wanted += profile[k] ** 2
    return wanted / (max(spread - a - b - c - d, 1e-10 * spread) + ridge)


@inner
def _scan_ramps(sums: Sums, widths: Floats, tariff: Tariff, rises: Floats, room: Floats, found: Records) -> None:
    """A ramp is the sum of the rises through its bins. Missing values count as its mean, and so drop out."""
    first, last, known, n_known = len(sums.rows), -1, 0.0, 0.0
    total, profile = room[0], room[1]
    for code in range(len(sums.rows) - 2, -1, -1):
        for k in range(len(total)):
            rises[code, k] = sums.tilted[code, k] + total[k]
            total[k] += sums.profiles[code, k]
        if sums.rows[code]:
            first, last = code, max(last, code)
            known, n_known = known + sums.weights[code, 0], n_known + sums.rows[code]
    if first >= last or not widths[last]:
        return
    above = 0.0
    for code in range(last, -1, -1):
        for k in range(len(total)):
            rises[code, k] -= total[k] * (sums.weights[code, 1] + above) / known
        above += sums.weights[code, 0]
    start, n_below, beyond = max(first - 1, 0), 0.0, known
    for low in range(start, last):
        n_below, beyond = n_below + sums.rows[low], beyond - sums.weights[low, 0]
        if n_known - n_below < tariff.min_rows:
            break
        profile[:] = 0
        span = inside = inside_squared = 0.0
        above, n_under = beyond, n_below
        for high in range(low + 1, last + 1):
            width, (flat, tilt, bow) = widths[high], sums.weights[high]
            inside += span * flat + width * tilt
            inside_squared += span * span * flat + 2 * span * width * tilt + width * width * bow
            span, above = span + width, above - flat
            rise = rises[high]
            for k in range(len(profile)):
                profile[k] += width * rise[k]
            mean = (inside + span * above) / known
            spread = inside_squared + span * span * above - mean * mean * known
            if n_under >= tariff.min_rows or (high == last and n_known >= 2 * tariff.min_rows):
                price = tariff.knot_price * ((low > start) + (high < last))
                net = _gain(profile, sums.n_columns, spread, tariff.ridge * span * span) - price * tariff.noise
                if net > found[0]["net"] and spread > 1e-12 * span * span * known:
                    best = found[0]
                    best["net"], best["price"], best["centre"] = net, price, mean / span
                    best["kind"], best["low"], best["high"] = RAMP, low, high
            n_under += sums.rows[high]


@inner
def _scan_prefixes(
    sums: Sums, order: Ints, longest: int, kind: int, price: float, tariff: Tariff, profile: Floats, found: Records
) -> None:
    """Try the first bin of `order`, the first two, and so on."""
    whole = n_rows = weight = n_inside = 0.0
    for code in range(len(sums.rows)):
        whole, n_rows = whole + sums.weights[code, 0], n_rows + sums.rows[code]
    profile[:] = 0
    for length in range(1, longest + 1):
        code = order[length - 1]
        weight, n_inside = weight + sums.weights[code, 0], n_inside + sums.rows[code]
        for k in range(len(profile)):
            profile[k] += sums.profiles[code, k]
        if sums.rows[code] and min(n_inside, n_rows - n_inside) >= tariff.min_rows * (2 if kind == STEP else 1):
            net = _gain(profile, sums.n_columns, weight * (1 - weight / whole), tariff.ridge) - price * tariff.noise
            best = found[0]
            if net > best["net"]:
                best["net"], best["price"], best["centre"], best["kind"] = net, price, weight / whole, kind
                best["chosen"][:] = 0
                for code in order[:length]:
                    best["chosen"][code] = 1


@kernel
def _scan_labels(sums: Sums, tariff: Tariff, profile: Floats, found: Records) -> None:
    """Try each label alone, and groups in the order of each score's shrunken residual."""
    present = np.flatnonzero(sums.rows)
    if len(present) < 2:
        return
    alone = tariff.knot_price / 2 * np.log(len(present) - 1)
    for at in range(len(present)):
        _scan_prefixes(sums, present[at:], 1, LABELS, alone, tariff, profile, found)
    grouped = alone + LABEL_PRICE * (len(present) - 2)
    prior = sums.weights[:, 0].sum() / max(sums.rows.sum(), 1) * tariff.min_rows
    for k in range(sums.n_columns, len(profile)):
        order = present[np.argsort(sums.profiles[present, k] / (sums.weights[present, 0] + prior))]
        _scan_prefixes(sums, order, len(order) - 1, LABELS, grouped, tariff, profile, found)
