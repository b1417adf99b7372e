"""Scoring large batches and files, in a child process."""

from pathlib import Path
from typing import NamedTuple

from plaintree.errors import Notice
from plaintree.explain.scored_file import scored_csv
from plaintree.explain.traffic import Counts, Traffic
from plaintree.files.read import SpooledTable, read_pieces
from plaintree.table.limits import Limits
from plaintree_service.database.engine import Database
from plaintree_service.http.bodies import parse
from plaintree_service.http.refs import Ref
from plaintree_service.models import lookup
from plaintree_service.models.packing import Part
from plaintree_service.policies.schemas import PolicyVersion
from plaintree_service.predictions.schemas import PredictFileOptions, PredictOptions, PredictRequest
from plaintree_service.predictions.served import LoadedModel, ModelCache
from plaintree_service.runtime.child import Parent
from plaintree_service.settings import MB

_childs_shelf = ModelCache(128 * MB)


class WantedPolicy(NamedTuple):
    """How a child asks its parent for a policy."""

    ref: str


class Scored(NamedTuple):
    """What a child says of the rows that it answered."""

    version: str
    counts: Counts | None
    """None if the request asked not to be monitored."""
    policy: str | None


def fetch_model(parent: Parent, ref: str) -> LoadedModel:
    """Asks its parent for the version that a text means, then, if need be, for that version's document."""
    version = parent.ask(ref)
    return _childs_shelf.get(version) or _childs_shelf.put(version, LoadedModel.load(version, parent.ask(version)))


def _policy(parent: Parent, options: PredictOptions) -> PolicyVersion | None:
    return None if options.policy is None else parent.ask(WantedPolicy(options.policy))


def load_in_child(database: Database, version: Ref) -> LoadedModel:
    if loaded := _childs_shelf.get(version):
        return loaded
    _, packed = database.read_now(lookup.read_part, version, Part.DOCUMENT)
    return _childs_shelf.put(version, LoadedModel.load(version, packed))


def score_batch(parent: Parent, body: bytes, answer_id: str) -> tuple[Scored, bytes]:
    request = parse(PredictRequest, body)
    loaded = fetch_model(parent, request.model)
    traffic, policy = Traffic(loaded.predictor.model), _policy(parent, request)
    answer = loaded.answer(request, policy, answer_id, traffic.count)
    return Scored(loaded.ref, traffic.counts() if request.monitor else None, policy.ref if policy else None), answer


def score_file(
    parent: Parent, ref: str, file: Path, options: PredictFileOptions, limits: Limits
) -> tuple[Scored, Path, list[Notice]]:
    loaded, path = fetch_model(parent, ref), file.with_name("scored")
    extras = loaded.extras(options, policy := _policy(parent, options))
    table = SpooledTable(read_pieces(file, options.read, limits), file.parent)
    traffic = Traffic(loaded.predictor.model)
    with path.open("wb") as scored:
        scored.writelines(scored_csv(loaded.predictor, table, watch=traffic.count, extras=extras, **options.keywords()))
    counts = traffic.counts() if options.monitor else None
    return Scored(loaded.ref, counts, policy.ref if policy else None), path, table.notices
