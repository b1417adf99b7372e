"""The form of the prediction log. Rows are stored in blocks, since no database takes single rows as fast as we serve.

An `Entry` holds rows of one request, and a `Block` some entries. Only a block's `data` is compressed, so finding and
measuring rows needs neither their inputs nor their words. It has a line of JSON for each entry:

    [{"predictions": [answer, ...], "policy": "triage@2"}, [[["amount", "port"], [[80, "Oslo"], ...]], ...]]

The first item may be the very response. The second has the inputs, as runs of rows with the same fields, or is null.

After a tab, which JSON never holds, a line may have the columns of its rows' `Note`s. They are read without the rest.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import orjson

from plaintree.arrays import Floats

MAX_ROWS = 1000
MAX_BYTES = 2**20
_MAX_MICROSECONDS = 1_000_000  # A block expires as one, and is inside a window of time or not.
_EPOCH = datetime.fromtimestamp(0, UTC)


class Entry(NamedTuple):
    at: int
    """In microseconds since 1970."""
    prediction_id: str
    positions: Sequence[int]
    """Each row's place in its request."""
    row_ids: list[str | None]
    outputs: bytes
    """The floats of `Predictions.outputs`."""
    line: bytes


class Block(NamedTuple):
    """The columns of `log_blocks` that say what was served. The first three are those of its last row."""

    at: datetime
    prediction_id: str
    position: int
    n_rows: int
    prediction_ids: list[str]
    """For each run of consecutive rows of a request."""
    runs: list[tuple[int, int, int]]
    """Each one's time, first position and length."""
    row_ids: list[str | None]
    outputs: bytes
    data: bytes


class RowKey(NamedTuple):
    """Identifies a row of a version's log, and sorts by time."""

    at: int
    prediction_id: str
    position: int


class Note(NamedTuple):
    """What is needed to judge an answer about a duration, or one with a forecast. What does not apply is None."""

    levels: tuple[float, ...] = ()
    start: float | None = None
    """Of the duration, in seconds."""
    quantiles: Sequence[float] | None = None
    region: int | None = None
    after: float | None = None
    """What the duration was known to exceed."""
    revised: float | None = None
    """The prediction that was served in place of the output, given `now`."""
    outcome: float | None = None
    """If the row told it, so that the answer was no forecast."""


def n_requests(entries: Iterable[Entry]) -> int:
    return len({entry.prediction_id for entry in entries})


def pack(entries: Iterable[Entry]) -> Iterator[Block]:
    """The same entries always give the same blocks, so that a block which is sent twice is stored once."""
    group: list[Entry] = []
    n_rows = n_bytes = 0
    for entry in entries:
        n_rows, n_bytes = n_rows + len(entry.row_ids), n_bytes + len(entry.line)
        if group and (n_rows > MAX_ROWS or n_bytes > MAX_BYTES or abs(entry.at - group[0].at) > _MAX_MICROSECONDS):
            yield _block(group)
            group, n_rows, n_bytes = [], len(entry.row_ids), len(entry.line)
        group.append(entry)
    if group:
        yield _block(group)


def _block(entries: list[Entry]) -> Block:
    prediction_ids, runs, row_ids = [], [], []
    for at, prediction_id, positions, ids, _, _ in entries:
        row_ids += ids
        if positions[-1] - positions[0] + 1 == len(positions):
            prediction_ids.append(prediction_id)
            runs.append((at, positions[0], len(positions)))
            continue
        for run in np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1):  # around the rows that failed
            prediction_ids.append(prediction_id)
            runs.append((at, int(run[0]), len(run)))
    last, outputs = entries[-1], b"".join([entry.outputs for entry in entries])
    data = zlib.compress(b"\n".join([entry.line for entry in entries]), 1)
    key = as_time(last.at), last.prediction_id, last.positions[-1]
    return Block(*key, len(row_ids), prediction_ids, runs, row_ids, outputs, data)


def as_time(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def row_keys(block: Mapping[Any, Any]) -> list[RowKey]:
    """This and the following read a stored block, and give an item for each of its rows."""
    runs = zip(block["prediction_ids"], block["runs"], strict=True)
    return [RowKey(at, answer_id, first + row) for answer_id, (at, first, length) in runs for row in range(length)]


def row_outputs(block: Mapping[Any, Any]) -> Floats:
    return np.frombuffer(block["outputs"]).reshape(block["n_rows"], -1)


def inputs_and_answers(block: Mapping[Any, Any]) -> list[tuple[dict[str, Any] | None, dict[str, Any]]]:
    rows: list[tuple[dict[str, Any] | None, dict[str, Any]]] = []
    for line in zlib.decompress(block["data"]).split(b"\n"):
        response, inputs = orjson.loads(line.partition(b"\t")[0])
        policy = {"policy": response["policy"]} if response.get("policy") else {}
        answers = [answer | policy for answer in response["predictions"]]
        records: list[Any] = [dict(zip(fields, cells, strict=True)) for fields, run in inputs or () for cells in run]
        rows += zip(records or [None] * len(answers), answers, strict=True)
    return rows


def row_notes(block: Mapping[Any, Any]) -> list[Note]:
    if b"\t" not in (data := zlib.decompress(block["data"])):
        return [Note()] * int(block["n_rows"])
    notes: list[Note] = []
    for line in data.split(b"\n"):
        answers, _, noted = line.partition(b"\t")
        if noted:
            levels, *columns = orjson.loads(noted)
            notes += map(Note, repeat(tuple(levels)), *(column or repeat(None) for column in columns))
        else:
            notes += [Note()] * len(orjson.loads(answers)[0]["predictions"])
    return notes
