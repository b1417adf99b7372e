"""Finds the header and the data rows in a grid, skipping titles, blank rows, and totals or notes at the end."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np
import polars as pl

from plaintree.arrays import Flags, Ints
from plaintree.errors import Fault, InputError, Notice
from plaintree.table.cells import (
    UNCALCULATED,
    Cell,
    cell_text,
    cells_of,
    check_names,
    counted,
    listed,
    normalize,
    normalize_case,
    quoted,
    sample_cells,
    series_of,
    text_series,
)
from plaintree.table.dates import parse_date
from plaintree.table.numbers import NumberReader, infer_decimal_marks, is_missing, is_number, parse_number
from plaintree.table.options import DecimalMark, ReadOptions, TrainingFile
from plaintree.table.reading import read_numbers
from plaintree.table.schema import Schema
from plaintree.table.table import Mark, Origin, Table

HEAD_ROWS = 60
"""The header is looked for among this many rows."""
MAX_FOOTER_ROWS = 10
_TOTAL = re.compile(r"(?:grand |sub)?(?:totals?|totaal|totale|sum|summe|gesamt|average|mean|合計|合计)\b(.{0,12})")
Row = Sequence[Cell]


@dataclass(frozen=True)
class Expected:
    """What a model knows of a file that is like its training file."""

    file: TrainingFile = field(default_factory=TrainingFile)
    names: frozenset[str] = frozenset()
    target: str | None = None

    @classmethod
    def by(cls, schema: Schema | None) -> "Expected":
        if schema is None:
            return cls()
        sources = [name for history in schema.histories().values() for name in history.inputs]
        names = frozenset(map(normalize_case, [*(column.name for column in schema.inputs()), *sources]))
        return cls(schema.file or TrainingFile(), names, schema.target.names[0])

    def names_in(self, row: Row) -> int:
        return len(self.names & {normalize_case(cell_text(cell)) for cell in row}) if self.names else 0

    def head_rows(self, options: ReadOptions) -> int:
        return HEAD_ROWS + max(options.header_row or 0, self.file.header_row or 0)

    def stated(self, options: ReadOptions, n_columns: int | None = None) -> TrainingFile:
        """Without a repeat of the fit's decimal mark or date order, which the model's columns hold or overrule."""
        repeated = {name for name in ("decimal", "date_order") if getattr(options, name) == getattr(self.file, name)}
        return TrainingFile(**options.model_dump(exclude=repeated), n_columns=n_columns)


def is_blank(cell: Cell) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _is_word(cell: Cell) -> bool:
    return isinstance(cell, str) and not is_number(cell) and not parse_date(cell)


class Layout:
    """Where a grid's header is, and the tables that the rows below it give, piece by piece."""

    def __init__(
        self, head: Sequence[Row], options: ReadOptions, expected: Expected, notices: Sequence[Notice] = ()
    ) -> None:
        self.header = _find_header(head, options, expected)
        """The position of the row of names, or -1."""
        filled = [row for row in head if not all(map(is_blank, row))] or [[]]
        self.names = [normalize(cell_text(cell)) for cell in head[self.header]] if self.header >= 0 else []
        self.width = len(self.names or filled[0])
        check_names(self.names)
        if self.header < 0 and options.header_row is None:
            _check_width_is_known(self.width, expected)
        self._notices, self._decoding, self._n_lines, self._n_rows = list[Notice](), notices, self.header + 1, 0
        self._stated = expected.stated(options, None if self.names else self.width)
        self._skipped = list(range(1, self.header + 2))
        if above := sum(not all(map(is_blank, row)) for row in head[: max(self.header, 0)]):
            message = (
                f"Skipped {counted(above, 'row')} above the column names. If that is wrong, set `read.header_row`."
            )
            self._notices.append(Notice(code="skipped_rows", message=message))

    def table(
        self,
        body: Sequence[pl.Series],
        is_last: bool = True,
        malformed: Mapping[int, str] = {},
        separator: str | None = None,
        marks: Mapping[int, Mark] = {},
    ) -> Table:
        """`body` holds the columns of the next rows. `malformed` has the faults of those that can only be notes."""
        columns, notices = self._named(body), [*self._decoding, *self._notices]
        named = {name: body[position] for name, position in columns.items()}
        blank = _matching_rows(body, _blank)
        rows = np.flatnonzero(~blank)
        if is_last and len(named) > 1 and len(footer := _footer(list(named.values()), rows, malformed, self._n_rows)):
            rows, first = rows[: -len(footer)], [cells_of(s.slice(footer[0], 1))[0] for s in body]
            message = (
                f"Skipped {counted(len(footer), 'row')} of totals or notes below the table, from line "
                f"{self._n_lines + footer[0] + 1} of the file on: {quoted(next(c for c in first if not is_blank(c)))}."
            )
            notices.append(Notice(code="skipped_rows", message=message))
        end = int(rows[-1]) + 1 if len(rows) else 0
        if len(rows) and blank[rows[0] : end].any():
            notices.append(Notice(code="skipped_rows", message="Skipped blank rows between the rows of data."))
        self._skipped += (self._n_lines + 1 + np.flatnonzero(blank[: end if is_last else None])).tolist()
        origin = Origin(typed=False, stated=self._stated, skipped_lines=tuple(self._skipped), notices=tuple(notices))
        faults = {**self._repeated_names(body), **{row: why for row, why in malformed.items() if row < end}}
        if faults:
            row = self._n_rows + int(np.searchsorted(rows, min(faults)))
            why = faults[min(faults)]
            raise InputError(f"Row {origin.place(row)} {why}", [Fault(row=row, message=f"The row {why}")])
        self._n_lines, self._n_rows = self._n_lines + len(blank), self._n_rows + len(rows)
        if is_last and not self._n_rows:
            raise InputError(f"The file has no rows of data, only {listed(self.names)}. Add rows below the names.")
        if len(rows) < len(blank):
            named = {name: series.gather(rows) for name, series in named.items()}
            named = {name: series_of(cells_of(s)) if s.dtype == pl.Binary else s for name, s in named.items()}
        marked = {name: marks[position] for name, position in columns.items() if position in marks}
        decimal = _decimal(list(named.values()), separator)
        found = {"decimal": decimal, "separator": separator if self.width > 1 else None, "marks": marked}
        return Table(named, origin.model_copy(update=found))

    def _named(self, body: Sequence[pl.Series]) -> dict[str, int]:
        """Each column's position. One with neither a name nor a value is none."""
        columns: dict[str, int] = {}
        for position, series in enumerate(body):
            name = self.names[position] if position < len(self.names) else ""
            if not name and self.names and _blank(series).all():
                continue
            name = name or f"{'Unnamed' if self.names else 'column'} {position + 1}"
            if name in columns and not body[columns[name]].equals(series):
                raise InputError.about(
                    name,
                    f"Several columns are called {quoted(name)}. Give each its own name, or set `read.header_row` "
                    "if the names are in another row.",
                )
            columns[name] = position
        return columns

    def _repeated_names(self, body: Sequence[pl.Series]) -> dict[int, str]:
        named = [(name, series) for name, series in zip(self.names, body, strict=False) if name]
        if len(named) < 2 or not any(_is_word(name) for name, _ in named):
            return {}
        if not all(series.dtype in (pl.String, pl.Binary) for name, series in named if _is_word(name)):
            return {}
        names = iter(name for name, _ in named)
        rows = _matching_rows(
            [series for _, series in named], lambda s: (text_series(s) == next(names)).fill_null(False).to_numpy()
        )
        return dict.fromkeys(np.flatnonzero(rows)[:1].tolist(), "repeats the column names. Remove it.")


