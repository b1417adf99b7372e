"""Write served answers to the log, and have the shadow score their rows, in a child process of low priority."""

import os
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Set
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import orjson

from plaintree.arrays import Floats
from plaintree.assess.drift import Counts, Traffic
from plaintree.assess.live import compare_with_shadow
from plaintree.errors import InputError
from plaintree.explain import predictor
from plaintree.explain.predictor import Predictor
from plaintree.explain.scored_file import slices
from plaintree.files.read import SpooledTable, read_pieces
from plaintree.table.cells import Headers, cell_text, normalize_case
from plaintree.table.encode import Rows
from plaintree_service.database.engine import Database, child_database
from plaintree_service.http.bodies import parse
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import Ref
from plaintree_service.models.cache import LoadedModel
from plaintree_service.monitoring import store
from plaintree_service.monitoring.schemas import LONGEST_ID, Log
from plaintree_service.predictions.schemas import PredictRequest
from plaintree_service.predictions.tasks import ServedFile, ServedRecords, ServedRequest, load_in_child
from plaintree_service.runtime.child import Parent
from plaintree_service.settings import Settings

_ROWS_AT_ONCE = 2000
_NOT_LOGGED = ("path", "baseline", "contributions")
_normalize_case = lru_cache(4096)(normalize_case)

Queued: TypeAlias = tuple[str, float, ServedRequest]
"""An answer's id, its time in seconds since 1970, and what was served."""


class Batch(NamedTuple):
    version: str
    recording: store.Recording
    requests: list[Queued]


class _Row(NamedTuple):
    key: dict[str, Any]
    """Its `prediction_id`, `at` and `position` in the log."""
    record: dict[str, Any]
    answer: dict[str, Any]
    outputs: Floats


class _Chunk(NamedTuple):
    """Rows that were read in the same way, and are few enough for the shadow to score at once."""

    rows: list[_Row]
    source: Rows
    """The same rows as the model read them, since a file's cells follow its own decimal mark and date formats."""
    absent_as_missing: bool
    columns: Set[str]
    """Those that were read, which the log keeps as the inputs."""


def warm_up() -> None:
    predictor.warm_up()
    if hasattr(os, "nice"):  # After the warm-up, which at a low priority might not end before the service stops.
        os.nice(10)


def record(_: Parent, settings: Settings, batch: Batch) -> Counts:
    """Return the shadow's counts. A batch may be tried again after a failure, since a row is logged only once."""
    database, (log, shadow_ref), counts = child_database(settings.database_url), batch.recording, Counter[str]()
    live, shadow = _load(database, Ref.parse(batch.version)), _load(database, shadow_ref) if shadow_ref else None
    if not live:
        return counts
    for chunk in chain(_record_chunks(batch.requests), _file_chunks(batch.requests, live.predictor, settings)):
        if log:
            _write(database, live, log, chunk, as_shadow=False)
        if shadow and (shadowed := _run_shadow(live, shadow, chunk, counts)) and log:
            _write(database, shadow, log, shadowed, as_shadow=True)
    return counts


def _load(database: Database, version: Ref) -> LoadedModel | None:
    try:
        return load_in_child(database, version)
    except ApiError:  # it has been deleted
        return None


def _record_chunks(requests: list[Queued]) -> Iterator[_Chunk]:
    """Small requests are joined, and large ones are split."""
    groups: defaultdict[tuple[bool, Set[str]], list[_Row]] = defaultdict(list)
    for answer_id, at, served in requests:
        if isinstance(served, ServedRecords) and (request := parse(PredictRequest, served.request)).rows:
            response, outputs = orjson.loads(served.response), np.frombuffer(served.outputs)
            results = zip(request.rows, response["predictions"], outputs.reshape(len(request.rows), -1), strict=True)
            groups[request.absent_as_missing, served.columns] += _rows(answer_id, at, response.get("policy"), results)
    for (absent_as_missing, columns), rows in groups.items():
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows[start : start + _ROWS_AT_ONCE]
            yield _Chunk(part, [row.record for row in part], absent_as_missing, columns)


