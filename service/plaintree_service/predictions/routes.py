"""Predict rows or a file."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol, TypeVar, TypeVarTuple, cast

import orjson
from fastapi import APIRouter, Request
from fastapi.responses import Response, StreamingResponse
from pydantic import Field

from plaintree.assess.traffic import Cohort, Traffic
from plaintree.predict.times import LONGEST_TIME
from plaintree_service.datasets import store as datasets
from plaintree_service.http.bodies import EACH_FIELD_ONCE, MULTIPART, Body, FileForm, read_body, read_object, validate
from plaintree_service.http.examples import EXAMPLE_MODEL
from plaintree_service.http.middleware import Answer, as_response
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.refs import MODEL_HEADER, POLICY_HEADER, PREDICTION_HEADER, Ref
from plaintree_service.http.uploads import SMALL_BODY
from plaintree_service.models.cache import LoadedModel, ModelLoader
from plaintree_service.models.packing import ModelSource
from plaintree_service.policies.store import PolicyCache, StoredPolicy
from plaintree_service.predictions.records import (
    FEW_ROWS,
    Predicted,
    Question,
    Responses,
    Scorer,
    Writer,
    predict_questions,
)
from plaintree_service.predictions.schemas import PredictFileOptions, Predictions, PredictRequest
from plaintree_service.predictions.tasks import ChildReport, FetchPolicy, Recorder, ResolveRefs, score_batch, score_file
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.lanes import Lane
from plaintree_service.runtime.scratch import Payload, ScratchDirectory, respond
from plaintree_service.runtime.state import StateDep, TempFolder, instance_of
from plaintree_service.settings import Settings

T = TypeVar("T")
Args = TypeVarTuple("Args")

router = APIRouter(tags=["predictions"], responses=error_responses(400, 404, 409, 413))

_BATCH_OBJECTS = 2000  # rows, and objects within them
_RECORDS = frozenset({dict})
_LOOKUP_SECONDS = 0.01  # how long a child waits for a model before it is given other work


class PredictionMonitor(Protocol):
    """Is told of every prediction. `monitoring` implements it."""

    def traffic(self, loaded: LoadedModel) -> Traffic: ...

    def recorder(self, version: str) -> Recorder | None: ...

    async def record(self, version: str, served: Any) -> None: ...

    def add_counts(self, version: str, cohort: Cohort) -> None: ...

    def note_fields(self, version: str, requests: Iterable[tuple[str, ...]]) -> None: ...


class _NotLoaded(Exception):
    pass


@dataclass(slots=True)
class _Group:
    """Small requests that came in one or two turns of the event loop, and differ only in their rows and `now`.

    Most of the time for one row goes into calls that cost the same for twenty, so a busy service answers them as one.
    """

    scorer: Scorer
    options: PredictRequest
    max_rows: int
    """Of each request."""
    questions: list[Question]
    responses: asyncio.Task[Responses] = field(init=False)

    def takes(self, rows: object) -> bool:
        return type(rows) is list and len(rows) <= self.max_rows and _RECORDS.issuperset(map(type, rows))


@dataclass(frozen=True)
class PredictionService:
    settings: Settings
    models: ModelLoader
    policies: PolicyCache
    monitor: PredictionMonitor
    scratch: ScratchDirectory
    batches: Lane
    """For requests that take milliseconds, and whose callers wait."""
    bulk: Lane
    _gathering: dict[tuple[Writer, bytes], _Group] = field(default_factory=dict)
    """The groups that can still be joined, by their writer and their options."""

    async def predict(self, write: Writer, body: Body | Payload, callers_id: str | None = None) -> Answer:
        """Answer the JSON of a `PredictRequest`, on the event loop if it is small, and else in a child."""
        answer_id = _new_id()
        if isinstance(body, bytes) and len(body) <= SMALL_BODY:
            fields = read_object(body)
            rows, now, key = fields.get("rows"), fields.get("now"), (write, _options_text(fields))
            group = self._gathering.get(key)
            if group is None or not group.takes(rows):
                group = await self._new_group(key, validate(PredictRequest, fields))
            if group:
                place, question = len(group.questions), Question(answer_id, callers_id, fields["rows"], now, body)
                group.questions.append(question)
                responses = await group.responses
                return responses[place] if responses else (await self._answer(write, group, [question]))[0]
            del fields, rows, key  # Parsed, they are many times as large as the body, and would wait with it.
        is_batch = isinstance(body, bytes) and body.count(b"{") <= 1 + _BATCH_OBJECTS
        async with self.scratch.spool() as spool:
            lane, payload = self.batches if is_batch else self.bulk, await spool.receive(body)
            scored, reply = await self.score_in_child(lane, score_batch, payload, answer_id, callers_id, write, spool)
            await self.report(scored)
            return respond(*reply)

    def predict_json(self, body: Body) -> Awaitable[Answer]:
        return self.predict(Predicted.to_json, body)

    async def _new_group(self, key: tuple[Writer, bytes], request: PredictRequest) -> _Group | None:
        """None if the request has too many rows for the event loop."""
        loaded, policy, decider = await self.models.get(request.model), None, None
        # Reason codes run the trees again, and overrides add their own work.
        max_rows = loaded.max_inline_rows if request.policy is None else 1 + loaded.max_inline_rows // 4
        if len(request.rows) > max_rows:
            return None
        if request.policy is not None:
            policy = (stored := await self.policies.get(request.policy)).ref
            decider = loaded.known_decider(policy) or await loaded.make_decider(stored)
        group = _Group(Scorer(loaded, policy, decider), request, min(max_rows, FEW_ROWS), [])
        group.responses = asyncio.create_task(self._answer_group(key, group))
        if key[1] and not request.has_history and len(request.rows) <= FEW_ROWS:
            self._gathering[key] = group
        return group

    async def _answer_group(self, key: tuple[Writer, bytes], group: _Group) -> Responses:
        """It starts in the next turn of the event loop. No responses mean that each request is to be answered alone."""
        if len(group.questions) > 1:  # The service is busy, and the requests that it has just read start in this turn.
            await asyncio.sleep(0)
        self._gathering.pop(key, None)
        try:
            return await self._answer(key[0], group, group.questions)
        except Exception:
            if len(group.questions) == 1:
                raise
            return ()  # No request fails for another's fault, and an error counts the rows of its own request.

    async def _answer(self, write: Writer, group: _Group, questions: list[Question]) -> Responses:
        monitor, loaded = self.monitor, group.scorer.loaded
        responses = write(predicted := predict_questions(group.scorer, group.options, questions))
        if group.options.monitor:
            if recorder := monitor.recorder(loaded.ref):
                await monitor.record(loaded.ref, recorder.of_records(predicted, responses, None))
            monitor.traffic(loaded).count(predicted.predictions, predicted.policy)
            monitor.note_fields(loaded.ref, predicted.fields())
        return responses

    async def score_in_child(self, lane: Lane, task: Callable[[Parent, *Args], T], *args: *Args) -> T:
        """No child waits for a model to load or for the database: the task ends, and starts again afterwards."""
        lookup: asyncio.Task[tuple[LoadedModel, StoredPolicy | None]] | None = None
        found: tuple[LoadedModel, StoredPolicy | None] | None = None

        async def answer(
            question: ResolveRefs | FetchPolicy | Ref,
        ) -> tuple[Ref, str | None, Recorder | None] | ModelSource:
            nonlocal lookup, found
            if not (found or lookup):
                refs = cast("ResolveRefs", question)
                # A task would cost three rounds of the event loop, which are slow when it is busy.
                ready, stored = self.models.peek(refs.model), self.policies.peek(refs.policy) if refs.policy else None
                if ready and (stored or refs.policy is None):
                    found = ready, stored
                else:
                    lookup = asyncio.create_task(self._look_up(refs))
            if lookup and not found:
                if not (await asyncio.wait([lookup], timeout=_LOOKUP_SECONDS))[0]:
                    raise _NotLoaded
                found = lookup.result()
            assert found
            loaded, policy = found
            if isinstance(question, ResolveRefs):
                return Ref.parse(loaded.ref), policy.ref if policy else None, self.monitor.recorder(loaded.ref)
            return policy.json if policy and isinstance(question, FetchPolicy) else loaded.source

        try:
            with suppress(_NotLoaded):
                return await lane.run(task, *args, listener=answer)
            assert lookup
            await lookup
            return await lane.run(task, *args, listener=answer)
        finally:
            if lookup:
                lookup.cancel()

    async def report(self, scored: ChildReport) -> None:
        """Tell the monitor of rows that a child has answered."""
        if scored.served:
            await self.monitor.record(scored.version, scored.served)
        if scored.counts and scored.counts.rows:
            self.monitor.add_counts(scored.version, scored.counts)
            self.monitor.note_fields(scored.version, [] if scored.fields is None else [scored.fields])

    async def _look_up(self, refs: ResolveRefs) -> tuple[LoadedModel, StoredPolicy | None]:
        loaded = await self.models.get_for_child(refs.model)
        return loaded, None if refs.policy is None else await self.policies.get(refs.policy)


PredictionServiceDep = Annotated[PredictionService, instance_of(PredictionService)]


class PredictForm(FileForm):
    model: str = Field(description=PredictRequest.model_fields["model"].description, examples=[EXAMPLE_MODEL])
    options: str = Field(
        default="{}",
        description="A JSON object with the options of `/predict` but `explain`; `read` for reading the file; "
        "and the answer's `format`: `csv`, `plain_csv` or `xlsx`.",
        examples=['{"on_error": "skip"}'],
    )


class CsvResponse(StreamingResponse):
    media_type = "text/csv"


@router.post("/predict", response_model=Predictions, openapi_extra=json_body(PredictRequest))
async def predict(request: Request, predictions: PredictionServiceDep) -> Response:
    """Predict each row, with the rule that fired and the reason."""
    return as_response(await predictions.predict_json(await read_body(request.receive)))


@router.post("/predict/file", status_code=200, response_class=CsvResponse, dependencies=EACH_FIELD_ONCE)
async def predict_file(
    form: Annotated[PredictForm, MULTIPART], state: StateDep, predictions: PredictionServiceDep, folder: TempFolder
) -> Response:
    """The file's rows, each followed by its prediction, probabilities, rule and reason. It is CSV like the file's."""
    options = await state.parse_options(PredictFileOptions, form.options)
    file, limits, answer_id = await form.save(folder), predictions.settings.limits, _new_id()
    stored = None
    if options.earlier_dataset is not None:
        stored = await state.database.read(datasets.copy_table, folder, options.earlier_dataset)
    scored, reply = await predictions.score_in_child(
        predictions.bulk, score_file, form.model, file, answer_id, options, limits, stored
    )
    await predictions.report(scored)
    headers = {MODEL_HEADER: scored.version, PREDICTION_HEADER: answer_id}
    headers |= {POLICY_HEADER: scored.policy} if scored.policy else {}
    return respond(reply.body, reply.media_type, headers | reply.headers)


def _options_text(fields: dict[str, Any]) -> bytes:
    """Requests with the same text are alike but for their rows and `now`. It is empty for one that stays alone."""
    options = {**fields, "rows": None}
    if "earlier" in options or not fields.get("rows"):
        return b""
    if type(now := options.get("now")) is str and len(now) <= LONGEST_TIME:
        options["now"] = ""
    try:
        return orjson.dumps(options)
    except orjson.JSONEncodeError:  # nested too deeply to be valid
        return b""


def _new_id() -> str:
    """It starts with the time, since the log's index takes rising keys several times as fast as random ones."""
    return (time.time_ns() << 64 | random.getrandbits(64)).to_bytes(16).hex()
