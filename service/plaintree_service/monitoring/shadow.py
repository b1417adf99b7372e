"""Have the shadow score what the live version has answered, in a child process of low priority."""

import os
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from plaintree.arrays import Floats
from plaintree.assess.live import compare_with_shadow
from plaintree.assess.traffic import Counts, Segment, Traffic
from plaintree.errors import Fault, InputError
from plaintree.explain import predictor
from plaintree.explain.predictor import Predictor
from plaintree.explain.scored_file import slices
from plaintree.files.read import SpooledTable, read_pieces
from plaintree.model.model import Model
from plaintree.predict.engine import Predictions
from plaintree.table.encode import Rows
from plaintree.table.history import Completed, Earlier
from plaintree_service.database.engine import Database, child_database
from plaintree_service.datasets import store as datasets
from plaintree_service.http.bodies import parse
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import Ref
from plaintree_service.models.cache import LoadedModel
from plaintree_service.monitoring import blocks, log_store, store
from plaintree_service.monitoring.entries import Stamp, entries
from plaintree_service.monitoring.log_store import Destination
from plaintree_service.monitoring.recorder import Recorder, ShadowFile, ShadowRecords
from plaintree_service.monitoring.schemas import Log
from plaintree_service.predictions.schemas import PredictFileOptions, PredictRequest
from plaintree_service.predictions.tasks import load_in_child, with_history
from plaintree_service.runtime.child import Parent
from plaintree_service.settings import Settings

_ROWS_AT_ONCE = 2000


class Batch(NamedTuple):
    version: str
    recorder: Recorder
    requests: list[ShadowRecords | ShadowFile]


class _Part(NamedTuple):
    """Consecutive rows of one request."""

    stamp: Stamp
    first_position: int
    outputs: Floats
    """The live version's."""
    answered: list[int]
    """The rows that got no error from it."""


class _Chunk(NamedTuple):
    """Rows that were read in the same way, and are few enough to score at once."""

    parts: list[_Part]
    source: Rows
    absent_as_missing: bool
    faults: Sequence[Fault] = ()
    """Those that were found in working out the shadow's history."""


def warm_up() -> None:
    predictor.warm_up()
    if hasattr(os, "nice"):  # After the warm-up, which at a low priority might not end before the service stops.
        os.nice(10)


def score(parent: Parent, settings: Settings, batch: Batch) -> Segment:
    """Return the shadow's counts. A batch may be tried again after a failure, since a row is logged only once."""
    database, log, counts = child_database(settings.database_url), batch.recorder.log, Counter[str]()
    assert batch.recorder.shadow
    live, shadow = (load_in_child(parent, ref) for ref in (Ref.parse(batch.version), batch.recorder.shadow))
    traffic = Traffic(shadow.predictor.model)
    files = _file_chunks(batch.requests, live.predictor.model, shadow.predictor, settings)
    for chunk in chain(_record_chunks(batch.requests, shadow.predictor), files):
        if predictions := _compare(live, shadow, chunk, counts):
            traffic.count(predictions)
            if log:
                _write(database, shadow, log, chunk, predictions)
    (scored := traffic.total()).counts.update(counts)
    return scored


def _record_chunks(requests: list[ShadowRecords | ShadowFile], shadow: Predictor) -> Iterator[_Chunk]:
    """Small requests are joined, and large ones are split."""
    open_chunks: defaultdict[bool, tuple[list[_Part], list[dict[str, Any]]]] = defaultdict(lambda: ([], []))
    for served in requests:
        if not isinstance(served, ShadowRecords):
            continue
        request, stamp = parse(PredictRequest, served.request), Stamp(served.at, served.prediction_id, None)
        request.rows = _with_history(shadow, request)
        outputs, failed = np.frombuffer(served.outputs).reshape(len(request.rows), -1), set(served.failed)
        for start in range(0, len(outputs), _ROWS_AT_ONCE):
            span, (parts, rows) = slice(start, start + _ROWS_AT_ONCE), open_chunks[request.absent_as_missing]
            answered = [row for row in range(len(outputs[span])) if start + row not in failed]
            parts.append(_Part(stamp, start, outputs[span], answered))
            rows += request.rows[span]
            if len(rows) >= _ROWS_AT_ONCE:
                yield _Chunk(*open_chunks.pop(request.absent_as_missing), request.absent_as_missing)
    yield from (_Chunk(*chunk, absent_as_missing) for absent_as_missing, chunk in open_chunks.items())


