"""Reads a training column, deciding its type and its format from its cells."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from plaintree.arrays import Floats, Ints
from plaintree.errors import Fault, InputError, Notice
from plaintree.table import names
from plaintree.table.cells import (
    Cell,
    CellError,
    cells_of,
    counted,
    distinct_cells,
    has_fractions,
    listed,
    only_texts,
    quoted,
    sample_cells,
)
from plaintree.table.codes import are_padded, are_spelt_as_codes
from plaintree.table.date_formats import last_year_around, last_year_of_short_dates, zones_in
from plaintree.table.dates import DAY, LAST_SERIAL_DAY, POSIX_LAST_YEAR, DateReader
from plaintree.table.guess import guess_clock, guess_type
from plaintree.table.labels import LabelReader, is_flag, label_of, read_flag, spelling_variants
from plaintree.table.numbers import PLAIN, NumberReader, infer_decimal_marks, is_missing, is_number, parse_number
from plaintree.table.options import DecimalMark
from plaintree.table.reading import Reading, plain_numbers, read_cells, read_numbers, read_series
from plaintree.table.schema import Column, ColumnType, DatePart, day_number
from plaintree.table.spec import ColumnSpec
from plaintree.table.stand_ins import stand_in_days
from plaintree.table.table import Table

_MAX_FAULTS = 20
_SERIAL_DAYS = (32874, 54789)
"""1990 to 2050, as spreadsheets count days."""
_NO_SPEC = ColumnSpec()
_NEVER_LABELS = {"?", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "NaT", "\\N"}
"""What programs write for a missing value. Other marks, such as `NA` and `None`, may be a country or a level."""
_FACTOR = re.compile(r"k|(?-i:M)|mn|bn?|mio|mrd|(?:m|b|tr)illions?|thousands?|lakhs?|crores?|cr|dr", re.IGNORECASE)
_LARGEST_FRACTION = 2
"""In a column of numbers up to this, 95% can only be 0.95."""


@dataclass
class TypedColumn:
    column: Column
    values: Floats
    """Numbers, positions in the levels, or a datetime's seconds."""
    notices: list[Notice] = field(default_factory=list)


