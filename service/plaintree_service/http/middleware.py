"""The ASGI middleware around every request: access control, the body's limits, error responses and metrics."""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from plaintree.errors import InputError
from plaintree_service.database.engine import CONNECTION_ERRORS
from plaintree_service.http.access import ANONYMOUS, Caller, KeyLookup, authorize, caller
from plaintree_service.http.bodies import Body, read_body
from plaintree_service.http.errors import (
    ApiError,
    database_unavailable,
    format_traceback,
    logger,
    nested_too_deeply,
    out_of_resources,
    problem_response,
)
from plaintree_service.http.uploads import SMALL_BODY, InFlight, Upload, current_receive
from plaintree_service.settings import MB, Settings


class Reply(NamedTuple):
    """A response with the status 200. It is quicker than Starlette's, and a child process can send it."""

    body: bytes
    media_type: str
    headers: dict[str, str]


Answer: TypeAlias = bytes | Reply | Response
"""Bytes are JSON."""
FastRoute: TypeAlias = tuple[str, Callable[[Body], Awaitable[Answer]]]
"""A route's path, and what answers a request's body."""
RecordRequest = Callable[[str, str, int, float], None]
"""Takes a request's method, route, status and duration in seconds."""

_MAX_QUERY_FIELDS = 200  # FastAPI's time to read them grows with their square
_MAX_POLICY_MB = 16
_CLIENT_LEFT = 499  # as nginx records it
_JSON = (b"content-type", b"application/json")
_URL_ENCODED = b"application/x-www-form-urlencoded"
_REQUEST_ID = re.compile(rb"[\w.:=+/-]{1,128}")
_WITH_TABLE = "/fit|/predict|/datasets|/models/[^/]+/(?:evaluate|compare|retrain|recalibrate)"
_TAKES_RECORDS = re.compile(f"{_WITH_TABLE}|/v2/models/.+/infer")
_TAKES_A_FILE = re.compile(f"({_WITH_TABLE})/file")
_TAKES_A_MODEL = re.compile("/models/[^/]+/import")


def with_fast_routes(
    app: ASGIApp, middleware: "RequestMiddleware", find: Callable[[Scope], FastRoute | None]
) -> ASGIApp:
    """Send a POST to a fast route straight to `middleware`, since FastAPI costs more than predicting a row does."""

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST" and (fast_route := find(scope)):
            await middleware.__call__(scope, receive, send, fast_route)
        else:
            await app(scope, receive, send)

    return dispatch


@dataclass(frozen=True)
class RequestMiddleware:
    app: ASGIApp
    settings: Settings
    keys: KeyLookup
    in_flight: InFlight
    record_request: RecordRequest
    is_stopping: Callable[[], bool]

    async def __call__(self, scope: Scope, receive: Receive, send: Send, fast_route: FastRoute | None = None) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        started, status, headers = time.perf_counter(), _CLIENT_LEFT, dict(scope["headers"])
        if not ((request_id := headers.get(b"x-request-id")) and _REQUEST_ID.fullmatch(request_id)):
            request_id = random.getrandbits(128).to_bytes(16).hex().encode()
        path, actor, length = scope["path"], ANONYMOUS, int(headers.get(b"content-length", b"0")[-20:])
        upload = None
        if length > SMALL_BODY or b"transfer-encoding" in headers or (b"content-encoding" in headers and length):
            upload = Upload(receive, send, self.in_flight, *self._limit(path))
            receive, send = upload.receive, upload.send
        current_receive.set(receive)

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
                caller.set(Caller(actor, request_id.decode(), scope["client"] and scope["client"][0]))
            if upload:
                upload.admit(length, headers.get(b"content-encoding", b""))
            if not fast_route:
                _refuse_slow_to_parse(scope, headers)
                await self.app(scope, receive, send_with_id)
            elif isinstance(answer := await fast_route[1](await read_body(receive)), Response):
                await answer(scope, receive, send_with_id)
            else:
                body, sent = (answer, [_JSON]) if isinstance(answer, bytes) else (answer.body, _raw_headers(answer))
                sent += (b"content-length", b"%d" % len(body)), (b"x-request-id", request_id)
                await send({"type": "http.response.start", "status": (status := 200), "headers": sent})
                await send({"type": "http.response.body", "body": body})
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
        finally:
            if upload:
                upload.release()
        route = fast_route[0] if fast_route else getattr(scope.get("route"), "path", "other")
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
        elif path in ("/policies", "/policies/preview"):
            megabytes, slack, remedy = _MAX_POLICY_MB, 0, "Shorten the lists of its overrides."
        else:
            megabytes, slack, remedy = 1, 0, "This route takes no table."
        return megabytes * MB + slack, f"The request is larger than the limit of {megabytes} MB. {remedy}"


def as_response(answer: Answer) -> Response:
    """For a fast route's twin in FastAPI."""
    if isinstance(answer, Reply):
        return Response(answer.body, headers=answer.headers, media_type=answer.media_type)
    return Response(answer, media_type="application/json") if isinstance(answer, bytes) else answer


def _raw_headers(reply: Reply) -> list[tuple[bytes, bytes]]:
    headers = [(b"content-type", reply.media_type.encode())]
    for name, value in reply.headers.items():
        headers.append((name.lower().encode(), value.encode()))
    return headers


def _refuse_slow_to_parse(scope: Scope, headers: dict[bytes, bytes]) -> None:
    """FastAPI parses these on the event loop."""
    if scope["query_string"].count(b"&") >= _MAX_QUERY_FIELDS:
        raise InputError(f"The query has more than {_MAX_QUERY_FIELDS} parameters.")
    if _URL_ENCODED in headers.get(b"content-type", b"").lower() and _TAKES_A_FILE.fullmatch(scope["path"]):
        raise InputError("A URL-encoded form cannot hold a file. Send multipart/form-data, as `curl -F` does.")


def _as_api_error(error: Exception) -> InputError | HTTPException:
    if isinstance(error, InputError | HTTPException):
        return error
    if isinstance(error, CONNECTION_ERRORS):
        logger.warning("The database did not answer a request: %s", type(error).__name__)
        return database_unavailable()
    if isinstance(error, OSError):
        return out_of_resources(error)
    if isinstance(error, RecursionError):
        return nested_too_deeply()
    logger.error("A request failed:\n%s", format_traceback(error))
    return ApiError(500, "The service met a fault of its own. Its log says where.")
