"""Finds the header and the data rows in a grid of cells, skipping titles, units, totals, notes and blank rows."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from plaintree.arrays import Flags, Ints
from plaintree.errors import InputError, Notice
from plaintree.files.options import ReadOptions
from plaintree.table.cells import (
    Cell,
    cell_text,
    cells_of,
    counted,
    listed,
    normalize,
    normalize_case,
    quoted,
    sample_cells,
    series_of,
)
from plaintree.table.dates import parse_date
from plaintree.table.numbers import UNIT, NumberReader, infer_decimal_marks, is_number
from plaintree.table.reading import read_numbers
from plaintree.table.schema import DecimalMark
from plaintree.table.table import Origin, Table

HEAD_ROWS = 60
"""The header is looked for among this many rows."""
_TOTAL = re.compile(r"(?:grand |sub)?(?:totals?|totaal|totale|sum|summe|gesamt|average|mean|合計|合计)\b(.{0,12})")
_UNIT_CELL = re.compile(rf"-|[(\[].{{0,12}}[)\]]|{UNIT}|usd|eur|gbp|years?|days?|hours?|[vw]", re.IGNORECASE)


class Edges(NamedTuple):
    """Whether a piece includes the table's top, where units may be, and its bottom, where totals and notes may be."""

    top: bool
    bottom: bool


WHOLE = Edges(top=True, bottom=True)


