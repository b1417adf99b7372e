"""Encode rows to predict as a feature matrix, exactly as the training table was."""

from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence, Set
from dataclasses import dataclass
from math import isfinite, nan
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plaintree.arrays import Floats
from plaintree.errors import Fault, InputError, Notice
from plaintree.table.cells import Cell, CellError, CellWarning, Headers, counted, no_such_column, quoted
from plaintree.table.labels import UnseenLabelError
from plaintree.table.reading import (
    Reader,
    adapt_to_file,
    feature_function,
    feature_values,
    moment_reader,
    read_series,
    reader_of,
)
from plaintree.table.schema import Between, Column, Schema, cell_feature
from plaintree.table.table import NOT_A_RECORD, Table

Rows: TypeAlias = Sequence[dict[str, Any]] | Table
_Functions: TypeAlias = list[tuple[int, Callable[[float], float] | None]]

_UNSEEN = "unseen_label"
_ABSENT = "The model uses this field. Send it, as null if it is unknown, or set `absent_as_missing`."
_NO_HISTORY = (
    "The model uses this summary of earlier rows. Send those in `earlier`, as [] if there are none, or send the value."
)


@dataclass(slots=True)
class Encoded:
    x: Floats
    """(rows, all features), row-major and writable. Features that the model does not use are NaN."""
    notices: dict[Notice, list[int]]
    """Each warning with its rows, in order."""
    unseen: dict[int, set[int]]
    """For a row, the features that are NaN because their label was not seen in training."""
    faults: list[Fault]
    """In row order. A cell at fault is NaN."""
    columns: Set[str]
    """The names of those that were read."""

    def add_faults(self, faults: Sequence[Fault]) -> None:
        self.faults = sorted(dict.fromkeys([*self.faults, *faults]), key=lambda fault: fault.row or 0)

    def faults_from(self, first_row: int) -> list[Fault]:
        """For a slice that starts at this row of its table."""
        return [Fault(row=first_row + (f.row or 0), field=f.field, message=f.message) for f in self.faults]

    def first_faults(self) -> dict[int, Fault]:
        """For each row that has a fault."""
        return {fault.row or 0: fault for fault in reversed(self.faults)}


class RowWarnings:
    """Says the warnings of many rows once each, with their number. The first unseen label speaks for all."""

    def __init__(self, *batches: Encoded) -> None:
        self._counts: Counter[Notice] = Counter()
        for encoded in batches:
            self.add(encoded)

    def add(self, encoded: Encoded) -> None:
        if encoded.unseen:
            self._counts[next(n for n in (*self._counts, *encoded.notices) if n.code == _UNSEEN)] += len(encoded.unseen)
        self._counts.update({notice: len(rows) for notice, rows in encoded.notices.items() if notice.code != _UNSEEN})

    def __iter__(self) -> Iterator[Notice]:
        for notice, count in self._counts.items():
            yield Notice(
                code=notice.code, message=f"{notice.message} Warnings of this kind concern {counted(count, 'row')}."
            )


class _Input(NamedTuple):
    column: Column
    reader: Reader
    features: list[tuple[int, int]]
    """Each one's place in a row, and its position among the column's features."""


