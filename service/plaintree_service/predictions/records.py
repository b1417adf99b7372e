"""Predict the records of requests. Several that differ only in their rows and `now` are predicted as one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import orjson

from plaintree.errors import Fault
from plaintree.explain.predictor import Predictor
from plaintree.predict.engine import Predictions
from plaintree.predict.forecasts import ForecastSpec
from plaintree.predict.policy import Decider
from plaintree.table.history import Completed, Earlier
from plaintree_service.http.middleware import Reply
from plaintree_service.models.cache import LoadedModel
from plaintree_service.models.promotion import sent_fields
from plaintree_service.predictions.schemas import OnError, PredictRequest

FEW_ROWS = 16
"""A request of up to so many may be predicted with others, and never waits for the log."""


@dataclass(slots=True)
class Question:
    """What is one request's own."""

    id: str
    callers_id: str | None
    """Under `/v2` a caller may name its request."""
    rows: list[dict[str, Any]]
    now: str | None
    body: bytes


class Scorer(NamedTuple):
    """The version of a model, and that of a policy, to which a request's refs resolved."""

    loaded: LoadedModel
    policy: str | None
    decider: Decider | None


@dataclass(slots=True)
class Predicted:
    """Requests with their predictions. Only a lone request can have earlier rows, or rows with faults."""

    loaded: LoadedModel
    policy: str | None
    options: PredictRequest
    """Those of every request, with the first one's rows and `now`."""
    questions: Sequence[Question]
    spans: list[slice]
    """Each question's place in `rows` and `predictions`."""
    rows: list[dict[str, Any]]
    predictions: Predictions

    def fields(self) -> Iterator[tuple[str, ...]]:
        """Those that each request sent, unless it can do without any. Its first row speaks for all."""
        options = self.options
        firsts = [] if options.absent_as_missing else [own.rows[0] for own in self.questions if own.rows]
        earlier = self.rows if options.own_history else options.earlier
        return (sent_fields(row, earlier[0] if earlier else None if earlier is None else ()) for row in firsts)

    def to_json(self) -> list[bytes]:
        """The responses of `/predict`."""
        answers, responses = self.loaded.predictor.answers(self.predictions, self.options.explain), []
        whole: dict[str, Any] = {"id": None, "model": self.loaded.ref, "predictions": None}
        if self.policy:
            whole["policy"] = self.policy
        for question, span in zip(self.questions, self.spans, strict=True):
            whole["id"], whole["predictions"] = question.id, answers[span]
            responses.append(orjson.dumps(whole))
        return responses


Responses: TypeAlias = Sequence[bytes | Reply]
"""One for each question. Bytes are the response of `/predict`."""
Writer: TypeAlias = Callable[[Predicted], Responses]


def predict_questions(scorer: Scorer, options: PredictRequest, questions: Sequence[Question]) -> Predicted:
    """Of several questions, a bad row in any raises an error, whatever `on_error` says."""
    (loaded, policy, decider), forecast = scorer, options.forecast
    faults: Sequence[Fault] = ()
    if options.has_history:  # The log reads the rows, so it keeps the values.
        (question,) = questions
        question.rows, faults = with_history(loaded.predictor, options, forecast, decider)
    rows: list[dict[str, Any]] = []
    spans = []
    for question in questions:
        start = len(rows)
        rows += question.rows
        spans.append(slice(start, len(rows)))
    skips, nows = options.on_error is OnError.SKIP and len(questions) == 1, []
    if options.now is not None and any(question.now != options.now for question in questions):
        nows = [question.now or "" for question in questions for _ in question.rows]
    predictions = loaded.predictor.predict(
        rows, options.absent_as_missing, skips, options.explain, decider, forecast, faults, nows
    )
    return Predicted(loaded, policy, options, questions, spans, rows, predictions)


def with_history(
    predictor: Predictor, request: PredictRequest, forecast: ForecastSpec | None = None, decider: Decider | None = None
) -> Completed:
    earlier = Earlier(request.earlier, request.own_history)
    return predictor.engine.history(forecast, decider).complete(request.rows, earlier, request.absent_as_missing)