def is_blank(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _is_word(cell: Cell) -> bool:
    return isinstance(cell, str) and not is_number(cell) and not parse_date(cell)


def find_header(head: Sequence[Sequence[Cell]], options: ReadOptions) -> int:
    """The position of the row of column names, or -1 if the options say that there is none."""
    if options.header_row is not None:
        position = options.header_row - 1
        if position >= len(head) or (position >= 0 and all(map(is_blank, head[position]))):
            raise InputError.about("read.header_row", f"Row {options.header_row} is empty. Correct `read.header_row`.")
        return position
    filled = {n: {c for c, cell in enumerate(row) if not is_blank(cell)} for n, row in enumerate(head)}
    filled = {n: columns for n, columns in filled.items() if columns}
    if not filled:
        raise InputError("The file is empty. It needs a row of column names, and rows of data below it.")
    widest = max(map(len, filled.values()))

    def is_title(n: int) -> bool:
        first = min(filled[n])
        is_comment = cell_text(head[n][first]).startswith("#") and len(filled[n]) < widest
        # A row of one name heads a table whose first column, the index, has none.
        return is_comment or (len(filled[n]) <= widest / 2 and not (widest == 2 and first == 1))

    rows = list(filled)
    rows = rows[next((i for i, n in enumerate(rows) if not is_title(n)), 0) :]
    names = [n for n in rows if len({head[n][c] for c in filled[n] if _is_word(head[n][c])}) == len(filled[n])]
    # Group names and export details can be nearly as wide as the column names below them.
    for below in names:
        above = [n for n in rows if n < below]
        if not above or len(above) > 10:
            continue
        narrower = all(filled[below] - filled[n] - {min(filled[below])} for n in above)
        set_apart = below > above[-1] + 1 and len(filled[below]) == widest == 2
        data = [n for n in rows if n > below][:5]
        if (narrower or set_apart) and len(filled[below]) == widest and data and not set(data) & set(names):
            return below
    return rows[0]


def table_from_grid(
    head: Sequence[Sequence[Cell]],
    header: int,
    body: list[pl.Series],
    options: ReadOptions,
    notices: list[Notice],
    separator: str | None = None,
    edges: Edges = WHOLE,
) -> Table:
    """`body` holds the columns below the row `head[header]`."""
    if above := sum(not all(map(is_blank, row)) for row in head[: max(header, 0)]):
        message = f"Skipped {counted(above, 'row')} above the column names. If that is wrong, set `read.header_row`."
        notices.append(Notice(code="skipped_rows", message=message))
    stated = [normalize(cell_text(cell)) for cell in head[header]] if header >= 0 else []
    stated = (stated + [""] * len(body))[: len(body)]
    columns: dict[str, pl.Series] = {}
    for position, (name, series) in enumerate(zip(stated, body, strict=True), 1):
        if not name and _blank(series).all():
            continue
        name = name or (f"Unnamed {position}" if header >= 0 else f"column {position}")
        if name in columns and not columns[name].equals(series):
            raise InputError.about(
                name,
                f"Several columns are called {quoted(name)}. Give each its own name, or set `read.header_row` "
                "if the names are in another row.",
            )
        columns[name] = series
    keep = _data_rows(columns, notices, edges) if columns else np.zeros(0, dtype=bool)
    if not keep.any() and not edges.top:
        return Table({})
    if not keep.any():
        raise InputError(f"The file has no rows of data, only the line {listed(stated)}. Add rows below the names.")
    if not keep.all():
        mask = pl.Series(keep)
        columns = {name: series.filter(mask) for name, series in columns.items()}
        columns = {name: series_of(cells_of(s)) if s.dtype == pl.Binary else s for name, s in columns.items()}
    decimal = options.decimal or _decimal(list(columns.values()), separator)
    return Table(columns, Origin(typed=False, decimal=decimal, date_order=options.date_order, notices=tuple(notices)))


def _blank(series: pl.Series) -> Flags:
    blank = series.str.strip_chars().fill_null("") == "" if series.dtype == pl.String else series.is_null()
    return blank.to_numpy()


def _matching_rows(columns: Sequence[pl.Series], names: Sequence[str] | None = None) -> Flags:
    """Flag the blank rows or, given `names`, those that repeat them. Each column tests only the rows still flagged."""
    matches = np.ones(len(columns[0]), dtype=bool)
    for position, series in enumerate(columns):
        rows = np.flatnonzero(matches)
        if not len(rows):
            break
        series = series.gather(rows) if position else series
        if names is None:
            matches[rows] = _blank(series)
        elif series.dtype in (pl.String, pl.Binary):
            name = names[position] if series.dtype == pl.String else f'"{names[position]}"'.encode()
            matches[rows] = (series == name).fill_null(False).to_numpy()
        else:
            matches[rows] = False
    return matches


def _data_rows(named: dict[str, pl.Series], notices: list[Notice], edges: Edges) -> Flags:
    blank = _matching_rows(list(named.values()))
    keep = ~blank
    if len(named) > 1:
        _skip_non_data_rows(named, blank, keep, notices, edges)
    rows = np.flatnonzero(keep)
    if len(rows) and blank[rows[0] if edges.top else 0 : rows[-1] if edges.bottom else None].any():
        notices.append(Notice(code="skipped_rows", message="Skipped blank rows between the rows of data."))
    return keep


def _skip_non_data_rows(
    named: dict[str, pl.Series], blank: Flags, keep: Flags, notices: list[Notice], edges: Edges
) -> None:
    columns = list(named.values())

    def cells(row: int) -> list[Cell]:
        return [cells_of(series.slice(row, 1))[0] for series in columns]

    def skip(rows: Sequence[int], what: str) -> None:
        if len(rows):
            keep[list(rows)] = False
            notices.append(Notice(code="skipped_rows", message=f"Skipped {what}."))

    skip(np.flatnonzero(_matching_rows(columns, list(named))).tolist(), "the column names where they are repeated")
    rows = np.flatnonzero(keep)
    if edges.bottom and len(rows) > 2 and (gaps := np.flatnonzero(blank[rows[0] : rows[-1]])).size:
        below = rows[rows > rows[0] + gaps[-1]].tolist()
        if len(below) <= 10 and all(_is_note(cells(row)) for row in below):
            skip(below, f"{counted(len(below), 'line')} of notes below the table")
    rows = np.flatnonzero(keep)
    if len(rows) > 2:
        first, last = int(rows[0]), int(rows[-1])
        if edges.top and _is_units(cells(first), lambda: cells(int(rows[1]))):
            skip([first], "a row of units below the column names")
        if edges.bottom and _is_total(cells(last), columns, rows[:-1]):
            skip([last], "a row of totals below the table")


def _is_note(row: list[Cell]) -> bool:
    return _is_word(row[0]) and all(map(is_blank, row[1:]))


def _is_units(row: list[Cell], below: Callable[[], list[Cell]]) -> bool:
    if not all(is_blank(cell) or (isinstance(cell, str) and _UNIT_CELL.fullmatch(cell.strip())) for cell in row):
        return False
    over_numbers = [is_number(value) for cell, value in zip(row, below(), strict=True) if not is_blank(cell)]
    return sum(over_numbers) > len(over_numbers) / 2


def _is_total(row: list[Cell], columns: Sequence[pl.Series], above: Ints) -> bool:
    """A row headed like `Total 2024` that sums up a column, or headed just `Total` with only numbers, and gaps."""
    filled = [(cell, series) for cell, series in zip(row, columns, strict=True) if not is_blank(cell)]
    label, labels = filled[0]
    heading = _TOTAL.fullmatch(normalize_case(label)) if isinstance(label, str) else None
    if not heading or label in sample_cells(labels[:-1], 2000)[:-1]:
        return False
    if not all(is_number(cell) for cell, _ in filled[1:]):
        return False
    is_mean = heading[0].startswith(("average", "mean"))
    for cell, series in filled[1:]:
        for reader in (NumberReader(".", thousands=True), NumberReader(",", thousands=True)):
            stated = read_numbers(series_of([cell]), reader).values[0]
            values = read_numbers(series.gather(above), reader).values
            total, count = np.nansum(values), np.count_nonzero(~np.isnan(values))
            if stated and math.isclose(stated * count if is_mean else stated, total, rel_tol=1e-3):
                return True
    return len(filled) < len(row) and not heading[1].strip(" :.")


def _decimal(columns: Sequence[pl.Series], separator: str | None) -> DecimalMark | Literal["doubtful"] | None:
    """The decimal mark that the file's columns of numbers agree on."""
    marks: set[DecimalMark] = set()
    size = min(200, max(5, 20_000 // len(columns)))
    for series in columns:
        if series.dtype == pl.String:
            cells = sample_cells(series, size)
            if any(map(is_number, cells[:5])):
                marks |= infer_decimal_marks(cells[:3]) or infer_decimal_marks(set(cells))
    if marks == {"."} or (marks == {","} and separator != ","):
        return marks.pop()
    # Semicolons are what spreadsheets write where the comma is the decimal mark.
    return "doubtful" if marks or separator == ";" else None
