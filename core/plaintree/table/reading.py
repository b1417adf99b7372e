"""Applies a column's reader to a whole column: once to each distinct cell, with a shortcut for plain values."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import polars as pl

from plaintree.arrays import Floats, Ints
from plaintree.errors import Fault
from plaintree.table.cells import Cell, CellError, CellWarning, distinct_cells, widened
from plaintree.table.dates import DAY, POSIX_LAST_YEAR, DateReader, date_part
from plaintree.table.labels import LabelReader, NumberedLabelReader, read_flag
from plaintree.table.numbers import NumberReader
from plaintree.table.schema import OFFSET, Column
from plaintree.table.table import Table

_CLOCK = r"[T ](?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]{1,9})?"
_FEW_DATES = 200
"""Up to here reading each is quicker than starting a polars query."""


class FlagReader:
    read = staticmethod(read_flag)


Reader: TypeAlias = NumberReader | DateReader | LabelReader | FlagReader


@dataclass
class Reading:
    values: Floats
    """NaN where a cell is missing or unreadable. May be a read-only view of the table."""
    bad_rows: Ints = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    errors: list[CellError] = field(default_factory=list)
    """One for each bad row."""

    def problems(self) -> Iterator[tuple[int, CellError]]:
        return zip(self.bad_rows.tolist(), self.errors, strict=True)

    def faults(self, column: str) -> list[Fault]:
        return [Fault(row=row, field=column, message=f"{error}.") for row, error in self.problems()]


def reader_of(column: Column) -> Reader:
    if column.type == "number":
        return NumberReader(
            column.decimal,
            column.thousands,
            column.unit,
            stated=column.fixed_decimal,
            fractions=bool(column.fractions),
            clock=column.clock,
            booleans=column.booleans,
        )
    if column.type == "datetime":
        return replace(_date_reader(column), needs_day=column.needs_day, doubts_offsets=column.zoned is False)
    if column.numbered:
        return NumberedLabelReader(column.levels)
    return FlagReader() if column.type == "boolean" else LabelReader(column.levels)


def moment_reader(column: Column) -> DateReader:
    """The reader for the start or the end of a duration."""
    return replace(_date_reader(column), in_utc=True, missing_days=column.special)


def _date_reader(column: Column) -> DateReader:
    last_year = column.last_year or POSIX_LAST_YEAR
    return DateReader(column.time_zone or "UTC", column.date_order, column.from_numbers, last_year=last_year)


def adapt_to_file(reader: Reader, column: Column, table: Table, header: str) -> Reader:
    """Apply what was stated for `table`. Its own cells settle only the spellings to which training gave no meaning."""
    if table.columns[header].dtype not in (pl.String, pl.Binary):
        return reader
    origin = table.origin
    if isinstance(reader, DateReader):
        order = origin.stated.date_order or reader.date_order
        if not order and not origin.typed and len(orders := table.date_orders_of(header)) == 1:
            order = min(orders)
        return replace(reader, date_order=order, remedy="correct it, or set `read.date_order`")
    if not isinstance(reader, NumberReader):
        return reader
    if column.fractions is None and not column.unit and origin.marks.get(header) == "percent":
        reader = replace(reader, fractions=True)
    if stated := origin.stated.decimal:
        return replace(reader, decimal=stated, thousands=True, stated=column.decimal in (None, stated))
    if origin.typed or column.fixed_decimal:
        return reader
    reader, found = replace(reader, remedy="set `read.decimal`"), table.decimal_of(header)
    if found in (None, "doubtful"):
        is_open = not column.thousands and (column.decimal == "," or (found and not column.decimal))
        return replace(reader, points_ambiguous=bool(is_open))
    assert found in (".", ",")
    if column.decimal in (None, found):
        return replace(reader, decimal=found, thousands=True)
    # The file contradicts training, so a number that the two would read differently is an error.
    return replace(reader, decimal=None if column.thousands else found, thousands=False, points_ambiguous=True)


def read_cells(read: Callable[[Cell], float], cells: list[Cell], codes: Ints) -> Reading:
    values, errors = [], {}
    for position, cell in enumerate(cells):
        try:
            values.append(read(cell))
        except CellError as error:
            values.append(error.value if isinstance(error, CellWarning) else math.nan)
            errors[position] = error.with_traceback(None)
    reading = Reading(np.array(values, dtype=np.float64)[codes])
    if errors:
        reading.bad_rows = np.flatnonzero(np.isin(codes, list(errors)))
        reading.errors = [errors[code] for code in codes[reading.bad_rows].tolist()]
    return reading


def plain_numbers(series: pl.Series, reader: NumberReader) -> tuple[Floats, Ints]:
    """The fast path: the values that polars can cast, and the rows that are left for `reader`."""
    is_in_hours = series.dtype == pl.Duration and reader.clock == "h:mm"
    if reader.booleans and series.dtype == pl.Float32:  # An import's column, which its library widens exactly.
        series = series.cast(pl.Float64)
    if (series := widened(series)).dtype.is_numeric():
        values = series.cast(pl.Float64).to_numpy()
        values = values / 3600 if is_in_hours else values
        return values, np.flatnonzero(np.isinf(values))
    if series.dtype != pl.String:
        return np.full(len(series), np.nan), np.arange(len(series))
    text = series
    if not reader.plain_points:
        text = text.str.replace(r"\." if reader.stated else r"\.\d{3}\s*$", "?")
    if reader.decimal == ",":
        text = text.str.replace(r",(\d)", ".${1}")
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() - series.null_count() > 1000:
        numbers = text.str.strip_chars(" ").cast(pl.Float64, strict=False)
    values = numbers.to_numpy()
    irregular = ~np.isfinite(values)
    if series.null_count():
        irregular &= series.is_not_null().to_numpy()
    return values, np.flatnonzero(irregular)


def plain_dates(series: pl.Series, reader: DateReader) -> tuple[Floats, Ints]:
    """The same for ISO 8601 text that is in the reader's zone already."""
    zone = reader.time_zone
    ending = r"Z|\+00:00" if zone == "UTC" else re.escape(zone) if OFFSET.fullmatch(zone) else ""
    text = pl.first()
    is_plain = text.str.contains(rf"^[1-9][0-9]{{3}}-[0-9]{{2}}-[0-9]{{2}}(?:{_CLOCK}(?:{ending})?)?$")
    local = text.str.head(10) + "T" + (text.str.slice(11, 8) + "00:00:00").str.head(8)
    moments = pl.when(is_plain).then(local).str.to_datetime("%Y-%m-%dT%H:%M:%S", time_unit="ms", strict=False)
    seconds = moments.dt.epoch("s").cast(pl.Float64)
    if reader.microseconds:
        seconds += text.str.extract(r"(\.[0-9]{1,6})").cast(pl.Float64).fill_null(0)
    values = series.to_frame("text").select(seconds).to_series().to_numpy()
    return values, np.flatnonzero(np.isnan(values) & series.is_not_null().to_numpy())


