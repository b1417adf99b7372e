"""Score rows with a loaded model, and the tasks that do so for batches and files in a child process."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import orjson

from plaintree.assess.traffic import Cohort, Traffic
from plaintree.errors import Fault, Notice
from plaintree.explain.predictor import Predictor, warm_up
from plaintree.explain.scored_file import RowCounts, in_file_order, score_slices
from plaintree.files.read import SpooledTable, read_pieces
from plaintree.files.write import Parts, write_file
from plaintree.predict.engine import Predictions
from plaintree.predict.forecasts import ForecastSpec
from plaintree.predict.policy import Decider, Policy
from plaintree.table.encode import RowWarnings
from plaintree.table.history import Completed, Earlier
from plaintree.table.limits import Limits
from plaintree.table.table import Table
from plaintree_service.http.bodies import parse
from plaintree_service.http.refs import Ref
from plaintree_service.models.cache import LoadedModel, ModelCache
from plaintree_service.models.promotion import sent_fields
from plaintree_service.predictions.schemas import OnError, PredictFileOptions, PredictOptions, PredictRequest
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.scratch import Payload, Spool, read_payload
from plaintree_service.settings import MB

_SKIP = OnError.SKIP
_MOST_WARNINGS = 10  # proxies limit the size of headers
_child_cache = ModelCache(128 * MB)


class FileRecorder(Protocol):
    def add(self, part: Table, predictions: Predictions, reasons: list[Any]) -> None: ...

    def served(self) -> Any: ...


class Recorder(Protocol):
    """Takes what a version's log and shadow need of an answer, for the monitor's `record`. A child can be sent one."""

    def of_records(self, predicted: "PredictedRequest", body: bytes, response: object, spool: Spool | None) -> Any: ...

    def of_file(
        self, answer_id: str, predictor: Predictor, file: Path, options: PredictFileOptions, policy: str | None
    ) -> FileRecorder: ...


class ChildReport(NamedTuple):
    """What a child says of the rows that it answered."""

    version: str
    policy: str | None
    counts: Cohort | None
    """None if the request asked not to be monitored."""
    served: Any
    """None unless the log or a shadow wants the rows."""
    fields: tuple[str, ...] | None
    """Those that the caller sent; None if it can do without any."""


class ResolveRefs(NamedTuple):
    """A child's question. The parent answers with the version, the policy's version, and the version's recorder."""

    model: str
    policy: str | None


class FetchPolicy(NamedTuple):
    """A child's question about a version that it has not met with this model. The answer is the policy's JSON."""

    ref: str


@dataclass(slots=True)
class PredictedRequest:
    """A request for records, with its predictions."""

    id: str
    loaded: LoadedModel
    request: PredictRequest
    policy: str | None
    predictions: Predictions

    @property
    def fields(self) -> tuple[str, ...] | None:
        """The first row speaks for all, so that this costs a batch nothing."""
        request = self.request
        if not request.rows or request.absent_as_missing:
            return None
        earlier = request.rows if request.own_history else request.earlier
        return sent_fields(request.rows[0], earlier[0] if earlier else None if earlier is None else ())

    def to_json(self) -> bytes:
        """The response of `/predict`."""
        answers = self.loaded.predictor.answers(self.predictions, self.request.explain)
        whole = {"id": self.id, "model": self.loaded.ref, "predictions": answers}
        return orjson.dumps(whole | {"policy": self.policy} if self.policy else whole)


class Reply(NamedTuple):
    """A response that a child can send."""

    body: Payload
    media_type: str
    headers: dict[str, str]


Writer: TypeAlias = Callable[[PredictedRequest], bytes | Reply]
"""Bytes are the response of `/predict`."""


def predict_request(
    answer_id: str, loaded: LoadedModel, request: PredictRequest, policy: str | None, decider: Decider | None
) -> PredictedRequest:
    forecast, skips = request.forecast, request.on_error is _SKIP
    faults: Sequence[Fault] = ()
    if request.earlier is not None or request.own_history:  # The log reads the rows, so it keeps the values.
        request.rows, faults = with_history(loaded.predictor, request, forecast, decider)
    predictions = loaded.predictor.predict(
        request.rows, request.absent_as_missing, skips, request.explain, decider, forecast, faults
    )
    return PredictedRequest(answer_id, loaded, request, policy, predictions)


def with_history(
    predictor: Predictor, request: PredictRequest, forecast: ForecastSpec | None = None, decider: Decider | None = None
) -> Completed:
    earlier = Earlier(request.earlier, request.own_history)
    return predictor.engine.history(forecast, decider).complete(request.rows, earlier, request.absent_as_missing)


