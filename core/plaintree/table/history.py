"""History columns: summaries of an entity's earlier rows, worked out in one way for training and for prediction.

The rows that ask are moved back by `known_after`, and sorted in among the earlier rows by entity and time. Each summary
is then a rolling window that ends just before its row. With a window of 7 days and `known_after` 1:

    day of the card's row   1    3    7 (asks; was 8)   7    8
    amount                  10   20                     40   80
    sum                               30
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import count
from math import nan
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from plaintree.arrays import Flags, Floats, Ints
from plaintree.errors import MAX_FAULTS, Fault, InputError
from plaintree.table.cells import Cell, Headers, distinct_cells, no_such_column, quoted
from plaintree.table.dates import DAY
from plaintree.table.encode import Rows
from plaintree.table.labels import UnseenLabelError, label_key, label_of
from plaintree.table.limits import MAX_CELL_LENGTH
from plaintree.table.numbers import MISSING_MARKS
from plaintree.table.reading import (
    Reader,
    Reading,
    adapt_to_file,
    feature_values,
    moment_reader,
    read_cells,
    read_series,
    reader_of,
)
from plaintree.table.schema import Column, History
from plaintree.table.table import Table

_TICKS = 10**6
"""Times are compared in whole microseconds, so that a window's ends are exact."""
_END_OF_TIME = 2**62
_YEAR_BITS = 45
"""Most requests span less than a year of microseconds, and so share their compiled windows."""
_FIXED_POINT, _LARGEST_TOTAL = 2.0**60, 1e20
"""Sums are of 128-bit integers. A rolling sum of floats would depend on the rows that have left the window."""
_ABSENT = "History needs this field. Send it, as null if it is unknown, or set `absent_as_missing`."
NO_CELL = object()

_Key: TypeAlias = tuple[str, str]
"""A column's role, which is `by`, `time` or `of`, and its name."""
_Inputs: TypeAlias = dict[_Key, Floats]
"""Entities as codes, times in seconds, and values. NaN is missing."""


class Earlier(NamedTuple):
    """Where history comes from."""

    rows: Rows | None = None
    own: bool = False
    """Whether the rows that ask are each other's history too. One that is also in `rows` counts once."""


class Completed(NamedTuple):
    """Rows with their history columns, and the faults in the fields that those are worked out from."""

    rows: Any
    faults: Sequence[Fault] = ()


class HistoryColumns:
    """Adds a model's history columns to rows that lack them. Make one and keep it."""

    def __init__(self, definitions: Mapping[str, History]) -> None:
        self.definitions = definitions
        self._plan = lru_cache(8)(lambda names: _Plan({name: definitions[name] for name in names}))

    def complete(self, rows: Rows, earlier: Earlier, absent_as_missing: bool = False) -> Completed:
        if isinstance(rows, Table):
            return next(self.complete_slices(lambda: [rows], earlier, absent_as_missing))
        if not self.definitions or (earlier.rows is None and not earlier.own):
            return Completed(rows)
        records = RecordCells(rows)
        lacking = {name: found for name in self.definitions if (found := records.lacking(name))}
        if not lacking:
            return Completed(rows)
        values, faults = self._plan(tuple(lacking)).compute([records], earlier, absent_as_missing)
        completed = [row.copy() if isinstance(row, dict) else row for row in rows]
        for name, positions in lacking.items():
            cells = values[name].tolist()
            for row in positions:
                completed[row][name] = None if (cell := cells[row]) != cell else cell
        if earlier.own or not faults[0]:
            return Completed(completed, faults[0])
        # A row needs only the fields of the columns that it lacks.
        needed = {(row, f) for name, found in lacking.items() for f in self.definitions[name].inputs for row in found}
        return Completed(completed, [fault for fault in faults[0] if (fault.row, fault.field) in needed])

    def complete_slices(
        self, slices: Callable[[], Iterable[Table]], earlier: Earlier, absent_as_missing: bool = False
    ) -> Iterator[Completed]:
        """For a table that is read a slice at a time. It is read twice, since any slice may be another's history."""
        lacking: tuple[str, ...] = ()
        if self.definitions and (earlier.rows is not None or earlier.own):
            headers = Headers(next((part.names for part in slices()), self.definitions))
            lacking = tuple(name for name in self.definitions if headers.find(name) is None)
        if not lacking:
            yield from map(Completed, slices())
            return
        (values, faults), start = self._plan(lacking).compute(slices(), earlier, absent_as_missing), 0
        for part, own_faults in zip(slices(), faults, strict=True):
            span = slice(start, start := start + part.n_rows)
            added = {name: pl.Series(values[name][span], nan_to_null=True) for name in lacking}
            yield Completed(part.with_columns(added), own_faults)


