"""A table's cells as they came, before any type is decided."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import polars as pl
from pydantic import BaseModel, ConfigDict

from plaintree.errors import InputError, Notice, TooLargeError
from plaintree.table.cells import Cell, cell_text, cells_of, text_series
from plaintree.table.limits import Limits
from plaintree.table.spec import DateOrder, DecimalMark
from plaintree.table.spellings import Spellings


class Origin(BaseModel):
    """What the source says about all its cells."""

    model_config = ConfigDict(frozen=True)

    typed: bool = True
    """Whether text was meant as text, as in JSON. In a CSV file or a sheet it may stand for anything."""
    decimal: DecimalMark | Literal["doubtful"] | None = None
    date_order: DateOrder | None = None
    notices: tuple[Notice, ...] = ()


class _Stored(BaseModel):
    names: list[str]
    origin: Origin


def check_width(n_columns: int, limits: Limits) -> None:
    if n_columns > limits.columns:
        raise InputError(
            f"The table has {n_columns:,} columns, and the limit is {limits.columns:,}. Remove those that it can spare."
        )


def check_bytes(size: int, limits: Limits, what: str = "The unpacked table") -> None:
    if size > limits.file_bytes:
        raise TooLargeError(
            f"{what} is larger than the limit of {limits.file_bytes:,} bytes. Send fewer rows or columns."
        )


def _json_safe(cell: Cell) -> Cell:
    beyond_json = (type(cell) is float and not math.isfinite(cell)) or (type(cell) is int and abs(cell) >= 2**63)
    return cell_text(cell) if beyond_json or isinstance(cell, list | dict) else cell


def _in_one_piece(columns: Mapping[str, pl.Series], name: str) -> list[pl.Series]:
    return [columns[name]]


class Table:
    def __init__(
        self, columns: Mapping[str, pl.Series], origin: Origin | None = None, spellings: Spellings | None = None
    ) -> None:
        # Names stay out of polars, which takes some of them for patterns.
        self.columns = dict(columns)
        self.origin = origin or Origin()
        self._spellings = spellings or Spellings(partial(_in_one_piece, self.columns))

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.columns.values()), ()))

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
            yield Table(columns, self.origin, self._spellings)

    def as_text(self) -> pl.DataFrame:
        return pl.DataFrame({name: text_series(series) for name, series in self.columns.items()})

    def decimal_of(self, name: str) -> DecimalMark | Literal["doubtful"] | None:
        """The decimal mark that a column's text shows, or else the rest of the file."""
        marks: Sequence[DecimalMark] = list(self._spellings.marks(name))
        return "doubtful" if len(marks) > 1 else marks[0] if marks else self.origin.decimal

    def date_orders_of(self, name: str) -> set[DateOrder]:
        """The date orders that a column's text shows, or else the one stated for the file."""
        stated = self.origin.date_order
        return {stated} if stated else self._spellings.orders(name)

    def save(self, path: Path) -> None:
        frame = pl.DataFrame({str(position): series for position, series in enumerate(self.columns.values())})
        metadata = {"plaintree": _Stored(names=self.names, origin=self.origin).model_dump_json()}
        with Path(path).open("wb") as file:
            frame.write_parquet(file, compression_level=1, statistics=False, metadata=metadata)

    @classmethod
    def load(cls, path: Path) -> Self:
        with Path(path).open("rb") as file:
            stored = _Stored.model_validate_json(pl.read_parquet_metadata(file)["plaintree"])
            file.seek(0)
            return cls(dict(zip(stored.names, pl.read_parquet(file).get_columns(), strict=True)), stored.origin)
