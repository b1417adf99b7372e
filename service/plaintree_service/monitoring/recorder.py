"""Write served answers to the log, and have the shadow score their rows, in a child process of low priority."""

import os
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterator, Set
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
from plaintree.explain.predictor import Answers, Predictor
from plaintree.explain.scored_file import slices
from plaintree.files.read import SpooledTable, read_pieces
from plaintree.table.cells import Headers, cell_text, normalize_case
from plaintree.table.encode import Rows
from plaintree_service.database.engine import CONNECTION_ERRORS, Database, child_database
from plaintree_service.http.bodies import parse
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import Ref
from plaintree_service.monitoring import log
from plaintree_service.monitoring.counts import shadow_key
from plaintree_service.monitoring.log import Recording
from plaintree_service.monitoring.schemas import LONGEST_ID, Log
from plaintree_service.predictions.schemas import PredictRequest
from plaintree_service.predictions.tasks import Served, ServedFile, ServedRecords, load_in_child
from plaintree_service.runtime.child import Parent
from plaintree_service.settings import Settings

_ROWS_PER_TRANSACTION = 2000
_NOT_LOGGED = ("path", "baseline", "contributions")
_normalize_case = lru_cache(4096)(normalize_case)

Queued: TypeAlias = tuple[str, float, Served]
"""An answer's id, its time in seconds since 1970, and what was served."""


class Batch(NamedTuple):
    version: str
    recording: Recording
    requests: list[Queued]


class _ScoredRows(NamedTuple):
    """Rows that were read in the same way, with one version's result for each."""

    places: list[tuple[str, float, int]]
    """The answer's id and time, and the row's position in its request."""
    records: list[dict[str, Any]]
    source: Rows
    """The same rows as they were read: a file's cells follow its own conventions."""
    absent_as_missing: bool
    columns: Set[str]
    answers: Answers
    outputs: Floats


def warm_up() -> None:
    predictor.warm_up()
    if hasattr(os, "nice"):  # Only now: on a busy machine it would not be ready to save the log before a stop.
        os.nice(10)


def record(_: Parent, settings: Settings, batch: Batch) -> Counts | None:
    """The shadow's counts, or None if the database did not answer. Trying again does no harm."""
    try:
        return _record(child_database(settings.database_url), settings, batch)
    except CONNECTION_ERRORS:
        return None


def _record(database: Database, settings: Settings, batch: Batch) -> Counts:
    version, (log_settings, shadow_version), counts = Ref.parse(batch.version), batch.recording, Counter[str]()
    live, shadow = _predictor_of(database, version), shadow_version and _predictor_of(database, shadow_version)
    if not live:
        return counts
    for rows in chain(_record_rows(batch.requests), _file_rows(batch.requests, live, settings)):
        results = [(version, rows)]
        if shadow and shadow_version and (shadowed := _run_shadow(version, live, shadow, rows, counts)):
            results.append((shadow_version, shadowed))
        for scorer, result in results if log_settings else ():
            assert log_settings
            entries = _entries(result, log_settings, as_shadow=scorer is not version)
            for start in range(0, len(entries), _ROWS_PER_TRANSACTION):
                database.write_now(log.add_rows, scorer, log_settings, entries[start : start + _ROWS_PER_TRANSACTION])
    return counts


def _predictor_of(database: Database, version: Ref) -> Predictor | None:
    """None if the version has been deleted."""
    try:
        return load_in_child(database, version).predictor
    except ApiError:
        return None


def _record_rows(requests: list[Queued]) -> Iterator[_ScoredRows]:
    """Many small requests are joined, so that the shadow scores them together."""
    groups: defaultdict[tuple[bool, Set[str]], tuple[list[Any], ...]] = defaultdict(lambda: ([], [], [], []))
    for answer_id, at, served in requests:
        if isinstance(served, ServedRecords):
            request, response = parse(PredictRequest, served.request), orjson.loads(served.response)
            places, records, answers, outputs = groups[request.absent_as_missing, served.columns]
            places += [(answer_id, at, position) for position in range(len(request.rows))]
            records += request.rows
            answers += _with_policy(response["predictions"], response.get("policy"))
            outputs.append(served.outputs)
    for (absent_as_missing, columns), (places, records, answers, outputs) in groups.items():
        if records:
            matrix = np.frombuffer(b"".join(outputs)).reshape(len(records), -1)
            yield _ScoredRows(places, records, records, absent_as_missing, columns, answers, matrix)


