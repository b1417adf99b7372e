"""Place a duration target in time: each row's start, the request's `now` and windows, and answers as moments."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from plaintree.arrays import Floats, Ints, for_kernel
from plaintree.compiled import kernel
from plaintree.errors import Fault, InputError, Notice
from plaintree.table.cells import CellError, Headers, cells_of, no_such_column, quoted
from plaintree.table.encode import Encoded, Rows
from plaintree.table.history import NO_CELL, RecordCells
from plaintree.table.reading import adapt_to_file, moment_reader, read_series
from plaintree.table.schema import SECONDS_IN, Between, Column, Schema, zone_of
from plaintree.table.table import Table
from plaintree.table.timestamps import CLOCK_LENGTH, FIRST_MOMENT, LAST_MOMENT, timestamps

LONGEST_TIME = 100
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
    start: str | None = Field(default=None, max_length=LONGEST_TIME, examples=["2024-12-02T06:00"])
    end: str | None = Field(default=None, max_length=LONGEST_TIME, examples=["2024-12-02T14:00"])

    @property
    def key(self) -> str:
        return self.name or f"{self.start or '..'}/{self.end or '..'}"


class Now(NamedTuple):
    moments: Floats
    """Each row's."""
    ends: Floats
    """Each row's, if it has been reached."""


class Timing(NamedTuple):
    """Where some rows lie in time. Moments are seconds from 1970 in UTC, and NaN if unknown."""

    between: Between
    starts: Floats
    offsets: list[bool] | None
    """Whether each row's times are written with an offset. None if all are."""
    now: Now | None
    edges: Floats
    """Each window's start, and then its end."""


class Timeline:
    """Make one for a model and keep it."""

    def __init__(self, schema: Schema) -> None:
        if not (between := schema.target_duration):
            raise InputError(
                "`times`, `now` and `windows` need a model whose one target is the time between two datetimes. "
                "Fit it with `durations`."
            )
        self.between, start = between, between.start
        self._readers = {column.name: moment_reader(column) for column in (start, between.end)}
        self._request_reader = replace(moment_reader(start), missing_days=())
        self._edges = lru_cache(16)(self._read_edges)  # Callers send the same shifts all day.
        self._now = lru_cache(16)(partial(self._moment, field="now"))
        self._zone_name = start.time_zone or "UTC"
        self._zone = zone_of(self._zone_name)
        # Times that never had a zone are some clock's, which is only taken for UTC. An offset would be a false claim.
        self._is_zoned = bool(start.zoned) or self._zone_name != "UTC"
        message = f"{quoted(start.name)} is missing, so the answer has no times and takes no account of `now`."
        self._no_start = Notice(code="no_start", message=message)

    def read(
        self,
        rows: Rows,
        encoded: Encoded,
        now: str | Sequence[str] | None,
        windows: Sequence[TimeWindow],
        absent_as_missing: bool,
    ) -> Timing:
        """`now` is that of all the rows, or each row's own. Their faults and warnings are added to `encoded`."""
        nows = [now] if isinstance(now, str) else now or ()
        moments = [self._now(text) for text in nows]
        edges, has_offset = self._edges(*[(window.start, window.end) for window in windows])
        starts, offsets = self._column(rows, encoded, self.between.start, not absent_as_missing)
        present = None
        if now is not None:
            ends = self._column(rows, encoded, self.between.end, required=False)[0]
            own = np.full(len(ends), moments, np.float64)
            present = Now(own, np.where(ends <= own, ends, np.nan))
        if offsets is not None and any(zoned := [True] if has_offset else _offsets(nows)):
            warn_of(
                encoded,
                _ASSUMED_UTC,
                np.flatnonzero(np.array(zoned) & ~np.array(offsets, np.bool_) & ~np.isnan(starts)),
            )
        return Timing(self.between, starts, offsets, present, edges)

    def times(self, timing: Timing, predictions: Floats, quantiles: Floats, encoded: Encoded) -> "Times":
        """When durations end that have these predictions and quantiles, of which there may be none."""
        now, ends = timing.now or (timing.starts, timing.starts)  # Without `now`, no known start lacks an end.
        moments, lacking = _moments(timing.starts, predictions, quantiles, SECONDS_IN[self.between.unit], now, ends)
        if len(lacking):
            no_start = np.isnan(timing.starts[lacking])
            warn_of(encoded, self._no_start, lacking[no_start])
            warn_of(encoded, _OFF_CALENDAR, lacking[~no_start])
        return Times(self, timing, moments, lacking)

    def texts(self, times: "Times") -> list[list[str | None]]:
        """A list for each kind of moment, and then one of each row's zone."""
        (width, n_rows), offsets = times.moments.shape, times.timing.offsets
        zone = self._zone if offsets is None or any(offsets) else None
        texts: list[Any] = timestamps(times.moments.ravel(), zone)
        columns = [texts[k * n_rows : (k + 1) * n_rows] for k in range(width)]
        columns.append([zone and self._zone_name] * n_rows)
        if zone and offsets:
            for row in (row for row, has_offset in enumerate(offsets) if not has_offset):
                for column in columns:
                    column[row] = None if column is columns[-1] else column[row][:CLOCK_LENGTH]
        for row in times.lacking.tolist():
            for column in columns:
                column[row] = None
        return columns

    def _moment(self, text: str, field: str) -> float:
        try:
            if math.isnan(moment := self._request_reader.read(text)):
                raise CellError(f"Expected a time such as 2024-01-31T09:30, not {quoted(text)}")
        except CellError as error:
            raise InputError.about(field, f"`{field}` cannot be read. {error}.") from None
        return moment

    def _read_edges(self, *windows: tuple[str | None, str | None]) -> tuple[Floats, bool]:
        """Each window's start and end, and whether any has an offset."""
        edges: list[float] = []
        for index, (first, last) in enumerate(windows):
            field = f"windows.{index}"
            if first is None and last is None:
                raise InputError.about(field, f"`{field}` needs a `start`, an `end` or both.")
            edges.append(-math.inf if first is None else self._moment(first, f"{field}.start"))
            edges.append(math.inf if last is None else self._moment(last, f"{field}.end"))
            if edges[-1] <= edges[-2]:
                span = f"{quoted(first)} to {quoted(last)}"
                raise InputError.about(field, f"`{field}` must end after it starts, which {span} does not.")
        return np.array(edges), any(_has_offset(text) for window in windows for text in window if text)

    def _column(self, rows: Rows, encoded: Encoded, column: Column, required: bool) -> tuple[Floats, list[bool] | None]:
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
            values, faults = for_kernel(reading.values), reading.faults(name)
            offsets = _series_offsets(series) if finds_offsets else None
        if faults:  # As a feature, the column may have been refused already.
            known = {fault.row for fault in encoded.faults if fault.field == name}
            encoded.add_faults([fault for fault in faults if fault.row not in known])
        if name not in encoded.columns:
            encoded.columns = frozenset({name, *encoded.columns})
        return values, offsets