def _find_header(head: Sequence[Row], options: ReadOptions, expected: Expected) -> int:
    if options.header_row is not None:
        position = options.header_row - 1
        if position >= len(head) or (position >= 0 and all(map(is_blank, head[position]))):
            message = f"Line {options.header_row} of the file is empty. Correct `read.header_row`."
            raise InputError.about("read.header_row", message)
        return position
    filled = {n: {c for c, cell in enumerate(row) if not is_blank(cell)} for n, row in enumerate(head)}
    if not (filled := {n: columns for n, columns in filled.items() if columns}):
        raise InputError("The file is empty. It needs a row of column names, and rows of data below it.")
    if expected.names_in(head[known := max(filled, key=lambda n: expected.names_in(head[n]))]) > 1:
        return known
    header = _below_titles(head, filled)
    if expected.names_in(head[header]) or expected.names_in(head[known]):
        return header if expected.names_in(head[header]) else known
    if expected.file.header_row == 0:
        return -1
    if _is_data(head[header], [head[n] for n in filled if n > header]):
        raise InputError.about(
            "read.header_row",
            f"Line {header + 1} of the file looks like data, not like column names: {listed(head[header], 4)}. Set "
            f"`read.header_row` to 0 if there are no names, and the columns are called 'column 1' and so on, or to "
            f"{header + 1} if these are names.",
        )
    return header


