"""The OpenAPI document, in the shape that client generators handle well."""

import asyncio
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from plaintree_service.http.access import OPEN_PATHS
from plaintree_service.http.errors import MEDIA_TYPE, Problem, is_open_inference
from plaintree_service.http.portable import REF, make_portable

_STATUS_DESCRIPTIONS = {
    400: "The body is not valid JSON or not a valid form.",
    401: "The API key is missing, wrong or revoked.",
    403: "The key lacks the scope; or the service has no keys, and the request is not local.",
    404: "There is no such model, version, alias, dataset, analysis, policy or key.",
    409: "The state of the model or dataset does not allow this.",
    413: "The body is larger than the limit.",
    422: "The input cannot be used.",
    429: "A queue is full, or too many large requests are under way. See `Retry-After`.",
    503: "The service lacks its database, room on disk or a process. See `Retry-After`.",
}
_extra_models: list[type[BaseModel]] = [Problem]


def error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {MEDIA_TYPE: {"schema": {"$ref": REF.format(model=Problem.__name__)}}}
    return {status: {"description": _STATUS_DESCRIPTIONS[status], "content": content} for status in statuses}


def json_body(model: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads its body itself."""
    _extra_models.append(model)
    schema = {"$ref": REF.format(model=model.__name__)}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def complete_openapi(app: FastAPI) -> None:
    """Add what FastAPI cannot see: the raw bodies, the problem document and the key that `authorize` checks."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        components = document["components"]
        if "securitySchemes" not in components:
            _, extra = models_json_schema([(m, "validation") for m in _extra_models], ref_template=REF)
            components["schemas"] = extra["$defs"] | components["schemas"]
            make_portable(document)
            components["schemas"] = dict(sorted(components["schemas"].items()))
            _describe_open_inference_errors(document)
            components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
            for path in document["paths"].keys() - OPEN_PATHS:
                for operation in document["paths"][path].values():
                    operation["security"] = [{"key": []}, {}]
        return document

    route = next(route for route in app.routes if isinstance(route, Route) and route.path == app.openapi_url)
    respond, generating = route.app, asyncio.Lock()

    async def respond_once_generated(scope: Scope, receive: Receive, send: Send) -> None:
        async with generating:  # The first time takes half a second, which predictions must not wait for.
            await asyncio.to_thread(openapi)
        await respond(scope, receive, send)

    app.openapi, route.app = openapi, respond_once_generated  # type: ignore[method-assign]


def _describe_open_inference_errors(document: dict[str, Any]) -> None:
    for path in filter(is_open_inference, document["paths"]):
        for operation in document["paths"][path].values():
            for response in operation["responses"].values():
                if problem := response["content"].get(MEDIA_TYPE):
                    response["content"] = {"application/json": problem}
