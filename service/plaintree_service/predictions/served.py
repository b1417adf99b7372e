"""A loaded model: the one way from rows to answers, in the serving process and in its children."""

import gzip
from collections import OrderedDict
from dataclasses import dataclass, field
from functools import cached_property

import orjson

from plaintree.explain.decisions import Decider
from plaintree.explain.extras import Extra
from plaintree.explain.forecasts import Forecaster, forecast_encoder
from plaintree.explain.predictor import Predictor
from plaintree.explain.traffic import Watcher
from plaintree.model.document import from_json
from plaintree.table.encode import Encoder
from plaintree_service.http.refs import Ref
from plaintree_service.policies.schemas import PolicyVersion
from plaintree_service.predictions.schemas import PredictOptions, PredictRequest

_KEPT_DECIDERS = 8


@dataclass(frozen=True)
class LoadedModel:
    ref: str
    """The version, as in `churn@3`. It never means another model, so it is the key of every cache."""
    predictor: Predictor
    packed: bytes
    """The stored document, to hand to a child process without the database."""
    nbytes: int
    _deciders: dict[str, Decider] = field(default_factory=dict)

    @classmethod
    def load(cls, version: Ref, packed: bytes) -> "LoadedModel":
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


class ModelCache:
    """Loaded models within a memory bound. The least recently used go first, but the newest always stays."""

    def __init__(self, max_bytes: int) -> None:
        self.free_bytes = max_bytes
        self._models: OrderedDict[Ref, LoadedModel] = OrderedDict()

    def get(self, version: Ref) -> LoadedModel | None:
        if loaded := self._models.get(version):
            self._models.move_to_end(version)
        return loaded

    def put(self, version: Ref, loaded: LoadedModel) -> LoadedModel:
        self.drop(version)
        self._models[version] = loaded
        self.free_bytes -= loaded.nbytes
        while self.free_bytes < 0 and len(self._models) > 1:
            self.drop(next(iter(self._models)))
        return loaded

    def drop(self, version: Ref) -> None:
        if loaded := self._models.pop(version, None):
            self.free_bytes += loaded.nbytes
