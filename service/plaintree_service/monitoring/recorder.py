"""Logs answered requests and has the shadow score them, in a child process that yields to all others.

The serving process hands over only the request as it came. Scoring it again here gives the same answers, since a
version never changes and a row gets the same answer alone and in a batch.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from operator import methodcaller
from pathlib import Path
from typing import Any, NamedTuple

from plaintree.errors import InputError
from plaintree.explain import predictor
from plaintree.explain.extras import Extra, read_for
from plaintree.explain.traffic import Counts, Traffic
from plaintree.files.read import read_file
from plaintree.table.cells import Headers, cell_text, normalize_case
from plaintree.table.encode import Encoded, Encoder
from plaintree_service.database.engine import CONNECTION_ERRORS, Database, child_database
from plaintree_service.http.bodies import parse
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import Ref
from plaintree_service.models.cache import LoadedModel
from plaintree_service.monitoring import log
from plaintree_service.monitoring.counts import against
from plaintree_service.monitoring.log import Watch
from plaintree_service.monitoring.schemas import LONGEST_ID, Log
from plaintree_service.policies import store as policies
from plaintree_service.predictions.schemas import PredictFileOptions, PredictOptions, PredictRequest
from plaintree_service.predictions.tasks import extras_for, load_in_child
from plaintree_service.runtime.child import Parent
from plaintree_service.settings import Settings

_ROWS_AT_ONCE = 2000
_LARGEST_DIFFERENCE = 1e100  # so that sums stay finite
_OPTIONS = set(PredictOptions.model_fields)
_fold = lru_cache(4096)(normalize_case)

Request = bytes | tuple[Path, PredictFileOptions]
"""A JSON body, or a file."""
Answered = tuple[str, float, Request, str | None]
"""An answer's id, its time in seconds since 1970, its request, and the version of the policy that decided."""
Place = tuple[str, float, int]
"""An answer's id and time, and a row's position in it."""


class Batch(NamedTuple):
    version: str
    watch: Watch
    requests: list[Answered]


class _Rows(NamedTuple):
    places: list[Place]
    records: list[dict[str, Any]]
    encode: Callable[[Encoder], Encoded]
    options: PredictOptions
    """With the policy's version, where the request may have had only its name."""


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
    version, (its_log, shadow_version), counts = Ref.parse(batch.version), batch.watch, Counter[str]()
    loaded, shadow = _if_stored(database, version), shadow_version and _if_stored(database, shadow_version)
    if not loaded:
        return counts
    for rows in _rows(batch.requests, settings):
        policy = rows.options.policy
        extras = extras_for(
            loaded, rows.options, database.read_now(policies.get, Ref.parse(policy)) if policy else None
        )
        answers = _score_as_served(loaded, rows, extras)
        scored = [(loaded, answers)]
        if shadow:
            seconds = _score_as_shadow(shadow, rows, counts)
            pairs = [pair for pair in zip(answers, seconds, strict=True) if "error" not in pair[0]]
            counts.update({against(version, what): count for what, count in _compare(pairs).items()})
            scored.append((shadow, [a if "error" in a else b for a, b in zip(answers, seconds, strict=True)]))
        for by, given in scored if its_log else ():
            assert its_log
            encoders = [by.predictor.encoder, *(extra.encoder for extra in extras if by is loaded)]
            entries = _entries(encoders, its_log, rows, given, as_shadow=by is shadow)
            database.write_now(log.add_rows, Ref.parse(by.ref), its_log, entries)
    return counts


def _if_stored(database: Database, version: Ref) -> LoadedModel | None:
    try:
        return load_in_child(database, version)
    except ApiError:
        return None