class RawColumn:
    """One column of a training table, restricted to the rows in use."""

    def __init__(self, table: Table, name: str, spec: ColumnSpec | None = None, rows: Ints | None = None) -> None:
        self.table, self.name, self.rows = table, name, rows
        self.spec, self.is_target = spec or _NO_SPEC, False
        self.series = table.columns[name] if rows is None else table.columns[name].gather(rows)

    @cached_property
    def distinct(self) -> tuple[list[Cell], Ints]:
        return distinct_cells(self.series)

    @cached_property
    def plain(self) -> tuple[Floats, Ints]:
        if self.series.dtype == pl.Binary:  # A column of mixed types, in which the shortcut finds nothing.
            reading = read_cells(_plain_number, *self.distinct)
            return reading.values, np.flatnonzero(np.isnan(reading.values) & self.series.is_not_null().to_numpy())
        return plain_numbers(self.series, NumberReader())

    @cached_property
    def is_padded(self) -> bool:
        return are_padded(self.series)

    @cached_property
    def type(self) -> ColumnType | None:
        """None for a column without values."""
        if self.spec.stated_type:
            return self.spec.stated_type
        if (guessed := guess_type(self.name, self.series, self.plain)) != "number":
            return guessed
        if (mark := self.table.origin.marks.get(self.name)) == "ordered":
            return "ordinal"
        are_codes = mark == "labels" or are_spelt_as_codes(self.name, self.series, self.plain[0], self.is_padded)
        return "category" if are_codes else "number"

    def read(self, as_type: ColumnType | None = None) -> TypedColumn:
        match as_type or self.type:
            case "number" | None:
                return self._numbers()
            case "datetime":
                return self._datetimes()
            case "boolean":
                values = self.checked(read_cells(read_flag, *self.distinct), "true or false")
                return TypedColumn(Column(name=self.name, type="boolean"), values)
            case kind:
                return self._labels(kind)

    def checked(self, reading: Reading, expected: str) -> Floats:
        """Return the values, or raise InputError if any cell was unreadable."""
        if not reading.errors:
            return reading.values
        rows = reading.bad_rows if self.rows is None else self.rows[reading.bad_rows]
        faults = [
            Fault(row=row, field=self.name, message=f"{error}.")
            for row, error in zip(rows[:_MAX_FAULTS].tolist(), reading.errors, strict=False)
        ]
        detail = (
            f"The column {quoted(self.name)} has {counted(len(rows), 'cell')} that cannot be read as {expected}. "
            f"Row {self.table.origin.place(int(rows[0]))}: {faults[0].message}"
        )
        if f"`columns.{self.name}." not in detail:
            detail += (
                f" Correct or empty such cells, or set `columns.{self.name}.type` if the column is of another type."
            )
        raise InputError(detail, faults)

    def _numbers(self) -> TypedColumn:
        name, stated = self.name, self.spec.decimal or self.table.origin.stated.decimal
        irregular = self.series.gather(self.plain[1]) if len(self.plain[1]) else None
        texts = set() if irregular is None else set(sample_cells(only_texts(irregular), 2000))
        parsed = [number for text in texts if (number := parse_number(text))]
        units = Counter(sorted(number.unit for number in parsed if number.unit))
        found: DecimalMark | Literal["doubtful"] | None = stated
        if not stated and self.series.dtype in (pl.String, pl.Binary):
            # The first cells of plain numbers usually prove the point, which spares a search of the rest.
            is_proven = not parsed and infer_decimal_marks(cells_of(self.series.slice(0, 12))) == {"."}
            found = "." if is_proven else self.table.decimal_of(name)
        decimal = None if found == "doubtful" else found
        clock = guess_clock(self.series.dtype, texts)
        reader = NumberReader(
            decimal,
            thousands=bool(decimal and (stated or ((parsed or decimal == ",") and self._has_thousands(decimal)))),
            unit=units.most_common(1)[0][0] if units and not clock else None,
            points_ambiguous=found == "doubtful",
            remedy=f"set `columns.{name}.decimal` to the decimal mark",
            stated=bool(stated),
            clock=clock,
        )
        is_plain = reader.plain_points or self.series.dtype not in (pl.String, pl.Binary)
        values = self.checked(read_numbers(self.series, reader, self.plain if is_plain else None), "a number")
        self._refuse_serial_days(values)
        self._refuse_two_scales(reader.unit, values)
        is_fractional = has_fractions(values)
        column = Column(
            name=name,
            type="number",
            # Whole numbers say nothing about how a fraction would be written.
            decimal=decimal if reader.thousands else (decimal or ".") if is_fractional else None,
            thousands=reader.thousands,
            fixed_decimal=reader.stated,
            unit=reader.unit,
            fractions=is_fractional and not reader.unit and bool(np.nanmax(np.abs(values)) <= _LARGEST_FRACTION),
            clock=reader.clock,
            special=self._stated_special(),
        )
        return TypedColumn(column, values, self._number_notices(column))

    def _number_notices(self, column: Column) -> list[Notice]:
        name, example = quoted(self.name), {"h:mm": "1:30 is 1.5", "[h:]m:ss": "1:30 is 90 seconds"}
        if column.unit:
            return [Notice(code="unit", message=f"{name} is read as numbers in {column.unit}: 12 {column.unit} is 12.")]
        if column.clock and self.series.dtype != pl.Duration:
            message = f"{name} is read as elapsed times: {example.get(column.clock, '0:01:30 is 90 seconds')}."
            return [Notice(code="unit", message=message)]
        if not self.spec.stated_type and self.is_padded:
            message = (
                f"{name} is read as numbers, although some start with 0. If they are codes, set "
                f"`columns.{self.name}.type` to category."
            )
            return [Notice(code="padded_numbers", message=message)]
        return []

    def _stated_special(self) -> tuple[float, ...]:
        codes = (day_number(code) if isinstance(code, date) else code + 0.0 for code in self.spec.special or ())
        return tuple(dict.fromkeys(codes))

    def _has_thousands(self, decimal: DecimalMark) -> bool:
        other = "," if decimal == "." else "."
        return bool(only_texts(self.series).str.contains(rf"\d[{other}]\d{{3}}").any())

    def _refuse_two_scales(self, unit: str | None, values: Floats) -> None:
        """A unit on only some cells may be a factor, as in `0.5` beside `95%`, or `781000` beside `2.5 million`."""
        if not unit or self.spec.stated_type or not len(bare := np.abs(self.plain[0][np.abs(self.plain[0]) > 0])):
            return
        marked = np.nanmedian(np.abs(values[self.plain[1]]))
        may_scale = _FACTOR.fullmatch(unit) or (unit.isalpha() and np.median(bare) > 100 * marked > 0 and len(unit) < 3)
        if may_scale or (unit == "%" and bare.min() < 1 >= bare.max()):
            raise InputError.about(
                f"columns.{self.name}.type",
                f"The column {quoted(self.name)} has numbers with {quoted(unit)}, and others such as {quoted(bare[0])} "
                f"without. Write them in one way, or set `columns.{self.name}.type` to number to ignore the unit.",
            )

    def _refuse_serial_days(self, values: Floats) -> None:
        is_named = self.name in names.DATE or (self.name in names.TIME and has_fractions(values))
        if self.spec.stated_type or not is_named:
            return
        known = values[~np.isnan(values) & (values != LAST_SERIAL_DAY)]
        if len(known) and _SERIAL_DAYS[0] <= known.min() and known.max() <= _SERIAL_DAYS[1]:
            raise InputError.about(
                f"columns.{self.name}.type",
                f"The column {quoted(self.name)} has numbers such as {quoted(known[0])}, which may be a spreadsheet's "
                f"way to store dates. Set `columns.{self.name}.type` to datetime if they are, or else to number.",
            )

    def _datetimes(self) -> TypedColumn:
        name, dtype = self.name, self.series.dtype
        order, from_numbers = self.spec.date_order or self.table.origin.stated.date_order, False
        if not dtype.is_temporal():
            orders = set() if order else self.table.date_orders_of(name)
            if len(orders) > 1:
                raise InputError.about(
                    name,
                    f"The column {quoted(name)} has dates with the day first and others with the month first. "
                    f"Write them in one way; with `columns.{name}.date_order` set, the others are listed.",
                )
            order = order or next(iter(orders), None)
            from_numbers = bool(self.spec.stated_type) and any(map(is_number, sample_cells(self.series, 200)))
        zones = {self.spec.time_zone} if self.spec.time_zone else zones_in(self.series)
        zone = min(zones) if len(zones) == 1 else "UTC"
        last_year = self.spec.last_year or last_year_of_short_dates(name, self.series)
        remedy = f"set `columns.{name}.date_order` to dmy or mdy"
        reader = DateReader(zone, order, from_numbers, False, remedy, last_year=last_year or POSIX_LAST_YEAR)
        values = self.checked(read_series(self.series, reader), "a date")
        seconds = values[~np.isnan(values)].astype(np.int64)
        # A time without a date reads as one on the first day of 1970.
        first_day = (seconds >= 0) & (seconds < DAY)
        parts: tuple[DatePart, ...] = ("hour",)
        special, days = self._stated_special(), seconds // DAY
        is_time_of_day = len(seconds) > 0 and bool(first_day.all())
        if not is_time_of_day:
            if first_day.any():
                self.checked(read_series(self.series, replace(reader, needs_day=True)), "a date")
            special = tuple(stand_in_days(days)) if self.spec.special is None else special
            real = seconds[~np.isin(days, special)]
            parts = (*(parts if (real % DAY).any() else ()), "weekday", "month", "date")
            if len(real) and not last_year:
                years = np.array([real.min(), real.max()], "datetime64[s]").astype("datetime64[Y]").astype(np.intp)
                last_year = last_year_around(name, 1970 + years)
        if not (wanted := tuple(part for part in parts if part in (self.spec.parts or parts))):
            message = f"None of the parts of {quoted(name)} is left to use; it has {listed(parts)}. Ignore the column."
            raise InputError.about(f"columns.{name}.parts", message)
        column = Column(
            name=name,
            type="datetime",
            parts=wanted,
            minutes=is_time_of_day and not special and bool((seconds % 3600).any()),
            special=special,
            date_order=order,
            last_year=last_year,
            time_zone=zone,
            zoned=bool(zones),
            from_numbers=from_numbers,
        )
        typed = TypedColumn(column, values)
        if len(zones) > 1 and "hour" in wanted:
            message = (
                f"{quoted(name)} has several offsets, such as {' and '.join(sorted(zones)[:2])}, so its hours are "
                f"counted in UTC. For local hours, set `columns.{name}.time_zone` to a name such as Europe/Amsterdam."
            )
            typed.notices.append(Notice(code="several_offsets", message=message))
        if not special or self.spec.special:
            return typed
        message = (
            f"In {quoted(name)}, {counted(int(np.isin(days, special).sum()), 'row')} with "
            f"{' or '.join(column.codes)} seem to have no real date, so such a day stands apart, like a label. "
            f"Set `columns.{name}.special` to [] to take it as a date."
        )
        typed.notices.append(Notice(code="stand_in_date", message=message))
        return typed

    def _labels(self, kind: ColumnType) -> TypedColumn:
        name, (cells, codes) = self.name, self.distinct
        if levels := self._stated_levels(kind):
            reading = read_cells(LabelReader(levels).read, cells, codes)
            values = self.checked(reading, f"one of `columns.{name}.levels`")
            return TypedColumn(Column(name=name, type=kind, levels=tuple(levels)), values)
        labels: list[str] = []

        def collect(cell: Cell) -> float:
            labels.append(label_of(cell))
            return 0.0

        self.checked(read_cells(collect, cells, codes), "a label")
        counts: Counter[str] = Counter()
        for label, count in zip(labels, np.bincount(codes).tolist(), strict=True):
            counts[label] += count
        del counts[""]
        marks = {mark: counts[mark] for mark in counts if is_missing(mark) and self._means_missing(mark, counts)}
        counts -= Counter(marks)
        if not counts:
            raise InputError.about(name, f"The column {quoted(name)} has no values. Fill it, or leave it out.")
        variants = spelling_variants(counts)
        levels = sorted(counts.keys() - variants.keys())
        if kind == "ordinal":
            levels = self._in_numeric_order(levels)
        positions = {level: float(position) for position, level in enumerate(levels)}
        values = np.array([positions.get(variants.get(label, label), np.nan) for label in labels])[codes]
        notices = self._spelling_notices(labels, variants)
        if marks:
            message = (
                f"In {quoted(name)}, {listed(sorted(marks))} is read as a missing value, in "
                f"{counted(sum(marks.values()), 'row')}. If it is a label, list the labels in `columns.{name}.levels`."
            )
            notices.append(Notice(code="missing_mark", message=message))
        return TypedColumn(Column(name=name, type=kind, levels=tuple(levels)), values, notices)

    def _means_missing(self, mark: str, labels: Counter[str]) -> bool:
        """Whether the table shows that a label such as `NA` is no value: it also stands among numbers, for example."""
        others = {label for label in labels if not is_missing(label)}
        if mark in _NEVER_LABELS:
            return mark != "?" or any(label.isalnum() or len(label) > 1 for label in others)
        is_na = mark.lower() in ("na", "n/a")
        if is_na and len(others) > 1 and all(map(is_flag, others)):
            return True
        may_be_word = not is_na or any(len(label) > 1 and label.isupper() for label in others)
        if self.is_target and not may_be_word:
            return True
        for name, series in self.table.columns.items():
            if name != self.name and (only_texts(series).str.strip_chars() == mark).any():
                other = RawColumn(self.table, name)
                if other.type in ("number", "datetime", "boolean"):
                    return True
                if not may_be_word and others.isdisjoint(only_texts(series).unique().head(1000)):
                    return True
        return False

    def _stated_levels(self, kind: ColumnType) -> list[str]:
        dtype = self.series.dtype
        enum_levels = dtype.categories.to_list() if isinstance(dtype, pl.Enum) and kind == "ordinal" else []
        setting = f"columns.{self.name}.levels"
        try:
            levels = [label_of(level) for level in self.spec.levels or enum_levels]
        except CellError as error:
            raise InputError.about(setting, f"A level of {quoted(self.name)} cannot be used. {error}.") from None
        if "" in levels or len(set(levels)) < len(levels):
            raise InputError.about(setting, f"`{setting}` must list each label once, and no empty one.")
        return sorted(levels) if kind == "category" else levels

    def _in_numeric_order(self, levels: list[str]) -> list[str]:
        try:
            return sorted(levels, key=float)
        except ValueError:
            setting = f"columns.{self.name}.levels"
            raise InputError.about(setting, f"List the labels {listed(levels)} in `{setting}`, lowest first.") from None

    def _spelling_notices(self, labels: list[str], variants: dict[str, str]) -> list[Notice]:
        notices = []
        merged = [f"{quoted(old)} as {quoted(new)}" for old, new in sorted(variants.items())]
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


def _plain_number(cell: Cell) -> float:
    """As the shortcut reads a cell of a CSV file."""
    return NumberReader().read(cell) if not isinstance(cell, str) or PLAIN.fullmatch(cell) else np.nan
