"""Growing one tree on binned features, by the squared error of each row's slopes.

A histogram's cell is one integer: a sum of slopes in fixed point, with the count of rows in its low bits. So a row
costs one addition, and sums are exact. There is a histogram for each column of slopes, and one more for weights.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from plaintree.arrays import Floats, Ints, Records
from plaintree.compiled import inlined, inner, int64
from plaintree.learners.common.columns import sort_by
from plaintree.learners.common.greedy.state import LEFT, MIN_MISSING, MIN_MISSING_SHARE, RIGHT
from plaintree.learners.ensemble.bins import Bins
from plaintree.model.layout import CATEGORICAL, IS_MISSING, NUMERIC

Rows: TypeAlias = NDArray[np.uint32]
Sides: TypeAlias = NDArray[np.uint8]

BATCH = 4
"""Features whose histograms fill in one pass, so that additions to one cell need not wait for each other."""
UNPLACED = 2
"""Added to the side of a bin that the split has learned nothing about."""
LABEL_SMOOTHING = 10.0
"""Labels are ordered as if each had so many more rows at the node's mean."""

# These are in units of the gain that a fixed split of pure noise has on average.
MIN_GAIN = 1e-12
"""A smaller gain may be rounding."""
LABEL_HANDICAP = 0.5
"""For each label beyond two, about what the best grouping gains by chance. Labels would otherwise crowd numbers out."""
JITTER = 3.0
"""Where features are drawn, each gets a random lead of up to this, so that near ties go to different ones."""


class Limits(NamedTuple):
    max_depth: int
    min_samples_leaf: int
    features_per_split: int


class Search(NamedTuple):
    """One thread's working arrays."""

    n_outputs: int
    count_bits: int
    random: NDArray[np.uint64]
    """The generator's state."""
    cells: Ints
    """(outputs, and one more if rows have weights; rows): what each row adds to a histogram."""
    histograms: Ints
    """(as `cells`; `BATCH`; bins), all 0 between searches."""
    sums: Ints
    """(2; as `cells`): of all the bins in a scan, and of those left of the cut."""
    features: Ints
    orders: Rows
    """(2; bins + 2): the bins that have rows, in the order of a scan. One is that of the best split so far."""
    label_scores: Floats
    spare_rows: Rows


class Growth(NamedTuple):
    """One tree's records, in breadth-first order."""

    nodes: Records
    tests: Records
    labels: Records
    spans: Ints
    """For each node: where its rows start and end, and its depth."""
    sides: Sides
    """(1 + splits; bins): each bin's branch. The first row is all 0, for the leaves."""


def make_search(bins: Bins, n_outputs: int, is_weighted: bool, seed: int) -> Search:
    (n_features, n_rows), n_bins, n_cells = bins.codes.shape, bins.missing.max(initial=0) + 1, n_outputs + is_weighted
    return Search(
        n_outputs,
        n_rows.bit_length(),
        random=np.random.default_rng(seed).integers(2**64, size=1, dtype=np.uint64),
        cells=np.empty((n_cells, n_rows), np.int64),
        histograms=np.zeros((n_cells, BATCH, n_bins), np.int64),
        sums=np.empty((2, n_cells), np.int64),
        features=np.arange(n_features),
        orders=np.empty((2, n_bins + 2), np.uint32),
        label_scores=np.empty(n_bins),
        spare_rows=np.empty(n_rows, np.uint32),
    )


@inlined
def advance(state: np.uint64) -> np.uint64:
    """One step of Knuth's 64-bit linear congruential generator, of which only the high half is good."""
    return state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)


@inlined
def below(state: np.uint64, limit: int) -> int:
    """A whole number from 0 up to the limit, which is left out."""
    return int64((state >> np.uint64(32)) * np.uint64(limit) >> np.uint64(32))


@inlined
def uniform(state: np.uint64) -> float:
    return float((state >> np.uint64(32)) / 2**32)


