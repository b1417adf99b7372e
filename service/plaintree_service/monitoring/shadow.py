"""Have the shadow score what the live version has answered, in a child process of low priority."""

import os
import pickle
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from plaintree.arrays import Floats
from plaintree.assess.live import Choice, chosen_labels, compare_with_shadow, count_pairs
from plaintree.assess.traffic import Cohort, Counts, Traffic
from plaintree.errors import Fault, InputError
from plaintree.explain import predictor
from plaintree.explain.predictor import Predictor
from plaintree.explain.scored_file import slices
from plaintree.files.read import SpooledTable, read_pieces
from plaintree.model.model import Model
from plaintree.predict.engine import Predictions
from plaintree.predict.policy import Decider
from plaintree.table.encode import Rows
from plaintree.table.history import Completed, Earlier, HistoryColumns
from plaintree_service.database.engine import Database, child_database
from plaintree_service.datasets import store as datasets
from plaintree_service.http.bodies import parse
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import Ref
from plaintree_service.models.cache import LoadedModel
from plaintree_service.monitoring import blocks, log_store
from plaintree_service.monitoring.agreement import pair_key, total_key
from plaintree_service.monitoring.entries import Stamp, entries
from plaintree_service.monitoring.log_store import Destination
from plaintree_service.monitoring.recorder import Recorder, ShadowFile, ShadowRecords
from plaintree_service.monitoring.schemas import Log
from plaintree_service.policies import store as policies
from plaintree_service.predictions.records import with_history
from plaintree_service.predictions.schemas import PredictFileOptions, PredictRequest
from plaintree_service.predictions.tasks import load_in_child
from plaintree_service.runtime.child import Parent
from plaintree_service.settings import Settings

_ROWS_AT_ONCE = 2000
_DeciderOf = Callable[[str | None], Decider | None]


class Batch(NamedTuple):
    version: str
    recorder: Recorder
    requests: list[ShadowRecords | ShadowFile]


class _Part(NamedTuple):
    """Consecutive rows of one request."""

    stamp: Stamp
    first_position: int
    outputs: Floats
    """The live version's, as are the bands."""
    bands: list[int]
    answered: list[int]
    """The rows that got no error from it."""


class _Chunk(NamedTuple):
    """Rows that were read and decided in the same way, and are few enough to score at once."""

    parts: list[_Part]
    source: Rows
    absent_as_missing: bool
    policy: str | None
    faults: Sequence[Fault] = ()
    """Those that were found in working out the shadow's history."""


def warm_up() -> None:
    predictor.warm_up()
    if hasattr(os, "nice"):  # After the warm-up, which at a low priority might not end before the service stops.
        os.nice(10)


def score(parent: Parent, settings: Settings, batch: Batch) -> Cohort:
    """Return the shadow's counts. A batch may be tried again after a failure, since a row is logged only once."""
    database, log, counts = child_database(settings.database_url), batch.recorder.log, Counter[str]()
    assert batch.recorder.shadow
    live, shadow = (load_in_child(parent, ref) for ref in (Ref.parse(batch.version), batch.recorder.shadow))
    traffic, decider = Traffic(shadow.predictor.model), cache(partial(_decider, database, shadow))
    files = _file_chunks(batch.requests, live.predictor.model, shadow.predictor, decider, settings)
    for chunk in chain(_record_chunks(batch.requests, shadow.predictor, decider), files):
        if predictions := _compare(live, shadow, decider(chunk.policy), chunk, counts):
            traffic.count(predictions, chunk.policy)
            if log:
                _write(database, shadow, log, chunk, predictions)
    (scored := traffic.total()).counts.update(counts)
    return scored


def _decider(database: Database, shadow: LoadedModel, policy: str | None) -> Decider | None:
    """None too if the shadow cannot be used with the policy."""
    if not policy:
        return None
    if known := shadow.known_decider(policy):
        return known
    with suppress(InputError):
        if stored := database.read_now(policies.get, policies.parse_ref(policy)).policy:
            return shadow.decider(policy, stored)
    return None


def _record_chunks(
    requests: list[ShadowRecords | ShadowFile], shadow: Predictor, decider: _DeciderOf
) -> Iterator[_Chunk]:
    """Small requests are joined, and large ones are split."""
    open_chunks: defaultdict[tuple[bool, str | None], tuple[list[_Part], list[Any]]] = defaultdict(lambda: ([], []))
    for served in requests:
        if not isinstance(served, ShadowRecords):
            continue
        request, stamp = parse(PredictRequest, served.request), Stamp(served.at, served.prediction_id, served.policy)
        request.rows = _with_history(shadow, request, decider(served.policy))
        way = request.absent_as_missing, served.policy
        outputs, failed = np.frombuffer(served.outputs).reshape(len(request.rows), -1), set(served.failed)
        for start in range(0, len(outputs), _ROWS_AT_ONCE):
            span, (parts, rows) = slice(start, start + _ROWS_AT_ONCE), open_chunks[way]
            answered = [row for row in range(len(outputs[span])) if start + row not in failed]
            parts.append(_Part(stamp, start, outputs[span], served.bands[span], answered))
            rows += request.rows[span]
            if len(rows) >= _ROWS_AT_ONCE:
                yield _Chunk(*open_chunks.pop(way), *way)
    yield from (_Chunk(*chunk, *way) for way, chunk in open_chunks.items())


