"""A table of raw cells, before any type is inferred, and its construction from JSON records."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import polars as pl
from pydantic import BaseModel, ConfigDict, model_validator

from plaintree.errors import Fault, InputError, Notice
from plaintree.table.cells import (
    Cell,
    cell_text,
    cells_of,
    check_names,
    distinct_cells,
    listed,
    normalize_case,
    only_texts,
    sample_cells,
    series_of,
    text_series,
)
from plaintree.table.dates import infer_date_orders
from plaintree.table.limits import Limits, check_bytes, check_width
from plaintree.table.numbers import infer_decimal_marks
from plaintree.table.options import DateOrder, DecimalMark, TrainingFile

NOT_A_RECORD = "A row must be an object of column names and values."
Mark: TypeAlias = Literal["labels", "ordered", "index", "percent"]
"""A categorical of numbers, in order or not, a frame's stored index, or a sheet's column of percentages."""


class ColumnFormats:
    """Each column's inferred decimal marks and date orders. A table's slices share one, so that they agree."""

    def __init__(self, pieces_of: Callable[[str], Iterable[pl.Series]]) -> None:
        self._pieces_of = pieces_of
        self._marks: dict[str, set[DecimalMark] | None] = {}
        self._orders: dict[str, set[DateOrder]] = {}
        self._found: dict[tuple[str, str], bool] = {}

    def marks(self, name: str) -> set[DecimalMark] | None:
        """None if no cell has a point or a comma."""
        if name not in self._marks:
            texts = map(only_texts, self._pieces_of(name))
            marked = (piece.filter(piece.str.contains("[.,]")) for piece in texts)
            cells = [cell for piece in marked for cell in sample_cells(piece, 2000)]
            self._marks[name] = infer_decimal_marks(cells) if cells else None
        return self._marks[name]

    def has(self, name: str, pattern: str) -> bool:
        if (name, pattern) not in self._found:
            pieces = map(text_series, self._pieces_of(name))
            self._found[name, pattern] = any(piece.str.contains(pattern).any() for piece in pieces)
        return self._found[name, pattern]

    def orders(self, name: str) -> set[DateOrder]:
        if name not in self._orders:
            days = (cell for piece in self._pieces_of(name) for cell in distinct_cells(_date_text(piece))[0])
            self._orders[name] = infer_date_orders(days)
        return self._orders[name]


def _date_text(series: pl.Series) -> pl.Series:
    """Drop the time of day, which says nothing about the date order and makes every cell distinct."""
    return series.str.extract(r"(?:^|\s)(\d\d?[-/.] ?\d\d?[-/.] ?\d+)") if series.dtype == pl.String else series


class Origin(BaseModel):
    """What is known about all the cells from the format and options that they were read with."""

    model_config = ConfigDict(frozen=True)

    typed: bool = True
    """Whether text was meant as text, as in JSON. In a CSV file or a sheet it may stand for anything."""
    stated: TrainingFile = TrainingFile()
    decimal: DecimalMark | Literal["doubtful"] | None = None
    """What the file as a whole suggests."""
    separator: str | None = None
    encoding: str | None = None
    """These two are what a text file was found to have. With a byte order mark, UTF-8 is `utf-8-sig`."""
    marks: dict[str, Mark] = {}
    skipped_lines: tuple[int, ...] | None = None
    """For a text file or a sheet: the lines, in order and from 1, that are no rows of data."""
    notices: tuple[Notice, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_revision_2(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Tables stored then hold what was stated in `date_order` and, if they are typed, in `decimal`."""
        if "date_order" not in fields:
            return fields
        decimal = fields["decimal"] if fields["typed"] else None
        return fields | {"stated": {"date_order": fields["date_order"], "decimal": decimal}}

    def place(self, row: int) -> str:
        """A row as messages name it: counted from 0, as in `Fault.row`, and with its line for a person to look up."""
        return str(row) if self.skipped_lines is None else f"{row} (line {self._line(row)} of the file)"

    def with_lines(self, faults: Iterable[Fault]) -> list[Fault]:
        return [
            fault if self.skipped_lines is None or row is None else fault.model_copy(update={"line": self._line(row)})
            for fault in faults
            for row in [fault.row]
        ]

    def _line(self, row: int) -> int:
        line = row + 1
        for skipped in self.skipped_lines or ():
            line += skipped <= line
        return line


def joint_decimal(origins: Iterable[Origin]) -> DecimalMark | Literal["doubtful"] | None:
    """What several tables suggest together. One without fractions has no say."""
    marks = {origin.decimal for origin in origins} - {None}
    marks = marks - {"doubtful"} or marks
    return "doubtful" if len(marks) > 1 else next(iter(marks), None)


class _Stored(BaseModel):
    names: list[str]
    origin: Origin


def _json_safe(cell: Cell) -> Cell:
    not_json = (type(cell) is float and not math.isfinite(cell)) or (type(cell) is int and abs(cell) >= 2**63)
    return cell_text(cell) if not_json or isinstance(cell, list | dict) else cell