class RecordCells:
    """Finds records' fields as the encoder does: by name, or else by a spelling that differs in case or spaces."""

    def __init__(self, rows: Sequence[Any]) -> None:
        self.rows, self.n_rows = rows, len(rows)
        self._headers: dict[tuple[str, ...], Headers] = {}

    def cells(self, name: str) -> list[Cell]:
        """What is no record has an empty cell, and is left for the encoder to refuse."""
        try:
            return [row[name] for row in self.rows]
        except (LookupError, TypeError):
            return [self._cell(row, name) if isinstance(row, dict) else None for row in self.rows]

    def lacking(self, name: str) -> list[int]:
        return [row for row, cell in enumerate(self.cells(name)) if cell is NO_CELL]

    def _cell(self, row: dict[str, Cell], name: str) -> Cell:
        if (keys := tuple(row)) not in self._headers:
            self._headers[keys] = Headers(keys)
        return NO_CELL if (key := self._headers[keys].find(name)) is None else row[key]


class _EntityReader:
    """Numbers entities as they come. 41, 41.0, "41" and "0041" are one, and so are "ab" and " AB"."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = defaultdict(count().__next__)

    def read(self, cell: Cell) -> float:
        is_plain = type(cell) is str and cell.isascii() and cell.isalnum() and len(cell) <= MAX_CELL_LENGTH
        key = cell.lower() if is_plain else str(cell) if type(cell) is int else label_key(label_of(cell))
        return nan if key in MISSING_MARKS else self._codes[key.lstrip("0") if key.isdecimal() else key]

    def read_with_case(self, cell: Cell) -> float:
        label = label_of(cell)
        return (
            self._codes[label] if label != label.lower() and label_key(label) not in MISSING_MARKS else self.read(cell)
        )


class _Field(NamedTuple):
    """An input column, and how it is read. Without a `column` it names an entity."""

    name: str
    column: Column | None = None
    reader: Reader | None = None
    is_strict: bool = False
    """For an entity, whether its case counts. For labels, whether an unknown one is an error."""

    def read(self, rows: Table | RecordCells, entities: _EntityReader) -> tuple[Reading, list[int] | None]:
        """Also returns the records that lack the field, or None if a table does."""
        absent: list[int] | None = []
        read = self.reader.read if self.reader else entities.read_with_case if self.is_strict else entities.read
        if isinstance(rows, RecordCells):
            cells = rows.cells(self.name)
            if absent := [row for row, cell in enumerate(cells) if cell is NO_CELL]:
                cells = [None if cell is NO_CELL else cell for cell in cells]
            reading = read_cells(read, cells, np.arange(len(cells)))
        elif (header := Headers(rows.names).find(self.name)) is None:
            reading, absent = Reading(np.full(rows.n_rows, nan)), None
        elif self.column and self.reader:
            reading = read_series(rows.columns[header], adapt_to_file(self.reader, self.column, rows, header))
        else:
            reading = read_cells(read, *distinct_cells(rows.columns[header]))
        return self._as_numbers(reading), absent

    def _as_numbers(self, reading: Reading) -> Reading:
        if (column := self.column) and column.type == "number" and column.special:
            reading.values = feature_values(column, 0, reading.values)
        if not self.is_strict and any(are_new := [isinstance(error, UnseenLabelError) for error in reading.errors]):
            reading.values[reading.bad_rows[are_new]] = -1  # It differs from the label that is counted.
            errors = [error for error, is_new in zip(reading.errors, are_new, strict=True) if not is_new]
            return Reading(reading.values, reading.bad_rows[~np.array(are_new)], errors)
        return reading


def _time_field(column: Column) -> _Field:
    reader = replace(moment_reader(column), microseconds=True) if column.type == "datetime" else reader_of(column)
    return _Field(column.name, column, reader)


def _fields(history: History) -> tuple[dict[_Key, _Field], dict[_Key, _Field]]:
    """Those that a row needs in order to ask, and the further ones that it needs in order to be history."""
    time, of = history.time, history.of
    asking = {("time", time.name): _time_field(time)}
    if history.by is not None:
        asking["by", history.by] = _Field(history.by, is_strict=history.case_sensitive)
    if of and of.between:
        return asking, {("time", end.name): _time_field(end) for end in of.inputs}
    return asking, {("of", of.name): _Field(of.name, of, reader_of(of), history.of_target)} if of else {}


class _Plan:
    """How to read the inputs of some definitions, and the windows over them."""

    def __init__(self, definitions: Mapping[str, History]) -> None:
        self._asking: dict[_Key, _Field] = {}
        self._values: dict[_Key, _Field] = {}
        alike: dict[tuple[Any, ...], dict[str, History]] = defaultdict(dict)
        for name, history in definitions.items():
            asking, values = _fields(history)
            self._asking |= asking
            self._values |= values
            alike[history.by, history.time.name, history.known_after, _end_of(history)][name] = history
        self._values = {key: field for key, field in self._values.items() if key not in self._asking}
        self._windows = [_Windows(histories) for histories in alike.values()]

    def compute(
        self, parts: Iterable[Table | RecordCells], earlier: Earlier, absent_as_missing: bool
    ) -> tuple[dict[str, Floats], list[list[Fault]]]:
        """Each definition's value for all the parts' rows, and each part's faults."""
        entities, past = _EntityReader(), None
        if earlier.rows is not None and (earlier.rows.n_rows if isinstance(earlier.rows, Table) else earlier.rows):
            past = self._read_earlier(earlier.rows, entities, absent_as_missing)
        fields = self._asking | self._values if earlier.own else self._asking
        # Beside earlier rows that have their outcomes, new ones need not.
        required = () if absent_as_missing else fields if past is None else self._asking
        read = [_read_asking(part, fields, required, entities) for part in parts]
        inputs = {key: np.concatenate([own[key] for own, _ in read]) for key in fields}
        values: dict[str, Floats] = {}
        for windows in self._windows:
            values |= windows.compute(inputs, past, earlier.own)
        return values, [faults for _, faults in read]

    def _read_earlier(self, rows: Rows, entities: _EntityReader, absent_as_missing: bool) -> _Inputs:
        """As in a table to fit, a field that only some records lack is a missing value."""
        source, place = (rows, rows.origin.place) if isinstance(rows, Table) else (RecordCells(rows), str)
        if not isinstance(rows, Table) and not all(isinstance(row, dict) for row in rows):
            raise InputError.about("earlier", "`earlier` must hold records: objects of column names and values.")
        inputs = {}
        for key, field in (self._asking | self._values).items():
            reading, absent = field.read(source, entities)
            if (absent is None or len(absent) == source.n_rows) and not absent_as_missing:
                raise InputError.about("earlier", f"No earlier row has {quoted(field.name)}. {_ABSENT}")
            if reading.errors:
                detail = InputError.in_rows(faults := reading.faults(field.name), place).detail
                faults = [Fault(field=f"earlier.{f.row}.{f.field}", message=f.message) for f in faults[:MAX_FAULTS]]
                raise InputError(f"An earlier row cannot be read. {detail}", faults)
            inputs[key] = reading.values
        return inputs


