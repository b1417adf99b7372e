"""Decides from a training column's dates what its text leaves open: the zone, and the century of two-digit years."""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np
import polars as pl

from plaintree.arrays import Ints
from plaintree.errors import InputError
from plaintree.table import names
from plaintree.table.cells import only_texts, quoted, sample_cells
from plaintree.table.dates import parse_date
from plaintree.table.schema import offset_name

_ENDING = r"(?i):\d\d(?:[.,]\d+)?\s*(?:[ap]\.?m\.?)?\s*((?:z|utc|gmt)?(?:[-+][\d:]+)?)\s*$"
_NEAR_FUTURE, _FAR_FUTURE, _LONGEST_LIFE = 15, 50, 110


def zones_in(series: pl.Series) -> set[str]:
    """The column's own zone, or else the offsets in its text. No offset at all is `UTC`."""
    if zone := getattr(series.dtype, "time_zone", None):
        whole_hours = re.fullmatch(r"Etc/GMT([-+]\d+)", zone)  # Polars' name for an offset, with the other sign.
        return {offset_name(-3600 * int(whole_hours[1])) if whole_hours else zone}
    endings = only_texts(series).str.extract(_ENDING).drop_nulls().unique().head(100)
    dates = (parse_date(f"2000-01-01 00:00 {ending}") for ending in endings if ending)
    offsets = (parsed.by_order[None].utcoffset() for parsed in dates if parsed)
    return {offset_name(int(offset.total_seconds())) for offset in offsets if offset is not None}


def last_year_of_short_dates(name: str, series: pl.Series) -> int | None:
    """The last year that the column's two-digit years can mean. None if it has none.

    On the circle of 100 years the dates fill an arc. That is in the past, unless it can only be the years to come.
    """
    texts = only_texts(series)
    texts = texts.filter(~texts.str.contains(r"\d{4}|^\s*\d\d?:"))
    days = texts.str.replace(r"[ ,T]+\d\d?:.*", "").unique(maintain_order=True)
    dates = [parsed for text in sample_cells(days, 20_000) if (parsed := parse_date(text)) and parsed.short_year]
    if not dates:
        return None
    now = date.today().year
    years = np.unique([min(parsed.by_order.values()).year % 100 for parsed in dates])
    if len(years) > 20 and years[0] and 28 <= years[-1] <= 31 and days.str.head(2).n_unique() <= 10:
        raise InputError.about(
            f"columns.{name}.last_year",
            f"Dates such as {quoted(days[0])} in {quoted(name)} seem to start with the year. Write it in full, "
            f"or set `columns.{name}.last_year` if it comes last.",
        )
    if name in names.PAST:
        return now
    gaps = (np.roll(years, -1) - years - 1) % 100 + 1
    last = now - (now - int(years[gaps.argmax()])) % 100
    first = last - (100 - int(gaps.max()))
    is_near = last + 100 <= now + _NEAR_FUTURE and first + 100 <= now + 1
    may_be_past = first >= now - _LONGEST_LIFE and not is_near and name not in names.FUTURE
    may_be_future = last + 100 <= now + _FAR_FUTURE and first + 100 <= now + _NEAR_FUTURE
    if may_be_past and may_be_future:
        raise InputError.about(
            f"columns.{name}.last_year",
            f"The two-digit years of {quoted(name)} may be {first} to {last}, or {first + 100} to {last + 100}. Write "
            f"them in full, or set `columns.{name}.last_year` to the last year that they can mean.",
        )
    return last_year_around(name, [first + 100 * may_be_future, last + 100 * may_be_future])


def last_year_around(name: str, years: Sequence[int] | Ints) -> int:
    """The end of the hundred years that have these in their middle. Nobody is born in the years to come."""
    last = max(int(min(years) + max(years)) // 2 + 50, int(max(years)))
    return int(np.clip(max(date.today().year, max(years)) if name in names.PAST else last, 100, 9999))