def _in_one_piece(columns: Mapping[str, pl.Series], name: str) -> list[pl.Series]:
    return [columns[name]]


class Table:
    def __init__(
        self, columns: Mapping[str, pl.Series], origin: Origin | None = None, formats: ColumnFormats | None = None
    ) -> None:
        # Not a DataFrame, because polars treats some column names as regular expressions.
        self.columns = dict(columns)
        self.origin = origin or Origin()
        self._formats = formats or ColumnFormats(partial(_in_one_piece, self.columns))

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    @property
    def n_bytes(self) -> int:
        return int(sum(series.estimated_size() for series in self.columns.values()))

    @property
    def notices(self) -> tuple[Notice, ...]:
        return self.origin.notices

    def head(self, n: int) -> list[dict[str, Any]]:
        """The first rows, as values that JSON can hold."""
        columns = [map(_json_safe, cells_of(series.slice(0, n))) for series in self.columns.values()]
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*columns, strict=True)]

    def slices(self, n_rows: int) -> Iterator["Table"]:
        for start in range(0, self.n_rows, n_rows):
            columns = {name: series.slice(start, n_rows) for name, series in self.columns.items()}
            yield Table(columns, self.origin, self._formats)

    def with_columns(self, added: Mapping[str, pl.Series]) -> "Table":
        """The added columns must be numbers, which have no format to infer."""
        return Table(self.columns | dict(added), self.origin, self._formats)

    def decimal_of(self, name: str) -> DecimalMark | Literal["doubtful"] | None:
        """The decimal mark inferred from a column's text, or else from the rest of the file."""
        if marks := self._formats.marks(name):
            return "doubtful" if len(marks) > 1 else min(marks)
        # `950` beside `5.000`: no program writes decimals so. Beside `5.125`, only other columns can tell.
        has, decimal = partial(self._formats.has, name), self.origin.decimal
        if marks is not None and decimal in (None, "."):
            if has(r"\d\.\d\d0") and has(r"^\D*\d+\D*$"):
                return "doubtful"
            if not decimal and has(r"\d\.\d{3}") and has(r"^\D*\d{2,3}\D*$"):
                return "doubtful"
        return decimal

    def has_decimal_text(self, name: str) -> bool:
        return self._formats.marks(name) is not None

    def date_orders_of(self, name: str) -> set[DateOrder]:
        return self._formats.orders(name)

    def save(self, path: Path) -> None:
        frame = pl.DataFrame({str(position): series for position, series in enumerate(self.columns.values())})
        metadata = {"plaintree": _Stored(names=self.names, origin=self.origin).model_dump_json()}
        with Path(path).open("wb") as file:
            try:
                frame.write_parquet(file, compression_level=1, statistics=False, metadata=metadata)
            except pl.exceptions.ComputeError as error:  # which is how polars reports a full disk
                raise OSError(error) if "IO error" in str(error) else error from None

    @classmethod
    def load(cls, path: Path) -> Self:
        with Path(path).open("rb") as file:
            stored = _Stored.model_validate_json(pl.read_parquet_metadata(file)["plaintree"])
            file.seek(0)
            return cls(dict(zip(stored.names, pl.read_parquet(file).get_columns(), strict=True)), stored.origin)


def from_records(rows: Sequence[dict[str, Any]], limits: Limits = Limits()) -> Table:
    """A field that a row lacks is a missing value."""
    for position, row in enumerate(rows):
        if not isinstance(row, dict):
            raise InputError(
                f"Row {position} is no record. {NOT_A_RECORD}", [Fault(row=position, message=NOT_A_RECORD)]
            )
    keys = dict.fromkeys(chain.from_iterable(rows))
    if not keys:
        raise InputError("The table is empty. Send at least one row with named values.")
    check_width(len(keys), limits)
    check_bytes(8 * len(keys) * len(rows), limits, "The table, with every field in every row,")
    if not all(isinstance(key, str) for key in keys):
        raise InputError("Column names must be text.")
    check_names(list(keys))
    series_of(list(keys))  # refuses names that are not valid Unicode

    spellings: dict[str, list[str]] = {}
    for key in keys:
        spellings.setdefault(normalize_case(key), []).append(key)
    columns, notices = {}, []
    for key in keys:
        variants = spellings[normalize_case(key)]
        if len(variants) == 1 or any(len(row.keys() & variants) > 1 for row in rows):
            columns[key] = series_of([row.get(key) for row in rows])
        elif key == variants[0]:
            name = max(variants, key=lambda spelling: sum(spelling in row for row in rows))
            columns[name] = series_of([next((row[k] for k in variants if k in row), None) for row in rows])
            notices.append(
                Notice(code="merged_columns", message=f"The fields {listed(variants)} are read as one column.")
            )
    return Table(columns, Origin(notices=tuple(notices)))
