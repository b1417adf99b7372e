"""Place a duration target in time: each row's start, the request's `now` and windows, and answers as moments."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from plaintree.arrays import Flags, Floats
from plaintree.errors import Fault, InputError, Notice
from plaintree.table.cells import CellError, Headers, cells_of, no_such_column, quoted
from plaintree.table.dates import DateReader
from plaintree.table.encode import Encoded, Rows
from plaintree.table.history import NO_CELL, RecordCells
from plaintree.table.reading import adapt_to_file, moment_reader, read_series
from plaintree.table.schema import SECONDS_IN, Between, Column, Schema, zone_of
from plaintree.table.table import Table
from plaintree.table.timestamps import CLOCK_LENGTH, FIRST_MOMENT, LAST_MOMENT, timestamps

_OFFSET = r"(?i)[:m][\d.,: ]*(?:z|utc|gmt|[-+]\d[\d:]*)\s*$"
_has_offset = re.compile(_OFFSET).search
_NO_START = "Times are counted from this field. Send it, as null if it is unknown, or set `absent_as_missing`."
_OFF_CALENDAR = Notice(code="off_calendar", message="A time lies at or beyond the ends of the years 1 to 9999.")
_ASSUMED_UTC = Notice(
    code="assumed_utc",
    message="`now` or a window has an offset, which training's times and this row's lack, so they are taken as UTC.",
)


class TimeWindow(BaseModel):
    """From `start` up to but without `end`. Leave one out for a window that is open on that side."""

    model_config = ConfigDict(extra="forbid")

    name: str | None = Field(default=None, min_length=1, max_length=200, description="By default `start/end`.")
    start: str | None = Field(default=None, max_length=100, examples=["2024-12-02T06:00"])
    end: str | None = Field(default=None, max_length=100, examples=["2024-12-02T14:00"])

    @property
    def key(self) -> str:
        return self.name or f"{self.start or '..'}/{self.end or '..'}"


class Now(NamedTuple):
    moment: float
    ends: Floats
    """Each row's, if it has been reached."""


class Timing(NamedTuple):
    """Where some rows lie in time. Moments are seconds from 1970 in UTC, and NaN if unknown."""

    between: Between
    starts: Floats
    offsets: Flags | None
    """Whether each row's times are written with an offset. None if all are."""
    now: Now | None
    edges: list[float]
    """Each window's start, and then its end."""


