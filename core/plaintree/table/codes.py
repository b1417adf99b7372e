"""Tells numbers that name things, such as merchant codes and provider numbers, from numbers that measure them."""

import re
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from plaintree.arrays import Floats
from plaintree.table import names
from plaintree.table.cells import EXACT_WHOLE, has_fractions, only_texts, text_series

MANY = 30
"""From so many distinct values on, their spread says something."""
_MIN_CODES, _MIN_SHORT_CODES, _MAX_DENSE_CODES = 8, 20, 60
_MIN_DIGITS = 3
_FEW_ROWS, _MAX_ROWS = 2000, 50_000
_PADDED = re.compile(r"(?m)^ *0\d")
_YEARS = (1800, 2200)


class ValueCounts:
    """The distinct values of a column of numbers, and how their rows are spread over them."""

    def __init__(self, values: Floats) -> None:
        self._rows = np.flatnonzero(np.isfinite(values))
        if len(self._rows) > _MAX_ROWS:
            self._rows = self._rows[np.linspace(0, len(self._rows) - 1, _MAX_ROWS, dtype=int)]
        self.numbers, self._positions, self.counts = np.unique(
            values[self._rows], return_inverse=True, return_counts=True
        )

    @cached_property
    def digits(self) -> int:
        """The number of digits that nearly all have, or else 0."""
        lengths = np.bincount(np.log10(np.maximum(self.numbers, 1)).astype(np.intp) + 1)
        return int(lengths.argmax()) if self.numbers[0] >= 0 and lengths.max() >= 0.85 * len(self.numbers) else 0

    @property
    def are_one_size(self) -> bool:
        return bool(self.digits and self.numbers[-1] < 30 * self.numbers[0])

    @property
    def repeat(self) -> bool:
        return bool(self.counts[self.counts > 1].sum() >= 0.8 * len(self._rows))

    @property
    def are_sparse(self) -> bool:
        """Whether most of the values between them never come. The tails are left out, since any tail is sparse."""
        inner = self.numbers
        if len(inner) >= MANY:
            first, last = np.searchsorted(self.counts.cumsum() / len(self._rows), [0.1, 0.9])
            inner = inner[first : max(last + 1, first + _MIN_CODES)]
        steps = np.round(np.diff(inner).clip(max=1e12) * 1000).astype(np.int64)
        return bool(steps.sum() > 3 * len(inner) * np.gcd.reduce(steps))

    @property
    def are_scattered(self) -> bool:
        """Whether most have no neighbour, and they are neither round amounts nor steps of one size."""
        steps = np.diff(self.numbers).clip(max=1e15).astype(np.int64)
        return not self._are_round and bool(np.median(steps) >= 2 * np.gcd.reduce(steps))

    @property
    def _are_round(self) -> bool:
        return bool(np.mean(self.numbers % 5 == 0) > 0.7 or np.mean(self.numbers % 10 == 9) > 0.7)

    @property
    def crowd(self) -> bool:
        """Whether neighbouring values are about as common as each other, as amounts around a usual size are."""
        logs = np.log(self.counts) - np.log(self.counts).mean()
        return bool(logs[1:] @ logs[:-1] > 0.25 * (logs @ logs))

    @property
    def are_even(self) -> bool:
        shares = self.counts.cumsum() / len(self._rows)
        return bool(np.abs(shares - np.linspace(0, 1, len(shares) + 1)[1:]).max() < 0.12)

    @property
    def are_sequence(self) -> bool:
        """Whether they come in order, or leave few numbers out."""
        return bool(np.ptp(self.numbers) < 2 * len(self.numbers) or (np.diff(self._positions) >= 0).all())

    @property
    def may_be_codes(self) -> bool:
        """A list of whole numbers of one length that come again and again, and are no round amounts, years or days."""
        numbers = self.numbers
        if len(numbers) < _MIN_CODES or not self.repeat:
            return False
        if self.digits < _MIN_DIGITS + (len(numbers) < _MIN_SHORT_CODES):
            return False
        years = numbers // 10 ** (self.digits - 4) if self.digits in (4, 6, 8) else np.zeros(1)
        if self._are_round or (_YEARS[0] <= years[0] and years[-1] <= _YEARS[1]):
            return False
        is_list = self.digits > _MIN_DIGITS and (len(numbers) <= _MAX_DENSE_CODES or self.digits > 5)
        return self.are_sparse or (is_list and np.gcd.reduce(np.diff(numbers).astype(np.int64)) == 1 and not self.crowd)

    def effect_on(self, outcomes: Floats | None) -> Literal["gradual", "erratic"] | None:
        """Whether neighbouring values have like outcomes, or values differ but not by their size. None if neither.

        Each value gets the standard score of its rows' mean outcome. Along a quantity, the scores correlate with the
        next one (von Neumann's ratio) or with the rank.
        """
        if outcomes is None or (n_values := len(self.numbers)) < 3:
            return None
        if not (scale := (outcomes := outcomes[self._rows]).std(axis=0)).any():
            return None
        centred = (outcomes - outcomes.mean(axis=0))[:, scale > 0] / scale[scale > 0]
        scores = np.array([np.bincount(self._positions, column) for column in centred.T]) / np.sqrt(self.counts)
        ranks = np.arange(n_values) - np.average(np.arange(n_values), weights=self.counts)
        line, total = ranks * np.sqrt(self.counts), max((scores**2).sum(), 1e-9)
        serial = (scores[:, 1:] * scores[:, :-1]).sum() / total
        linear = np.sqrt(((scores @ line) ** 2).sum() / (line @ line) / total)
        if serial > min(3 / np.sqrt(n_values), 0.5) or linear > min(3.3 / np.sqrt(n_values), 0.75):
            return "gradual"
        return "erratic" if total / scores.size > 1.5 + 3 * np.sqrt(2 / n_values) else None


