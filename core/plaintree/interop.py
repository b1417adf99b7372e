"""Convert between users' Python objects (frames, records, NumPy values) and plain ones, for the library and the client.

NumPy, pandas and polars are not imported until a frame is wanted, so that the client starts quickly.
"""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

NOT_A_TABLE = 'Give the path of a file, a pandas or polars frame, or records such as [{"amount": 2500}].'
_TEXTS = ("reason", "decision", "override", "outlook", "time_zone", "warnings", "error")


def is_frame(data: object) -> bool:
    libraries = (sys.modules.get(name) for name in ("pandas", "polars"))
    return any(isinstance(data, getattr(library, "DataFrame", ())) for library in libraries)


def is_model_text(source: object) -> bool:
    """Whether it is a model's text or JSON, and so no path."""
    return isinstance(source, str) and ("\n" in source or source.startswith('{"'))


def json_or_text(text: str) -> Any:
    """A value of a query or a command line: `1` and `true` are JSON's, and `yes` is text, as `"1"` is."""
    try:
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return text


def is_records(data: object) -> bool:
    """Any iterable of rows. A mapping is refused, since it could be one record or a table by columns."""
    return isinstance(data, Iterable) and not (isinstance(data, str | bytes | Mapping) or hasattr(data, "shape"))


def plain_records(rows: Iterable[Any]) -> list[Any]:
    """Records in JSON's own types. A row may also be a named tuple, a database row or a row of a pandas frame."""
    records = []
    for row in rows:
        if hasattr(row, "_asdict"):
            row = row._asdict()
        if hasattr(row, "keys"):  # Anything else is left for the reader to refuse.
            row = {str(name): cell if _is_plain(cell) else _plain_cell(cell) for name, cell in dict(row).items()}
        records.append(row)
    return records


def _is_plain(cell: Any) -> bool:
    return math.isfinite(cell) if type(cell) is float else cell is None or type(cell) in (str, int, bool)


def _plain_cell(cell: Any) -> Any:
    """A duration counts seconds, as it does in a frame."""
    if type(cell).__name__ == "timedelta64":
        cell = cell.astype("m8[us]").item()
    return cell.total_seconds() if isinstance(cell, timedelta) else _plain(cell)


def to_json(value: Any) -> bytes:
    """JSON, which has no NaN: a missing value of any library becomes null."""
    try:
        return json.dumps(value, allow_nan=False, default=_plain, separators=(",", ":")).encode()
    except (ValueError, TypeError):  # a NaN, or a key of another type; few requests need this slower walk
        return json.dumps(_plain(value), separators=(",", ":")).encode()


def _plain(value: Any) -> Any:
    """A value in JSON's own types."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, Decimal) and value.is_finite() and value == value.to_integral_value():
        return int(value)
    if isinstance(value, float | Decimal):
        # As text, infinity reaches the service, which names its row. As null it would pass for a missing value.
        return None if math.isnan(value) else float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | range):
        return [_plain(item) for item in value]
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        raise TypeError("Give a number in place of a timedelta: days for `gap`, and else the target's unit.")
    if isinstance(value, Enum):
        return _plain(value.value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_unset=True)
    if hasattr(value, "to_list"):  # a series or an index
        return _plain(value.to_list())
    if hasattr(value, "tolist"):  # NumPy, which gives times in nanoseconds as integers, and keeps a long double
        kind = getattr(getattr(value, "dtype", None), "kind", None)
        exact_type = {"M": "M8[us]", "m": "m8[us]", "f": "f8"}.get(kind or "")
        if kind == "f" and value.dtype.itemsize < 8:  # A narrow float is the number that it prints as.
            value = value.astype(str)
        return _plain((value.astype(exact_type) if exact_type else value).tolist())
    return value if isinstance(value, str | int) else str(value)


def answer_frame(columns: dict[str, Any], like: Any) -> Any:
    """Columns of answers as a pandas frame with the index of `like`, if that is one, and else as a polars frame.

    Each is a list or a polars series.
    """
    zone = next(filter(None, columns.get("time_zone", ())), None)
    if hasattr(like, "iloc"):
        import pandas as pd

        arrays = {name: _pandas_array(name, cells, zone) for name, cells in columns.items()}
        return pd.DataFrame(arrays, index=like.index, copy=False)
    import polars as pl

    return pl.DataFrame([_polars_series(name, cells, zone) for name, cells in columns.items()])


def _is_time(name: str) -> bool:
    return name.startswith("time_") and name != "time_zone"


def _pandas_array(name: str, cells: Any, zone: str | None) -> Any:
    """A column that holds only None would have no type, so texts and rules are given theirs."""
    import numpy as np
    import pandas as pd

    is_list = isinstance(cells, list)
    if _is_time(name):
        return pd.to_datetime(cells, format="ISO8601", utc=True).as_unit("us").tz_convert(zone).array
    if name == "rule" or name.startswith(_TEXTS):
        dtype = pd.Int64Dtype() if name == "rule" else pd.StringDtype()
        if is_list:
            return pd.array(cells, dtype)
        return dtype.__from_arrow__(cells.cast(int if name == "rule" else str).to_arrow())
    if name.startswith("prediction") and None in cells:  # A gap would turn whole-number labels into floats.
        return pd.array(cells if is_list else cells.to_list())
    if not is_list:
        return cells.to_pandas().array
    return np.array(cells) if set(map(type, cells)) in ({float}, {bool}) else cells


def _polars_series(name: str, cells: Any, zone: str | None) -> Any:
    import polars as pl

    dtype = pl.Int64 if name == "rule" else pl.String if name.startswith(_TEXTS) or _is_time(name) else None
    series = pl.Series(name, cells, dtype, strict=False)
    return _as_datetimes(series, zone) if _is_time(name) else series


def _as_datetimes(texts: Any, zone: str | None) -> Any:
    """Beside times with an offset, one without is in UTC. So are all if the zone is an offset, as polars has none."""
    if zone is None:
        return texts.str.to_datetime("%Y-%m-%dT%H:%M:%S", time_unit="us")
    moments = (texts + "+00:00").str.head(25).str.to_datetime("%Y-%m-%dT%H:%M:%S%:z", time_unit="us")
    return moments if zone[0] in "+-" else moments.dt.convert_time_zone(zone)
