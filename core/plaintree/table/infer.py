"""Decides a training column's type and spelling, and reads it."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl
from pydantic import ValidationError

from plaintree.arrays import Floats, Ints
from plaintree.errors import Fault, InputError, Notice
from plaintree.table.cells import Cell, counted, distinct_cells, listed, quoted, sample_cells
from plaintree.table.dates import DAY, DateReader
from plaintree.table.guess import guess_type
from plaintree.table.labels import LabelReader, label_of, read_flag, respellings
from plaintree.table.numbers import NumberReader, is_number, parse_number
from plaintree.table.reading import Reading, plain_numbers, read_cells, read_numbers, read_series
from plaintree.table.schema import Column, DatePart
from plaintree.table.spec import ColumnSpec, ColumnType, DecimalMark
from plaintree.table.table import Table

_MOST_FAULTS = 20
_DATE_NAME = re.compile(r"date|datum|time|stamp|created|updated|(?:^|[_ ])(?:at|on|day|eta|ts)$", re.IGNORECASE)
_SERIAL_DAYS = (32874, 54789)
"""1990 to 2050, as spreadsheets count days."""


@dataclass
class Typed:
    column: Column
    values: Floats
    """Numbers, positions in the levels, or a datetime's seconds."""
    notices: list[Notice] = field(default_factory=list)