def _below_titles(head: Sequence[Row], filled: Mapping[int, set[int]]) -> int:
    widest = max(map(len, filled.values()))

    def is_title(n: int) -> bool:
        first = min(filled[n])
        is_comment = cell_text(head[n][first]).startswith("#") and len(filled[n]) < widest
        # A row of one name heads a table whose first column, the index, has none.
        return is_comment or (len(filled[n]) <= widest / 2 and not (widest == 2 and first == 1))

    rows = list(filled)
    rows = rows[next((i for i, n in enumerate(rows) if not is_title(n)), 0) :]
    cells = {n: {head[n][c] for c in filled[n]} for n in rows[:20]}
    names = [n for n, distinct in cells.items() if len(distinct) == len(filled[n]) and all(map(_is_word, distinct))]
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


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether each cell is like those below it. Names may be numbers, but then they rise, as years and 0, 1, 2 do."""
    n_alike, n_unlike, numbers = 0, 0, []
    for position, cell in enumerate(row):
        column = [other[position] for other in below if position < len(other) and not is_blank(other[position])]
        column = [other for other in column if not is_missing(cell_text(other))]
        if not column or is_missing(cell_text(cell)):
            continue
        holds_words = sum(map(_is_word, column)) > len(column) / 2
        if _is_word(cell) != holds_words:
            return False
        if holds_words or not is_number(cell):
            n_alike += cell in column or not holds_words
            n_unlike += holds_words and cell not in column and len(set(column)) <= len(column) / 4
        elif values := [_size(other) for other in column if is_number(other)]:
            numbers.append(size := _size(cell))
            spread = max(values) - min(values)
            is_near = min(values) - spread <= size <= max(values) + spread
            n_alike, n_unlike = n_alike + is_near, n_unlike + (not is_near)
        else:
            return False
    steps = {round(after - before, 6) for before, after in pairwise(numbers)}
    words_recur = any(_is_word(cell) and [cell] == other[at : at + 1] for at, cell in enumerate(row) for other in below)
    is_series = len(numbers) > 2 and len(steps) == 1 and min(steps) > 0 and not words_recur
    return n_alike > n_unlike and not is_series and numbers != [0, 1]


def _size(cell: Cell) -> float:
    parsed = parse_number(cell) if isinstance(cell, str) else None
    return min(parsed.values.values(), key=abs) if parsed else float(cell)


def _check_width_is_known(width: int, expected: Expected) -> None:
    """Columns without names are known by their places, so only a last target may be absent."""
    trained = expected.file.n_columns or width
    if width != trained and not (width == trained - 1 and expected.target == f"column {trained}"):
        raise InputError.about(
            "read.header_row",
            f"The file has {counted(width, 'column')} without names, and the training file had {trained}. Give it the "
            "same columns, even if empty, or a first row with the names 'column 1' and so on.",
        )


def _blank(series: pl.Series) -> Flags:
    blank = series.str.strip_chars().fill_null("") == "" if series.dtype == pl.String else series.is_null()
    return blank.to_numpy()


def _matching_rows(columns: Sequence[pl.Series], matches: Callable[[pl.Series], Flags]) -> Flags:
    """Flag the rows that match in every column. Each column tests only the rows still flagged."""
    flags = np.array(matches(columns[0]))
    for series in columns[1:]:
        if not len(rows := np.flatnonzero(flags)):
            break
        flags[rows] = matches(series.gather(rows))
    return flags


def _footer(columns: Sequence[pl.Series], rows: Ints, malformed: Mapping[int, str], n_earlier: int) -> list[int]:
    """The last of `rows`, which are totals or notes."""
    tail: list[int] = rows[max(1, len(rows) - MAX_FOOTER_ROWS) :].tolist()
    cells = {row: [cells_of(series.slice(row, 1))[0] for series in columns] for row in tail}
    starts = [at for at, row in enumerate(tail) if _is_total_label(cells[row]) or _is_note(cells[row])]
    for start in starts:
        above, is_apart = rows[rows < tail[start]], False
        for row, before in zip(tail[start:], [int(above[-1]), *tail[start:]], strict=False):
            is_apart |= row > before + 1 or row in malformed
            label, labels = next(pair for pair in zip(cells[row], columns, strict=True) if not is_blank(pair[0]))
            if label in sample_cells(labels.gather(above), 2000) or not (
                (is_apart and _is_note(cells[row])) or _is_total(cells[row], columns, above, n_earlier > 0)
            ):
                break
            is_apart = True
        else:
            return tail[start:]
    return []


def _is_note(row: Row) -> bool:
    """Some words in the first cell. A single one may be the key of a row that has no other value."""
    is_text = _is_word(row[0]) or str(row[0]).endswith(" rows)")  # A database's count would pass for a number.
    return is_text and all(map(is_blank, row[1:])) and re.search(r"\S[ :]", row[0].strip()) is not None


def _is_total_label(row: Row) -> re.Match[str] | None:
    label = next(cell for cell in row if not is_blank(cell))
    return _TOTAL.fullmatch(normalize_case(label)) if isinstance(label, str) else None


def _is_total(row: Row, columns: Sequence[pl.Series], above: Ints, is_part: bool) -> bool:
    """A row headed like `Total 2024` whose numbers mostly sum up their columns, or are their means.

    Under just `Total`, a number above all the others will do, with a gap where no other row has one.
    """
    if not (heading := _is_total_label(row)):
        return False
    filled = [(cell, series) for cell, series in zip(row, columns, strict=True) if not is_blank(cell)][1:]
    if not all(is_number(cell) or cell == UNCALCULATED for cell, _ in filled):
        return False
    is_bare, n_matches, is_beyond = not heading[1].strip(" :."), 0, not filled
    for cell, series in filled:
        matches, earlier = is_bare and cell == UNCALCULATED, series.gather(above)
        for reader in (NumberReader(".", thousands=True), NumberReader(",", thousands=True)):
            stated = read_numbers(series_of([cell]), reader).values[0]
            values = read_numbers(earlier, reader).values
            if len(values := values[~np.isnan(values)]) < 2:
                continue
            is_sum = math.isclose(stated, values.sum(), rel_tol=1e-3) and (is_bare or stated > values.max())
            is_mean = len(values) > 2 and np.ptp(values) > 0 and math.isclose(stated, values.mean(), rel_tol=1e-3)
            # Of a file in pieces, only the last rows are at hand.
            matches |= bool(stated and (is_sum or is_mean or (is_bare and is_part and stated > values.sum() > 0)))
            is_beyond |= bool(stated > values.max())
        n_matches += matches
    if n_matches and n_matches >= len(filled) / 2 + (not is_bare) / 2:
        return True
    gaps = (series.gather(above) for cell, series in zip(row, columns, strict=True) if is_blank(cell))
    return is_bare and is_beyond and any(not _blank(series).any() for series in gaps)


def _decimal(columns: Sequence[pl.Series], separator: str | None) -> DecimalMark | Literal["doubtful"] | None:
    """The decimal mark that the file's columns of numbers agree on."""
    marks: set[DecimalMark] = set()
    size = min(200, max(5, 20_000 // max(1, len(columns))))
    for series in columns:
        if series.dtype in (pl.String, pl.Binary):
            cells = sample_cells(series, size)
            if any(map(is_number, cells[:5])):
                marks |= infer_decimal_marks(cells[:3]) or infer_decimal_marks(cells)
    if marks == {"."} or (marks == {","} and separator != ","):
        return marks.pop()
    # Where the comma is the decimal mark, spreadsheets put something else between the fields.
    return "doubtful" if marks or separator not in (",", None) else None
