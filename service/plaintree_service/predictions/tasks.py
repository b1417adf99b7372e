"""The tasks that score batches and files in a child process."""

import json
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from plaintree.assess.traffic import Cohort, Traffic
from plaintree.errors import Notice
from plaintree.explain.predictor import Predictor, warm_up_pages
from plaintree.explain.scored_file import RowCounts, in_file_order, score_slices
from plaintree.files.read import SpooledTable, read_pieces
from plaintree.files.write import Parts, write_file
from plaintree.predict.engine import Predictions
from plaintree.predict.policy import Policy
from plaintree.table.encode import RowWarnings
from plaintree.table.history import Earlier
from plaintree.table.limits import Limits
from plaintree.table.table import Table
from plaintree_service.http.bodies import parse
from plaintree_service.http.refs import Ref
from plaintree_service.models.cache import LoadedModel, ModelCache
from plaintree_service.models.promotion import sent_fields
from plaintree_service.predictions.records import (
    Predicted,
    Question,
    Responses,
    Scorer,
    Writer,
    predict_questions,
)
from plaintree_service.predictions.schemas import OnError, PredictFileOptions, PredictOptions, PredictRequest
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.scratch import Payload, Spool, read_payload
from plaintree_service.settings import MB

_MOST_WARNINGS = 10  # proxies limit the size of headers
_child_cache = ModelCache(128 * MB)


class FileRecorder(Protocol):
    def add(self, part: Table, predictions: Predictions, reasons: list[Any]) -> None: ...

    def served(self) -> Any: ...


class Recorder(Protocol):
    """Takes what a version's log and shadow need of an answer, for the monitor's `record`. A child can be sent one."""

    def of_records(self, predicted: Predicted, responses: Responses, spool: Spool | None) -> Any: ...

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


class ChildReply(NamedTuple):
    """The arguments of `respond`."""

    body: Payload
    media_type: str
    headers: dict[str, str]


class ResolveRefs(NamedTuple):
    """A child's question. The parent answers with the version, the policy's version, and the version's recorder."""

    model: str
    policy: str | None


class FetchPolicy(NamedTuple):
    """A child's question about a version that it has not met with this model. The answer is the policy's JSON."""

    ref: str


def warm_up_for_batches() -> None:
    """It is defined here so that a child that unpickles it also imports all that scoring needs."""
    warm_up_pages()


def load_in_child(parent: Parent, version: Ref) -> LoadedModel:
    """For a version that is not cached here, the parent is asked for its `ModelSource`."""
    if version not in _child_cache:
        for dropped in [other for other, loaded in _child_cache.items() if loaded.has_lost_its_file()]:
            del _child_cache[dropped]  # A removed file takes up room for as long as it is mapped.
        _child_cache[version] = LoadedModel.load(version, parent.ask(version))
    return _child_cache[version]


def _fetch_model(parent: Parent, ref: str, options: PredictOptions) -> tuple[Scorer, Recorder | None]:
    version, policy, recorder = parent.ask(ResolveRefs(ref, options.policy))
    loaded, decider = load_in_child(parent, version), None
    if policy and not (decider := loaded.known_decider(policy)):
        decider = loaded.decider(policy, Policy.model_validate_json(parent.ask(FetchPolicy(policy))))
    return Scorer(loaded, policy, decider), recorder if options.monitor else None


def score_batch(
    parent: Parent, body: Payload, answer_id: str, callers_id: str | None, write: Writer, spool: Spool
) -> tuple[ChildReport, ChildReply]:
    request = parse(PredictRequest, raw := read_payload(body))
    scorer, recorder = _fetch_model(parent, request.model, request)
    predicted = predict_questions(scorer, request, [Question(answer_id, callers_id, request.rows, request.now, raw)])
    (response,), traffic = write(predicted), Traffic(scorer.loaded.predictor.model)
    if request.monitor:
        traffic.count(predicted.predictions, predicted.policy)
    served = recorder.of_records(predicted, [response], spool) if recorder else None
    content, media_type, headers = (response, "application/json", {}) if isinstance(response, bytes) else response
    reply = ChildReply(spool.hold(content), media_type, headers)
    counts = traffic.total() if request.monitor else None
    return ChildReport(scorer.loaded.ref, predicted.policy, counts, served, next(predicted.fields(), None)), reply


def score_file(
    parent: Parent,
    ref: str,
    file: Path,
    answer_id: str,
    options: PredictFileOptions,
    limits: Limits,
    stored: Path | None,
) -> tuple[ChildReport, ChildReply]:
    """`stored` is a copy of the table that `earlier_dataset` names."""
    (loaded, policy_ref, decider), recorder = _fetch_model(parent, ref, options)
    predictor, skip_errors = loaded.predictor, options.on_error is OnError.SKIP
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
    return ChildReport(loaded.ref, policy_ref, counts, served, fields), ChildReply(path, media_type, headers)


def _file_headers(counts: RowCounts, notices: list[Notice]) -> dict[str, str]:
    """`json` writes only ASCII, and no line breaks."""
    warnings = [notice.model_dump(include={"code", "message"}) for notice in notices[:_MOST_WARNINGS]]
    headers = {"Plaintree-Counts": counts.model_dump_json()}
    return headers | {"Plaintree-Warnings": json.dumps(warnings)} if warnings else headers