def _with_history(shadow: Predictor, request: PredictRequest, decider: Decider | None) -> list[Any]:
    """By the shadow's own definitions. A row whose history cannot be worked out becomes None, which it refuses."""
    try:
        rows, faults = with_history(shadow, request, decider=decider)
    except InputError:  # the earlier rows lack a field that only the shadow needs
        return [None] * len(request.rows)
    failed = {fault.row for fault in faults}
    return [None if position in failed else row for position, row in enumerate(rows)]


def _completed_slices(
    table: SpooledTable,
    live: Model,
    history: HistoryColumns,
    options: PredictFileOptions,
    settings: Settings,
    folder: Path,
) -> Iterator[Completed]:
    """The same for a file. The first slice is ready only once all of the history has been worked out."""

    def fetch(dataset_id: str) -> Path:
        return child_database(settings.database_url).read_now(datasets.copy_table, folder, dataset_id)

    try:
        earlier = Earlier(options.earlier_rows(fetch), options.own_history)
        parts = history.complete_slices(partial(slices, table, live), earlier, options.absent_as_missing)
        return chain([next(parts)], parts)
    except (InputError, ApiError):  # or the stored table has been deleted since
        failed = partial(Fault, message="Its history cannot be worked out.")
        return (Completed(part, [failed(row=row) for row in range(part.n_rows)]) for part in slices(table, live))


def _file_chunks(
    requests: list[ShadowRecords | ShadowFile], live: Model, shadow: Predictor, decider: _DeciderOf, settings: Settings
) -> Iterator[_Chunk]:
    for served in requests:
        if not isinstance(served, ShadowFile):
            continue
        with TemporaryDirectory(dir=served.file.parent) as folder, served.answered.open("rb") as pickles:
            pieces = read_pieces(served.file, served.options.read, settings.limits, live.schema)
            table, start = SpooledTable(pieces, Path(folder)), 0
            history = shadow.engine.history(decider=decider(served.policy))
            for rows, faults in _completed_slices(table, live, history, served.options, settings, Path(folder)):
                outputs, bands, failed = pickle.load(pickles)
                answered = np.delete(np.arange(rows.n_rows), list(failed)).tolist()
                part = _Part(Stamp(served.at, served.prediction_id, served.policy), start, outputs, bands, answered)
                yield _Chunk([part], rows, served.options.absent_as_missing, served.policy, faults)
                start += rows.n_rows


def _placed(chunk: _Chunk) -> Iterator[tuple[_Part, int, list[int]]]:
    """Each part, where it starts in the chunk, and its answered rows there."""
    start = 0
    for part in chunk.parts:
        yield part, start, [start + row for row in part.answered]
        start += len(part.outputs)


def _compare(
    live: LoadedModel, shadow: LoadedModel, decider: Decider | None, chunk: _Chunk, counts: Counts
) -> Predictions | None:
    """Return the shadow's predictions. Add the comparison on the answered rows to `counts`."""
    version, answered = Ref.parse(live.ref), [row for _, _, rows in _placed(chunk) for row in rows]
    try:
        predictions = shadow.predictor.predict(
            chunk.source, chunk.absent_as_missing, skip_errors=True, decider=decider, faults=chunk.faults
        )
    except InputError:  # a file lacks a column that only the shadow needs
        counts[total_key(version, "failed")] += len(answered)
        return None
    model, faults = shadow.predictor.model, predictions.encoded.first_faults()
    both, outputs = [i for i in answered if i not in faults], np.concatenate([part.outputs for part in chunk.parts])
    totals: Any = compare_with_shadow(live.predictor.model, outputs[both], model, predictions.outputs[both])
    totals["failed"] = totals.get("failed", 0) + len(answered) - len(both)
    counts.update({total_key(version, name): total for name, total in totals.items()})
    live_model, pairs = live.predictor.model, dict[str | None, dict[tuple[Choice, Choice], int]]()
    if totals.get("rows") and live_model.schema.target.kind == model.schema.target.kind == "classes":
        own = chosen_labels(live_model, outputs[both], live_model)
        pairs[None] = count_pairs(*own, *chosen_labels(model, predictions.outputs[both], live_model))
    if decisions := predictions.decisions:
        bands = np.concatenate([part.bands for part in chunk.parts])
        choices = [Choice(*band) for band in enumerate(decisions.decider.names.bands)]
        pairs[chunk.policy] = count_pairs(bands[both], choices, decisions.bands[both], choices)
    elif chunk.policy:
        counts[pair_key(version, chunk.policy)] += len(both)
    counts.update({pair_key(version, policy, *pair): n for policy in pairs for pair, n in pairs[policy].items()})
    return predictions


def _write(database: Database, shadow: LoadedModel, log: Log, chunk: _Chunk, predictions: Predictions) -> None:
    answers, policy = shadow.predictor.answers(predictions), chunk.policy if predictions.decisions else None
    logged = chain.from_iterable(
        entries(
            log,
            part.stamp._replace(policy=policy),
            shadow.predictor.model.schema,
            chunk.source,
            predictions,
            answers,
            rows,
            part.first_position - start,
        )
        for part, start, rows in _placed(chunk)
    )
    destination = Destination(shadow.ref, log.started_at, shadow=True)
    database.write_now(log_store.add_blocks, [(destination, list(blocks.pack(logged)))])
