"""Applies a column's reader to a whole column: once to each distinct cell, with a shortcut for plain values."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import polars as pl

from plaintree.arrays import Floats, Ints
from plaintree.errors import Fault
from plaintree.table.cells import Cell, CellError, distinct_cells
from plaintree.table.dates import DAY, DateReader, date_part
from plaintree.table.labels import LabelReader, read_flag
from plaintree.table.numbers import NumberReader
from plaintree.table.schema import Column
from plaintree.table.table import Table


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
        return NumberReader(column.decimal, column.thousands, column.unit)
    if column.type == "datetime":
        return DateReader(column.time_zone or "UTC", column.date_order, column.from_numbers, column.needs_day)
    return FlagReader() if column.type == "boolean" else LabelReader(column.levels)


def moment_reader(column: Column) -> DateReader:
    """The reader for the start or the end of a duration."""
    return DateReader(
        column.time_zone or "UTC", column.date_order, column.from_numbers, in_utc=True, missing_days=column.special
    )


def adapt_to_file(reader: Reader, column: Column, table: Table, header: str) -> Reader:
    """Use the decimal mark or date order of `table` where it differs from the training file's."""
    if table.origin.typed or table.columns[header].dtype not in (pl.String, pl.Binary):
        stated = table.origin.decimal if isinstance(reader, NumberReader) else table.origin.date_order
        if not stated:
            return reader
    if isinstance(reader, NumberReader) and not column.fixed_decimal:
        reader = replace(reader, remedy="set `read.decimal`")
        inferred = table.decimal_of(header)
        if inferred == "doubtful" or (not inferred and reader.decimal == ","):
            return replace(reader, thousands=False, points_ambiguous=True)
        return replace(reader, decimal=inferred, thousands=True) if inferred else reader
    if isinstance(reader, DateReader):
        orders = table.date_orders_of(header)
        order = next(iter(orders)) if len(orders) == 1 else None if orders else reader.date_order
        return replace(reader, date_order=order, remedy="set `read.date_order`")
    return reader


def read_cells(read: Callable[[Cell], float], cells: list[Cell], codes: Ints) -> Reading:
    values, errors = [], {}
    for position, cell in enumerate(cells):
        try:
            values.append(read(cell))
        except CellError as error:
            values.append(math.nan)
            errors[position] = error.with_traceback(None)
    reading = Reading(np.array(values, dtype=np.float64)[codes])
    if errors:
        reading.bad_rows = np.flatnonzero(np.isin(codes, list(errors)))
        reading.errors = [errors[code] for code in codes[reading.bad_rows].tolist()]
    return reading


def plain_numbers(series: pl.Series, reader: NumberReader) -> tuple[Floats, Ints]:
    """The fast path: the values that polars can cast, and the rows that are left for `reader`."""
    if series.dtype.is_numeric():
        values = series.cast(pl.Float64).to_numpy()
        return values, np.flatnonzero(np.isinf(values))
    if series.dtype != pl.String:
        return np.full(len(series), np.nan), np.arange(len(series))
    text = series
    if not reader.plain_points:
        text = text.str.replace(r"\.\d{3}\s*$", "?")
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


def read_numbers(series: pl.Series, reader: NumberReader, plain: tuple[Floats, Ints] | None = None) -> Reading:
    values, irregular = plain or plain_numbers(series, reader)
    if not len(irregular):
        return Reading(values)
    rest = read_cells(reader.read, *distinct_cells(series.gather(irregular)))
    values = values.copy()
    values[irregular] = rest.values
    return Reading(values, irregular[rest.bad_rows], rest.errors)


def read_series(series: pl.Series, reader: Reader) -> Reading:
    if isinstance(reader, NumberReader):
        return read_numbers(series, reader)
    if isinstance(reader, DateReader) and not reader.missing_days and (reader.time_zone == "UTC" or not reader.in_utc):
        if series.dtype == pl.Date:
            return Reading(series.to_physical().cast(pl.Float64).to_numpy() * DAY)
        if isinstance(dtype := series.dtype, pl.Datetime):
            if dtype.time_zone:
                series = series.dt.convert_time_zone(reader.time_zone).dt.replace_time_zone(None)
            per_second = {"ms": 10**3, "us": 10**6, "ns": 10**9}[dtype.time_unit]
            return Reading((series.to_physical() // per_second).cast(pl.Float64).to_numpy())
    return read_cells(reader.read, *distinct_cells(series))


def feature_values(column: Column, position: int, values: Floats) -> Floats:
    """The numbers of one of a column's features, from the column's own."""
    if special := column.special:
        codes, keys = np.where(np.isnan(values), np.nan, len(special)), values // DAY if column.parts else values
        for code, key in enumerate(special):
            codes[keys == key] = code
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

    def feature(value: float) -> float:
        code = codes.get(value // DAY if is_date else value)
        if holds_codes:
            return code if code is not None else value if math.isnan(value) else len(codes)
        return math.nan if code is not None else date_part(part, value) if part else value

    return feature
