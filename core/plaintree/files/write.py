"""Writes a table with added columns, so that it opens rightly in the spreadsheet that the table came from."""

import codecs
import io
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain
from math import isfinite
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

import polars as pl

from plaintree.errors import InputError
from plaintree.table.cells import Cell, Headers, cell_text, distinct_cells, text_series
from plaintree.table.numbers import shift_point
from plaintree.table.options import DecimalMark
from plaintree.table.schema import Schema, label_text
from plaintree.table.table import Table

FileFormat: TypeAlias = Literal["csv", "plain_csv", "xlsx"]
Added: TypeAlias = Mapping[str, Sequence[Cell] | pl.Series]
Parts: TypeAlias = Iterable[tuple[Table, Added]]
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"

_STARTS_A_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_A_NUMBER = r"^\s*[+-]?[$€£¥]?[\d.,]*\d([\d.,]|\p{Zs}\d)*([eE][+-]?\d+)?\s*[%$€£¥]?\s*$"
_ISO_DATE = re.compile(r"(?:19|[2-9]\d)\d\d-\d\d-\d\d(T\d\d:\d\d:\d\d)?", re.ASCII)
_PERCENTAGE = re.compile(r"-?\d+(\.\d+)?%", re.ASCII)
_SHEET_DIGITS = 15


class Dialect(NamedTuple):
    separator: str = ","
    decimal: DecimalMark = "."
    encoding: str = "utf-8"
    """For a file that is not all ASCII."""

    @classmethod
    def of(cls, table: Table, schema: Schema, stated: DecimalMark | None) -> "Dialect":
        origin = table.origin
        decimal = (stated or _shown_decimal(table, schema)) if origin.encoding else "."
        if (origin.encoding or "").startswith("utf-16"):  # Excel splits a CSV file at tabs only in this encoding.
            encoding = "utf-16"
        else:  # Without a byte order mark, Excel takes UTF-8 for the system's old encoding.
            encoding = "utf-8" if origin.typed or origin.encoding == "utf-8" else "utf-8-sig"
        # Spreadsheets turn to the semicolon where the comma is the decimal mark.
        separator = (origin.separator or (";" if decimal == "," else ",")).replace(" ", ",")
        return cls(separator, decimal or ("," if separator == ";" else "."), encoding)


def _shown_decimal(table: Table, schema: Schema) -> DecimalMark | None:
    """Where the file leaves it in doubt, only the model's columns of numbers count, since `1,2` may be a list."""
    if table.origin.decimal != "doubtful":
        return table.origin.decimal
    headers = Headers(table.names)
    numbers = (headers.find(column.name) for column in schema.inputs() if column.type == "number")
    marks = {table.decimal_of(name) for name in numbers if name}
    return "." if "." in marks else "," if "," in marks else None


def write_file(
    path: Path, parts: Parts, schema: Schema, file_format: FileFormat = "csv", decimal: DecimalMark | None = None
) -> str:
    """Each part's own columns, then the added ones. `decimal` is the mark that was stated. Returns the media type."""
    first = next(parts := iter(parts))
    dialect = Dialect() if file_format == "plain_csv" else Dialect.of(first[0], schema, decimal)
    names, parts = _names(*first), chain([first], parts)
    if file_format == "xlsx":
        _write_workbook(path, names, parts, dialect.decimal)
        return XLSX
    _write_csv(path, names, parts, dialect)
    return f"text/csv; charset={dialect.encoding.removesuffix('-sig')}"


def _names(table: Table, added: Added) -> list[str]:
    def unused(name: str) -> str:
        while name in added or name in table.columns:
            name += " (input)"
        return name

    return [*(unused(name) if name in added else name for name in table.names), *added]


def _write_csv(path: Path, names: list[str], parts: Parts, dialect: Dialect) -> None:
    def text(columns: Iterable[pl.Series]) -> bytes:
        frame = pl.DataFrame({str(index): _defused(series) for index, series in enumerate(columns)})
        data, has_commas = io.BytesIO(), dialect.decimal == ","
        frame.write_csv(data, include_header=False, separator=dialect.separator, decimal_comma=has_commas)
        return data.getvalue()

    rows = (
        text([*map(text_series, table.columns.values()), *(_added(cells, dialect) for cells in added.values())])
        for table, added in parts
    )
    path.write_bytes(b"")
    lacks_mark, encode = dialect.encoding == "utf-8-sig", codecs.getincrementalencoder(dialect.encoding)().encode
    for data in chain([text(pl.Series([name]) for name in names)], rows):
        if lacks_mark and not data.isascii():
            lacks_mark, plain = False, path.rename(path.with_suffix(".ascii"))
            with plain.open("rb") as source, path.open("wb") as target:
                target.write(codecs.BOM_UTF8)
                shutil.copyfileobj(source, target)
            plain.unlink()
        with path.open("ab") as file:
            file.write(encode(data.decode()) if dialect.encoding == "utf-16" else data)