class Source:
    """One column of a training table, cut down to the rows in use."""

    def __init__(self, table: Table, name: str, spec: ColumnSpec | None = None, rows: Ints | None = None) -> None:
        self.table, self.name, self.rows = table, name, rows
        self.spec = spec or _NO_SPEC
        self.series = table.columns[name] if rows is None else table.columns[name].gather(rows)

    @cached_property
    def distinct(self) -> tuple[list[Cell], Ints]:
        return distinct_cells(self.series)

    @cached_property
    def plain(self) -> tuple[Floats, Ints]:
        return plain_numbers(self.series, NumberReader())

    @cached_property
    def type(self) -> ColumnType | None:
        """None for a column without values."""
        return self.spec.stated_type or guess_type(self.series, lambda: self.plain)

    def read(self, as_type: ColumnType | None = None) -> Typed:
        match as_type or self.type:
            case "number" | None:
                return self._numbers()
            case "datetime":
                return self._datetimes()
            case "boolean":
                values = self.checked(read_cells(read_flag, *self.distinct), "true or false")
                return Typed(Column(name=self.name, type="boolean"), values)
            case kind:
                return self._labels(kind)

    def checked(self, reading: Reading, expected: str) -> Floats:
        """The values, unless any cell was unreadable."""
        if not reading.errors:
            return reading.values
        rows = reading.bad_rows if self.rows is None else self.rows[reading.bad_rows]
        faults = [
            Fault(row=row, field=self.name, message=f"{error}.")
            for row, error in zip(rows[:_MOST_FAULTS].tolist(), reading.errors, strict=False)
        ]
        detail = (
            f"The column {quoted(self.name)} has {counted(len(rows), 'cell')} that cannot be read as {expected}. "
            f"Row {faults[0].row}: {faults[0].message}"
        )
        if f"`columns.{self.name}." not in detail:
            detail += (
                f" Correct or empty such cells, or set `columns.{self.name}.type` if the column is of another type."
            )
        raise InputError(detail, faults)

    def _numbers(self) -> Typed:
        name, stated = self.name, self.spec.decimal
        if self.series.dtype.is_numeric():
            reader = NumberReader(stated)
            values = self.checked(read_numbers(self.series, reader, self.plain), "a number")
            fixed = grouped = False
            decimal = stated
        else:
            odd = sample_cells(self.series.gather(self.plain[1]), 2000) if len(self.plain[1]) else []
            written = [w for cell in set(_texts(odd)) if (w := parse_number(cell))]
            simple = not written and not stated and self.table.origin.decimal in (None, ".")
            shown = "." if simple else self.table.decimal_of(name)
            decimal = stated or (None if shown == "doubtful" else shown)
            units = Counter(sorted(w.unit for w in written if w.unit))
            unit = units.most_common(1)[0][0] if units else None
            remedy = f"set `columns.{name}.decimal` to the decimal mark"
            grouped = bool(decimal and not simple and self._has_thousands(decimal))
            reader = NumberReader(decimal, grouped, unit, shown == "doubtful", remedy)
            values = self.checked(read_numbers(self.series, reader, self.plain if simple else None), "a number")
            fixed = bool(stated and shown not in (None, "doubtful", stated))
        if not self.series.dtype.is_integer() and not (grouped or stated):
            # Whole numbers say nothing about how a fraction would be written.
            decimal = (decimal or ".") if has_fractions(values) else None
        self._refuse_serial_days(values)
        column = Column(
            name=name, type="number", decimal=decimal, thousands=grouped, fixed_decimal=fixed, unit=reader.unit
        )
        if not reader.unit:
            return Typed(column, values)
        message = f"{quoted(name)} is read as numbers in {reader.unit}: 12 {reader.unit} is 12."
        return Typed(column, values, [Notice(code="unit", message=message)])

    def _has_thousands(self, decimal: DecimalMark) -> bool:
        other = "," if decimal == "." else "."
        if self.series.dtype == pl.String:
            return bool(self.series.str.contains(rf"\d[{other}]\d{{3}}").any())
        return any(other in text for text in _texts(self.distinct[0]) if parse_number(text))

    def _refuse_serial_days(self, values: Floats) -> None:
        if self.spec.stated_type or not _DATE_NAME.search(self.name):
            return
        known = values[~np.isnan(values)]
        if len(known) and _SERIAL_DAYS[0] <= known.min() and known.max() <= _SERIAL_DAYS[1]:
            raise InputError.about(
                f"columns.{self.name}.type",
                f"The column {quoted(self.name)} has numbers such as {quoted(known[0])}, which may be a spreadsheet's "
                f"way to store dates. Set `columns.{self.name}.type` to datetime if they are, or else to number.",
            )

    def _datetimes(self) -> Typed:
        name, dtype = self.name, self.series.dtype
        order, from_numbers = self.spec.date_order, False
        if not dtype.is_temporal():
            orders = self.table.date_orders_of(name)
            if not order and len(orders) > 1:
                raise InputError.about(
                    name,
                    f"The column {quoted(name)} has dates with the day first and others with the month first. "
                    f"Write them in one way; with `columns.{name}.date_order` set, the others are listed.",
                )
            order = order or next(iter(orders), None)
            from_numbers = bool(self.spec.stated_type) and any(map(is_number, sample_cells(self.series, 200)))
        zone = self.spec.time_zone or _own_zone(dtype)
        reader = DateReader(zone, order, from_numbers, False, f"set `columns.{name}.date_order` to dmy or mdy")
        values = self.checked(read_series(self.series, reader), "a date")
        seconds = values[~np.isnan(values)].astype(np.int64)
        # A time without a date reads as one on the first day of 1970.
        first_day = (seconds >= 0) & (seconds < DAY)
        parts: tuple[DatePart, ...] = ("hour",)
        if not (len(seconds) and first_day.all()):
            if first_day.any():
                self.checked(read_series(self.series, replace(reader, needs_day=True)), "a date")
            parts = (*(parts if (seconds % DAY).any() else ()), "weekday", "month", "date")
        column = Column(
            name=name, type="datetime", parts=parts, date_order=order, time_zone=zone, from_numbers=from_numbers
        )
        return Typed(column, values)

    def _labels(self, kind: ColumnType) -> Typed:
        name, (cells, codes) = self.name, self.distinct
        if levels := self._stated_levels(kind):
            reading = read_cells(LabelReader(levels).read, cells, codes)
            values = self.checked(reading, f"one of `columns.{name}.levels`")
            return Typed(Column(name=name, type=kind, levels=tuple(levels)), values)
        labels: list[str] = []
        self.checked(read_cells(lambda cell: labels.append(label_of(cell)) or 0.0, cells, codes), "a label")  # type: ignore[func-returns-value]
        counts: Counter[str] = Counter()
        for label, count in zip(labels, np.bincount(codes).tolist(), strict=True):
            counts[label] += count
        del counts[""]
        if not counts:
            raise InputError.about(name, f"The column {quoted(name)} has no values. Fill it, or leave it out.")
        respelt = respellings(counts)
        levels = sorted(counts.keys() - respelt.keys())
        if kind == "ordinal":
            levels = self._in_numeric_order(levels)
        positions = {level: float(position) for position, level in enumerate(levels)}
        values = np.array([positions.get(respelt.get(label, label), np.nan) for label in labels])[codes]
        return Typed(Column(name=name, type=kind, levels=tuple(levels)), values, self._spelling(labels, respelt))

    def _stated_levels(self, kind: ColumnType) -> list[str]:
        dtype = self.series.dtype
        own = dtype.categories.to_list() if isinstance(dtype, pl.Enum) and kind == "ordinal" else []
        levels = [label_of(level) for level in self.spec.levels or own]
        if "" in levels or len(set(levels)) < len(levels):
            setting = f"columns.{self.name}.levels"
            raise InputError.about(setting, f"`{setting}` must list each label once, and no empty one.")
        return sorted(levels) if kind == "category" else levels

    def _in_numeric_order(self, levels: list[str]) -> list[str]:
        try:
            return sorted(levels, key=float)
        except ValueError:
            setting = f"columns.{self.name}.levels"
            raise InputError.about(setting, f"List the labels {listed(levels)} in `{setting}`, lowest first.") from None

    def _spelling(self, labels: list[str], respelt: dict[str, str]) -> list[Notice]:
        notices = []
        merged = [f"{quoted(old)} as {quoted(new)}" for old, new in sorted(respelt.items())]
        texts = Counter(label for label, cell in zip(labels, self.distinct[0], strict=True) if isinstance(cell, str))
        merged += [
            f"{quoted(label)} whatever its spaces or Unicode form" for label, n in texts.items() if label and n > 1
        ]
        if merged:
            message = f"In {quoted(self.name)}, {counted(len(merged), 'spelling')} merged: {'; '.join(merged[:5])}."
            notices.append(Notice(code="merged_labels", message=message))
        known = set(labels)
        if dotted := sorted(label for label in known if label[-1:] == "." and label[:-1] and label[:-1] in known):
            pair = f"{quoted(dotted[0])} and {quoted(dotted[0][:-1])}"
            notices.append(Notice(code="similar_labels", message=f"In {quoted(self.name)}, {pair} are two labels."))
        return notices


_NO_SPEC = ColumnSpec()


def _texts(cells: list[Cell]) -> list[str]:
    return [cell for cell in cells if isinstance(cell, str)]


def has_fractions(values: Floats) -> bool:
    """The first rows usually settle it."""
    return any(bool((np.floor(part) < part).any()) for part in (values[:100], values[100:]))


def _own_zone(dtype: pl.DataType) -> str:
    try:
        return ColumnSpec(time_zone=getattr(dtype, "time_zone", None)).time_zone or "UTC"
    except ValidationError:
        return "UTC"