def _file_chunks(requests: list[Queued], live: Predictor, settings: Settings) -> Iterator[_Chunk]:
    for answer_id, at, served in requests:
        if not isinstance(served, ServedFile):
            continue
        with TemporaryDirectory(dir=served.file.parent) as folder, served.predictions.open("rb") as pickles:
            table, start = SpooledTable(read_pieces(served.file, served.options.read, settings.limits), Path(folder)), 0
            for part in slices(table, live.model):
                predictions = pickle.load(pickles)
                results = zip(part.head(part.n_rows), live.answers(predictions), predictions.outputs, strict=True)
                rows = list(_rows(answer_id, at, served.policy, results, start))
                yield _Chunk(rows, part, served.options.absent_as_missing, predictions.encoded.columns)
                start += part.n_rows


def _rows(answer_id: str, at: float, policy: str | None, results: Iterable[Any], start: int = 0) -> Iterator[_Row]:
    """`results` has the record, the answer and the outputs of each row of a request, from the row `start` on."""
    key = {"prediction_id": answer_id, "at": datetime.fromtimestamp(at, UTC)}
    for position, (record, answer, outputs) in enumerate(results, start):
        yield _Row(key | {"position": position}, record, answer | {"policy": policy} if policy else answer, outputs)


def _run_shadow(live: LoadedModel, shadow: LoadedModel, chunk: _Chunk, counts: Counts) -> _Chunk | None:
    """Return the shadow's answers to the rows that `live` answered. Add its traffic and the comparison to `counts`."""
    version, answered = Ref.parse(live.ref), [i for i, row in enumerate(chunk.rows) if "error" not in row.answer]
    try:
        predictions = shadow.predictor.predict(chunk.source, chunk.absent_as_missing, skip_errors=True)
    except InputError:  # a file lacks a column that only the shadow needs
        counts[store.shadow_key(version, "failed")] += len(answered)
        return None
    model, faults = shadow.predictor.model, predictions.encoded.first_faults()
    traffic = Traffic(model)
    traffic.count(predictions)
    counts.update(traffic.counts())
    both, outputs = [i for i in answered if i not in faults], np.array([row.outputs for row in chunk.rows])
    totals: Any = compare_with_shadow(live.predictor.model, outputs[both], model, predictions.outputs[both])
    totals["failed"] = totals.get("failed", 0) + len(answered) - len(both)
    counts.update({store.shadow_key(version, name): total for name, total in totals.items()})
    answers = shadow.predictor.answers(predictions)
    rows = [chunk.rows[i]._replace(answer=answers[i], outputs=predictions.outputs[i]) for i in both]
    return chunk._replace(rows=rows, columns=predictions.encoded.columns)


def _write(database: Database, scorer: LoadedModel, log: Log, chunk: _Chunk, *, as_shadow: bool) -> None:
    used = set(map(normalize_case, chunk.columns))
    entries = [_entry(row, log, used) | {"shadow": as_shadow} for row in chunk.rows if "error" not in row.answer]
    for start in range(0, len(entries), _ROWS_AT_ONCE):
        database.write_now(store.add_rows, Ref.parse(scorer.ref), log, entries[start : start + _ROWS_AT_ONCE])


def _entry(row: _Row, log: Log, used: Set[str]) -> dict[str, Any]:
    inputs, answer = None, {field: value for field, value in row.answer.items() if field not in _NOT_LOGGED}
    if log.keep_inputs:
        inputs = {name: cell for name, cell in row.record.items() if _normalize_case(name) in used and _is_plain(cell)}
    else:  # these may quote the row
        answer |= {"reason": None, "warnings": []}
        if "reason_codes" in answer:
            answer["reason_codes"] = [reason | {"text": ""} for reason in answer["reason_codes"]]
    row_id = _row_id(row.record, log.id_field) if log.id_field else None
    return row.key | {"row_id": row_id, "inputs": inputs, "answer": answer, "outputs": row.outputs.tolist()}


def _is_plain(cell: object) -> bool:
    return not isinstance(cell, list | dict)


def _row_id(row: dict[str, Any], field: str) -> str | None:
    cell = row.get(field if field in row else Headers(row).find(field) or field)
    text = cell_text(cell) if _is_plain(cell) else ""
    return text if 0 < len(text) <= LONGEST_ID and "\0" not in text else None