@inner
def grow(bins: Bins, limits: Limits, search: Search, out: Growth, rows: Rows, noise: float) -> tuple[int, int, int]:
    """Return how many nodes, tests and labels were written. `rows` is rearranged.

    Gains are in the cells' units, and so is `noise`, the average gain of a split that means nothing.
    """
    out.spans[0, 0], out.spans[0, 1], out.spans[0, 2] = 0, len(rows), 0
    index, n_nodes, n_tests, n_labels = 0, 1, 0, 0
    while index < n_nodes:
        node, start, end, depth = out.nodes[index], out.spans[index, 0], out.spans[index, 1], out.spans[index, 2]
        node["rows"], node["first_child"], node["first_test"] = end - start, n_nodes, n_tests
        node["n_children"] = node["n_tests"] = node["first_term"] = node["n_terms"] = 0
        node["missing"] = node["n_missing"] = 0
        index += 1
        if depth == limits.max_depth or end - start < 2 * limits.min_samples_leaf:
            continue
        own = rows[start:end]
        feature, gain, which, first, cut, last, heavier, n_missing = _best_split(bins, limits, search, own, noise)
        if feature < 0:
            continue
        test, sides = out.tests[n_tests], out.sides[n_tests + 1]
        test["feature"], test["gain"], test["first_label"] = feature, gain, n_labels
        test["flipped"] = test["n_labels"] = test["first_term"] = test["n_terms"] = 0
        order = search.orders[which, first:last]
        test["kind"], test["threshold"] = _set_sides(bins, feature, order, cut, heavier, sides)
        for code in range(bins.missing[feature] * bins.is_category[feature]):
            if sides[code] < UNPLACED:
                out.labels[n_labels]["code"], out.labels[n_labels]["branch"] = code, sides[code]
                n_labels += 1
        test["n_labels"] = n_labels - test["first_label"]
        node["n_children"], node["n_tests"], node["n_missing"] = 2, 1, n_missing
        node["missing"] = sides[bins.missing[feature]] & 1
        middle = start + _partition(own, bins.codes[feature], sides, search.spare_rows)
        out.spans[n_nodes, 0], out.spans[n_nodes, 1], out.spans[n_nodes, 2] = start, middle, depth + 1
        out.spans[n_nodes + 1, 0], out.spans[n_nodes + 1, 1], out.spans[n_nodes + 1, 2] = middle, end, depth + 1
        n_nodes, n_tests = n_nodes + 2, n_tests + 1
    return n_nodes, n_tests, n_labels


@inner
def _best_split(
    bins: Bins, limits: Limits, search: Search, rows: Rows, noise: float
) -> tuple[int, float, int, int, int, int, int, int]:
    """Return the feature (-1 for none) and the gain; the row of `search.orders`, and in it the first bin, the number
    that go left and the end; the heavier side; and the number of missing values.

    Further features are drawn if none of the first can split the rows.
    """
    features, histograms, mask = search.features, search.histograms, (1 << search.count_bits) - 1
    jitter, best = JITTER * (limits.features_per_split < len(features)), -np.inf
    found, done, spare = (int64(-1), 0.0, int64(0), int64(0), int64(0), int64(0), int64(0), int64(0)), 0, 0
    while done < len(features) and (done < limits.features_per_split or found[0] < 0):
        size = min(BATCH, (limits.features_per_split if done < limits.features_per_split else len(features)) - done)
        for i in range(done, done + size):
            search.random[0] = advance(search.random[0])
            drawn = i + below(search.random[0], len(features) - i)
            features[i], features[drawn] = features[drawn], features[i]
        for k in range(len(histograms)):
            _fill(histograms[k], search.cells[k], bins.codes, features[done : done + size], rows)
        for slot in range(size):
            feature, counts, order = features[done + slot], histograms[0, slot], search.orders[spare]
            missing, sign, end = bins.missing[feature], bins.signs[feature], np.uint64(1)
            for code in range(missing):
                order[end] = code
                end += np.uint64(counts[code] != 0)
            order[0] = order[end] = missing
            known, n_missing = int64(end) - 1, counts[missing] & mask
            learns = int64(n_missing >= min(MIN_MISSING, MIN_MISSING_SHARE * len(rows)))
            is_sorted = bins.is_category[feature] and not sign and known > 2
            if is_sorted:
                _sort_labels(search, slot, order[1 : 1 + known + learns])
            search.random[0] = advance(search.random[0])
            lead = noise * (jitter * uniform(search.random[0]) - LABEL_HANDICAP * (known - 2) * is_sorted)
            for first in range(1, -learns * (not is_sorted), -1):  # Missing values go last, and then first.
                last, least = first + known + learns, max(MIN_GAIN * noise, best - lead)
                gain, cut, heavier = _best_cut(search, slot, order[first:last], missing, sign, limits, least)
                if cut:
                    best, found = gain + lead, (feature, gain, spare, first, cut, last, heavier, n_missing)
            for k in range(len(histograms)):
                for i in range(known + 2):
                    histograms[k, slot, order[i]] = 0
            spare = 1 - spare if found[0] == feature else spare
        done += size
    return found


@inner
def _fill(histograms: Ints, cells: Ints, codes: NDArray[np.uint16], features: Ints, rows: Rows) -> None:
    size = len(features)
    a, b = codes[features[0]], codes[features[min(1, size - 1)]]
    c, d = codes[features[min(2, size - 1)]], codes[features[-1]]
    for i in range(len(rows)):
        row = rows[i]
        cell = cells[row]
        histograms[0, a[row]] += cell
        if size > 1:
            histograms[1, b[row]] += cell
        if size > 2:
            histograms[2, c[row]] += cell
        if size > 3:
            histograms[3, d[row]] += cell


@inlined
def _weight(search: Search, cell: int) -> int:
    """Of a cell in the last histogram."""
    return cell if len(search.cells) > search.n_outputs else cell & ((1 << search.count_bits) - 1)


