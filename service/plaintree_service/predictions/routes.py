"""Predict rows or a file."""

import asyncio
import json
import random
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Protocol, TypeVar, TypeVarTuple

from fastapi import APIRouter, Request
from fastapi.responses import Response, StreamingResponse
from pydantic import Field
from starlette.types import Receive

from plaintree.assess.drift import Counts, Traffic
from plaintree_service.http.bodies import EACH_FIELD_ONCE, MULTIPART, FileForm, parse, parse_options
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.refs import MODEL_HEADER, Ref
from plaintree_service.models.cache import LoadedModel, ModelLoader
from plaintree_service.policies.schemas import PolicyVersion
from plaintree_service.policies.store import PolicyCache
from plaintree_service.predictions.schemas import PredictFileOptions, Predictions, PredictRequest
from plaintree_service.predictions.tasks import (
    ChildReport,
    PredictedRequest,
    ResolveRefs,
    ServedRecords,
    ServedRequest,
    Writer,
    predict_request,
    score_batch,
    score_file,
)
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.pool import ProcessPool
from plaintree_service.runtime.state import TempFolder, instance_of
from plaintree_service.settings import MB, Settings

T = TypeVar("T")
Args = TypeVarTuple("Args")

router = APIRouter(tags=["predictions"], responses=error_responses(400, 404, 409, 413))

# Up to here a request is answered on the event loop, which it holds for a few milliseconds at most.
_INLINE_BYTES = 128 * 1024
_INLINE_ROWS_TIMES_TREES = 256
_MOST_WARNINGS = 10  # proxies limit the size of headers


class PredictionMonitor(Protocol):
    """Is told of every prediction. `monitoring` implements it."""

    def traffic(self, loaded: LoadedModel) -> Traffic: ...

    def is_recorded(self, version: str) -> bool: ...

    def record(self, version: str, answer_id: str, served: ServedRequest) -> None: ...

    def add_counts(self, version: str, counts: Counts) -> None: ...


@dataclass(frozen=True)
class PredictionService:
    settings: Settings
    models: ModelLoader
    policies: PolicyCache
    monitor: PredictionMonitor
    pool: ProcessPool

    async def predict(self, write: Writer[T], body: bytes, receive: Receive) -> T:
        """Answer the JSON of a `PredictRequest`, on the event loop if it is small, and else in a child."""
        monitor, answer_id = self.monitor, _new_id()
        if len(body) <= _INLINE_BYTES:
            request = parse(PredictRequest, body)
            loaded, n_rows = await self.models.get(request.model), len(request.rows)
            if n_rows == 1 or n_rows * len(loaded.predictor.model.trees) <= _INLINE_ROWS_TIMES_TREES:
                policy = None if request.policy is None else await self.policies.get(request.policy)
                predicted = predict_request(answer_id, loaded, request, policy)
                response = write(predicted)
                if request.monitor:
                    monitor.traffic(loaded).count(predicted.predictions)
                    if monitor.is_recorded(loaded.ref):
                        monitor.record(loaded.ref, answer_id, predicted.served(body, response))
                return response
        scored, response = await self.score_in_child(receive, score_batch, body, answer_id, write)
        if isinstance(scored.served, ServedRecords):
            scored = scored._replace(served=scored.served._replace(request=body))
        self.report(scored, answer_id)
        return response

    def predict_json(self, body: bytes, receive: Receive) -> Awaitable[bytes]:
        return self.predict(PredictedRequest.to_json, body, receive)

    async def score_in_child(self, receive: Receive, task: Callable[[Parent, *Args], T], *args: *Args) -> T:
        leaving = asyncio.ensure_future(receive())  # After a whole body, only a disconnection can come.
        try:
            return await self.pool.run(task, *args, listener=self._answer_child, client_left=leaving.done)
        finally:
            leaving.cancel()

    def report(self, scored: ChildReport, answer_id: str) -> None:
        """Tell the monitor of rows that a child has answered."""
        if scored.counts:
            self.monitor.add_counts(scored.version, scored.counts)
            if scored.served:
                self.monitor.record(scored.version, answer_id, scored.served)

    async def _answer_child(self, question: ResolveRefs | Ref) -> tuple[Ref, PolicyVersion | None, bool] | bytes:
        if not isinstance(question, ResolveRefs):
            return await self.models.document(question)
        version = await self.models.resolve(question.model)
        policy = None if question.policy is None else await self.policies.get(question.policy)
        return version, policy, self.monitor.is_recorded(str(version))


PredictionServiceDep = Annotated[PredictionService, instance_of(PredictionService)]


class PredictForm(FileForm):
    model: str = Field(description=PredictRequest.model_fields["model"].description, examples=["churn"])
    options: str = Field(
        default="{}",
        description="A JSON object with the options of `/predict` but `explain`, and `read` for reading the file.",
        examples=['{"on_error": "skip"}'],
    )


class CsvResponse(StreamingResponse):
    media_type = "text/csv"


@router.post("/predict", response_model=Predictions, openapi_extra=json_body(PredictRequest))
async def predict(request: Request, predictions: PredictionServiceDep) -> Response:
    """Predict each row, with the rule that fired and the reason."""
    answer = await predictions.predict_json(await request.body(), request.receive)
    return Response(answer, media_type="application/json")


@router.post("/predict/file", status_code=200, response_class=CsvResponse, dependencies=EACH_FIELD_ONCE)
async def predict_file(
    form: Annotated[PredictForm, MULTIPART], request: Request, predictions: PredictionServiceDep, folder: TempFolder
) -> CsvResponse:
    """The file's rows as UTF-8 CSV, each followed by its prediction, probabilities, rule and reason."""
    options = parse_options(PredictFileOptions, form.options)
    file, limits = await form.save(folder), predictions.settings.limits
    scored, path, notices = await predictions.score_in_child(
        request.receive, score_file, form.model, file, options, limits
    )
    predictions.report(scored, answer_id := _new_id())
    headers = {MODEL_HEADER: scored.version, "Plaintree-Prediction-Id": answer_id}
    headers |= {"Plaintree-Policy": scored.policy} if scored.policy else {}
    if notices:  # `json` writes only ASCII, and no line breaks.
        headers["Plaintree-Warnings"] = json.dumps(
            [notice.model_dump(include={"code", "message"}) for notice in notices[:_MOST_WARNINGS]]
        )
    return CsvResponse(_pieces(path), headers=headers | {"Content-Length": str(path.stat().st_size)})


def _new_id() -> str:
    return random.getrandbits(128).to_bytes(16).hex()


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, MB), b"")
