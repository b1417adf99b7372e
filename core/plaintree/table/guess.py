"""Guesses a column's type from a sample of its cells.

A column that is plainly meant as numbers or dates gets that type even if some cells cannot be read, so that
reading it names them. It never turns into a category because of them.
"""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import polars as pl

from plaintree.arrays import Floats, Ints
from plaintree.table.cells import cell_text, sample_cells
from plaintree.table.dates import DATE_LIKE, parse_date
from plaintree.table.names import fold
from plaintree.table.numbers import UNIT, is_missing, parse_number
from plaintree.table.spec import ColumnType

_SAMPLE = 500
_CODE = r"^\s*0\d+\s*$"
_DIGIT = re.compile(r"\d")
_KNOWN_UNIT = re.compile(UNIT)
_NUMBER_LIKE = re.compile(
    r"(?:[<>≤≥~≈±'=]+ ?|[^\W\d_]{1,3}\.? (?=\d+[.,]\d))[-+]?\d[\d.,]*"
    r"|[-+]?[^\w\s#]?\d[\d.,]*(?: \S{1,10}|[^\w\s]|[kKM]|bn)|[-+]?[^\w\s#]?\d+[.,]\d+\D{1,8}|\d+ \d/\d+"
)
"""Quantities in a spelling that is not read, such as `<5`, `1.2k` or `3 1/2`."""


def guess_type(series: pl.Series, plain: Callable[[], tuple[Floats, Ints]]) -> ColumnType | None:
    """None for a column without values. `plain` gives the column's plain numbers and its other rows."""
    dtype = series.dtype
    if series.null_count() == len(series):
        return None
    if dtype == pl.Enum:
        return "ordinal"
    if dtype == pl.Boolean:
        return "boolean"
    if dtype.is_temporal():
        return "datetime"
    values, odd = plain()
    if dtype.is_numeric():
        return None if np.isnan(values[0]) and np.isnan(values).all() else "number"
    if len(odd):
        found = _guess_from_text(series, values, odd)
        if found != "number":
            return found
    return "category" if _has_codes(series, values) else "number"


def _has_codes(series: pl.Series, values: Floats) -> bool:
    """Leading zeros among whole numbers, as in `007`."""
    if (np.floor(values) < values).any():
        return False
    if series.dtype == pl.String and len(series) > _SAMPLE:
        return bool(series.str.contains(_CODE).any())
    texts = [cell for cell in sample_cells(series, len(series)) if isinstance(cell, str) and "0" in cell[:2]]
    return any(re.match(_CODE, text) for text in texts)


def _guess_from_text(series: pl.Series, values: Floats, odd: Ints) -> ColumnType | None:
    rest = series if len(odd) == len(series) else series.gather(odd)
    counts = Counter(map(cell_text, sample_cells(rest, _SAMPLE)))
    n_rest = len(rest) - rest.null_count()
    if n_rest > _SAMPLE and all(map(is_missing, counts)):
        # Rare values can hide among many marks of a missing one.
        counts = Counter(map(cell_text, sample_cells(rest.unique(maintain_order=True), _SAMPLE)))
        n_rest = counts.total()
    scale = n_rest / max(counts.total(), 1)
    words = {text: count * scale for text, count in counts.items() if not is_missing(text)}
    plain = values[np.isfinite(values)]
    if not words:
        if len(plain):
            return "number"
        # A column of nothing but `NA` or `None` may be labels: the country, or the level.
        return "category" if len({fold(text) for text in counts} - {""}) > 1 else None
    total = len(plain) + sum(words.values())
    if not len(plain) and all(fold(text) in ("true", "false") for text in words):
        return "boolean"

    with_digits = [text for text in words if len(text) < 400 and _DIGIT.search(text)]
    numbers = {text: written for text in with_digits if (written := parse_number(text))}
    dates = [text for text in with_digits if text not in numbers and parse_date(text)]
    date_like = [text for text in with_digits if text not in numbers and DATE_LIKE.fullmatch(text.strip())]
    if sum(words[text] for text in dates) >= 0.8 * total or (
        sum(words[text] for text in {*dates, *date_like}) > total / 2 and len({*dates, *date_like}) > 5
    ):
        return "datetime"

    units = {written.unit for written in numbers.values()} - {None}
    n_distinct = len(np.unique(plain[:: len(plain) // 5000 + 1])) + len(numbers)
    if len(units) > 1 or (units and n_distinct <= 10 and not _KNOWN_UNIT.fullmatch(str(*units))):
        # `1 year` and `2 years` are labels, unless there are too many for that.
        numbers = {text: written for text, written in numbers.items() if not written.unit}
    unread = [text for text in words if text not in numbers]
    bad = sum(words[text] for text in unread)
    if bad <= 0.05 * total or (bad <= 2 and bad <= total / 4):
        return "number"
    quantities = [text for text in unread if text in with_digits and _NUMBER_LIKE.fullmatch(text.strip())]
    if n_distinct + len(quantities) > 10:
        bad -= sum(words[text] for text in quantities)
        measured = bool((np.floor(plain) < plain).any())
        if bad <= 0.2 * total or (bad <= total / 2 and measured) or len(unread) - len(quantities) <= 3:
            return "number"
    return "category"
