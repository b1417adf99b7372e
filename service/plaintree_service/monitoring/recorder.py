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
from plaintree.explain.extras import read_for
from plaintree.explain.traffic import Counts, Traffic
from plaintree.table.cells import cell_text
from plaintree.table.encode import Encoded, Encoder
from plaintree.table.files import read_file
from plaintree.table.names import fold
from plaintree_service.bodies import parse
from plaintree_service.database.engine import UNAVAILABLE, Database, childs_database
from plaintree_service.errors import Refusal
from plaintree_service.models.refs import Ref
from plaintree_service.monitoring import log
from plaintree_service.monitoring.counts import against
from plaintree_service.monitoring.log import Watch
from plaintree_service.monitoring.schemas import LONGEST_ID, Log
from plaintree_service.policies import store as policies
from plaintree_service.predictions.schemas import PredictFileOptions, PredictRequest
from plaintree_service.predictions.scoring import Served, load_in_child
from plaintree_service.processes.child import Parent
from plaintree_service.settings import Settings

_ROWS_AT_ONCE = 2000
_LARGEST_DIFFERENCE = 1e100  # so that sums stay finite
_fold = lru_cache(4096)(fold)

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
    policy: str | None


def warm_up() -> None:
    if hasattr(os, "nice"):
        os.nice(10)
    predictor.warm_up()


def record(_: Parent, settings: Settings, batch: Batch) -> Counts | None:
    """The shadow's counts, or None if the database did not answer. Trying again does no harm."""
    try:
        return _record(childs_database(settings.database_url), settings, batch)
    except UNAVAILABLE:
        return None


def _record(database: Database, settings: Settings, batch: Batch) -> Counts:
    version, (its_log, shadow_version), counts = Ref.parse(batch.version), batch.watch, Counter[str]()
    served, shadow = _if_stored(database, version), shadow_version and _if_stored(database, shadow_version)
    if not served:
        return counts
    for rows in _rows(batch.requests, settings):
        answers = _score_as_served(database, served, rows)
        scored = [(served, answers)]
        if shadow:
            seconds = _score_as_shadow(shadow, rows, counts)
            pairs = [pair for pair in zip(answers, seconds, strict=True) if "error" not in pair[0]]
            counts.update({against(version, what): count for what, count in _compare(pairs).items()})
            scored.append((shadow, [a if "error" in a else b for a, b in zip(answers, seconds, strict=True)]))
        for by, given in scored if its_log else ():
            assert its_log
            entries = _entries(by, its_log, rows, given, as_shadow=by is shadow)
            database.write_now(log.add_rows, Ref.parse(by.ref), its_log, entries)
    return counts


def _if_stored(database: Database, version: Ref) -> Served | None:
    try:
        return load_in_child(database, version)
    except Refusal:
        return None


def _rows(requests: list[Answered], settings: Settings) -> Iterator[_Rows]:
    alike: defaultdict[tuple[bool, str | None], list[tuple[Place, dict[str, Any]]]] = defaultdict(list)
    for answer_id, at, request, policy in requests:
        if isinstance(request, bytes):
            order = parse(PredictRequest, request)
            alike[order.absent_as_missing, policy] += [((answer_id, at, i), row) for i, row in enumerate(order.rows)]
            continue
        path, options = request
        for index, part in enumerate(read_file(path, options.read, settings.limits).slices(_ROWS_AT_ONCE)):
            places = [(answer_id, at, index * _ROWS_AT_ONCE + row) for row in range(part.n_rows)]
            yield _Rows(places, part.head(part.n_rows), methodcaller("table", part, options.absent_as_missing), policy)
    for (lenient, policy), placed in alike.items():
        remaining = iter(placed)
        while some := list(islice(remaining, _ROWS_AT_ONCE)):
            records = [row for _, row in some]
            yield _Rows([place for place, _ in some], records, methodcaller("records", records, lenient), policy)


def _score_as_served(database: Database, served: Served, rows: _Rows) -> list[dict[str, Any]]:
    encoded = rows.encode(served.predictor.encoder)
    if rows.policy is None:
        return served.predictor.answer_encoded(encoded)
    decider = served.decider(database.read_now(policies.get, Ref.parse(rows.policy)))
    answers = served.predictor.answer_encoded(encoded, readings=read_for([decider], rows.encode, encoded))
    return [answer | {"policy": rows.policy} for answer in answers]


def _score_as_shadow(shadow: Served, rows: _Rows, counts: Counts) -> list[dict[str, Any]]:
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
        if "error" in shadow:
            counts["failed"] += 1
            continue
        first, second = (_numbers(answer.get("probabilities") or answer["prediction"]) for answer in (live, shadow))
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
    served: Served, its_log: Log, rows: _Rows, answers: list[dict[str, Any]], *, as_shadow: bool
) -> list[dict[str, Any]]:
    used = {fold(column) for column in served.predictor.model.used_columns}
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
        row_id = _row_id(row.get(its_log.id_field)) if its_log.id_field else None
        entries.append(place | {"row_id": row_id, "shadow": as_shadow, "inputs": inputs, "answer": answer})
    return entries


def _is_plain(cell: object) -> bool:
    return not isinstance(cell, list | dict)


def _row_id(cell: object) -> str | None:
    text = cell_text(cell) if _is_plain(cell) else ""
    return text if 0 < len(text) <= LONGEST_ID and "\0" not in text else None
