"""The ASGI middleware around every request: access control, the body's size limit, error responses and metrics."""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plaintree.errors import InputError
from plaintree_service.database.engine import CONNECTION_ERRORS
from plaintree_service.http.access import ANONYMOUS, Caller, KeyLookup, authorize, caller
from plaintree_service.http.errors import ApiError, database_unavailable, format_traceback, logger, problem_response
from plaintree_service.settings import MB, Settings

FastRoute = Callable[[bytes, Receive], Awaitable[bytes]]
"""Takes a request's body and returns the JSON of its response."""
RecordRequest = Callable[[str, str, int, float], None]
"""Takes a request's method, route, status and duration in seconds."""

_SMALL_BODY = 64 * 1024
_FEW_CHUNKS = 16
_DRAIN_SECONDS = 10
_CLIENT_LEFT = 499  # as nginx records it
_JSON = (b"content-type", b"application/json")
_REQUEST_ID = re.compile(rb"[\w.:=+/-]{1,128}")
_WITH_TABLE = "/fit|/predict|/datasets|/models/[^/]+/evaluate"
_TAKES_RECORDS = re.compile(f"{_WITH_TABLE}|/v2/models/.+/infer")
_TAKES_A_FILE = re.compile(f"({_WITH_TABLE})/file")
_TAKES_A_MODEL = re.compile("/models/[^/]+/import")


def with_fast_routes(app: Starlette, middleware: "RequestMiddleware") -> ASGIApp:
    """Send a POST to a fast route straight to `middleware`, since FastAPI costs more than predicting a row does."""
    fast_routes = middleware.fast_routes

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        is_fast = scope.get("method") == "POST" and scope["path"] in fast_routes
        await (middleware if is_fast else app)(scope, receive, send)

    return dispatch


@dataclass(frozen=True)
class RequestMiddleware:
    app: ASGIApp
    settings: Settings
    keys: KeyLookup
    record_request: RecordRequest
    is_stopping: Callable[[], bool]
    fast_routes: Mapping[str, FastRoute] = field(default_factory=dict)
    """By path, the routes that are called here instead of `app`."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        started, status, headers = time.perf_counter(), _CLIENT_LEFT, dict(scope["headers"])
        if not ((request_id := headers.get(b"x-request-id")) and _REQUEST_ID.fullmatch(request_id)):
            request_id = random.getrandbits(128).to_bytes(16).hex().encode()
        path, actor, length = scope["path"], ANONYMOUS, int(headers.get(b"content-length", 0))
        fast_route, body = self.fast_routes.get(path), None
        if length > _SMALL_BODY or b"transfer-encoding" in headers:
            body = _LargeBody(receive, send, *self._limit(path))
            receive, send = body.receive, body.send

        def send_with_id(message: Message) -> "Awaitable[None]":  # quoted, or it is evaluated per request
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", request_id)]
            return send(message)

        try:
            try:
                actor = await authorize(self.keys, scope, headers)
            finally:
                caller.set(Caller(actor, request_id.decode()))
            if body:
                body.check(length)
            if fast_route:
                answer = await fast_route(await _read_all(receive), receive)
                status, sent = 200, (_JSON, (b"content-length", b"%d" % len(answer)), (b"x-request-id", request_id))
                await send({"type": "http.response.start", "status": status, "headers": sent})
                await send({"type": "http.response.body", "body": answer})
            else:
                await self.app(scope, receive, send_with_id)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:  # uvicorn would log a traceback, and answer 500.
            if not self.is_stopping():
                raise
            if status == _CLIENT_LEFT:
                stopped = ApiError(503, "The service stopped before this request ended. Send it again.", retry_after=5)
                await problem_response(stopped, path)(scope, receive, send_with_id)
        except Exception as error:
            await problem_response(_as_api_error(error), path)(scope, receive, send_with_id)
        route = path if fast_route else getattr(scope.get("route"), "path", "other")
        self.record_request(scope["method"], route, status, time.perf_counter() - started)

    def _limit(self, path: str) -> tuple[int, str]:
        """The most bytes that a body may have, and the error message for a larger one."""
        settings = self.settings
        if _TAKES_RECORDS.fullmatch(path):
            megabytes, slack = settings.max_json_mb, 0
            remedy = "Send fewer rows, send them as a file, or raise PLAINTREE_MAX_JSON_MB."
        elif _TAKES_A_FILE.fullmatch(path):
            megabytes, slack = settings.max_file_mb, MB  # for the other fields; the reader measures the file itself
            remedy = "Send a smaller file, or raise PLAINTREE_MAX_FILE_MB."
        elif _TAKES_A_MODEL.fullmatch(path):
            megabytes, slack, remedy = settings.max_model_mb, 0, "Raise PLAINTREE_MAX_MODEL_MB."
        else:
            megabytes, slack, remedy = 1, 0, "This route takes no table."
        return megabytes * MB + slack, f"The request is larger than the limit of {megabytes} MB. {remedy}"


async def _read_all(receive: Receive) -> bytes:
    chunks = []
    while (message := await receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            # Joining many takes milliseconds, but releases the GIL.
            return b"".join(chunks) if len(chunks) <= _FEW_CHUNKS else await asyncio.to_thread(b"".join, chunks)
    raise ClientDisconnect


def _as_api_error(error: Exception) -> InputError | HTTPException:
    if isinstance(error, InputError | HTTPException):
        return error
    if isinstance(error, CONNECTION_ERRORS):
        logger.warning("The database did not answer a request: %s", type(error).__name__)
        return database_unavailable()
    logger.error("A request failed:\n%s", format_traceback(error))
    return ApiError(500, "The service met a fault of its own. Its log says where.")


class _LargeBody:
    """Enforces the size limit as a body arrives, since a chunked one declares no length."""

    def __init__(self, receive: Receive, send: Send, limit: int, message: str) -> None:
        self._receive, self._send, self._limit, self._message = receive, send, limit, message
        self._received, self._more = 0, True

    def check(self, length: int) -> None:
        if length > self._limit:
            raise ApiError(413, self._message)

    async def receive(self) -> Message:
        message = await self._receive()
        self._more = message.get("more_body", False)
        self._received += len(message.get("body", b""))
        self.check(self._received)
        return message

    async def send(self, message: Message) -> None:
        if self._more and message["type"] == "http.response.body" and not message.get("more_body"):
            # Answer at once but keep reading: a client that is still sending would see a reset, not the answer.
            await self._send({**message, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(_DRAIN_SECONDS):
                    while (await self._receive()).get("more_body"):
                        pass
            message = {"type": "http.response.body"}
        await self._send(message)
