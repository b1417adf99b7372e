"""The protocol's routes. Each route of a model comes with and without a version."""

import re
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from importlib.metadata import version as installed_version
from typing import Annotated, Any

from fastapi import APIRouter, Header, Path, Request
from fastapi.responses import Response
from starlette.types import Scope

from plaintree_service.database.engine import CONNECTION_ERRORS
from plaintree_service.http.bodies import Body, read_body
from plaintree_service.http.middleware import Answer, FastRoute, as_response
from plaintree_service.http.openapi import error_responses, json_body
from plaintree_service.http.refs import NAME_PATTERN, PathName, Ref
from plaintree_service.models.cache import ModelLoader, ModelLoaderDep
from plaintree_service.open_inference import store, tensors
from plaintree_service.open_inference.schemas import (
    InferRequest,
    InferResponse,
    ModelMetadata,
    ModelReadiness,
    ServerLiveness,
    ServerMetadata,
    ServerReadiness,
)
from plaintree_service.open_inference.tensors import BINARY, JSON_LENGTH
from plaintree_service.predictions.routes import PredictionService, PredictionServiceDep
from plaintree_service.runtime.state import AppState, StateDep

router = APIRouter(prefix="/v2", tags=["open inference"])

_INLINE_BYTES, _INLINE_CELLS, _BATCH_CELLS = 32 * 1024, 1000, 200_000  # beyond these, a slower lane translates
_INFERENCE_PATH = re.compile(rf"/v2/models/({NAME_PATTERN.strip('^$')})(?:/versions/([^/]+))?/infer")
_JSON_LENGTH_HEADER = JSON_LENGTH.lower().encode()
_MODEL_ERRORS = error_responses(404, 409)
_INFERENCE: dict[str, Any] = {
    "response_model": InferResponse,
    "responses": {200: {"content": {BINARY: {}}}, **error_responses(400, 404, 409, 413)},
    "openapi_extra": json_body(InferRequest),
}

PathVersion = Annotated[str, Path(description="A version number or an alias.", examples=["1"])]
JsonLength = Annotated[
    int | None, Header(alias=JSON_LENGTH, ge=0, lt=2**63, description="The JSON's bytes, if binary data follows it.")
]


@router.get("")
async def get_server_metadata() -> ServerMetadata:
    """The server's name, version and extensions."""
    return ServerMetadata(name="plaintree", version=installed_version("plaintree"), extensions=["binary_tensor_data"])


@router.get("/health/live")
async def is_server_live() -> ServerLiveness:
    """Answers while the process runs. It needs no key."""
    return ServerLiveness(live=True)


@router.get("/health/ready")
async def is_server_ready(state: StateDep, models: ModelLoaderDep) -> ServerReadiness:
    """Answers when `/health` does. It needs no key."""
    state.shutdown.require_running()
    models.require_ready()
    return ServerReadiness(live=True, ready=True)


@router.get("/models/{name}", responses=_MODEL_ERRORS)
async def get_model_metadata(name: PathName, models: ModelLoaderDep, state: StateDep) -> ModelMetadata:
    """The input and output tensors of the live version."""
    return await _describe(models, state, name)


@router.get("/models/{name}/versions/{version}", responses=_MODEL_ERRORS)
async def get_version_metadata(
    name: PathName, version: PathVersion, models: ModelLoaderDep, state: StateDep
) -> ModelMetadata:
    """The input and output tensors of one version."""
    return await _describe(models, state, f"{name}@{version}")


@router.get("/models/{name}/ready", responses=_MODEL_ERRORS)
async def is_model_ready(name: PathName, models: ModelLoaderDep) -> ModelReadiness:
    """200 if the model has a live version."""
    await models.get(name)
    return ModelReadiness(name=name, ready=True)


@router.get("/models/{name}/versions/{version}/ready", responses=_MODEL_ERRORS)
async def is_version_ready(name: PathName, version: PathVersion, models: ModelLoaderDep) -> ModelReadiness:
    """200 if this version can predict."""
    await models.get(f"{name}@{version}")
    return ModelReadiness(name=name, ready=True)


@router.post("/models/{name}/infer", **_INFERENCE)
async def infer(
    name: PathName, request: Request, predictions: PredictionServiceDep, json_length: JsonLength = None
) -> Response:
    """Predict with the live version. Each input tensor is a column."""
    return as_response(await _infer(predictions, name, json_length, await read_body(request.receive)))


@router.post("/models/{name}/versions/{version}/infer", **_INFERENCE)
async def infer_with_version(
    name: PathName,
    version: PathVersion,
    request: Request,
    predictions: PredictionServiceDep,
    json_length: JsonLength = None,
) -> Response:
    """Predict with one version. Each input tensor is a column."""
    return as_response(await _infer(predictions, f"{name}@{version}", json_length, await read_body(request.receive)))


async def _describe(models: ModelLoader, state: AppState, ref: str) -> ModelMetadata:
    loaded = await models.get(ref)
    version, model = Ref.parse(loaded.ref), loaded.predictor.model
    name, versions = version.name, [str(version.label)]
    if state.poller.database_is_up:  # In an outage a loaded model still answers, and clients ask for this first.
        with suppress(*CONNECTION_ERRORS):
            versions = await state.database.read(store.ready_versions, name)
    inputs, outputs = tensors.input_tensors(model), tensors.output_tensors(model.schema.target)
    return ModelMetadata(name=name, versions=versions, platform="plaintree", inputs=inputs, outputs=outputs)


def fast_route(predictions: PredictionService, scope: Scope) -> FastRoute | None:
    """For a POST to one of the two routes of inference, unless FastAPI has to refuse its path or its header."""
    if not (match := _INFERENCE_PATH.fullmatch(scope["path"])):
        return None
    name, version = match.groups()
    json_length = None
    for header, value in scope["headers"]:
        if header == _JSON_LENGTH_HEADER:
            if json_length is not None or not (value.isdigit() and len(value) < 19):
                return None
            json_length = int(value)
    if version is None:
        return "/v2/models/{name}/infer", partial(_infer, predictions, name, json_length)
    return "/v2/models/{name}/versions/{version}/infer", partial(_infer, predictions, f"{name}@{version}", json_length)


def _infer(predictions: PredictionService, ref: str, json_length: int | None, body: Body) -> Awaitable[Answer]:
    if isinstance(body, bytes) and len(body) <= _INLINE_BYTES:
        args = ref, body, json_length, predictions.settings.max_json_mb
        if translated := tensors.to_predict_request(None, *args, None, _INLINE_CELLS):
            return predictions.predict(*translated)
    return _infer_many(predictions, ref, json_length, body)


async def _infer_many(predictions: PredictionService, ref: str, json_length: int | None, body: Body) -> Answer:
    async with predictions.scratch.spool() as spool:
        sent, translated = await spool.receive(body), None
        args = ref, sent, json_length, predictions.settings.max_json_mb, spool
        if isinstance(sent, bytes):
            translated = await predictions.batches.run(tensors.to_predict_request, *args, _BATCH_CELLS)
        translated = translated or await predictions.bulk.run(tensors.to_predict_request, *args)
        assert translated
        return await predictions.predict(*translated)