class _ColumnEncoder:
    """Reads some columns into their places in rows of `width` numbers."""

    def __init__(self, inputs: Sequence[_Input], width: int, names: set[str], columns: Set[str]) -> None:
        self._inputs, self._width, self._names = {entry.column.name: entry for entry in inputs}, width, names
        self._columns, self._blank_row = columns, array("d", [nan] * width)
        # Flat tuples, since `records` unpacks one for every cell.
        self._numbers: list[tuple[str, int]] = []
        self._others: list[tuple[str, Callable[[Cell], float], _Functions]] = []
        self._functions: dict[str, _Functions] = {}
        for name, (column, reader, features) in self._inputs.items():
            self._functions[name] = [(index, feature_function(column, position)) for index, position in features]
            if column.type == "number" and not column.special:
                self._numbers.append((name, features[0][0]))
            else:
                self._others.append((name, reader.read, self._functions[name]))

    def records(self, rows: Sequence[dict[str, Any]], absent_as_missing: bool = False) -> Encoded:
        out: Any = memoryview(self._blank_row * len(rows))  # Much quicker than NumPy at taking single numbers.
        encoded = Encoded(np.ndarray((len(rows), self._width), buffer=out), {}, {}, [], self._columns)
        spellings: dict[tuple[str, ...], dict[str, str | None]] = {}
        places: dict[Notice, int] = {}
        for position, row in enumerate(rows):
            start = position * self._width
            try:
                for name, index in self._numbers:
                    cell = row[name]
                    # A finite number is itself. Anything else is for the reader to judge.
                    if (type(cell) is float and isfinite(cell)) or type(cell) is int:
                        out[start + index] = cell
                    elif cell is not None:
                        out[start + index] = self._inputs[name].reader.read(cell)
                for name, read, features in self._others:
                    value = read(row[name])
                    for index, function in features:
                        out[start + index] = function(value) if function else value
            except (LookupError, TypeError, ValueError):
                self._read_irregular_row(encoded, position, row, spellings, places, absent_as_missing)
            else:
                if not isinstance(row, dict):
                    encoded.faults.append(Fault(row=position, message=NOT_A_RECORD))
        if len(encoded.notices) > 1 and len(rows) > 1:  # By column, so that other rows do not reorder a row's warnings.
            encoded.notices = {notice: encoded.notices[notice] for notice in sorted(places, key=places.__getitem__)}
        return encoded

    def _read_irregular_row(
        self,
        encoded: Encoded,
        position: int,
        row: object,
        spellings: dict[tuple[str, ...], dict[str, str | None]],
        places: dict[Notice, int],
        absent_as_missing: bool,
    ) -> None:
        """Reads a row that has a misspelt or absent field, a bad cell or an unseen label.

        `places` gets each warning's column.
        """
        if not isinstance(row, dict):
            encoded.faults.append(Fault(row=position, message=NOT_A_RECORD))
            return
        keys = tuple(row)
        if keys not in spellings:
            spellings[keys] = self._headers(keys)
        for place, (name, key) in enumerate(spellings[keys].items()):
            if key is None:
                if not absent_as_missing:
                    message = _NO_HISTORY if self._inputs[name].column.history else _ABSENT
                    encoded.faults.append(Fault(row=position, field=name, message=message))
                continue
            try:
                value = self._inputs[name].reader.read(row[key])
            except CellError as error:
                self._report(encoded, [position], name, error)
                if len(places) < len(encoded.notices):
                    places[next(reversed(encoded.notices))] = place
                value = error.value if isinstance(error, CellWarning) else nan
            for index, function in self._functions[name]:
                encoded.x[position, index] = function(value) if function else value

    def table(self, table: Table, absent_as_missing: bool = False) -> Encoded:
        headers = self._headers(table.names)
        if not absent_as_missing and (absent := [name for name, header in headers.items() if header is None]):
            if self._inputs[absent[0]].column.history:
                raise InputError.about(
                    absent[0],
                    f"The model uses {quoted(absent[0])}, a summary of earlier rows. Set `own_history` to work it out "
                    "from this table, give the `earlier` rows, or add the column.",
                )
            raise InputError(
                f"{no_such_column(absent[0], table.names)} The model uses it: add it, or set `absent_as_missing`.",
                [Fault(field=name, message=_ABSENT) for name in absent],
            )
        encoded = Encoded(np.full((table.n_rows, self._width), np.nan), {}, {}, [], self._columns)
        for name, header in headers.items():
            if header is not None:
                column, reader, features = self._inputs[name]
                reading = read_series(table.columns[header], adapt_to_file(reader, column, table, header))
                for index, position in features:
                    encoded.x[:, index] = feature_values(column, position, reading.values)
                by_error: dict[CellError, list[int]] = {}  # Equal cells share one.
                for row, error in reading.problems():
                    by_error.setdefault(error, []).append(row)
                for error, rows in by_error.items():
                    self._report(encoded, rows, name, error)
        for rows in encoded.notices.values():  # Several cells may give one warning.
            rows.sort()
        encoded.faults.sort(key=lambda fault: fault.row or 0)
        return encoded

    def _headers(self, keys: Sequence[str]) -> dict[str, str | None]:
        exact = set(keys)
        headers = Headers(() if self._inputs.keys() <= exact else keys)
        return {name: name if name in exact else headers.find(name, self._names) for name in self._inputs}

    def _report(self, encoded: Encoded, rows: list[int], name: str, error: CellError) -> None:
        if isinstance(error, UnseenLabelError):
            message = f"{error} of {quoted(name)}, so it counts as missing."
            encoded.notices.setdefault(Notice(code=_UNSEEN, message=message), []).extend(rows)
            feature = self._inputs[name].features[0][0]
            for row in rows:
                encoded.unseen.setdefault(row, set()).add(feature)
        elif isinstance(error, CellWarning):
            encoded.notices.setdefault(Notice(code=error.code, message=f"{quoted(name)} {error}."), []).extend(rows)
        else:
            encoded.faults += (Fault(row=row, field=name, message=f"{error}.") for row in rows)


class Encoder:
    """Reads, and requires, only the columns of the `used` features."""

    def __init__(self, schema: Schema, used: Collection[int]) -> None:
        inputs: dict[str, _Input] = {}
        self._durations: list[tuple[int, Between]] = []
        for index in sorted({*used, *(cell_feature(schema.features, index) for index in used)}):
            column, _ = schema.origins[index]
            if column.between:
                self._durations.append((index, column.between))
            else:
                entry = inputs.setdefault(column.name, _Input(column, reader_of(column), []))
                entry.features.append((index, column.features.index(schema.features[index])))
        names, ends = {column.name for column in schema.inputs()}, schema.inputs(index for index, _ in self._durations)
        columns = frozenset({*inputs, *(column.name for column in ends)})
        self._features = _ColumnEncoder(list(inputs.values()), len(schema.origins), names, columns)
        self._places = {column.name: place for place, column in enumerate(ends)}
        moments = [
            _Input(column.model_copy(update={"parts": (), "special": ()}), moment_reader(column), [(place, 0)])
            for place, column in enumerate(ends)
        ]
        self._moments = _ColumnEncoder(moments, len(ends), names, columns)

    def encode(self, rows: Rows, absent_as_missing: bool = False) -> Encoded:
        read: Any = _ColumnEncoder.table if isinstance(rows, Table) else _ColumnEncoder.records
        encoded: Encoded = read(self._features, rows, absent_as_missing)
        if self._durations:
            moments = read(self._moments, rows, absent_as_missing)
            for index, between in self._durations:
                starts, ends = (moments.x[:, self._places[column.name]] for column in (between.start, between.end))
                encoded.x[:, index] = between.elapsed(starts, ends)
            encoded.add_faults(moments.faults)
        return encoded
