"""Python values, frames and files as request bodies, and answers as frames and files.

NumPy, polars and the library's table code are imported only once a frame is given.
"""

import io
import json
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Protocol, TypeAlias
from uuid import uuid4

from plaintree.client.errors import ArgumentError
from plaintree.client.resources import Json, Predictions

if TYPE_CHECKING:
    from plaintree.table.table import Table


class Frame(Protocol):
    """A pandas or polars data frame."""

    @property
    def columns(self) -> Any: ...


Records: TypeAlias = Iterable[Mapping[str, Any]]
File: TypeAlias = str | os.PathLike[str] | IO[bytes]

_REASON_CODES = 4
_COLUMN_PREFIXES = {"probabilities": "probability", "quantiles": "quantile", "contributions": "contribution"}


def is_frame(data: object) -> bool:
    libraries = (sys.modules.get(name) for name in ("pandas", "polars"))
    return any(isinstance(data, getattr(library, "DataFrame", ())) for library in libraries)


def is_file(data: object) -> bool:
    return isinstance(data, str | os.PathLike) or (not is_frame(data) and hasattr(data, "read"))


def to_json(value: Json) -> bytes:
    """JSON, which has no NaN: a missing value of any library becomes null."""
    try:
        return json.dumps(value, allow_nan=False, default=_plain, separators=(",", ":")).encode()
    except (ValueError, TypeError):  # a NaN, or a key of another type; few requests need this slower walk
        return json.dumps(_plain(value), separators=(",", ":")).encode()


def json_body(value: Json) -> Json:
    """The keywords of an httpx request with this body."""
    return {"content": to_json(value), "headers": {"Content-Type": "application/json"}}


def _plain(value: Any) -> Any:
    """A value in JSON's own types, spelled as the library reads a cell of its type."""
    if value is None or type(value) in (str, int, bool):
        return value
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
        return value.total_seconds()
    if isinstance(value, Enum):
        return _plain(value.value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_unset=True)
    if hasattr(value, "to_list"):  # a series or an index
        return _plain(value.to_list())
    if hasattr(value, "tolist"):  # NumPy, which gives times in nanoseconds as integers, and keeps a long double
        kind = getattr(getattr(value, "dtype", None), "kind", None)
        exact_type = {"M": "M8[us]", "m": "m8[us]", "f": "f8"}.get(kind or "")
        return _plain((value.astype(exact_type) if exact_type else value).tolist())
    return value if isinstance(value, str | int) else str(value)


def to_records(data: Any) -> list[Any]:
    """A record may also be a named tuple, a database row or a row of a pandas frame."""
    if is_frame(data):
        return _read_frame(data).head(len(data)) if len(data) else []
    if isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        example = '[{"amount": 2500}]'
        raise ArgumentError(f"A {type(data).__name__} is not a table. Give a frame, or records such as {example}.")
    return [
        row._asdict() if hasattr(row, "_asdict") else row.to_dict() if hasattr(row, "to_dict") else row for row in data
    ]


def _read_frame(frame: Any) -> "Table":
    from plaintree.table.limits import Limits
    from plaintree.table.table import from_frame

    return from_frame(frame, Limits(columns=sys.maxsize))  # the service applies its own limit


def _to_parquet(frame: Any) -> IO[bytes]:
    """Unlike records, Parquet keeps the order of a categorical's levels and a datetime's zone."""
    import polars as pl

    from plaintree.table.cells import text_series

    # A column of mixed types is held as binary JSON, which means nothing to a Parquet reader.
    columns = _read_frame(frame).columns.items()
    typed = {name: text_series(cells) if cells.dtype == pl.Binary else cells for name, cells in columns}
    pl.DataFrame(typed).write_parquet(parquet := io.BytesIO())
    return parquet


@contextmanager
def file_upload(source: Any) -> Iterator[Json]:
    """The `files` of an httpx request, for a file or a frame. A file is sent from disk, piece by piece."""
    with ExitStack() as stack:
        if is_frame(source):
            name, file = "frame.parquet", _to_parquet(source)
        else:
            file = stack.enter_context(Path(source).open("rb")) if isinstance(source, str | os.PathLike) else source
            if isinstance(file, io.TextIOBase):
                raise ArgumentError('The file is open as text. Open it with "rb", or give its path.')
            name = os.fsencode(Path(str(getattr(file, "name", "table"))).name).decode(errors="replace")
            # A request states its length and may be sent again. A pipe allows neither, and httpx would take the
            # length of a gzip file, say, from the packed bytes on disk.
            if not (isinstance(file, io.BufferedReader | io.BytesIO) and file.seekable()):
                shutil.copyfileobj(file, copy := stack.enter_context(tempfile.TemporaryFile()))
                copy.flush()
                file = copy
        yield {"file": (name, file)}


@contextmanager
def replace_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of `path` only once it is complete."""
    if path.exists() and not path.is_file():  # a pipe or a device has no contents to protect
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    partial = path.with_name(f".plaintree-{uuid4().hex}")
    try:
        partial.touch()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path.parent)) from None
    try:
        with partial.open("wb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def to_frame(predictions: Predictions, like: Any, with_errors: bool) -> Any:
    """A frame of the same library as `like`, with the columns that `FittedModel.predict` gives."""
    columns = _answer_columns(predictions, with_errors)
    # A column that holds only None would have no type.
    integers = ["rule"] if "rule" in columns else []
    texts = [name for name in columns if name.startswith(("reason", "decision", "warnings", "error"))]
    if hasattr(like, "iloc"):
        import pandas as pd

        frame = pd.DataFrame(columns, index=like.index)
        frame = frame.astype(dict.fromkeys(integers, "Int64") | dict.fromkeys(texts, "string"))
        frame.attrs.update(id=predictions.id, model=predictions.model, policy=predictions.policy)
        return frame
    import polars as pl

    types = dict.fromkeys(integers, pl.Int64) | dict.fromkeys(texts, pl.String)
    return pl.DataFrame(columns, schema_overrides=types, strict=False)


def _answer_columns(answers: Predictions, with_errors: bool) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for field in dict.fromkeys(field for answer in answers for field in answer):
        if field in ("support", "score", "path", "warnings", "error"):
            continue
        rows = [dict(_cells(field, answer[field])) if field in answer else None for answer in answers]
        absent = 0.0 if field == "contributions" else None  # an answer leaves out the features that add nothing
        for name in dict.fromkeys(name for row in rows for name in row or ()):
            columns[name] = [None if row is None else row.get(name, absent) for row in rows]
    notices = (answer.get("warnings", ()) for answer in answers)
    columns["warnings"] = [" ".join(notice["message"] for notice in row) or None for row in notices]
    if with_errors:
        columns["error"] = [answer["error"]["message"] if "error" in answer else None for answer in answers]
    return columns


def _cells(field: str, value: Any) -> Iterable[tuple[str, Any]]:
    if field == "reason_codes":
        codes = dict(enumerate(reason["code"] for reason in value))
        return [(f"reason_code_{rank + 1}", codes.get(rank)) for rank in range(_REASON_CODES)]
    return _flatten(_COLUMN_PREFIXES.get(field, field), value)


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(f"{name}_{key}", item)
    else:
        yield name, value
