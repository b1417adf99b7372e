"""Count a model's traffic without keeping its rows (`docs/monitoring.md`).

Values are counted in buckets that depend on the model alone. So counting needs no training figures, and traffic can be
compared with a table that is given afterwards.
"""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from plaintree.arrays import Flags, Floats, Ints, for_kernel
from plaintree.compiled import inlined, int64, kernel
from plaintree.model.integrity import LARGEST
from plaintree.model.layout import FRACTIONAL, NUMERIC
from plaintree.model.model import Model
from plaintree.model.reference import LARGEST_VALUE
from plaintree.predict.engine import Predictions
from plaintree.table.schema import cell_feature

Counts: TypeAlias = Counter[str]
"""Under `rows`, `forecast_rows`, `rule:ID`, `band:POSITION:POLICY`, `missing:FEATURE` and `unseen:FEATURE`, where a
feature is named by its position, and `clock:HOUR`, the hour of the week in which the rows came."""

MIN_ROWS = 100
"""No fewer are judged."""
LATEST_ROWS = 1000
"""The order in which rows came is kept for so many."""
MAX_SCORES = 20
WEEK_HOURS = 168
BUCKET_BITS = 16

_BUFFERED_ROWS, _BUFFERED_CELLS = 250, 2**15
_LOOSE_SEGMENTS = 24
_DROPPED_BITS = 49  # of a float, which leaves its sign, its exponent and three bits of its fraction
_ANCHORED, _NEGATIVE = 1 << 15, 1 << 14
_ANCHOR_BITS = 20
_NO_KEYS = np.empty(0, np.int32)


class Cohort(NamedTuple):
    """The counts of consecutive requests. A request is never split, since a file may be sorted in any way."""

    at: float
    """When the first came, in seconds since 1970."""
    counts: Counts
    keys: Ints = _NO_KEYS
    """Distinct. Each is a slot, and then `BUCKET_BITS` of a bucket."""
    sizes: Ints = _NO_KEYS
    """The rows under each key."""

    @property
    def rows(self) -> int:
        return self.counts["rows"]


def merge(cohorts: Sequence[Cohort]) -> Cohort:
    if len(cohorts) < 2:
        return cohorts[0] if cohorts else Cohort(time.time(), Counter())
    counts: Counts = Counter()
    for cohort in cohorts:
        counts.update(cohort.counts)
    keys = np.concatenate([cohort.keys for cohort in cohorts])
    # One plain sort of both together is several times as quick as `argsort`.
    packed = keys.astype(np.int64) << 32 | np.arange(len(keys))
    packed.sort()
    sizes = np.concatenate([cohort.sizes for cohort in cohorts])[packed & (2**32 - 1)]
    starts = np.flatnonzero(np.diff(keys := (packed >> 32).astype(np.int32), prepend=-1))
    return Cohort(min(cohort.at for cohort in cohorts), counts, keys[starts], np.add.reduceat(sizes, starts))


def n_latest(rows: Sequence[int]) -> int:
    """How many of these cohorts, from the newest on, it takes to reach `LATEST_ROWS`."""
    return min(len(rows), 1 + int(np.cumsum(rows).searchsorted(LATEST_ROWS)))


def compact(cohorts: Iterable[Cohort]) -> list[Cohort]:
    """Oldest first: all the older ones as one, then the latest. Of those, only the last has fewer than `MIN_ROWS`."""
    runs: list[list[Cohort]] = []
    rows: list[int] = []
    for cohort in sorted(cohorts, key=lambda cohort: cohort.at):
        if not runs or (rows[-1] >= MIN_ROWS and cohort.rows):
            runs.append([])
            rows.append(0)
        runs[-1].append(cohort)
        rows[-1] += cohort.rows
    first = len(runs) - n_latest(rows[::-1])
    runs[:first] = [[cohort for run in runs[:first] for cohort in run]]
    # A few rows of long ago must not date the many that came after them.
    return [merge(run)._replace(at=max(run, key=lambda cohort: cohort.rows).at) for run in runs if run]


def latest_of(cohorts: Iterable[Cohort]) -> list[Cohort]:
    kept = compact(cohorts)
    return kept[len(kept) - n_latest([cohort.rows for cohort in reversed(kept)]) :]


