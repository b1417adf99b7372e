"""Quick looks at every feature, which say where an exact scan is worth its time and which split opens a way."""

import numpy as np
from numpy.typing import NDArray

from plaintree.arrays import Floats, Ints, Records
from plaintree.compiled import inlined, inner, kernel
from plaintree.learners.auto.stepwise.grid import Bins
from plaintree.learners.auto.stepwise.pieces import LABELS, STEP
from plaintree.learners.auto.stepwise.scans import LABEL_PRICE, MADE_UP, SPLIT_PRICE, Tariff

FORESIGHT = 0.3
"""How much a split is credited with the second slope that it would allow."""


@kernel
def step_gains(bins: Bins, leaves: Ints, parents: Ints, curvature: Floats, descent: Floats, ridge: float) -> Floats:
    """(nodes, features): the gain of the best step, as if the model had only the node's constant.

    `leaves` holds each row's position among the nodes, in which parents come before their children.
    """
    gains = np.zeros((len(parents), len(bins.counts)))
    for feature, count in enumerate(bins.counts):
        sums, codes = np.zeros((1 + len(descent), len(parents), count)), bins.codes[feature]
        for k in range(len(sums)):
            values, own = descent[k - 1] if k else curvature, sums[k]
            for row in range(len(codes)):
                own[np.uint32(leaves[row]), codes[row]] += values[row]
            for node in range(len(parents) - 1, 0, -1):
                for code in range(count):
                    own[parents[node], code] += own[node, code]
        by_bin = np.zeros(count)
        for node in range(len(parents)):
            gains[node, feature] = _best_step(sums, node, bins.is_category[feature], ridge, by_bin)
    return gains


@inner
def _best_step(sums: Floats, node: int, is_category: bool, ridge: float, by_bin: Floats) -> float:
    weights, whole = sums[0, node], 0.0
    by_bin[:] = 0
    for weight in weights:
        whole += weight
    for k in range(1, len(sums)):
        total = inside = weight = 0.0
        for value in sums[k, node]:
            total += value
        for code in range(len(weights)):
            if is_category:
                inside = weight = 0.0
            inside, weight = inside + sums[k, node, code], weight + weights[code]
            by_bin[code] += (inside - total * weight / whole) ** 2 / (abs(weight * (1 - weight / whole)) + ridge)
    best = summed = 0.0
    for gain in by_bin:
        best, summed = max(best, gain), summed + gain
    return max(best, summed / 2) if is_category else best


@kernel
def best_opening(
    bins: Bins,
    features: Ints,
    rows: Ints,
    curvature: Floats,
    descent: Floats,
    partners: Floats,
    owners: Ints,
    tariff: Tariff,
    found: Records,
) -> int:
    """Find the split of a leaf after which one of the `partners` (shapes, rows) most wants a slope on each side.

    `owners` holds each partner's feature. Fills `found[0]`, and returns the split's feature.
    """
    # For each partner, the curvature times it and times its square, then the descent times it. The constant comes
    # first, with the count of rows in place of its square.
    stride = 2 + len(descent)
    moments = np.empty((len(rows), stride * (1 + len(partners))), np.float32)
    for i, row in enumerate(rows):
        for j in range(1 + len(partners)):
            value = partners[j - 1, row] if j else 1.0
            moments[i, j * stride] = curvature[row] * value if j else curvature[row]
            moments[i, j * stride + 1] = (
                curvature[row] * value * value if j else 1.0 if row < tariff.n_real else MADE_UP
            )
            for k in range(len(descent)):
                moments[i, j * stride + 2 + k] = descent[k, row] * value
    found[0]["net"], best_feature = -np.inf, -1
    sides = np.zeros((2, moments.shape[1]))
    for feature in features:
        sums, before = np.zeros((bins.counts[feature], moments.shape[1]), np.float32), found[0]["net"]
        _add_moments(bins.codes[feature], rows, moments, sums)
        present = np.flatnonzero(sums[:, 1])
        if not bins.is_category[feature]:
            price = SPLIT_PRICE
            _scan_sides(sums, present, owners, feature, stride, STEP, price, tariff, sides, found)
            if sums[-1, 1]:
                order = present[np.arange(len(present)) - 1]
                _scan_sides(sums, order, owners, feature, stride, STEP, price, tariff, sides, found)
        elif len(present) > 1:
            price = 2 * LABEL_PRICE * (len(present) - 2) + tariff.knot_price / 2 * np.log(len(present) - 1)
            for j in range(1 + len(partners) if len(present) > 2 else 1):
                order = present[np.argsort(_slopes(sums[present], j * stride, tariff.ridge))]
                _scan_sides(sums, order, owners, feature, stride, LABELS, price, tariff, sides, found)
        if found[0]["net"] > before:
            best_feature = feature
    return best_feature


@inner
def _add_moments(codes: Ints, rows: Ints, moments: NDArray[np.float32], sums: NDArray[np.float32]) -> None:
    for i in range(len(rows)):
        own, added = sums[codes[rows[i]]], moments[i]
        for k in range(len(added)):
            own[k] += added[k]


@kernel
def _slopes(sums: Floats, at: int, ridge: float) -> Floats:
    """For each bin, the first score's slope on the partner whose moments start `at`; for none, its level."""
    slopes = np.empty(len(sums))
    for code, own in enumerate(sums):
        mean = own[at] / own[0] if at else 0.0
        spread = abs(own[at + 1] - mean * own[at]) if at else own[0]
        slopes[code] = (own[at + 2] - mean * own[2]) / (spread + ridge + own[0] / max(own[1], 1))
    return slopes


@inlined
def _slope_gain(side: Floats, at: int, stride: int, ridge: float) -> float:
    mean, wanted = side[at] / side[0], 0.0
    for k in range(2, stride):
        wanted += (side[at + k] - mean * side[k]) ** 2
    spread: float = abs(side[at + 1] - mean * side[at]) + 1e-4 * side[0]  # The sums are in single precision.
    return wanted / (spread + ridge)


@inner
def _scan_sides(
    sums: Floats,
    order: Ints,
    owners: Ints,
    feature: int,
    stride: int,
    kind: int,
    price: float,
    tariff: Tariff,
    sides: Floats,
    found: Records,
) -> None:
    inside, outside = sides[0], sides[1]
    sides[:] = 0
    for code in order:
        for k in range(len(outside)):
            outside[k] += sums[code, k]
    whole = outside[0]
    for length in range(1, len(order)):
        for k in range(len(outside)):
            inside[k] += sums[order[length - 1], k]
            outside[k] -= sums[order[length - 1], k]
        if min(inside[1], outside[1]) < 3 * tariff.min_rows or min(inside[0], outside[0]) <= 0:
            continue
        level = first = second = 0.0
        for k in range(2, stride):
            level += (inside[k] - (inside[k] + outside[k]) * inside[0] / whole) ** 2
        level /= inside[0] * outside[0] / whole + tariff.ridge
        for j in range(len(owners)):
            if owners[j] != feature:
                at = (j + 1) * stride
                gain = _slope_gain(inside, at, stride, tariff.ridge) + _slope_gain(outside, at, stride, tariff.ridge)
                first, second = max(first, gain), max(second, min(first, gain))
        net = level + first + FORESIGHT * second - price * tariff.noise
        best = found[0]
        if net > best["net"]:
            best["net"], best["price"], best["centre"], best["kind"] = net, price, inside[0] / whole, kind
            best["chosen"][:] = 0
            for code in order[:length]:
                best["chosen"][code] = 1
