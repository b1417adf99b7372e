"""Reads Parquet files, checking their unpacked size as it goes."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from plaintree.errors import InputError, Notice
from plaintree.table.cells import quoted
from plaintree.table.frames import check_shape, from_polars, in_zone
from plaintree.table.limits import Limits, check_bytes
from plaintree.table.table import Mark, Origin, Table

_EXTENSION = b"ARROW:extension:name"
_BATCH_ROWS = 2048
"""Few, since a text that is stored once may unpack in every row."""


def read_parquet(source: Path | bytes, limits: Limits, piece_bytes: int | None = None) -> Iterator[Table]:
    """The whole table, or pieces of about `piece_bytes`."""
    try:
        stream = pa.BufferReader(source) if isinstance(source, bytes) else source
        # As nanoseconds, Spark's timestamps would wrap around before 1677 and after 2262.
        # With `pre_buffer`, the whole file would stay in memory beside its rows.
        with pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", pre_buffer=False) as file:
            schema, n_rows = _schema(file), file.metadata.num_rows
            check_shape(schema.names, n_rows, limits)
            # Run-length encoding hides the size, so it is estimated from the row count before any row is read.
            check_bytes(n_rows * (row_bytes := sum(map(_least_bytes, schema.types))), limits)
            batch_rows = min(_BATCH_ROWS, 1 + (piece_bytes or limits.file_bytes) // row_bytes)
            size, size_before, batches = 0, 0, []
            for batch in file.iter_batches(batch_rows, use_threads=False):
                batches.append(batch)
                check_bytes(size := size + sum(map(_unpacked_size, batch.columns)), limits)
                if piece_bytes and size - size_before >= piece_bytes:
                    yield _table(schema, batches)
                    size_before, batches = size, []
            if batches:
                yield _table(schema, batches)
    except MemoryError:
        raise
    except pa.ArrowNotImplementedError as error:
        raise InputError(f"The Parquet file uses a feature that is not supported: {str(error)[:200]}.") from None
    except (pa.ArrowException, OSError, UnicodeError):
        raise InputError("The Parquet file is damaged, encrypted or cut short. Write or send it again.") from None


def _schema(file: Any) -> Any:
    """Arrow has no type for Parquet's intervals, and would pass them as bytes."""
    intervals = {column.path for column in file.schema if column.converted_type == "INTERVAL"}
    fields = [f.with_metadata({_EXTENSION: "interval"}) if f.name in intervals else f for f in file.schema_arrow]
    return pa.schema(fields, file.schema_arrow.metadata)


def _least_bytes(kind: Any) -> int:
    """As in a CSV file, no cell takes less than 2."""
    return max(2, kind.bit_width // 8) if pa.types.is_primitive(kind) and not pa.types.is_null(kind) else 2


def _unpacked_size(array: Any) -> int:
    return int((array.dictionary_decode() if pa.types.is_dictionary(array.type) else array).nbytes)


def _table(schema: Any, batches: Sequence[Any]) -> Table:
    columns, notices = {}, []
    for position, field in enumerate(schema):
        chunks = pa.chunked_array([batch.column(position) for batch in batches])
        if (series := _series(field, chunks)) is None:
            kind = (field.metadata or {}).get(_EXTENSION, b"").decode(errors="replace") or str(field.type)
            message = f"{quoted(field.name)} is left out: its type, {quoted(kind)}, cannot be used."
            notices.append(Notice(code="unusable_column", message=message))
        else:
            columns[field.name] = series
    if not columns:
        raise InputError(f"The table has no column that can be used. {notices[0].message}")
    return Table(columns, Origin(marks=_marks(schema), notices=tuple(notices)))


def _series(field: Any, chunks: Any) -> pl.Series | None:
    kind = field.type
    extension = getattr(kind, "extension_name", None) or (field.metadata or {}).get(_EXTENSION)
    if extension and isinstance(kind, pa.BaseExtensionType):
        chunks = pa.chunked_array([chunk.storage for chunk in chunks.chunks], kind.storage_type)
    if extension == "arrow.uuid":
        return pl.Series(chunks).bin.encode("hex").str.replace("(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    if extension and extension != "arrow.json":
        return None
    if pa.types.is_dictionary(kind):
        values = _series(pa.field("", kind.value_type), chunks.cast(kind.value_type))
        if not kind.ordered or values is None or values.dtype != pl.String:
            return values
        return values.cast(pl.Enum(pl.Series(chunks.unify_dictionaries().chunk(0).dictionary).drop_nulls()))
    try:
        if pa.types.is_timestamp(kind) and kind.tz:
            return in_zone(pl.Series(chunks.cast(pa.timestamp(kind.unit))).rechunk(), kind.tz)
        if pa.types.is_decimal(kind) and kind.bit_width > 128:
            chunks = chunks.cast(pa.string())
        return from_polars(pl.Series(chunks).rechunk())
    except InputError:
        raise
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, ValueError, TypeError, OverflowError):
        return None


def _marks(schema: Any) -> dict[str, Mark]:
    """What pandas notes about its columns, as far as that can be read."""
    try:
        noted = json.loads((schema.metadata or {})[b"pandas"])
        marks: dict[str, Mark] = {
            str(column["field_name"]): "ordered" if (column.get("metadata") or {}).get("ordered") else "labels"
            for column in noted["columns"]
            if column["pandas_type"] == "categorical"
        }
        return marks | dict.fromkeys([name for name in noted["index_columns"] if isinstance(name, str)], "index")
    except (LookupError, AttributeError, TypeError, ValueError, RecursionError):
        return {}