def append(cohorts: list[Cohort], cohort: Cohort) -> None:
    """The list stays short however many are added."""
    cohorts.append(cohort)
    if len(cohorts) > _LOOSE_SEGMENTS:
        cohorts[:] = compact(cohorts)


def policies_in(cohorts: Iterable[Cohort]) -> set[str]:
    return {key.split(":", 2)[2] for cohort in cohorts for key in cohort.counts if key.startswith("band:")}


class Buckets:
    """A log-linear histogram, as in HdrHistogram, for each slot: a feature by its position, then the scores.

    A bucket is at most an eighth as wide as its distance from 0 or, if that is nearer, from the slot's anchor. The
    anchor lies among the training values, so that latitudes and years are resolved as well as amounts. A label's bucket
    is its code. Stored counts depend on all of this, so a model's buckets must never change.
    """

    def __init__(self, model: Model, centres: Floats | None = None) -> None:
        """`centres` are the features' anchors for a new reference, which then stores them."""
        features, target = model.schema.features, model.schema.target
        self.used, self.for_intervals = (
            sorted({*used, *(cell_feature(features, index) for index in used)})
            for used in (model.used_features, model.interval_features)
        )
        self.outputs = list(range(min(target.n_outputs, MAX_SCORES)))
        """Those that are watched as scores."""
        if target.kind == "classes" and model.assessment.positive is not None:
            self.outputs = [target.classes[0].index(model.assessment.positive)]
        elif target.kind == "classes" and model.positive is not None:
            self.outputs = [model.positive]
        self.score_slots = list(range(len(features), len(features) + len(self.outputs)))
        self.anchors = _anchors(model, self.outputs, centres)
        self._has_levels = np.array([*(bool(feature.levels) for feature in features), *[False] * len(self.outputs)])

    def of(self, slot: int, values: Floats) -> Ints:
        return _buckets(for_kernel(values), self.anchors[slot], self._has_levels[slot])

    def count(self, table: Floats, columns: Sequence[int], slots: Sequence[int]) -> tuple[Ints, Ints, Ints]:
        """The keys and sizes of a `Cohort` for these columns of the table, and the missing values of each."""
        chosen = np.array([columns, slots], np.int64)
        return _count(for_kernel(table), chosen, self.anchors, self._has_levels)

    def ends(self, slot: int, buckets: Ints) -> tuple[Floats, Floats]:
        """Each bucket's closed end, which faces 0 or the anchor, and its open end."""
        if self._has_levels[slot]:
            return (codes := buckets.astype(np.float64)), codes
        magnitudes, anchor = (buckets & (_NEGATIVE - 1)).astype(np.int64), self.anchors[slot]
        is_anchored, signs = buckets >= _ANCHORED, np.where(buckets & _NEGATIVE, -1.0, 1.0)
        distances = (np.array([magnitudes, magnitudes + (magnitudes > 0)]) << _DROPPED_BITS).view(np.float64)
        ends = signs * np.minimum(distances, LARGEST_VALUE) + is_anchored * anchor
        is_past_halfway = np.where(is_anchored, 1, -1) * np.sign(anchor) * (ends - anchor / 2) < 0
        closed, open_ends = np.where(is_past_halfway, anchor / 2, ends)
        return closed, open_ends


@inlined
def _bucket(value: float, anchor: float, has_levels: bool) -> int:
    """-1 for a missing value."""
    if np.isnan(value):
        return -1
    if has_levels:
        return min(int64(value), (1 << BUCKET_BITS) - 1)
    is_anchored = np.sign(anchor) * value > abs(anchor) / 2
    distance = min(max(value - is_anchored * anchor, -LARGEST_VALUE), LARGEST_VALUE) + 0.0  # The sum turns -0 into 0.
    bits = int64(np.float64(distance).view(np.int64))
    return (bits >> _DROPPED_BITS & (_ANCHORED - 1)) + int64(is_anchored) * _ANCHORED


@kernel
def _buckets(values: Floats, anchor: float, has_levels: bool) -> Ints:
    buckets = np.empty(len(values), np.int64)
    for row in range(len(values)):
        buckets[row] = _bucket(values[row], anchor, has_levels)
    return buckets