def _with_history(shadow: Predictor, request: PredictRequest) -> list[Any]:
    """By the shadow's own definitions. A row whose history cannot be worked out becomes None, which it refuses."""
    try:
        rows, faults = with_history(shadow, request)
    except InputError:  # the earlier rows lack a field that only the shadow needs
        return [None] * len(request.rows)
    failed = {fault.row for fault in faults}
    return [None if position in failed else row for position, row in enumerate(rows)]


def _completed_slices(
    table: SpooledTable, live: Model, shadow: Predictor, options: PredictFileOptions, settings: Settings, folder: Path
) -> Iterator[Completed]:
    """The same for a file. The first slice is ready only once all of the history has been worked out."""
    fetch = partial(child_database(settings.database_url).read_now, datasets.copy_table, folder)
    try:
        earlier = Earlier(options.earlier_rows(fetch), options.own_history)
        parts = shadow.engine.history().complete_slices(
            partial(slices, table, live), earlier, options.absent_as_missing
        )
        return chain([next(parts)], parts)
    except (InputError, ApiError):  # or the stored table has been deleted since
        failed = partial(Fault, message="Its history cannot be worked out.")
        return (Completed(part, [failed(row=row) for row in range(part.n_rows)]) for part in slices(table, live))


def _file_chunks(
    requests: list[ShadowRecords | ShadowFile], live: Model, shadow: Predictor, settings: Settings
) -> Iterator[_Chunk]:
    for served in requests:
        if not isinstance(served, ShadowFile):
            continue
        with TemporaryDirectory(dir=served.file.parent) as folder, served.answered.open("rb") as pickles:
            pieces = read_pieces(served.file, served.options.read, settings.limits, live.schema)
            table, start = SpooledTable(pieces, Path(folder)), 0
            for rows, faults in _completed_slices(table, live, shadow, served.options, settings, Path(folder)):
                outputs, failed = pickle.load(pickles)
                answered = np.delete(np.arange(rows.n_rows), list(failed)).tolist()
                part = _Part(Stamp(served.at, served.prediction_id, None), start, outputs, answered)
                yield _Chunk([part], rows, served.options.absent_as_missing, faults)
                start += rows.n_rows


def _placed(chunk: _Chunk) -> Iterator[tuple[_Part, int, list[int]]]:
    """Each part, where it starts in the chunk, and its answered rows there."""
    start = 0
    for part in chunk.parts:
        yield part, start, [start + row for row in part.answered]
        start += len(part.outputs)


def _compare(live: LoadedModel, shadow: LoadedModel, chunk: _Chunk, counts: Counts) -> Predictions | None:
    """Return the shadow's predictions. Add the comparison on the answered rows to `counts`."""
    version, answered = Ref.parse(live.ref), [row for _, _, rows in _placed(chunk) for row in rows]
    try:
        predictions = shadow.predictor.predict(
            chunk.source, chunk.absent_as_missing, skip_errors=True, faults=chunk.faults
        )
    except InputError:  # a file lacks a column that only the shadow needs
        counts[store.shadow_key(version, "failed")] += len(answered)
        return None
    model, faults = shadow.predictor.model, predictions.encoded.first_faults()
    both, outputs = [i for i in answered if i not in faults], np.concatenate([part.outputs for part in chunk.parts])
    totals: Any = compare_with_shadow(live.predictor.model, outputs[both], model, predictions.outputs[both])
    totals["failed"] = totals.get("failed", 0) + len(answered) - len(both)
    counts.update({store.shadow_key(version, name): total for name, total in totals.items()})
    return predictions


def _write(database: Database, shadow: LoadedModel, log: Log, chunk: _Chunk, predictions: Predictions) -> None:
    answers = shadow.predictor.answers(predictions)
    logged = chain.from_iterable(
        entries(log, part.stamp, chunk.source, predictions, answers, rows, part.first_position - start)
        for part, start, rows in _placed(chunk)
    )
    destination = Destination(shadow.ref, log.started_at, shadow=True)
    database.write_now(log_store.add_blocks, [(destination, list(blocks.pack(logged)))])