def _file_rows(requests: list[Queued], live: Predictor, settings: Settings) -> Iterator[_ScoredRows]:
    for answer_id, at, served in requests:
        if not isinstance(served, ServedFile):
            continue
        with TemporaryDirectory(dir=served.file.parent) as folder, served.predictions.open("rb") as pickles:
            table, start = SpooledTable(read_pieces(served.file, served.options.read, settings.limits), Path(folder)), 0
            for part in slices(table, live.model):
                predictions = pickle.load(pickles)
                yield _ScoredRows(
                    [(answer_id, at, start + row) for row in range(part.n_rows)],
                    part.head(part.n_rows),
                    part,
                    served.options.absent_as_missing,
                    predictions.encoded.columns,
                    _with_policy(live.answers(predictions), served.policy),
                    predictions.outputs,
                )
                start += part.n_rows


def _with_policy(answers: Answers, policy: str | None) -> Answers:
    return [answer | {"policy": policy} for answer in answers] if policy else answers


def _run_shadow(
    version: Ref, live: Predictor, shadow: Predictor, rows: _ScoredRows, counts: Counts
) -> _ScoredRows | None:
    """Add the shadow's traffic, and its comparison with the live version, to `counts`."""
    answered = np.array(["error" not in answer for answer in rows.answers])
    try:
        predictions = shadow.predict(rows.source, rows.absent_as_missing, skip_errors=True)
    except InputError:  # a file lacks a column that only the shadow needs
        counts[shadow_key(version, "failed")] += int(answered.sum())
        return None
    traffic, both = Traffic(shadow.model), answered.copy()
    traffic.count(predictions)
    both[list(predictions.encoded.first_faults())] = False
    totals: Any = compare_with_shadow(live.model, rows.outputs[both], shadow.model, predictions.outputs[both])
    totals["failed"] = totals.get("failed", 0) + int(answered.sum() - both.sum())
    counts.update(traffic.counts())
    counts.update({shadow_key(version, name): total for name, total in totals.items()})
    pairs = zip(rows.answers, shadow.answers(predictions), strict=True)
    answers = [served if "error" in served else answer for served, answer in pairs]
    return rows._replace(columns=predictions.encoded.columns, answers=answers, outputs=predictions.outputs)


def _entries(rows: _ScoredRows, settings: Log, *, as_shadow: bool) -> list[dict[str, Any]]:
    used, entries = set(map(normalize_case, rows.columns)), []
    for (answer_id, at, position), row, answer, outputs in zip(
        rows.places, rows.records, rows.answers, rows.outputs.tolist(), strict=True
    ):
        if "error" in answer:
            continue
        inputs, answer = None, {field: value for field, value in answer.items() if field not in _NOT_LOGGED}
        if settings.keep_inputs:
            inputs = {name: cell for name, cell in row.items() if _normalize_case(name) in used and _is_plain(cell)}
        else:  # these may quote the row
            answer |= {"reason": None, "warnings": []}
            if "reason_codes" in answer:
                answer["reason_codes"] = [reason | {"text": ""} for reason in answer["reason_codes"]]
        place = {"at": datetime.fromtimestamp(at, UTC), "prediction_id": answer_id, "position": position}
        row_id = _row_id(row, settings.id_field) if settings.id_field else None
        entries.append(
            place | {"row_id": row_id, "shadow": as_shadow, "inputs": inputs, "answer": answer, "outputs": outputs}
        )
    return entries


def _is_plain(cell: object) -> bool:
    return not isinstance(cell, list | dict)


def _row_id(row: dict[str, Any], field: str) -> str | None:
    cell = row.get(field if field in row else Headers(row).find(field) or field)
    text = cell_text(cell) if _is_plain(cell) else ""
    return text if 0 < len(text) <= LONGEST_ID and "\0" not in text else None