@inlined
def _total(search: Search, slot: int, order: Rows) -> None:
    for k in range(len(search.cells)):
        histogram, total = search.histograms[k, slot], 0
        for i in range(len(order)):
            total += histogram[order[i]]
        search.sums[0, k], search.sums[1, k] = total, 0


@inlined
def _best_cut(
    search: Search, slot: int, order: Rows, missing: int, sign: int, limits: Limits, best: float
) -> tuple[float, int, int]:
    """Return the best gain above `best`, the number of bins left of that cut (0 for none), and the heavier side.

    With a `sign`, the known values must move in that direction.
    """
    _total(search, slot, order)
    bits, last, totals, lefts = search.count_bits, len(search.cells) - 1, search.sums[0], search.sums[1]
    mask, firsts, lasts = (1 << bits) - 1, search.histograms[0, slot], search.histograms[last, slot]
    fewest, most = limits.min_samples_leaf, (totals[0] & mask) - limits.min_samples_leaf
    total, total_weight = totals[0] >> bits, _weight(search, totals[last])
    inverse, left, left_last, cut, heavier = 1 / total_weight, 0, 0, 0, 0
    for i in range(len(order) - 1):
        left, left_last = left + firsts[order[i]], left_last + lasts[order[i]]
        weight = _weight(search, left_last)
        share = weight * inverse
        excess = (left >> bits) - share * total
        squares, product = excess * excess, share * (total_weight - weight)
        for k in range(1, search.n_outputs):
            lefts[k] += search.histograms[k, slot, order[i]]
            squares += ((lefts[k] >> bits) - share * (totals[k] >> bits)) ** 2
        is_better = (squares > best * product) & (left & mask >= fewest) & (left & mask <= most)
        if is_better and (sign * excess <= 0 or order[i + 1] == missing):
            best, cut, heavier = squares / product, i + 1, int64(share < 0.5)
    return best, cut, heavier


@inner
def _sort_labels(search: Search, slot: int, order: Rows) -> None:
    """By the mean slope, whose cuts include the best grouping (Fisher 1958). Of several, by the most varied."""
    _total(search, slot, order)
    bits, totals, weights = search.count_bits, search.sums[0], search.histograms[len(search.cells) - 1, slot]
    total_weight, scores, widest, chosen = _weight(search, totals[-1]), search.label_scores, 0.0, 0
    prior = LABEL_SMOOTHING * total_weight / (totals[0] & ((1 << bits) - 1))
    for trial in range(search.n_outputs + (search.n_outputs > 1)):
        k, spread = trial if trial < search.n_outputs else chosen, 0.0
        mean = (totals[k] >> bits) / total_weight
        for i in range(len(order)):
            weight = _weight(search, weights[order[i]])
            excess = (search.histograms[k, slot, order[i]] >> bits) - weight * mean
            scores[i] = excess / (weight + prior)
            spread += excess * scores[i]
        if spread > widest:
            widest, chosen = spread, k
    sort_by(scores, order)


@inner
def _set_sides(bins: Bins, feature: int, order: Rows, cut: int, heavier: int, sides: Sides) -> tuple[int, float]:
    """Give every bin its side, and return the kind of test and its threshold."""
    missing, thresholds, unknown = bins.missing[feature], bins.thresholds[feature], UNPLACED + heavier
    if bins.is_category[feature]:
        for i in range(len(order)):
            unknown = int64(i >= cut) if order[i] == missing else unknown
        for code in range(missing):
            sides[code] = unknown | UNPLACED
        for i in range(len(order)):
            sides[order[i]] = i >= cut
        sides[missing] = unknown
        return CATEGORICAL, 0.0
    low, high = int64(order[cut - 1]), int64(order[cut])
    is_presence = low == missing or high == missing
    if is_presence:
        low = missing - 1
    else:  # Of the thresholds between the two sides' rows, the nearest to the middle.
        middle = thresholds[low] / 2 + thresholds[high - 1] / 2
        while low + 1 < high and thresholds[low + 1] - middle < middle - thresholds[low]:
            low += 1
    for code in range(missing):
        sides[code] = code > low
    sides[missing] = RIGHT if is_presence or order[-1] == missing else LEFT if order[0] == missing else unknown
    return (IS_MISSING, 0.0) if is_presence else (NUMERIC, thresholds[low])


@inner
def _partition(rows: Rows, codes: NDArray[np.uint16], sides: Sides, spare: Rows) -> int:
    """Move the left side's rows to the front, keeping both sides in order. Return how many they are."""
    left = right = np.uint64(0)
    for i in range(len(rows)):
        row = rows[i]
        side = np.uint64(sides[codes[row]] & 1)
        rows[left] = spare[right] = row
        left += np.uint64(1) - side
        right += side
    rest = rows[int64(left) :]
    for i in range(len(rest)):
        rest[i] = spare[i]
    return int64(left)
