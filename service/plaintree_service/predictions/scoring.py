"""The one way from rows to answers: in the serving process for a few rows, in a child for many."""

import gzip
import random
from collections import OrderedDict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import orjson

from plaintree.explain.decisions import Decider
from plaintree.explain.extras import Extra
from plaintree.explain.forecasts import Forecaster, forecast_encoder
from plaintree.explain.predictor import Predictor
from plaintree.explain.scored_file import scored_csv
from plaintree.explain.traffic import Counts, Traffic, Watcher
from plaintree.model.document import from_json
from plaintree.table.encode import Encoder
from plaintree.table.files import read_pieces
from plaintree.table.limits import Limits
from plaintree.table.spool import SpooledTable
from plaintree_service.bodies import parse
from plaintree_service.database.engine import Database
from plaintree_service.models import lookup
from plaintree_service.models.packing import Part
from plaintree_service.models.refs import Ref
from plaintree_service.policies.schemas import PolicyVersion
from plaintree_service.predictions.schemas import PredictFileOptions, PredictOptions, PredictRequest
from plaintree_service.processes.child import Parent
from plaintree_service.settings import MB

_KEPT_DECIDERS = 8


@dataclass(frozen=True)
class Served:
    ref: str
    """The version, as in `churn@3`. It never means another model, so it is the key of every cache."""
    predictor: Predictor
    packed: bytes
    """The stored document, to hand to a child process without the database."""
    nbytes: int
    _deciders: dict[str, Decider] = field(default_factory=dict)

    @classmethod
    def load(cls, version: Ref, packed: bytes) -> "Served":
        model = from_json(document := gzip.decompress(packed))
        # A predictor also keeps its answers' texts, which grow with the document.
        return cls(str(version), Predictor(model), packed, model.nbytes + 4 * len(document) + 64 * 1024)

    def answer(
        self, request: PredictRequest, policy: PolicyVersion | None, answer_id: str, watch: Watcher | None
    ) -> bytes:
        answers = self.predictor.answer(
            request.rows,
            explain=request.explain,
            watch=watch,
            extras=self.extras(request, policy),
            **request.keywords(),
        )
        whole = {"id": answer_id, "model": self.ref, "predictions": answers}
        return orjson.dumps(whole | {"policy": policy.ref} if policy else whole)

    def extras(self, options: PredictOptions, policy: PolicyVersion | None) -> list[Extra]:
        extras: list[Extra] = [self.decider(policy)] if policy else []
        if options.wants_forecast:
            extras.append(Forecaster(self.predictor.model, options, self._forecast_encoder))
        return extras

    def decider(self, policy: PolicyVersion) -> Decider:
        if policy.ref not in self._deciders:
            if len(self._deciders) >= _KEPT_DECIDERS:
                del self._deciders[next(iter(self._deciders))]
            self._deciders[policy.ref] = Decider(self.predictor.model, policy.policy)
        return self._deciders[policy.ref]

    @cached_property
    def _forecast_encoder(self) -> Encoder:
        return forecast_encoder(self.predictor.model)


class WantedPolicy(NamedTuple):
    """How a child asks its parent for a policy."""

    ref: str


class Scored(NamedTuple):
    """What a child says of the rows that it answered."""

    version: str
    counts: Counts | None
    """None if the request asked not to be monitored."""
    policy: str | None


def new_id() -> str:
    return random.randbytes(16).hex()


class Shelf:
    """Loaded models within a memory bound. The least recently used go first, but the newest always stays."""

    def __init__(self, max_bytes: int) -> None:
        self.free_bytes = max_bytes
        self._models: OrderedDict[Ref, Served] = OrderedDict()

    def get(self, version: Ref) -> Served | None:
        if served := self._models.get(version):
            self._models.move_to_end(version)
        return served

    def put(self, version: Ref, served: Served) -> Served:
        self.drop(version)
        self._models[version] = served
        self.free_bytes -= served.nbytes
        while self.free_bytes < 0 and len(self._models) > 1:
            self.drop(next(iter(self._models)))
        return served

    def drop(self, version: Ref) -> None:
        if served := self._models.pop(version, None):
            self.free_bytes += served.nbytes


_childs_shelf = Shelf(128 * MB)


def _borrow(parent: Parent, ref: str) -> Served:
    """Asks its parent for the version that a text means, then, if need be, for that version's document."""
    version = parent.ask(ref)
    return _childs_shelf.get(version) or _childs_shelf.put(version, Served.load(version, parent.ask(version)))


def _policy(parent: Parent, options: PredictOptions) -> PolicyVersion | None:
    return None if options.policy is None else parent.ask(WantedPolicy(options.policy))


def load_in_child(database: Database, version: Ref) -> Served:
    if served := _childs_shelf.get(version):
        return served
    _, packed = database.read_now(lookup.read_part, version, Part.DOCUMENT)
    return _childs_shelf.put(version, Served.load(version, packed))


def score_batch(parent: Parent, body: bytes, answer_id: str) -> tuple[Scored, bytes]:
    request = parse(PredictRequest, body)
    served = _borrow(parent, request.model)
    traffic, policy = Traffic(served.predictor.model), _policy(parent, request)
    answer = served.answer(request, policy, answer_id, traffic.count)
    return Scored(served.ref, traffic.counts() if request.monitor else None, policy.ref if policy else None), answer


def score_file(
    parent: Parent, ref: str, file: Path, options: PredictFileOptions, limits: Limits
) -> tuple[Scored, Path]:
    served, path = _borrow(parent, ref), file.with_name("scored")
    extras = served.extras(options, policy := _policy(parent, options))
    table = SpooledTable(read_pieces(file, options.read, limits), file.parent)
    traffic = Traffic(served.predictor.model)
    with path.open("wb") as scored:
        scored.writelines(scored_csv(served.predictor, table, watch=traffic.count, extras=extras, **options.keywords()))
    return Scored(served.ref, traffic.counts() if options.monitor else None, policy.ref if policy else None), path
