"""Type inference: decides a training column's type and format from a sample of its cells, and reads it.

A column that is mostly numbers or dates gets that type even if some cells cannot be read. Reading it then reports
those cells, where falling back to a category would hide them.
"""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property

import numpy as np
import polars as pl
from pydantic import ValidationError

from plaintree.arrays import Floats, Ints
from plaintree.errors import Fault, InputError, Notice
from plaintree.table.cells import Cell, cell_text, counted, distinct_cells, listed, normalize_case, quoted, sample_cells
from plaintree.table.dates import DATE_LIKE, DAY, LAST_SERIAL_DAY, DateReader, parse_date
from plaintree.table.labels import LabelReader, label_of, read_flag, spelling_variants
from plaintree.table.numbers import UNIT, NumberReader, is_missing, is_number, parse_number
from plaintree.table.reading import Reading, plain_numbers, read_cells, read_numbers, read_series
from plaintree.table.schema import Column, ColumnType, DatePart, DecimalMark, day_number
from plaintree.table.spec import ColumnSpec
from plaintree.table.stand_ins import stand_in_days
from plaintree.table.table import Table

_MAX_FAULTS = 20
_DATE_NAME = re.compile(r"date|datum|time|stamp|created|updated|(?:^|[_ ])(?:at|on|day|eta|ts)$", re.IGNORECASE)
_SERIAL_DAYS = (32874, 54789)
"""1990 to 2050, as spreadsheets count days."""
_NO_SPEC = ColumnSpec()
_SAMPLE = 500
_CODE = r"^\s*0\d+\s*$"
_DIGIT = re.compile(r"\d")
_KNOWN_UNIT = re.compile(UNIT)
_NUMBER_LIKE = re.compile(
    r"(?:[<>≤≥~≈±'=]+ ?|[^\W\d_]{1,3}\.? (?=\d+[.,]\d))[-+]?\d[\d.,]*"
    r"|[-+]?[^\w\s#]?\d[\d.,]*(?: \S{1,10}|[^\w\s]|[kKM]|bn)|[-+]?[^\w\s#]?\d+[.,]\d+\D{1,8}|\d+ \d/\d+"
)
"""Quantities in a spelling that is not read, such as `<5`, `1.2k` or `3 1/2`."""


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
        return self.spec.stated_type or _guess_type(self)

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
            f"Row {faults[0].row}: {faults[0].message}"
        )
        if f"`columns.{self.name}." not in detail:
            detail += (
                f" Correct or empty such cells, or set `columns.{self.name}.type` if the column is of another type."
            )
        raise InputError(detail, faults)

    def _numbers(self) -> TypedColumn:
        name, stated = self.name, self.spec.decimal
        if self.series.dtype.is_numeric():
            reader = NumberReader(stated)
            values = self.checked(read_numbers(self.series, reader, self.plain), "a number")
            fixed = grouped = False
            decimal = stated
        else:
            irregular = sample_cells(self.series.gather(self.plain[1]), 2000) if len(self.plain[1]) else []
            parsed = [number for cell in set(_texts(irregular)) if (number := parse_number(cell))]
            simple = not parsed and not stated and self.table.origin.decimal in (None, ".")
            inferred = "." if simple else self.table.decimal_of(name)
            decimal = stated or (None if inferred == "doubtful" else inferred)
            units = Counter(sorted(number.unit for number in parsed if number.unit))
            unit = units.most_common(1)[0][0] if units else None
            remedy = f"set `columns.{name}.decimal` to the decimal mark"
            grouped = bool(decimal and not simple and self._has_thousands(decimal))
            reader = NumberReader(decimal, grouped, unit, inferred == "doubtful", remedy)
            values = self.checked(read_numbers(self.series, reader, self.plain if simple else None), "a number")
            fixed = bool(stated and inferred not in (None, "doubtful", stated))
        if not self.series.dtype.is_integer() and not (grouped or stated):
            # Whole numbers say nothing about how a fraction would be written.
            decimal = (decimal or ".") if has_fractions(values) else None
        self._refuse_serial_days(values)
        column = Column(
            name=name,
            type="number",
            decimal=decimal,
            thousands=grouped,
            fixed_decimal=fixed,
            unit=reader.unit,
            special=self._stated_special(),
        )
        if not reader.unit:
            return TypedColumn(column, values)
        message = f"{quoted(name)} is read as numbers in {reader.unit}: 12 {reader.unit} is 12."
        return TypedColumn(column, values, [Notice(code="unit", message=message)])

    def _stated_special(self) -> tuple[float, ...]:
        codes = (day_number(code) if isinstance(code, date) else code + 0.0 for code in self.spec.special or ())
        return tuple(dict.fromkeys(codes))

    def _has_thousands(self, decimal: DecimalMark) -> bool:
        other = "," if decimal == "." else "."
        if self.series.dtype == pl.String:
            return bool(self.series.str.contains(rf"\d[{other}]\d{{3}}").any())
        return any(other in text for text in _texts(self.distinct[0]) if parse_number(text))

    def _refuse_serial_days(self, values: Floats) -> None:
        if self.spec.stated_type or not _DATE_NAME.search(self.name):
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
        zone = self.spec.time_zone or _dtype_zone(dtype)
        reader = DateReader(zone, order, from_numbers, False, f"set `columns.{name}.date_order` to dmy or mdy")
        values = self.checked(read_series(self.series, reader), "a date")
        seconds = values[~np.isnan(values)].astype(np.int64)
        # A time without a date reads as one on the first day of 1970.
        first_day = (seconds >= 0) & (seconds < DAY)
        parts: tuple[DatePart, ...] = ("hour",)
        special, days = self._stated_special(), seconds // DAY
        if not (len(seconds) and first_day.all()):
            if first_day.any():
                self.checked(read_series(self.series, replace(reader, needs_day=True)), "a date")
            special = tuple(stand_in_days(days)) if self.spec.special is None else special
            has_times = (seconds[~np.isin(days, special)] % DAY).any()
            parts = (*(parts if has_times else ()), "weekday", "month", "date")
        if not (wanted := tuple(part for part in parts if part in (self.spec.parts or parts))):
            message = f"None of the parts of {quoted(name)} is left to use; it has {listed(parts)}. Ignore the column."
            raise InputError.about(f"columns.{name}.parts", message)
        column = Column(
            name=name,
            type="datetime",
            parts=wanted,
            special=special,
            date_order=order,
            time_zone=zone,
            from_numbers=from_numbers,
        )
        if not special or self.spec.special:
            return TypedColumn(column, values)
        message = (
            f"In {quoted(name)}, {counted(int(np.isin(days, special).sum()), 'row')} with "
            f"{' or '.join(column.codes)} seem to have no real date, so such a day stands apart, like a label. "
            f"Set `columns.{name}.special` to [] to take it as a date."
        )
        return TypedColumn(column, values, [Notice(code="stand_in_date", message=message)])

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
        if not counts:
            raise InputError.about(name, f"The column {quoted(name)} has no values. Fill it, or leave it out.")
        variants = spelling_variants(counts)
        levels = sorted(counts.keys() - variants.keys())
        if kind == "ordinal":
            levels = self._in_numeric_order(levels)
        positions = {level: float(position) for position, level in enumerate(levels)}
        values = np.array([positions.get(variants.get(label, label), np.nan) for label in labels])[codes]
        notices = self._spelling_notices(labels, variants)
        return TypedColumn(Column(name=name, type=kind, levels=tuple(levels)), values, notices)

    def _stated_levels(self, kind: ColumnType) -> list[str]:
        dtype = self.series.dtype
        enum_levels = dtype.categories.to_list() if isinstance(dtype, pl.Enum) and kind == "ordinal" else []
        levels = [label_of(level) for level in self.spec.levels or enum_levels]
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