def read_numbers(series: pl.Series, reader: NumberReader, plain: tuple[Floats, Ints] | None = None) -> Reading:
    return _read_rest(series, reader, *(plain or plain_numbers(series, reader)))


def _read_rest(series: pl.Series, reader: Reader, values: Floats, irregular: Ints) -> Reading:
    if not len(irregular):
        return Reading(values)
    rest = read_cells(reader.read, *distinct_cells(series.gather(irregular)))
    values = values.copy()
    values[irregular] = rest.values
    return Reading(values, irregular[rest.bad_rows], rest.errors)


def read_series(series: pl.Series, reader: Reader) -> Reading:
    if isinstance(reader, NumberReader):
        return read_numbers(series, reader)
    if isinstance(reader, DateReader) and reader.in_utc and not reader.missing_days and _has_zone(series):
        reader = replace(reader, time_zone="UTC")
    if isinstance(reader, DateReader) and not reader.missing_days and (reader.time_zone == "UTC" or not reader.in_utc):
        if series.dtype == pl.String and len(series) > _FEW_DATES:
            return _read_rest(series, reader, *plain_dates(series, reader))
        if series.dtype == pl.Date:
            return Reading(series.to_physical().cast(pl.Float64).to_numpy() * DAY)
        if isinstance(dtype := series.dtype, pl.Datetime) and _can_convert(dtype.time_zone, reader):
            if dtype.time_zone:
                series = series.dt.convert_time_zone(reader.time_zone).dt.replace_time_zone(None)
            if reader.microseconds:
                return Reading(series.dt.epoch("us").cast(pl.Float64).to_numpy() / 1e6)
            per_second = {"ms": 10**3, "us": 10**6, "ns": 10**9}[dtype.time_unit]
            return Reading((series.to_physical() // per_second).cast(pl.Float64).to_numpy())
    return read_cells(reader.read, *distinct_cells(series))


def _has_zone(series: pl.Series) -> bool:
    return isinstance(series.dtype, pl.Datetime) and series.dtype.time_zone is not None


def _can_convert(zone: str | None, reader: DateReader) -> bool:
    """Polars has no zones for offsets, and would not say which times it moved."""
    return zone in (None, reader.time_zone) or not (OFFSET.fullmatch(reader.time_zone) or reader.doubts_offsets)


def feature_values(column: Column, position: int, values: Floats) -> Floats:
    """The numbers of one of a column's features, from the column's own."""
    if special := column.special:
        codes, keys = np.where(np.isnan(values), np.nan, len(special)), values // DAY if column.parts else values
        for code, key in enumerate(special):
            codes[np.abs(keys - key) <= column.zero_within] = code
        if position == len(column.feature_parts) - 1:
            return codes
        values = np.where(codes == len(special), values, np.nan)
    if (part := column.feature_parts[position]) is None:
        return values
    # Whole numbers divide several times as fast as floats.
    absent = np.isnan(values)
    return np.where(absent, np.nan, date_part(part, np.where(absent, 0, values).astype(np.int64)))


def feature_function(column: Column, position: int) -> Callable[[float], float] | None:
    """As `feature_values` for one value. None where the feature is the value itself."""
    part, codes = column.feature_parts[position], {key: float(code) for code, key in enumerate(column.special)}
    if not codes:
        return partial(date_part, part) if part else None
    holds_codes, is_date = position == len(column.feature_parts) - 1, bool(column.parts)
    zero = column.zero_within

    def feature(value: float) -> float:
        code = codes.get(value // DAY if is_date else 0.0 if -zero <= value <= zero else value)
        if holds_codes:
            return code if code is not None else value if math.isnan(value) else len(codes)
        return math.nan if code is not None else date_part(part, value) if part else value

    return feature