def _read_asking(
    rows: Table | RecordCells, fields: Mapping[_Key, _Field], required: Iterable[_Key], entities: _EntityReader
) -> tuple[_Inputs, list[Fault]]:
    inputs, faults = {}, []
    for key, field in fields.items():
        reading, absent = field.read(rows, entities)
        inputs[key] = reading.values
        faults += reading.faults(field.name)
        if key in required and absent is None and isinstance(rows, Table):
            detail = f"{no_such_column(field.name, rows.names)} History needs it: add it, or set `absent_as_missing`."
            raise InputError(detail, [Fault(field=field.name, message=_ABSENT)])
        if key in required and absent:
            faults += [Fault(row=row, field=field.name, message=_ABSENT) for row in absent]
    return inputs, faults


def _end_of(history: History) -> str | None:
    return history.of.between.end.name if history.of and history.of.between else None


def _ticks(seconds: Floats) -> Ints:
    return np.rint(seconds * _TICKS).astype(np.int64)


class _Events(NamedTuple):
    """Rows as the windows see them."""

    entities: Floats
    times: Ints
    positions: Ints
    """The time at which a row stands among the others: earlier for one that asks, and later for a long duration."""
    values: Floats
    """(rows, definitions)"""

    def take(self, rows: Ints | Flags) -> "_Events":
        return _Events(self.entities[rows], self.times[rows], self.positions[rows], self.values[rows])