def _added(cells: Sequence[Cell] | pl.Series, dialect: Dialect) -> pl.Series:
    def text(cell: Cell) -> str | None:
        if type(cell) is float:
            return str(cell).replace(".", dialect.decimal)
        return None if cell is None else label_text(cell)

    if isinstance(cells, pl.Series):
        return cells
    if (types := set(map(type, cells)) - {type(None)}) in ({float}, {str}):
        return pl.Series(cells, dtype=pl.Float64 if float in types else pl.String)
    return pl.Series(list(map(text, cells)), dtype=pl.String)


def _defused(cells: pl.Series) -> pl.Series:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    if cells.dtype != pl.String:
        return cells
    # Comparing is several times as quick as matching. These ranges hold the signs and every kind of space.
    suspects = cells.filter((cells < ".") | ((cells >= "=") & (cells < "A")) | (cells >= "\x80")).unique()
    if not len(suspects):
        return cells
    formulas = suspects.filter(suspects.str.contains(_STARTS_A_FORMULA) & ~suspects.str.contains(_A_NUMBER))
    return ("'" + cells).zip_with(cells.is_in(formulas.implode()).fill_null(False), cells) if len(formulas) else cells


def _write_workbook(path: Path, names: list[str], parts: Parts, decimal: DecimalMark) -> None:
    from xlsxwriter import Workbook  # Here, so that serving starts without it.

    rows = (
        row
        for table, added in parts
        for row in zip(*(_typed(table, name, decimal) for name in table.names), *_with_dates(added), strict=True)
    )
    with Workbook(path, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(names) - 1, 18)  # A date that is wider than its column shows as ###.
        codes = ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss", "0%", "0.00%")
        styles = {code: book.add_format({"num_format": code}) for code in codes}
        for row, cells in enumerate(chain([names], rows)):
            for column, cell in enumerate(cells):
                if type(cell) is _Formatted:
                    failed = sheet.write(row, column, cell.value, styles[cell.code])
                elif isinstance(cell, bool):
                    failed = sheet.write_boolean(row, column, cell)
                elif _is_sheet_number(cell):
                    failed = sheet.write_number(row, column, cell)
                else:  # `write` would make formulas and links of text.
                    failed = cell is not None and sheet.write_string(row, column, cell_text(cell))
                if failed:
                    limits = "1,048,576 rows, 16,384 columns and 32,767 characters in a cell"
                    raise InputError.about("format", f"A workbook holds at most {limits}. Ask for CSV.")


class _Formatted(NamedTuple):
    value: datetime | float
    code: str


def _is_sheet_number(cell: Cell) -> bool:
    """A sheet would round a longer whole number, which is likely an id."""
    return (isinstance(cell, float) and isfinite(cell)) or (type(cell) is int and abs(cell) < 10**_SHEET_DIGITS)


def _with_dates(added: Added) -> list[Iterable[Cell]]:
    """A sheet's dates have no offset, so a time is written as the clocks of its `time_zone` show it."""

    def dated(cell: Cell) -> Cell:
        match = isinstance(cell, str) and _ISO_DATE.match(cell)
        return _Formatted(datetime.fromisoformat(match[0]), "yyyy-mm-dd hh:mm:ss") if match else cell

    return [map(dated, cells) if name.startswith("time_") else cells for name, cells in added.items()]


def _typed(table: Table, name: str, decimal: DecimalMark) -> list[Cell]:
    """A table holds as text its dates, a sheet's percentages and a text file's numbers."""
    number = re.compile(rf"-?(0|[1-9]\d*)([{decimal}]\d+)?", re.ASCII)
    is_text_file, has_percentages = bool(table.origin.encoding), table.origin.marks.get(name) == "percent"

    def typed(text: str) -> Cell:
        if is_text_file and (match := number.fullmatch(text)) and len(match[1]) <= _SHEET_DIGITS:
            return float(text.replace(",", "."))
        if has_percentages and (match := _PERCENTAGE.fullmatch(text)):
            return _Formatted(float(shift_point(float(text[:-1]), -2)), "0.00%" if match[1] else "0%")
        if match := _ISO_DATE.fullmatch(text):
            with suppress(ValueError):
                return _Formatted(datetime.fromisoformat(text), "yyyy-mm-dd hh:mm:ss" if match[1] else "yyyy-mm-dd")
        return text

    cells, codes = distinct_cells(table.columns[name])
    cells = [typed(cell) if type(cell) is str else cell for cell in cells]
    return [cells[code] for code in codes.tolist()]
