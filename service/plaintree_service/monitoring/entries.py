"""What the log keeps of answered rows: their ids, the fields that were read, and the answers."""

from collections.abc import Callable, Iterator, Sequence, Set
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import orjson
import polars as pl

from plaintree.explain.predictor import Answers
from plaintree.predict.engine import Predictions
from plaintree.table.cells import CellError, Headers, cell_text, cells_of, normalize_case
from plaintree.table.encode import Rows
from plaintree.table.reading import adapt_to_file, moment_reader, read_series
from plaintree.table.schema import Column, Schema
from plaintree.table.table import Table
from plaintree_service.monitoring.blocks import MAX_ROWS, Entry
from plaintree_service.monitoring.schemas import LONGEST_ID, Log
from plaintree_service.predictions.records import Predicted

_EXPLANATIONS = frozenset({"path", "baseline", "contributions", "sum"})
_ALL = slice(None)
_CELLS_IN_AN_ENTRY = 50_000
_MOST_CACHED_FIELDS = 1000
_LONGEST_RESPELLING = 1000  # A longer field is found only by its exact name, since normalising it would take long.

_Inputs = list[tuple[tuple[str, ...], list[Sequence[Any]]]]
"""Runs of rows with the same fields: their names, and each row's cells."""


class Stamp(NamedTuple):
    """What the rows of a request have in common."""

    at: int
    prediction_id: str
    policy: str | None


class _Layout(NamedTuple):
    """Where records with certain fields have their inputs and their id."""

    inputs: tuple[str, ...]
    cells: Callable[[dict[str, Any]], Sequence[Any]]
    id_field: str | None


def whole_responses(log: Log, at: int, predicted: Predicted, responses: Sequence[bytes]) -> list[Entry]:
    """The quick way, for responses that have no error and nothing to leave out."""
    predictions, found = predicted.predictions, []
    starts = _starts(predicted.loaded.predictor.model.schema, predicted.rows, predictions, _ALL)
    for question, span, response in zip(predicted.questions, predicted.spans, responses, strict=True):
        if rows := question.rows:
            row_ids, inputs = _read_records(rows, predictions.encoded.columns, log.id_field)
            line = _line(response, inputs) + _notes(starts and starts[span], predictions, span)
            found.append(Entry(at, question.id, range(len(rows)), row_ids, predictions.outputs[span].tobytes(), line))
    return found


