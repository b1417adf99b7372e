"""A table from a pandas or polars data frame."""

from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from plaintree.errors import InputError
from plaintree.table.cells import cell_text, listed, series_of
from plaintree.table.limits import Limits
from plaintree.table.table import Table, check_width

_DATES = (-719162, 2932896)
"""The days of the years 1 to 9999, from 1970-01-01."""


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
        in_range = series.cast(pl.Date).to_physical().is_between(*_DATES).all()
        return series if in_range else series.to_physical().cast(pl.String) + " (a date out of range)"
    if dtype.is_numeric() or dtype in (pl.String, pl.Boolean, pl.Enum, pl.Time):
        return series
    return series_of(series.to_list())


def _from_pandas(column: Any) -> pl.Series:
    """Goes through NumPy, since polars' own conversion needs pyarrow."""
    dtype = column.dtype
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
