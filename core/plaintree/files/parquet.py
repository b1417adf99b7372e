"""Reads Parquet files, checking their unpacked size first."""

import io
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from plaintree.errors import InputError
from plaintree.table.limits import Limits, check_bytes, check_width
from plaintree.table.table import Table, from_frame

_WIDTHS: dict[object, int] = dict.fromkeys((pl.Boolean, pl.Int8, pl.UInt8, pl.Int16, pl.UInt16), 2)
_WIDTHS |= dict.fromkeys((pl.Int32, pl.UInt32, pl.Float32, pl.Date, pl.Categorical, pl.Enum), 4)
"""Bytes for a cell, where that is less than 8. As in a CSV file, none takes less than 2."""


def read_parquet(source: Path | bytes, limits: Limits, piece_bytes: int | None = None) -> Iterator[Table]:
    """The whole table, or pieces of about `piece_bytes`."""
    try:
        scan = pl.scan_parquet(io.BytesIO(source) if isinstance(source, bytes) else source, glob=False)
        schema = scan.collect_schema()
        check_width(len(schema), limits)
        n_rows = scan.select(pl.len()).collect().item()
        # Run-length encoding hides the size, so it is estimated from the row count before any row is read.
        size = n_rows * sum(_WIDTHS.get(dtype.base_type(), 8) for dtype in schema.dtypes())
        check_bytes(size, limits)
        variable_width = [
            i for i, dtype in enumerate(schema.dtypes()) if dtype in (pl.String, pl.Binary) or dtype.is_nested()
        ]
        if variable_width:
            size -= 8 * n_rows * len(variable_width)
            for batch in scan.select(pl.nth(variable_width)).collect_batches(chunk_size=20_000):
                size += sum(map(_unpacked_size, batch.get_columns()))
                check_bytes(size, limits)
        step = max(1, n_rows * piece_bytes // size) if piece_bytes and size > piece_bytes else None
        for start in range(0, n_rows, step) if step else [0]:
            yield from_frame(scan.slice(start, step).collect(), limits)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise InputError("The Parquet file is damaged or cut short. Write or send it again.") from None


def _unpacked_size(series: pl.Series) -> int:
    """Counts each repeat of a string, since repeats share memory only until they are processed."""
    if series.dtype.is_nested():
        return int(series.estimated_size())
    return int(series.cast(pl.Binary).bin.size().cast(pl.Int64).sum())
