"""Python values, frames and files as request bodies, and answers as frames and files.

NumPy, polars and the library's table code are imported only once a frame is given.
"""

import io
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Protocol, TypeAlias
from uuid import uuid4

from plaintree.client.errors import ArgumentError
from plaintree.client.resources import Json, Predictions
from plaintree.interop import NOT_A_TABLE, answer_frame, is_frame, is_model_text, is_records, plain_records, to_json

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
_COLUMN_PREFIXES |= {"windows": "window"}


def is_file(data: object) -> bool:
    return isinstance(data, str | os.PathLike) or (not is_frame(data) and hasattr(data, "read"))


def json_body(value: Json) -> Json:
    """The keywords of an httpx request with this body."""
    return {"content": to_json(value), "headers": {"Content-Type": "application/json"}}


def model_bytes(model: Any) -> bytes:
    if is_model_text(model):
        return str(model).encode()
    if isinstance(model, str | os.PathLike):
        return Path(model).read_bytes()
    return bytes(model if isinstance(model, bytes | bytearray) else model.to_json())


def imported(model: Any, fields: Json) -> Any:
    """Another library's live model is read here, since the service opens no pickle."""
    from plaintree import InputError, import_model

    try:
        return import_model(model, **fields)
    except InputError as error:
        raise ArgumentError(error.detail) from None


def import_query(fields: Json) -> Json:
    """Labels go as JSON, so that each keeps its type."""
    query: Json = {name: value for name, value in json.loads(to_json(fields)).items() if value is not None}
    query |= {name: json.dumps(query[name]) for name in ("positive", "categories") if name in query}
    return query | ({"labels": list(map(json.dumps, query["labels"]))} if "labels" in query else {})


def to_records(data: Any) -> list[Any]:
    if is_frame(data):
        return _read_frame(data).head(len(data)) if len(data) else []
    if not is_records(data):
        raise ArgumentError(f"A {type(data).__name__} is not a table. {NOT_A_TABLE}")
    return plain_records(data)


def _read_frame(frame: Any) -> "Table":
    from plaintree.errors import InputError
    from plaintree.table.frames import from_frame
    from plaintree.table.limits import Limits

    try:
        return from_frame(frame, Limits(columns=sys.maxsize))  # the service applies its own limit
    except InputError as error:
        raise ArgumentError(error.detail) from None


def _to_parquet(frame: Any) -> IO[bytes]:
    """Unlike records, Parquet keeps the order of a categorical's levels and a datetime's zone."""
    import polars as pl

    from plaintree.table.cells import text_series

    # A column of mixed types is held as binary JSON, which means nothing to a Parquet reader.
    table = _read_frame(frame)
    typed = {name: text_series(cells) if cells.dtype == pl.Binary else cells for name, cells in table.columns.items()}
    labels = [{"field_name": name, "pandas_type": "categorical"} for name in table.origin.marks]
    noted = to_json({"columns": labels, "index_columns": []}).decode()
    pl.DataFrame(typed).write_parquet(parquet := io.BytesIO(), metadata={"pandas": noted})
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
    frame = answer_frame(_answer_columns(predictions, with_errors), like)
    if hasattr(frame, "attrs"):
        frame.attrs.update(id=predictions.id, model=predictions.model, policy=predictions.policy)
    return frame


def _answer_columns(answers: Predictions, with_errors: bool) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {}
    for field in dict.fromkeys(field for answer in answers for field in answer):
        if field in ("support", "score", "path", "warnings", "error"):
            continue
        rows = [dict(_cells(field, answer[field])) if field in answer else None for answer in answers]
        absent = 0.0 if field == "contributions" else None  # an answer leaves out the features that add nothing
        for name in dict.fromkeys(name for row in rows for name in row or ()):
            columns[name] = [None if row is None else row.get(name, absent) for row in rows]
    for name in ("prediction", "rule", "reason"):  # In case no row was answered.
        if not any(column.startswith(name) for column in columns):
            columns[name] = [None] * len(answers)
    notices = (answer.get("warnings", ()) for answer in answers)
    columns["warnings"] = [" ".join(notice["message"] for notice in row) or None for row in notices]
    if with_errors:
        columns["error"] = [answer["error"]["message"] if "error" in answer else None for answer in answers]
    return columns


def _cells(field: str, value: Any) -> Iterable[tuple[str, Any]]:
    if field == "reason_codes":
        ranks: list[Json] = [*value, *[{}] * _REASON_CODES][:_REASON_CODES]
        parts = ["code", "message"] if value and "message" in value[0] else ["code"]
        return [(f"reason_{part}_{rank}", reason.get(part)) for part in parts for rank, reason in enumerate(ranks, 1)]
    if field in ("time", "windows") and value is None:
        return []
    if field == "time":
        value = {_COLUMN_PREFIXES.get(key, key): item for key, item in value.items()}
    return _flatten(_COLUMN_PREFIXES.get(field, field), value)


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(f"{name}_{key}", item)
    else:
        yield name, value