def entries(
    log: Log,
    stamp: Stamp,
    schema: Schema,
    source: Rows,
    predictions: Predictions,
    answers: Answers,
    rows: Sequence[int],
    shift: int,
) -> Iterator[Entry]:
    """Of these `rows` of `source`, those that got no error. Adding `shift` gives a row's position in its request."""
    rows, columns = [row for row in rows if "error" not in answers[row]], predictions.encoded.columns
    step = min(MAX_ROWS, 1 + _CELLS_IN_AN_ENTRY // (len(columns) + predictions.outputs.shape[1]))
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        if isinstance(source, Table):
            row_ids, inputs = _read_table(source, part, columns, log.id_field)
        else:
            row_ids, inputs = _read_records([source[row] for row in part], columns, log.id_field)
        kept = [answers[row] for row in part]
        if not (log.keep_inputs and _EXPLANATIONS.isdisjoint(kept[0])):
            kept = [_trimmed(answer, log) for answer in kept]
        line = _line(orjson.dumps({"predictions": kept, "policy": stamp.policy}), inputs if log.keep_inputs else None)
        line += _notes(_starts(schema, source, predictions, part), predictions, part)
        positions, outputs = [row + shift for row in part], predictions.outputs[part].tobytes()
        yield Entry(stamp.at, stamp.prediction_id, positions, row_ids, outputs, line)


def _starts(schema: Schema, source: Rows, predictions: Predictions, rows: slice | list[int]) -> list[Any] | None:
    """Of a duration target. The model may not need them, so one that is absent or unreadable is only missing."""
    if not (duration := schema.target_duration):
        return None
    if predictions.times:
        starts = predictions.times.timing.starts
    elif not isinstance(source, Table):
        chosen = source[rows] if isinstance(rows, slice) else map(source.__getitem__, rows)
        return list(map(_start_reader(duration.start), chosen))
    elif header := Headers(source.names).find(duration.start.name):
        reader = adapt_to_file(moment_reader(duration.start), duration.start, source, header)
        starts, rows = read_series(source.columns[header][rows], reader).values, _ALL
    else:
        return None
    return list(starts[rows].tolist())


@lru_cache(256)
def _start_reader(column: Column) -> Callable[[dict[str, Any]], float | None]:
    name, reader = column.name, moment_reader(column)

    def read(row: dict[str, Any]) -> float | None:
        field = name if name in row else _layout(tuple(row), frozenset(), name).id_field
        try:
            return None if field is None else reader.read(row[field])
        except CellError:
            return None

    return read


def _notes(starts: list[Any] | None, predictions: Predictions, rows: slice | list[int]) -> bytes:
    """The columns of `blocks.Note`, after a tab."""
    if not (forecast := predictions.forecast):
        return b"" if starts is None else b"\t" + orjson.dumps([(), starts])
    levels, distributions = forecast.spec.levels, forecast.distributions
    columns = [
        levels,
        starts,
        forecast.quantiles[rows].tolist() if levels else None,
        distributions.regions[rows].tolist(),
    ]
    if waiting := forecast.waiting:
        columns += [column[rows].tolist() for column in (distributions.after, waiting.prediction, waiting.outcomes)]
    return b"\t" + orjson.dumps(columns)


def _trimmed(answer: dict[str, Any], log: Log) -> dict[str, Any]:
    answer = {field: value for field, value in answer.items() if field not in _EXPLANATIONS}
    if not log.keep_inputs:  # these may quote the row
        answer |= {"reason": None, "warnings": []}
        if "reason_codes" in answer:
            answer["reason_codes"] = [reason | {"text": ""} for reason in answer["reason_codes"]]
    return answer


def _line(response: bytes, inputs: _Inputs | None) -> bytes:
    try:
        cells = orjson.dumps(inputs)
    except orjson.JSONEncodeError:
        cells = orjson.dumps([(fields, [list(map(_writable, row)) for row in run]) for fields, run in inputs or ()])
    return b"[%b,%b]" % (response, cells)


def _writable(cell: Any) -> Any:
    """JSON holds neither a huge whole number nor a value of any depth."""
    if isinstance(cell, list | dict):
        return None
    fits = isinstance(cell, float | None) or (isinstance(cell, int) and abs(cell) < 2**63)
    return cell if fits else cell_text(cell)


def _read_records(
    rows: Sequence[dict[str, Any]], columns: Set[str], id_field: str | None
) -> tuple[list[str | None], _Inputs]:
    row_ids: list[str | None] = []
    inputs: _Inputs = []
    for fields, group in groupby(rows, tuple):
        (names, cells, found), run = _layout(fields, columns, id_field), list(group)
        inputs.append((names, list(map(cells, run))))
        row_ids += [None] * len(run) if found is None else map(_row_id, map(itemgetter(found), run))
    return row_ids, inputs


def _read_table(
    table: Table, rows: list[int], columns: Set[str], id_field: str | None
) -> tuple[list[str | None], _Inputs]:
    def cells(name: str) -> list[Any]:
        series: pl.Series = table.columns[name]
        is_run = rows[-1] - rows[0] + 1 == len(rows)
        return cells_of(series.slice(rows[0], len(rows)) if is_run else series.gather(rows))

    names, _, found = _layout(tuple(table.names), columns, id_field)
    row_ids = list(map(_row_id, [None] * len(rows) if found is None else cells(found)))
    return row_ids, [(names, list(zip(*map(cells, names), strict=True)) if names else [()] * len(rows))]


def _layout(fields: tuple[str, ...], columns: Set[str], id_field: str | None) -> _Layout:
    is_small = len(fields) <= _MOST_CACHED_FIELDS and sum(map(len, fields)) <= 50 * _MOST_CACHED_FIELDS
    return (_find_layout if is_small else _find_layout.__wrapped__)(fields, columns, id_field)


@lru_cache(256)
def _find_layout(fields: tuple[str, ...], columns: Set[str], id_field: str | None) -> _Layout:
    """As for the model, a field stands in for an absent one that differs from it only in case or spaces."""
    others = [field for field in fields if field not in columns and len(field) <= _LONGEST_RESPELLING]
    absent = {normalize_case(name) for name in columns - set(fields)}
    stand_ins = {field for field in others if normalize_case(field) in absent} if absent else ()
    names = tuple(field for field in fields if field in columns or field in stand_ins)
    if id_field is not None and id_field not in fields:
        id_field = Headers([*others, *names]).find(id_field)
    return _Layout(names, itemgetter(*names) if len(names) > 1 else lambda row: [row[name] for name in names], id_field)


def _row_id(cell: Any) -> str | None:
    text = cell if type(cell) is str else "" if isinstance(cell, list | dict) else cell_text(cell)
    return text if 0 < len(text) <= LONGEST_ID and "\0" not in text else None
