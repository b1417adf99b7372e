"""Builds a table from a pandas or polars frame."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from plaintree.errors import InputError
from plaintree.table.cells import Cell, cell_text, check_names, listed, series_of, to_builtin
from plaintree.table.limits import Limits, check_width
from plaintree.table.schema import DATE_RANGE, OFFSET, offset_name, zone_of
from plaintree.table.table import Mark, Origin, Table

_FEW_ROWS = 100
_PLAIN_POLARS = {"String", "Categorical", "Enum", "Boolean", "Null", "Float64", "Date", "Datetime"}
_PLAIN_POLARS |= {f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
_PLAIN_CELLS = {"str", "int", "float", "bool", "date", "datetime", "Timestamp", "NoneType", "NAType", "NaTType"}


def from_frame(frame: Any, limits: Limits = Limits()) -> Table:
    """NaN is a missing value, an ordered categorical or an enum is an ordinal, and a duration counts seconds."""
    names = [str(name) for name in frame.columns]
    check_shape(names, len(frame), limits)
    if isinstance(frame, pl.DataFrame):
        return Table(dict(zip(names, map(from_polars, frame.get_columns()), strict=True)))
    columns = dict(zip(names, (column for _, column in frame.items()), strict=True))
    marks: dict[str, Mark] = {name: "labels" for name, column in columns.items() if column.dtype.name == "category"}
    return Table({name: _from_pandas(column) for name, column in columns.items()}, Origin(marks=marks))


def few_records(frame: Any) -> list[dict[str, Any]] | None:
    """A small frame's rows, which are encoded much sooner than its columns. None if a cell would lose by that."""
    if len(frame) > _FEW_ROWS:
        return None
    if not len(frame):
        return []
    if isinstance(frame, pl.DataFrame):
        names, dtypes = frame.columns, {type(dtype).__name__ for dtype in frame.dtypes}
        if not dtypes <= _PLAIN_POLARS:
            return None
        if not dtypes.isdisjoint(("Date", "Datetime")):
            frame = pl.DataFrame(dict(zip(names, map(from_polars, frame.get_columns()), strict=True)))
        rows = frame.rows()
    else:
        names = list(map(str, frame.columns.tolist()))
        if not all(map(_is_plain_pandas, frame.dtypes.tolist())):
            return None
        rows = frame.to_numpy(object).tolist()
        if not {type(cell).__name__ for row in rows for cell in row} <= _PLAIN_CELLS:
            return None
    if not 0 < len(names) == len(set(names)):
        return None
    return [dict(zip(names, map(_plain_cell, row), strict=True)) for row in rows]


def _is_plain_pandas(dtype: Any) -> bool:
    """How a narrow float or a duration is read depends on its column's type."""
    dtype = getattr(dtype, "categories", dtype)
    dtype = getattr(dtype, "dtype", dtype)
    return dtype.kind in "biuOUM" or (dtype.kind == "f" and getattr(dtype, "itemsize", 0) == 8)


def _plain_cell(cell: Any) -> Cell:
    if type(cell) in (str, int, bool):
        return cell
    return None if type(cell).__name__ in ("NAType", "NaTType") or cell != cell else to_builtin(cell)


def check_shape(names: Sequence[str], n_rows: int, limits: Limits) -> None:
    check_width(len(names), limits)
    check_names(names)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Several columns have the name {listed(repeated)}. Give each its own name.")
    if not names or not n_rows:
        raise InputError("The table is empty. It needs at least one row and one column.")


