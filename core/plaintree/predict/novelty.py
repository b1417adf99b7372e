"""Warns of rows that training cannot speak for: a value far outside its range, or a gap in a column that had none."""

import math

import numpy as np

from plaintree.arrays import Floats, Ints
from plaintree.compiled import kernel
from plaintree.errors import Notice
from plaintree.model.assessment import Training
from plaintree.model.model import Model
from plaintree.table.cells import quoted
from plaintree.table.dataset import Dataset
from plaintree.table.encode import Encoded
from plaintree.table.schema import DATE_RANGE, Feature, cell_feature, day_text
from plaintree.table.stand_ins import wild_numbers

_LARGEST = 1e300
_YEAR = 365.25
_YEARS_AHEAD = 30
"""Later dates than training had are the rule, so only one that cannot be meant is far out."""
_USUAL_ROWS = 3
"""A value that came so often will come again."""
_LAST_BIT = 62
"""Further features share it."""


def describe_training(dataset: Dataset) -> Training:
    limits = {}
    for feature, values in zip(dataset.schema.features, dataset.x.T, strict=True):
        if feature.kind in ("number", "date") and (low := float(np.fmin.reduce(values))) < (
            high := float(np.fmax.reduce(values))
        ):
            limits[feature.name] = (
                _date_limits(low, high) if feature.kind == "date" else _number_limits(values, low, high)
            )
    protected = [column.name for column, _ in dataset.protected]
    return Training(rows=dataset.n_rows, missing=dataset.missing_counts(), limits=limits, protected=protected)


def _number_limits(values: Floats, low: float, high: float) -> tuple[float, float]:
    """Typing errors do not count, or one of them would vouch for every value up to its size."""
    values = values[~np.isnan(values)]
    sample = np.sort(values[:: 1 + len(values) // 1000])
    bulk = float(sample[-1 - len(sample) // 10]) - float(sample[len(sample) // 10])
    if 5 * bulk < high - low and max(-low, high) < _LARGEST:  # Most columns need no sorting.
        wild = [value for value in wild_numbers(values) if np.count_nonzero(values == value) < _USUAL_ROWS]
        if wild and np.ptp(rest := values[~np.isin(values, wild)]):
            low, high = float(rest.min()), float(rest.max())
    return _limits(low, high)


def _limits(low: float, high: float) -> tuple[float, float]:
    """The range, widened by its own width and rounded outwards, so that it tells no training row's value."""
    low, high = max(low, -_LARGEST), min(high, _LARGEST)
    width = max(high - low, 1 / _LARGEST, abs(high) * 1e-12)
    lowest = max(low - width, -width / 10) if low >= 0 else low - width  # A negative amount is strange sooner.
    return _rounded(lowest, min(width, abs(lowest) or width), up=False), _rounded(high + width, width, up=True)


def _rounded(value: float, scale: float, up: bool) -> float:
    step = 10.0 ** math.floor(math.log10(max(scale, abs(value) * 1e-12, 1 / _LARGEST)))
    return float(f"{(np.ceil if up else np.floor)(value / step) * step:.15g}")


def _date_limits(low: float, high: float) -> tuple[float, float]:
    """The first days of years."""
    width = max(high - low, _YEAR)
    days = np.clip([low - width, high + max(width, _YEARS_AHEAD * _YEAR)], *DATE_RANGE).astype("datetime64[D]")
    first, last = (days.astype("datetime64[Y]") + np.arange(2)).astype("datetime64[D]").astype(np.float64).tolist()
    return first, min(last, DATE_RANGE[1])


class NoveltyCheck:
    """Looks only at the features that the model uses, and only at what its document says of training."""

    def __init__(self, model: Model) -> None:
        features, training = model.schema.features, model.training
        self._gaps: dict[int, Notice] = {}
        self._far: dict[int, Notice] = {}
        limits: dict[int, tuple[float, float]] = {}
        for index in model.used_features:
            feature = features[index]
            if training.rows and feature.name not in training.missing:
                message = (
                    f"{quoted(feature.column)} is missing, which it never was in training, so the answer is a guess."
                )
                self._gaps[cell_feature(features, index)] = Notice(code="unseen_missing", message=message)
            if feature.name in training.limits:
                limits[index] = training.limits[feature.name]
                self._far[index] = _far_notice(feature, *limits[index])
        self._features = np.array(sorted({*self._gaps, *self._far}), np.int64)
        self._rules = np.array(
            [(*limits.get(index, (-np.inf, np.inf)), index in self._gaps) for index in self._features.tolist()],
            np.float64,
        ).reshape(-1, 3)

    def add_warnings(self, encoded: Encoded) -> None:
        if not (found := _novel_features(encoded.x, self._features, self._rules)):
            return
        is_read = np.ones(len(encoded.x), np.bool_)
        is_read[[fault.row or 0 for fault in encoded.faults]] = False
        for at, (index, (low, high, _)) in enumerate(zip(self._features.tolist(), self._rules.tolist(), strict=True)):
            if not found >> min(at, _LAST_BIT) & 1:
                continue
            values = encoded.x[:, index]
            if index in self._gaps:
                is_gap = np.isnan(values) & is_read
                is_gap[[row for row, unseen in encoded.unseen.items() if index in unseen]] = False
                if rows := np.flatnonzero(is_gap).tolist():
                    encoded.notices[self._gaps[index]] = rows
            if rows := np.flatnonzero(((values < low) | (values > high)) & is_read).tolist():
                encoded.notices[self._far[index]] = rows


def _far_notice(feature: Feature, low: float, high: float) -> Notice:
    ends = (day_text(end) if feature.kind == "date" else f"{end:.15g}" for end in (low, high))
    message = (
        f"{quoted(feature.column)} is far outside the values of training, which lay well within {' to '.join(ends)}. "
        "Check the value and its unit."
    )
    return Notice(code="out_of_range", message=message)


@kernel
def _novel_features(x: Floats, features: Ints, rules: Floats) -> int:
    """A bit for each of `features` that is novel in some row. Each rule is a low and a high limit, and 1 if NaN is."""
    found = 0
    for row in range(len(x)):
        for at, feature in enumerate(features):
            value = x[row, feature]
            if value < rules[at, 0] or value > rules[at, 1] or (rules[at, 2] and np.isnan(value)):
                found |= 1 << min(at, _LAST_BIT)
    return found