def warm_up_for_batches() -> None:
    """It is defined here so that a child that unpickles it also imports all that scoring needs."""
    warm_up()


def load_in_child(parent: Parent, version: Ref) -> LoadedModel:
    """For a version that is not cached here, the parent is asked for its `ModelSource`."""
    if version not in _child_cache:
        for dropped in [other for other, loaded in _child_cache.items() if loaded.has_lost_its_file()]:
            del _child_cache[dropped]  # A removed file takes up room for as long as it is mapped.
        _child_cache[version] = LoadedModel.load(version, parent.ask(version))
    return _child_cache[version]


def _fetch_model(
    parent: Parent, ref: str, options: PredictOptions
) -> tuple[LoadedModel, str | None, Decider | None, Recorder | None]:
    version, policy, recorder = parent.ask(ResolveRefs(ref, options.policy))
    loaded, decider = load_in_child(parent, version), None
    if policy and not (decider := loaded.known_decider(policy)):
        decider = loaded.decider(policy, Policy.model_validate_json(parent.ask(FetchPolicy(policy))))
    return loaded, policy, decider, recorder if options.monitor else None


def score_batch(
    parent: Parent, body: Payload, answer_id: str, write: Writer, spool: Spool
) -> tuple[ChildReport, Reply]:
    request = parse(PredictRequest, raw := read_payload(body))
    loaded, policy, decider, recorder = _fetch_model(parent, request.model, request)
    predicted, traffic = predict_request(answer_id, loaded, request, policy, decider), Traffic(loaded.predictor.model)
    response = write(predicted)
    if request.monitor:
        traffic.count(predicted.predictions, predicted.policy)
    served = recorder.of_records(predicted, raw, response, spool) if recorder else None
    reply = Reply(response, "application/json", {}) if isinstance(response, bytes) else response
    reply = reply._replace(body=spool.hold(read_payload(reply.body)))
    counts = traffic.total() if request.monitor else None
    return ChildReport(loaded.ref, predicted.policy, counts, served, predicted.fields), reply


def score_file(
    parent: Parent,
    ref: str,
    file: Path,
    answer_id: str,
    options: PredictFileOptions,
    limits: Limits,
    stored: Path | None,
) -> tuple[ChildReport, Reply]:
    """`stored` is a copy of the table that `earlier_dataset` names."""
    loaded, policy_ref, decider, recorder = _fetch_model(parent, ref, options)
    predictor, skip_errors = loaded.predictor, options.on_error is _SKIP
    traffic, warnings, fared = Traffic(predictor.model), RowWarnings(), RowCounts()
    table = SpooledTable(read_pieces(file, options.read, limits, predictor.model.schema), file.parent)
    parts = score_slices(
        predictor,
        table,
        absent_as_missing=options.absent_as_missing,
        skip_errors=skip_errors,
        earlier=Earlier(Table.load(stored) if stored else options.earlier, options.own_history),
        decider=decider,
        forecast=options.forecast,
    )
    recording = recorder.of_file(answer_id, predictor, file, options, policy_ref) if recorder else None

    def scored() -> Parts:
        for part, predictions, columns, _ in parts:
            if options.monitor:
                traffic.count(predictions, policy_ref)
            warnings.add(predictions.encoded)
            fared.add(predictions)
            if recording:
                recording.add(part, predictions, columns["reason"].to_list())
            yield part, in_file_order(columns)

    path = file.with_name("scored")
    media_type = write_file(path, scored(), predictor.model.schema, options.format, options.read.decimal)
    counts, served = traffic.total() if options.monitor else None, recording.served() if recording else None
    has_earlier = options.earlier is not None or options.earlier_dataset
    earlier_names = table.names if options.own_history else () if has_earlier else None
    fields = None if options.absent_as_missing else sent_fields(table.names, earlier_names)
    headers = _file_headers(fared, [*table.notices, *warnings])
    return ChildReport(loaded.ref, policy_ref, counts, served, fields), Reply(path, media_type, headers)


def _file_headers(counts: RowCounts, notices: list[Notice]) -> dict[str, str]:
    """`json` writes only ASCII, and no line breaks."""
    warnings = [notice.model_dump(include={"code", "message"}) for notice in notices[:_MOST_WARNINGS]]
    headers = {"Plaintree-Counts": counts.model_dump_json()}
    return headers | {"Plaintree-Warnings": json.dumps(warnings)} if warnings else headers