def from_polars(series: pl.Series) -> pl.Series:
    dtype = series.dtype
    if dtype in (pl.Categorical, pl.Null):
        return series.cast(pl.String)
    if isinstance(dtype, pl.Decimal) and dtype.scale:
        text = series.cast(pl.String).str.replace(r"(\.[0-9]*?)0*$", "$1").str.strip_suffix(".")
        is_too_long = text.str.contains(r"^-?[0-9]{14}").any() and (text.str.len_bytes() > 16).any()
        return text if is_too_long else text.cast(pl.Float64)
    if dtype in (pl.Decimal, pl.Int128, pl.UInt128):
        narrow = series.cast(pl.Int64, strict=False)
        return narrow if narrow.null_count() == series.null_count() else series.cast(pl.String)
    if dtype == pl.Binary:
        try:
            return series.cast(pl.String)
        except pl.exceptions.PolarsError:
            return series.bin.encode("hex")
    if dtype in (pl.Date, pl.Datetime):
        # Python has no dates for such years, so they are kept as text and refused where they are read.
        if not (is_far := ~series.cast(pl.Date).to_physical().is_between(*DATE_RANGE).fill_null(True)).any():
            return series
        near = series.to_frame("at").select(pl.when(~is_far).then(pl.col("at"))).to_series()
        return near.dt.to_string("iso:strict").set(is_far, "a date beyond the years 1 to 9999")
    if dtype.is_numeric() or dtype in (pl.String, pl.Boolean, pl.Enum, pl.Time, pl.Duration):
        return series
    return series_of(series.to_list())


def in_zone(instants: pl.Series, zone: str) -> pl.Series:
    """`instants` are in UTC, but do not say so. Polars has no zones for offsets, so the cells' text keeps one."""
    if OFFSET.fullmatch(zone):
        return (instants + zone_of(zone).utcoffset(None)).dt.strftime(f"%Y-%m-%dT%H:%M:%S%.f{zone}")
    return from_polars(instants.dt.replace_time_zone("UTC").dt.convert_time_zone(zone))


def _from_pandas(column: Any) -> pl.Series:
    dtype = column.dtype
    if dtype.name.startswith(("timestamp[", "duration[")):  # backed by pyarrow
        return _from_pandas(column.astype(dtype.pyarrow_dtype.to_pandas_dtype()))
    if dtype.name.startswith("dictionary<"):  # the same
        return _from_pandas(column.array.__arrow_array__().to_pandas())
    if dtype.name == "category":
        codes = (codes := pl.Series(column.array.codes)).set(codes < 0, None)
        if not dtype.ordered:
            return _from_pandas(dtype.categories.to_series()).gather(codes)
        levels = [cell_text(level) for level in dtype.categories]
        return pl.Series(levels, dtype=pl.Enum(list(dict.fromkeys(levels)))).gather(codes)
    if zone := getattr(dtype, "tz", None):
        name, offset = getattr(zone, "key", None) or getattr(zone, "zone", None), zone.utcoffset(None)
        if name or offset is not None:  # Any other zone is kept as each cell's offset.
            instants = pl.Series(column.dt.tz_convert(None).to_numpy("datetime64[us]"))
            return in_zone(instants, name or offset_name(int(offset.total_seconds())))
    if isinstance(dtype, np.dtype) and dtype.kind in "mM":
        return from_polars(pl.Series(column.to_numpy(f"{dtype.kind}8[us]")))
    if dtype.kind == "f":
        narrow = getattr(dtype, "itemsize", 8) <= 4
        return pl.Series(column.to_numpy(f"f{dtype.itemsize}" if narrow else np.float64, na_value=np.nan))
    if isinstance(dtype, np.dtype) and dtype.kind in "biu":
        return pl.Series(column.to_numpy())
    if (series := _from_arrow(column)) is not None:
        return series
    return series_of([None if absent else cell for cell, absent in zip(column.tolist(), column.isna(), strict=True)])


def _from_arrow(column: Any) -> pl.Series | None:
    """Texts, and whole numbers or flags with gaps, without a Python object for each cell."""
    import pyarrow as pa
    from pandas.api.types import infer_dtype

    if column.dtype.kind not in "biu" and infer_dtype(column) != "string":
        return None
    try:
        return from_polars(pl.Series(pa.array(column, from_pandas=True)))
    except (pa.ArrowException, UnicodeError):
        return None