class _Windows:
    """The definitions that order their rows alike: by the same entity and time, and with the same `known_after`."""

    def __init__(self, definitions: Mapping[str, History]) -> None:
        self._definitions, self._first = definitions, next(iter(definitions.values()))
        self._delay = round(self._first.known_after * DAY * _TICKS)
        self._equals = {
            name: reader_of(history.of).read(history.equals)
            for name, history in definitions.items()
            if history.of and history.equals is not None
        }
        self._columns = list(map(str, range(len(definitions))))
        self._summaries = lru_cache(16)(partial(_summaries, tuple(definitions.values())))

    def compute(self, asking: _Inputs, past: _Inputs | None, own: bool) -> dict[str, Floats]:
        rows, entities, times = self._placed(asking)
        parts = [_Events(entities, times, times - self._delay, np.full((len(rows), len(self._columns)), nan))]
        parts += [self._events(inputs, entities) for inputs in (past, asking if own else None) if inputs is not None]
        if len(parts) == 3:
            given, table = (pl.DataFrame({"by": part.entities, "time": part.times}) for part in parts[1:])
            parts[2] = parts[2].take(table.with_row_index().join(given, ["by", "time"], "anti")["index"].to_numpy())
        events = _Events(*map(np.concatenate, zip(*parts, strict=True)))
        order = np.lexsort((events.positions, events.entities))  # Stable, so a row that asks is first at its instant.
        events = events.take(order)
        axis, lanes, longest = _one_after_another(events.entities, events.positions)
        frame = pl.DataFrame(events.values, self._columns, orient="row", nan_to_null=True)
        frame.hstack([pl.Series("time", axis), pl.Series("lane", lanes)], in_place=True)
        results = frame.select(self._summaries(longest, bool(lanes.any()))).to_numpy()
        asks = np.flatnonzero(order < len(rows))
        summaries = np.full((len(self._columns), len(asking["time", self._first.time.name])), nan)
        summaries[:, rows[order[asks]]] = results[asks].T
        for summary, history in zip(summaries, self._definitions.values(), strict=True):
            if history.take == "days_since":
                summary[rows] = (times - summary[rows]) / (DAY * _TICKS)
        return dict(zip(self._definitions, summaries, strict=True))

    def _placed(self, inputs: _Inputs, wanted: Flags | bool = True) -> tuple[Ints, Floats, Ints]:
        """The rows that have an entity and a time, and those."""
        by, seconds = self._first.by, inputs["time", self._first.time.name]
        if (time := self._first.time).type == "number":
            if (np.abs(seconds) >= History.MAX_DAYS).any():
                message = f"{quoted(time.name)} counts days, so its numbers must be under {History.MAX_DAYS:,}."
                raise InputError.about(time.name, message)
            seconds = seconds * DAY
        entities = np.zeros(len(seconds)) if by is None else inputs["by", by]
        (rows,) = np.nonzero(wanted & ~np.isnan(entities + seconds))
        return rows, entities[rows], _ticks(seconds[rows])

    def _events(self, inputs: _Inputs, asking: Floats) -> _Events:
        """The rows that can be history for these entities."""
        by, end = self._first.by, _end_of(self._first)
        wanted = True if by is None else np.isin(inputs["by", by], asking)
        rows, entities, times = self._placed(inputs, wanted if end is None else wanted & ~np.isnan(inputs["time", end]))
        # Nobody knows a duration before its end, whatever `known_after` says.
        positions = times if end is None else np.maximum(times, _ticks(inputs["time", end][rows]) - self._delay)
        values = np.array([self._values(name, inputs, rows, times) for name in self._definitions])
        return _Events(entities, times, positions, values.T)

    def _values(self, name: str, inputs: _Inputs, rows: Ints, times: Ints) -> Floats:
        history = self._definitions[name]
        if (of := history.of) is None:
            values = np.ones(len(rows))
        elif of.between:
            values = of.between.elapsed(*(np.floor(inputs["time", end.name][rows]) for end in of.inputs))
        else:
            values = inputs["of", of.name][rows]
        if name in self._equals:
            is_skipped = np.isnan(values) | (history.take in ("count", "days_since"))
            values = np.where(values == self._equals[name], 1.0, np.where(is_skipped, nan, 0.0))
        if of and history.take in ("sum", "mean") and np.abs(values).sum(where=~np.isnan(values)) > _LARGEST_TOTAL:
            raise InputError.about(of.name, f"{quoted(of.name)} adds up to over {_LARGEST_TOTAL:g}. Use a larger unit.")
        return np.where(np.isnan(values), nan, times) if history.take == "days_since" else values


