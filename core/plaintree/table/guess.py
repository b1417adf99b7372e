"""Guesses a column's type from a sample of its cells.

A column that is mostly numbers or dates gets that type even if some cells cannot be read. Reading it then reports
those cells, where falling back to a category would hide them.
"""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import polars as pl

from plaintree.arrays import Floats, Ints
from plaintree.table import names
from plaintree.table.cells import cell_text, has_fractions, normalize, normalize_case, only_texts, sample_cells
from plaintree.table.codes import MANY
from plaintree.table.dates import DATE_LIKE, parse_date
from plaintree.table.numbers import ELAPSED, UNIT, is_missing, parse_number
from plaintree.table.schema import Clock, ColumnType

_SAMPLE = 500
_DIGIT = re.compile(r"\d")
_KNOWN_UNIT = re.compile(UNIT)
_NUMBER_LIKE = re.compile(
    r"(?:[<>≤≥~≈±'=]+ ?|[^\W\d_]{1,3}\.? (?=\d+[.,]\d))[-+]?\d[\d.,]*"
    r"|[-+]?[^\w\s#]?\d[\d.,]*(?: [^\s\d]{1,10}|[^\w\s]|[kKM]|bn)|[-+]?[^\w\s#]?\d+[.,]\d+\D{1,8}|\d+ \d/\d+"
)
"""Quantities in a spelling that is not read, such as `<5`, `1.2k` or `3 1/2`."""
_BAND = re.compile(r"[<>≤≥+]|\d\D{0,4}(?:-|–|to)\D{0,4}\d|more|less|over|under|above|below|up to", re.IGNORECASE)
_EARLY_HOUR = 4
"""Times that are mostly below this have elapsed, since little happens only at night."""


def guess_type(name: str, series: pl.Series, plain: tuple[Floats, Ints]) -> ColumnType | None:
    """None for a column without values. `plain` is from `plain_numbers`."""
    dtype, (values, irregular) = series.dtype, plain
    if series.null_count() == len(series):
        return None
    if dtype == pl.Enum:
        return "ordinal"
    if dtype == pl.Boolean:
        return "boolean"
    if dtype in (pl.Date, pl.Datetime):
        return "datetime"
    if dtype == pl.Time:
        return "number" if have_elapsed(name, series) else "datetime"
    if dtype.is_float() or dtype == pl.Duration:
        return None if np.isnan(values[0]) and np.isnan(values).all() else "number"
    if len(irregular) and (guessed := _guess_from_text(series, values, irregular)) != "number":
        return "number" if guessed and have_elapsed(name, series) else guessed
    return "number"


def have_elapsed(name: str, series: pl.Series) -> bool:
    """Whether the cells are lengths of time such as `00:45:00`, and not times of day."""
    texts = list(map(cell_text, sample_cells(series, _SAMPLE)))
    if not any(":" in text for text in texts):
        return False
    texts = [text for text in texts if not is_missing(text) and not text.endswith((" day", " days"))]
    times = [match for text in texts if (match := ELAPSED.fullmatch(normalize(text)))]
    if not times or len(times) < 0.8 * len(texts):
        return False
    firsts = [int(time["first"]) for time in times]
    is_no_time_of_day = max(firsts) > 24 or any(time["days"] or time["minus"] for time in times)
    is_no_time_of_day |= bool(only_texts(series).str.contains(r"^\s*(?:2[5-9]|[3-9]\d|\d{3,}):").any())
    return is_no_time_of_day or name in names.ELAPSED or float(np.quantile(firsts, 0.75)) < _EARLY_HOUR


def guess_clock(dtype: pl.DataType, texts: Iterable[str]) -> Clock | None:
    """How a column of numbers writes elapsed times, if it does."""
    if dtype in (pl.Duration, pl.Time):
        return "h:mm:ss"
    times = [match for text in texts if (match := ELAPSED.fullmatch(normalize(text)))]
    has_two_parts = [not (time["last"] or time["fraction"]) for time in times]
    return None if not times else "h:mm" if all(has_two_parts) else "[h:]m:ss" if any(has_two_parts) else "h:mm:ss"


def _guess_from_text(series: pl.Series, values: Floats, irregular: Ints) -> ColumnType | None:
    rest = series if len(irregular) == len(series) else series.gather(irregular)
    counts = Counter(map(cell_text, sample_cells(rest, _SAMPLE)))
    n_rest = len(rest) - rest.null_count()
    if n_rest > _SAMPLE and all(map(is_missing, counts)):
        # Rare values can hide among many missing-value markers.
        counts = Counter(map(cell_text, sample_cells(rest.unique(maintain_order=True), _SAMPLE)))
        n_rest = counts.total()
    scale = n_rest / max(counts.total(), 1)
    words = {text: count * scale for text, count in counts.items() if not is_missing(text)}
    plain = values[np.isfinite(values)]
    if not words:
        if len(plain):
            return "number"
        # A column of nothing but `NA` or `None` may be labels: the country, or the level.
        return "category" if len({normalize_case(text) for text in counts} - {""}) > 1 else None
    total = len(plain) + sum(words.values())
    if not len(plain) and all(normalize_case(text) in ("true", "false") for text in words):
        return "boolean"

    with_digits = [text for text in words if len(text) < 400 and _DIGIT.search(text)]
    numbers = {text: parsed for text in with_digits if (parsed := parse_number(text))}
    dates = [text for text in with_digits if text not in numbers and parse_date(text)]
    date_like = [text for text in with_digits if text not in numbers and DATE_LIKE.fullmatch(text.strip())]
    if sum(words[text] for text in dates) >= 0.8 * total or (
        sum(words[text] for text in {*dates, *date_like}) > total / 2 and len({*dates, *date_like}) > 5
    ):
        return "datetime"

    units = {parsed.unit for parsed in numbers.values()} - {None}
    n_distinct = len(np.unique(plain[:: len(plain) // 5000 + 1])) + len(numbers)
    if len(units) > 1 or (units and n_distinct <= 10 and not _KNOWN_UNIT.fullmatch(str(*units))):
        # `1 year` and `2 years` are labels, unless there are too many for that.
        n_distinct -= sum(bool(parsed.unit) for parsed in numbers.values())
        numbers = {text: parsed for text, parsed in numbers.items() if not parsed.unit}
    unread = [text for text in words if text not in numbers]
    bad = sum(words[text] for text in unread)
    # Bands, such as `10+` beside 0 to 9. Among measurements, `<5` is rather a number that cannot be read.
    are_few = n_distinct + len(unread) <= min(MANY, total / 2) and not has_fractions(plain)
    if are_few and any(text in with_digits and _BAND.search(text) for text in unread):
        return "category"
    if bad <= 0.05 * total or (bad <= 2 and bad <= total / 4):
        return "number"
    quantities = [text for text in unread if text in with_digits and _NUMBER_LIKE.fullmatch(text.strip())]
    if n_distinct + len(quantities) > 10:
        bad -= sum(words[text] for text in quantities)
        if bad <= 0.2 * total or (bad <= total / 2 and has_fractions(plain)) or len(unread) - len(quantities) <= 3:
            return "number"
    return "category"