@kernel
def _count(table: Floats, chosen: Ints, anchors: Floats, has_levels: Flags) -> tuple[Ints, Ints, Ints]:
    """The keys come in no order."""
    room = 1 + chosen.shape[1] * min(len(table), 1 << BUCKET_BITS)
    keys, sizes, gaps = np.empty(room, np.int32), np.empty(room, np.int64), np.zeros(chosen.shape[1], np.int64)
    seen, end = np.zeros(1 << BUCKET_BITS, np.int32), 0
    for at in range(chosen.shape[1]):
        column, slot, start = chosen[0, at], chosen[1, at], end
        for row in range(len(table)):
            bucket = _bucket(table[row, column], anchors[slot], has_levels[slot])
            if bucket < 0:
                gaps[at] += 1
            else:
                keys[end] = bucket  # It stays only if it is new, which spares a branch that is hard to predict.
                end += seen[bucket] == 0
                seen[bucket] += 1
        for found in range(start, end):
            sizes[found], seen[keys[found]] = seen[keys[found]], 0
            keys[found] += slot << BUCKET_BITS
    return keys[:end], sizes[:end], gaps


def _anchors(model: Model, outputs: list[int], centres: Floats | None) -> Floats:
    """A predicted number's is the prediction at those of the features."""
    features, reference = model.schema.features, model.training.reference if centres is None else None
    anchors = (_typical_values(model) if centres is None else centres).clip(-LARGEST, LARGEST)
    anchors[[bool(feature.levels) for feature in features]] = 0
    is_number = model.schema.target.kind == "numbers"
    scores = model.outputs(anchors[None])[0, outputs] if is_number else np.ones(len(outputs))
    # Rounded, so that the last bits of a common value, which may differ between machines, do not change its bucket.
    fractions, exponents = np.frexp(np.nan_to_num(np.r_[anchors, scores]).clip(-LARGEST, LARGEST))
    anchors = np.ldexp(np.round(fractions * 2**_ANCHOR_BITS), exponents - _ANCHOR_BITS)
    if reference:
        stored = [*(reference.features.get(feature.name) for feature in features), *reference.scores]
        for slot, distribution in enumerate(stored[: len(anchors)]):
            anchors[slot] = np.clip(distribution.anchor, -LARGEST, LARGEST) if distribution else anchors[slot]
    return np.asarray(anchors)


def _typical_values(model: Model) -> Floats:
    """Each feature's first threshold, or else the mean of its first term."""
    typical = np.zeros(len(model.schema.features))
    further = [*model.uncertainty.scorers[::-1], model.uncertainty.tree] if model.uncertainty else []
    for arrays in [*(tree.arrays for tree in further), model.joined[0]]:
        terms, tests = arrays.terms, arrays.tests
        terms = terms[(terms["operator"] == 0) & (terms["n_labels"] == 0) & (terms["low"] < terms["high"])]
        tests = tests[(tests["kind"] == NUMERIC) & (np.abs(tests["threshold"]) < LARGEST)]
        tests = tests[tests["feature"] < len(typical)]  # The regions of a forecast also read the prediction.
        for records, values in ((terms, terms["centre"] + terms["origin"]), (tests, tests["threshold"])):
            indices, firsts = np.unique(records["feature"], return_index=True)
            typical[indices] = values[firsts]
    return typical


_BUCKETS: WeakKeyDictionary[Model, Buckets] = WeakKeyDictionary()


def buckets_of(model: Model) -> Buckets:
    if model not in _BUCKETS:
        _BUCKETS[model] = Buckets(model)
    return _BUCKETS[model]