def _one_after_another(entities: Floats, times: Ints) -> tuple[Ints, Ints, int]:
    """Lay sorted entities on one axis of time, further apart than any window, which is faster than grouping by them.

    Returns the axis; each row's lane, since 64 bits hold only so many entities; and the longest window that matters.
    """
    times = times - times.min(initial=_END_OF_TIME)
    longest = 1 << max(int(times.max(initial=0)).bit_length(), _YEAR_BITS)
    ranks = np.cumsum(np.diff(entities, prepend=entities[:1]) > 0)
    lanes, places = np.divmod(ranks, _END_OF_TIME // (2 * longest))
    return places * (2 * longest) + times, lanes, longest


def _summaries(histories: Sequence[History], longest: int, has_lanes: bool) -> list[pl.Expr]:
    return [
        _summary(history, pl.col(str(at)), longest, has_lanes).alias(str(at)) for at, history in enumerate(histories)
    ]


def _summary(history: History, value: pl.Expr, longest: int, has_lanes: bool) -> pl.Expr:
    """For `days_since` the values are times, and the summary is the latest."""
    span = longest if history.window is None else min(max(1, round(history.window * DAY * _TICKS)), longest)

    def rolling(function: Callable[..., pl.Expr], ticks: int = span, closed: str = "left") -> pl.Expr:
        windows = function("time", f"{ticks}i", closed=closed)
        return windows.over("lane") if has_lanes else windows

    def total(whole_numbers: pl.Expr) -> pl.Expr:
        return rolling(whole_numbers.rolling_sum_by).fill_null(0).cast(pl.Float64)

    n_values = total(value.is_not_null().cast(pl.Int64))
    amount = total((value.fill_null(0) * _FIXED_POINT).round().cast(pl.Int128)) / _FIXED_POINT
    match history.take:
        case "count":
            return n_values
        case "sum":
            return amount.round_sig_figs(15)  # 0.1 and 0.2 make 0.3, as they do by hand.
        case "mean":
            return (amount / n_values).round_sig_figs(15)
        case "max" | "days_since":
            return rolling(value.rolling_max_by)
        case "last":
            # Of several values at the last instant the greatest counts, so that the rows' order does not.
            of_instant = pl.when(value.is_not_null()).then(rolling(value.rolling_max_by, 1, "right"))
            return pl.when(n_values > 0).then(of_instant.forward_fill())
