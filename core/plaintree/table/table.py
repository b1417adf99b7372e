"""A table of raw cells, before any type is inferred, and its construction from JSON records and data frames."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict

from plaintree.errors import Fault, InputError, Notice
from plaintree.table.cells import (
    Cell,
    cell_text,
    cells_of,
    distinct_cells,
    listed,
    normalize_case,
    sample_cells,
    series_of,
    text_series,
)
from plaintree.table.dates import infer_date_orders
from plaintree.table.limits import Limits, check_bytes, check_width
from plaintree.table.numbers import infer_decimal_marks
from plaintree.table.schema import DATE_RANGE, DateOrder, DecimalMark

NOT_A_RECORD = "A row must be an object of column names and values."


class ColumnFormats:
    """Each column's inferred decimal marks and date orders. A table's slices share one, so that they agree."""

    def __init__(self, pieces_of: Callable[[str], Iterable[pl.Series]]) -> None:
        self._pieces_of = pieces_of
        self._marks: dict[str, set[DecimalMark]] = {}
        self._orders: dict[str, set[DateOrder]] = {}

    def marks(self, name: str) -> set[DecimalMark]:
        if name not in self._marks:
            self._marks[name] = infer_decimal_marks(
                cell for piece in self._pieces_of(name) for cell in sample_cells(piece, 2000)
            )
        return self._marks[name]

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
    decimal: DecimalMark | Literal["doubtful"] | None = None
    date_order: DateOrder | None = None
    notices: tuple[Notice, ...] = ()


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

    def as_text(self) -> pl.DataFrame:
        return pl.DataFrame({name: text_series(series) for name, series in self.columns.items()})

    def decimal_of(self, name: str) -> DecimalMark | Literal["doubtful"] | None:
        """The decimal mark inferred from a column's text, or else from the rest of the file."""
        marks: Sequence[DecimalMark] = list(self._formats.marks(name))
        return "doubtful" if len(marks) > 1 else marks[0] if marks else self.origin.decimal

    def date_orders_of(self, name: str) -> set[DateOrder]:
        """The date order stated for the file, or else those inferred from a column's text."""
        stated = self.origin.date_order
        return {stated} if stated else self._formats.orders(name)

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


def from_frame(frame: Any, limits: Limits = Limits()) -> Table:
    """NaN is a missing value, an ordered categorical or an enum is an ordinal, and a duration counts seconds."""
    names = [str(name) for name in frame.columns]
    check_width(len(names), limits)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Several columns have the name {listed(repeated)}. Give each its own name.")
    if not names or not len(frame):
        raise InputError("The table is empty. It needs at least one row and one column.")
    if isinstance(frame, pl.DataFrame):
        columns = [_from_polars(series) for series in frame.get_columns()]
    else:
        columns = [_from_pandas(column) for _, column in frame.items()]
    return Table(dict(zip(names, columns, strict=True)))


def _from_polars(series: pl.Series) -> pl.Series:
    dtype = series.dtype
    if dtype in (pl.Categorical, pl.Null):
        return series.cast(pl.String)
    if dtype == pl.Duration:
        return series.dt.total_microseconds() / 1e6
    if isinstance(dtype, pl.Decimal):
        return series.cast(pl.String).cast(pl.Float64 if dtype.scale else pl.Int128)
    if dtype == pl.Binary:
        return series_of([None if cell is None else cell.decode(errors="backslashreplace") for cell in series])
    if dtype in (pl.Date, pl.Datetime):
        # Python has no dates for such years, so they are kept as text and refused where they are read.
        in_range = series.cast(pl.Date).to_physical().is_between(*DATE_RANGE).all()
        return series if in_range else series.to_physical().cast(pl.String) + " (a date out of range)"
    if dtype.is_numeric() or dtype in (pl.String, pl.Boolean, pl.Enum, pl.Time):
        return series
    return series_of(series.to_list())


def _from_pandas(column: Any) -> pl.Series:
    """Goes through NumPy, since polars' own conversion needs pyarrow."""
    dtype = column.dtype
    if dtype.name.startswith(("timestamp[", "duration[")):  # backed by pyarrow
        return _from_pandas(column.astype(dtype.pyarrow_dtype.to_pandas_dtype()))
    if dtype.name == "category":
        codes = pl.Series(column.cat.codes.to_numpy()).replace(-1, None)
        if not dtype.ordered:
            return _from_pandas(dtype.categories.to_series()).gather(codes)
        levels = [cell_text(level) for level in dtype.categories]
        return pl.Series(levels, dtype=pl.Enum(list(dict.fromkeys(levels)))).gather(codes)
    if zone := getattr(dtype, "tz", None):
        instants = pl.Series(column.dt.tz_convert(None).to_numpy("datetime64[us]")).dt.replace_time_zone("UTC")
        name = getattr(zone, "key", None) or getattr(zone, "zone", None) or "UTC"
        return _from_polars(instants.dt.convert_time_zone(name))
    if isinstance(dtype, np.dtype) and dtype.kind in "mM":
        return _from_polars(pl.Series(column.to_numpy(f"{dtype.kind}8[us]")))
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return pl.Series(column.to_numpy(np.float64 if dtype.kind == "f" else None))
    return series_of([None if absent else cell for cell, absent in zip(column.tolist(), column.isna(), strict=True)])