class Times(NamedTuple):
    timeline: Timeline
    timing: Timing
    moments: Ints
    """(kinds, rows): of the prediction, and then of the forecast's quantiles."""
    lacking: Ints
    """The rows that have none, since their start is missing or a time cannot be written."""


@kernel
def _moments(
    starts: Floats, predictions: Floats, quantiles: Floats, unit: int, now: Floats, ends: Floats
) -> tuple[Ints, Ints]:
    moments = np.zeros((1 + quantiles.shape[1], len(starts)), np.int64)
    lacking, count = np.empty(len(starts), np.int64), 0
    for row, start in enumerate(starts):
        for k in range(len(moments)):
            moment = np.rint(start + unit * (quantiles[row, k - 1] if k else predictions[row]))
            if moment <= now[row] and np.isnan(ends[row]):  # Rounding must not reach the past.
                moment = now[row] + 1
            if not FIRST_MOMENT <= moment <= LAST_MOMENT:
                lacking[count], count = row, count + 1
                break
            moments[k, row] = moment
    return moments, lacking[:count]


def _offsets(cells: Sequence[object]) -> list[bool]:
    return [type(cell) is str and bool(_has_offset(cell)) for cell in cells]


def _series_offsets(series: pl.Series) -> list[bool]:
    if series.dtype == pl.String:
        return series.str.contains(_OFFSET).fill_null(False).to_list()
    if series.dtype == pl.Binary:
        return _offsets(cells_of(series))
    return [bool(getattr(series.dtype, "time_zone", None))] * len(series)


def warn_of(encoded: Encoded, notice: Notice, rows: Ints) -> None:
    """A row with a fault gets no warning."""
    if len(rows) and (sound := sorted(set(rows.tolist()).difference(encoded.first_faults()))):
        encoded.notices[notice] = sound