class Timeline:
    """Make one for a model and keep it."""

    def __init__(self, schema: Schema) -> None:
        if len(schema.target_columns) != 1 or not (between := schema.target_columns[0].between):
            raise InputError(
                "`times`, `now` and `windows` need a model whose one target is the time between two datetimes. "
                "Fit it with `durations`."
            )
        self.between, start = between, between.start
        self._readers = {column.name: moment_reader(column) for column in (start, between.end)}
        self._request_reader = replace(moment_reader(start), missing_days=())
        self._zone_name = start.time_zone or "UTC"
        self._zone = zone_of(self._zone_name)
        # Times that never had a zone are some clock's, which is only taken for UTC. An offset would be a false claim.
        self._is_zoned = bool(start.zoned) or self._zone_name != "UTC"
        message = f"{quoted(start.name)} is missing, so the answer has no times and takes no account of `now`."
        self._no_start = Notice(code="no_start", message=message)

    def read(
        self, rows: Rows, encoded: Encoded, now: str | None, windows: Sequence[TimeWindow], absent_as_missing: bool
    ) -> Timing:
        """The rows' faults and warnings are added to `encoded`."""
        moment = None if now is None else self._moment(now, "now")
        edges = [edge for index, window in enumerate(windows) for edge in self._edges(window, f"windows.{index}")]
        starts, offsets = self._column(rows, encoded, self.between.start, not absent_as_missing)
        present = None
        if moment is not None:
            ends = self._column(rows, encoded, self.between.end, required=False)[0]
            present = Now(moment, np.where(ends <= moment, ends, np.nan))
        if math.isnan(starts.sum()):
            warn_of(encoded, self._no_start, np.isnan(starts))
        if offsets is not None and (now or windows):
            texts = [now, *(text for window in windows for text in (window.start, window.end))]
            if any(map(_has_offset, filter(None, texts))):
                warn_of(encoded, _ASSUMED_UTC, ~offsets & ~np.isnan(starts))
        return Timing(self.between, starts, offsets, present, edges)

    def moments(self, timing: Timing, durations: Floats, encoded: Encoded) -> Floats:
        """When (rows, any) durations end, to the second. A row is all NaN unless each of its times can be written."""
        moments = np.rint(timing.starts[:, None] + durations * SECONDS_IN[self.between.unit])
        if now := timing.now:  # Rounding must not reach the past.
            np.maximum(moments, now.moment + 1, out=moments, where=np.isnan(now.ends)[:, None])
        if len(moments) and not FIRST_MOMENT <= moments.min() <= moments.max() <= LAST_MOMENT:
            is_off = ~((moments >= FIRST_MOMENT) & (moments <= LAST_MOMENT)).all(axis=1)
            moments[is_off] = np.nan
            warn_of(encoded, _OFF_CALENDAR, is_off & ~np.isnan(timing.starts))
        return moments

    def texts(self, timing: Timing, moments: Floats) -> list[list[str | None]]:
        """A list for each column of `moments`, and then one of each row's zone."""
        (n_rows, width), is_known = moments.shape, moments[:, 0] == moments[:, 0]
        known = is_known.tolist()
        whole = moments if all(known) else np.where(is_known[:, None], moments, 0)
        texts = timestamps(whole.T.ravel().astype(np.int64), self._zone)
        columns: list[list[str | None]] = [[*texts[k * n_rows : (k + 1) * n_rows]] for k in range(width)]
        zones: list[str | None] = [self._zone_name] * n_rows
        if timing.offsets is not None:
            keeps = timing.offsets.tolist()
            zones = [self._zone_name if keep else None for keep in keeps]
            for column in columns:
                column[:] = [
                    text if keep else text and text[:CLOCK_LENGTH] for text, keep in zip(column, keeps, strict=True)
                ]
        columns.append(zones)
        if not all(known):
            columns = [[cell if has else None for cell, has in zip(cells, known, strict=True)] for cells in columns]
        return columns

    def _moment(self, text: str, field: str) -> float:
        try:
            return _read_moment(self._request_reader, text)
        except CellError as error:
            raise InputError.about(field, f"`{field}` cannot be read. {error}.") from None

    def _edges(self, window: TimeWindow, field: str) -> tuple[float, float]:
        if window.start is None and window.end is None:
            raise InputError.about(field, f"`{field}` needs a `start`, an `end` or both.")
        start = -math.inf if window.start is None else self._moment(window.start, f"{field}.start")
        end = math.inf if window.end is None else self._moment(window.end, f"{field}.end")
        if end <= start:
            raise InputError.about(
                field, f"The window {quoted(window.key)} must end after it starts. One over midnight ends a day later."
            )
        return start, end

    def _column(self, rows: Rows, encoded: Encoded, column: Column, required: bool) -> tuple[Floats, Flags | None]:
        """Its moments, and which have an offset if that matters."""
        name, reader, faults = column.name, self._readers[column.name], []
        finds_offsets = not self._is_zoned and column is self.between.start
        if not isinstance(rows, Table):
            cells, moments = RecordCells(rows).cells(name), []
            for row, cell in enumerate(cells):
                try:
                    moments.append(math.nan if cell is NO_CELL else reader.read(cell))
                except CellError as error:
                    moments.append(math.nan)
                    faults.append(Fault(row=row, field=name, message=f"{error}."))
                if cell is NO_CELL and required:
                    faults.append(Fault(row=row, field=name, message=_NO_START))
            values, offsets = np.array(moments, np.float64), _offsets(cells) if finds_offsets else None
        else:
            if (header := Headers(rows.names).find(name)) is None and required:
                detail = f"{no_such_column(name, rows.names)} Times are counted from it, so add it."
                raise InputError(detail, [Fault(field=name, message=_NO_START)])
            series = (
                pl.repeat(None, rows.n_rows, dtype=pl.String, eager=True) if header is None else rows.columns[header]
            )
            reading = read_series(series, reader if header is None else adapt_to_file(reader, column, rows, header))
            values, faults = reading.values, reading.faults(name)
            offsets = _series_offsets(series) if finds_offsets else None
        if faults:  # As a feature, the column may have been refused already.
            known = {fault.row for fault in encoded.faults if fault.field == name}
            encoded.add_faults([fault for fault in faults if fault.row not in known])
        if name not in encoded.columns:
            encoded.columns = frozenset({name, *encoded.columns})
        return values, offsets


@lru_cache(1024)
def _read_moment(reader: DateReader, text: str) -> float:
    """Callers send the same shifts all day."""
    if math.isnan(moment := reader.read(text)):
        raise CellError(f"Expected a time such as 2024-01-31T09:30, not {quoted(text)}")
    return moment


def _offsets(cells: Sequence[object]) -> Flags:
    return np.array([type(cell) is str and bool(_has_offset(cell)) for cell in cells], np.bool_)


def _series_offsets(series: pl.Series) -> Flags:
    if series.dtype == pl.String:
        return series.str.contains(_OFFSET).fill_null(False).to_numpy()
    if series.dtype == pl.Binary:
        return _offsets(cells_of(series))
    return np.full(len(series), bool(getattr(series.dtype, "time_zone", None)))


def warn_of(encoded: Encoded, notice: Notice, applies: Flags) -> None:
    """A row with a fault gets no warning."""
    faulty = encoded.first_faults()
    if rows := [row for row in np.flatnonzero(applies).tolist() if row not in faulty]:
        encoded.notices[notice] = rows