def _rows(requests: list[Answered], settings: Settings) -> Iterator[_Rows]:
    alike: defaultdict[str, list[tuple[Place, dict[str, Any]]]] = defaultdict(list)
    for answer_id, at, request, policy in requests:
        if isinstance(request, bytes):
            order = parse(PredictRequest, request)
            asked = order.model_copy(update={"policy": policy}).model_dump_json(include=_OPTIONS)
            alike[asked] += [((answer_id, at, i), row) for i, row in enumerate(order.rows)]
            continue
        path, options = request[0], request[1].model_copy(update={"policy": policy})
        for index, part in enumerate(read_file(path, options.read, settings.limits).slices(_ROWS_AT_ONCE)):
            places = [(answer_id, at, index * _ROWS_AT_ONCE + row) for row in range(part.n_rows)]
            yield _Rows(places, part.head(part.n_rows), methodcaller("table", part, options.absent_as_missing), options)
    for asked, placed in alike.items():
        shared, remaining = PredictOptions.model_validate_json(asked), iter(placed)
        while some := list(islice(remaining, _ROWS_AT_ONCE)):
            records = [row for _, row in some]
            encode = methodcaller("records", records, shared.absent_as_missing)
            yield _Rows([place for place, _ in some], records, encode, shared)


def _score_as_served(loaded: LoadedModel, rows: _Rows, extras: list[Extra]) -> list[dict[str, Any]]:
    encoded = rows.encode(loaded.predictor.encoder)
    answers = loaded.predictor.answer_encoded(encoded, readings=read_for(extras, rows.encode, encoded))
    return [answer | {"policy": rows.options.policy} for answer in answers] if rows.options.policy else answers


def _score_as_shadow(shadow: LoadedModel, rows: _Rows, counts: Counts) -> list[dict[str, Any]]:
    try:
        encoded = rows.encode(shadow.predictor.encoder)
    except InputError as error:  # a file lacks a column that only the shadow needs
        return [{"error": error.detail}] * len(rows.places)
    traffic = Traffic(shadow.predictor.model)
    answers = shadow.predictor.answer_encoded(encoded, watch=traffic.count)
    counts.update(traffic.counts())
    return answers


def _compare(pairs: list[tuple[dict[str, Any], dict[str, Any]]]) -> dict[str, Any]:
    counts: defaultdict[str, float] = defaultdict(int)
    for live, shadow in pairs:
        first, second = (_numbers(answer.get("probabilities") or answer.get("prediction")) for answer in (live, shadow))
        if "error" in shadow or first.keys().isdisjoint(second):  # or it predicts something else altogether
            counts["failed"] += 1
            continue
        difference = max(abs(first.get(key, 0) - second.get(key, 0)) for key in first | second)
        counts["rows"] += 1
        counts["difference"] += min(difference, _LARGEST_DIFFERENCE)
        if "probabilities" in live:
            counts["labels"] += 1
            counts["agreed"] += live["prediction"] == shadow["prediction"]
    return counts


def _numbers(value: Any, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], float]:
    if not isinstance(value, dict):
        return {path: value}
    return {place: number for key, inner in value.items() for place, number in _numbers(inner, (*path, key)).items()}


def _entries(
    encoders: list[Encoder], its_log: Log, rows: _Rows, answers: list[dict[str, Any]], *, as_shadow: bool
) -> list[dict[str, Any]]:
    used = {normalize_case(column) for encoder in encoders for column in encoder.columns}
    entries = []
    for (answer_id, at, position), row, answer in zip(rows.places, rows.records, answers, strict=True):
        if "error" in answer:
            continue
        inputs = None
        if its_log.keep_inputs:
            inputs = {name: cell for name, cell in row.items() if _fold(name) in used and _is_plain(cell)}
        else:  # these may quote the row
            answer = answer | {"reason": None, "warnings": []}
            if "reason_codes" in answer:
                answer["reason_codes"] = [reason | {"text": ""} for reason in answer["reason_codes"]]
        place = {"at": datetime.fromtimestamp(at, UTC), "prediction_id": answer_id, "position": position}
        row_id = _row_id(row, its_log.id_field) if its_log.id_field else None
        entries.append(place | {"row_id": row_id, "shadow": as_shadow, "inputs": inputs, "answer": answer})
    return entries


def _is_plain(cell: object) -> bool:
    return not isinstance(cell, list | dict)


def _row_id(row: dict[str, Any], field: str) -> str | None:
    cell = row.get(field if field in row else Headers(row).find(field) or field)
    text = cell_text(cell) if _is_plain(cell) else ""
    return text if 0 < len(text) <= LONGEST_ID and "\0" not in text else None