class Traffic:
    """Counting a hundred rows takes NumPy as long as counting one, so small requests are buffered first."""

    def __init__(self, model: Model) -> None:
        self._model, self._buckets, self._width = model, buckets_of(model), len(model.schema.features)
        self._capacity = min(_BUFFERED_ROWS, _BUFFERED_CELLS // (self._width or 1))
        self._cohorts: list[Cohort] = []
        self._start()

    def _start(self) -> None:
        self._at, self._n_rows = 0.0, 0
        self._buffer: list[tuple[Floats, Floats, Ints | None, bool]] = []
        self._bands: dict[str, list[Ints]] = {}
        self._unseen: Counter[int] = Counter()

    def count(self, predictions: Predictions, policy: str | None = None) -> None:
        """A row with a fault does not count. `policy` names the one that decided."""
        encoded, outputs, leaves = predictions.encoded, predictions.outputs, predictions.leaves
        x, failed = encoded.x, encoded.first_faults() if encoded.faults else ()
        if len(x) >= MIN_ROWS:
            self._flush()
        if not self._buffer:
            self._at = time.time()
        if failed:
            x, outputs = np.delete(x, list(failed), 0), np.delete(outputs, list(failed), 0)
            leaves = None if leaves is None else np.delete(leaves, list(failed))
        for row, features in encoded.unseen.items():
            self._unseen.update(() if row in failed else features)
        if policy and predictions.decisions:
            bands = predictions.decisions.bands
            self._bands.setdefault(policy, []).append(np.delete(bands, list(failed)) if failed else bands)
        if x.shape[1] > self._width:  # What only a policy reads follows the model's features.
            x = x[:, : self._width]
        self._buffer.append((x, outputs, leaves, predictions.forecast is not None))
        self._n_rows += len(x)
        if self._n_rows >= self._capacity or len(x) >= MIN_ROWS:
            self._flush()

    def cohorts(self) -> list[Cohort]:
        self._flush()
        return self._cohorts

    def total(self) -> Cohort:
        return merge(self.cohorts())

    def _flush(self) -> None:
        if self._n_rows:
            append(self._cohorts, self._count_buffer())
        self._start()

    def _count_buffer(self) -> Cohort:
        model, buckets = self._model, self._buckets
        rows, outputs, leaves, forecasts = zip(*self._buffer, strict=True)
        x, counts = _joined(rows), Counter(rows=self._n_rows)
        counts[f"clock:{int(self._at // 3600 % WEEK_HOURS)}"] = self._n_rows
        parts = [buckets.count(x, buckets.used, buckets.used)]
        empty = dict(zip(buckets.used, parts[0][2].tolist(), strict=True))
        if any(forecasts):  # Only these requests have the columns that only intervals use.
            asked = _joined([part for part, forecast in zip(rows, forecasts, strict=True) if forecast])
            further = sorted({*buckets.for_intervals} - {*buckets.used})
            parts.append(buckets.count(asked, further, further))
            empty |= zip(further, parts[1][2].tolist(), strict=True)
            counts["forecast_rows"] = len(asked)
        parts.append(buckets.count(_joined(outputs), buckets.outputs, buckets.score_slots))
        for slot in filter(empty.get, empty):
            owner = model.schema.owners[slot]
            counts[f"unseen:{owner}"] = self._unseen[owner]
            counts[f"missing:{owner}"] = empty[cell_feature(model.schema.features, slot)] - self._unseen[owner]
        if leaves[0] is not None:
            reached = _joined(leaves)
            counts.update(_named("rule:", model.only_tree.rule_ids[reached[reached != FRACTIONAL]]))
        for policy, bands in self._bands.items():
            counts.update(_named("band:", _joined(bands), f":{policy}"))
        keys, sizes, _ = map(np.concatenate, zip(*parts, strict=True))
        return Cohort(self._at, +counts, keys, sizes)


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _named(prefix: str, positions: Ints, suffix: str = "") -> dict[str, int]:
    sizes = np.bincount(positions)
    taken = sizes.nonzero()[0]
    return {f"{prefix}{at}{suffix}": size for at, size in zip(taken.tolist(), sizes[taken].tolist(), strict=True)}


class Histogram(NamedTuple):
    """One slot's known values in rising order, in one or more windows of traffic."""

    closed: Floats
    open: Floats
    """The ends of each bucket."""
    sizes: Floats
    """(windows, buckets)"""

    @classmethod
    def of(cls, ends: tuple[Floats, Floats], sizes: Floats) -> "Histogram":
        order = (ends[0] / 2 + ends[1] / 2).argsort()
        return cls(ends[0][order], ends[1][order], sizes[:, order])

    @property
    def lows(self) -> Floats:
        return np.minimum(self.closed, self.open)

    @property
    def highs(self) -> Floats:
        return np.maximum(self.closed, self.open)

    @property
    def middles(self) -> Floats:
        return self.closed / 2 + self.open / 2

    def window(self, index: int) -> "Histogram":
        taken = self.sizes[index] > 0
        return Histogram(self.closed[taken], self.open[taken], self.sizes[index : index + 1, taken])

    def binned(self, bins: Ints, n_bins: int) -> Floats:
        """(windows, bins), given each bucket's bin."""
        return np.asarray(self.sizes @ (bins[:, None] == np.arange(n_bins)))

    def between(self, edges: Sequence[float]) -> Ints:
        """Each bucket's bin, as `Distribution.edges` defines them."""
        return (np.searchsorted(edges, self.middles) + np.searchsorted(edges, self.middles, "right")) // 2

    def outside(self, low: float, high: float) -> Floats:
        return np.asarray(self.sizes @ ((self.highs < low) | (self.lows > high)))

    def quantiles(self, levels: Sequence[float]) -> list[float]:
        """Of the first window, each rounded as far as its bucket is wide."""
        sizes, lows, highs = self.sizes[0], self.lows, self.highs
        if not len(sizes):
            return []
        ranks, totals = np.multiply(levels, sizes.sum()), sizes.cumsum()
        at = totals.searchsorted(ranks).clip(max=len(sizes) - 1)
        positions = highs[at] - (totals[at] - ranks) / sizes[at] * (highs - lows)[at]
        # A bucket with far more rows than its neighbours holds one common value, which is likely to be round.
        touches = highs[:-1] == lows[1:]
        is_spike = sizes > 3 * np.maximum(np.r_[0, sizes[:-1] * touches], np.r_[sizes[1:] * touches, 0])
        return list(
            map(_round_within, *(part.tolist() for part in (self.closed[at], self.open[at], positions, is_spike[at])))
        )


def _round_within(closed: float, open_end: float, position: float, is_spike: bool) -> float:
    if closed == open_end:
        return closed
    digits, middle = -int(np.floor(np.log10(abs(open_end - closed)))), closed / 2 + open_end / 2
    candidates = [*[round(middle, digits - 1)] * is_spike, round(position, digits), round(middle, digits)]
    return next((value for value in candidates if closed <= value < open_end or open_end < value <= closed), closed)


class Windows:
    """The counts of several stretches of traffic side by side, so that one NumPy call judges them all."""

    def __init__(self, model: Model, cohorts: Sequence[Cohort]) -> None:
        self.cohorts, self.buckets = cohorts, buckets_of(model)
        keys = np.concatenate([cohort.keys for cohort in cohorts])
        order = keys.argsort(kind="stable")
        self._keys, self._sizes = keys[order], np.concatenate([cohort.sizes for cohort in cohorts])[order]
        self._windows = np.repeat(np.arange(len(cohorts)), [len(cohort.keys) for cohort in cohorts])[order]

    def count(self, key: str) -> Floats:
        return np.array([cohort.counts[key] for cohort in self.cohorts], np.float64)

    def busiest_share(self, hours: int, cycle: int) -> Floats:
        """The largest share of the rows that came within so many hours of a day or a week, or at an unknown time."""
        by_hour = np.column_stack([self.count(f"clock:{hour}") for hour in range(WEEK_HOURS)])
        by_hour = by_hour.reshape(len(by_hour), -1, cycle).sum(axis=1)
        busiest = np.sum([np.roll(by_hour, step, axis=1) for step in range(hours)], axis=0).max(axis=1)
        return np.asarray(1 - (by_hour.sum(axis=1) - busiest) / np.maximum(self.count("rows"), 1))

    def n_counted(self) -> int:
        """The first window's rows whose values were counted. An earlier release stored rows without them."""
        return int(self.histogram(self.buckets.score_slots[0]).sizes[0].sum())

    def histogram(self, slot: int) -> Histogram:
        span = slice(*self._keys.searchsorted(np.array([slot, slot + 1], np.int32) << BUCKET_BITS))
        keys, columns = np.unique(self._keys[span], return_inverse=True)
        sizes = np.zeros((len(self.cohorts), len(keys)))
        sizes[self._windows[span], columns] = self._sizes[span]
        return Histogram.of(self.buckets.ends(slot, keys - (slot << BUCKET_BITS)), sizes)