def _texts(cells: list[Cell]) -> list[str]:
    return [cell for cell in cells if isinstance(cell, str)]


def has_fractions(values: Floats) -> bool:
    """The first rows are tested first, since they usually decide."""
    return any(bool((np.floor(part) < part).any()) for part in (values[:100], values[100:]))


def _dtype_zone(dtype: pl.DataType) -> str:
    try:
        return ColumnSpec(time_zone=getattr(dtype, "time_zone", None)).time_zone or "UTC"
    except ValidationError:
        return "UTC"


def _guess_type(source: RawColumn) -> ColumnType | None:
    series, dtype = source.series, source.series.dtype
    if series.null_count() == len(series):
        return None
    if dtype == pl.Enum:
        return "ordinal"
    if dtype == pl.Boolean:
        return "boolean"
    if dtype.is_temporal():
        return "datetime"
    values, irregular = source.plain
    if dtype.is_numeric():
        return None if np.isnan(values[0]) and np.isnan(values).all() else "number"
    if len(irregular) and (guessed := _guess_from_text(series, values, irregular)) != "number":
        return guessed
    return "category" if _has_codes(series, values) else "number"


def _has_codes(series: pl.Series, values: Floats) -> bool:
    """Leading zeros among whole numbers, as in `007`."""
    if has_fractions(values):
        return False
    if series.dtype == pl.String and len(series) > _SAMPLE:
        return bool(series.str.contains(_CODE).any())
    texts = [cell for cell in sample_cells(series, len(series)) if isinstance(cell, str) and "0" in cell[:2]]
    return any(re.match(_CODE, text) for text in texts)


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
    if bad <= 0.05 * total or (bad <= 2 and bad <= total / 4):
        return "number"
    quantities = [text for text in unread if text in with_digits and _NUMBER_LIKE.fullmatch(text.strip())]
    if n_distinct + len(quantities) > 10:
        bad -= sum(words[text] for text in quantities)
        if bad <= 0.2 * total or (bad <= total / 2 and has_fractions(plain)) or len(unread) - len(quantities) <= 3:
            return "number"
    return "category"