def are_padded(series: pl.Series) -> bool:
    """Whether some number is written with a leading zero, as `007` and `038.9` are."""
    if series.dtype not in (pl.String, pl.Binary):
        return False
    if series.dtype == pl.String and len(series) <= _FEW_ROWS:  # Quicker than starting a polars query.
        return _PADDED.search("\n".join(filter(None, series.to_list()))) is not None
    return bool(only_texts(series).str.contains(_PADDED.pattern).any())


def are_spelt_as_codes(name: str, series: pl.Series, values: Floats, padded: bool) -> bool:
    """Whether reading these cells as numbers would lose digits or zeros that tell them apart."""
    if series.dtype.is_float() or not len(values):
        return False
    if (is_long := np.abs(values) >= EXACT_WHOLE).any():
        digits = text_series(series.filter(is_long)).str.contains(r"^\s*-?\d+(?:\.0+)?\s*$")
        return bool(digits.all()) and (is_long.mean() > 0.5 or series.n_unique() <= len(series) / 2)
    if series.dtype.is_numeric() or not np.isfinite(values).any():
        return False
    first = values[:_FEW_ROWS]
    if not padded and (name in names.QUANTITY or len(np.unique(first)) > len(first) / 2 or not has_fractions(first)):
        return False
    spread = ValueCounts(values)
    if not padded and not (spread.repeat and (len(spread.numbers) <= MANY or spread.are_sparse)):
        return False
    texts = text_series(series.filter(~np.isnan(values)).unique()).str.strip_chars().unique()
    if not padded:  # `345.1` beside `345.10`
        spelt = texts.filter(texts.str.contains(r"^\d+\.\d+$"))
        return spelt.str.strip_chars_end("0").n_unique() < len(spelt)
    # A padded quantity has one length, and fills its range or hardly repeats.
    lengths = texts.str.strip_chars("+-").str.len_bytes().to_numpy()
    is_list = len(spread.numbers) <= _MIN_CODES or (spread.repeat and spread.are_sparse)
    return name in names.CODE or is_list or bool((lengths > lengths.min()).mean() > 0.1)
