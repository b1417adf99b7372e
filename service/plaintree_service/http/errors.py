"""Every error as an RFC 9457 problem document."""

import json
import logging
import os
import traceback
from collections.abc import Iterable, Mapping, Sequence
from http import HTTPMethod, HTTPStatus
from typing import Any

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Match

from plaintree.errors import Fault, InputError, TooLargeError
from plaintree.table.options import SEPARATOR_PATTERN
from plaintree_service.http import refs

MEDIA_TYPE = "application/problem+json"
_PATTERN_RULES = {
    refs.NAME_PATTERN: refs.NAME_RULE,
    refs.ALIAS_PATTERN: refs.ALIAS_RULE,
    refs.RETRY_KEY_PATTERN: "From 1 to 255 printable ASCII characters.",
    SEPARATOR_PATTERN: "One character: a tab, a space, or ASCII punctuation other than a double quote.",
}

logger = logging.getLogger("plaintree")


class Problem(BaseModel):
    """An error, after RFC 9457."""

    title: str = Field(examples=["Unprocessable Entity"])
    status: int = Field(examples=[422])
    detail: str = Field(description="A sentence that names the cause and the remedy.")
    errors: list[Fault] = Field(description="The places where the input is wrong, if it can be said.")
    ref: str | None = Field(default=None, description="The model version, when a fit ended without a model.")
    error: str | None = Field(default=None, description="Under `/v2`: `detail` again, where that protocol puts it.")


class ApiError(HTTPException):
    """An error response with its own status. Invalid input is the library's `InputError`, which becomes a 422."""

    def __init__(
        self, status: int, detail: str, faults: Sequence[Fault] = (), ref: str | None = None, retry_after: int = 0
    ) -> None:
        super().__init__(status, detail, {"Retry-After": str(retry_after)} if retry_after else None)
        self.faults, self.ref = faults, ref


def database_unavailable() -> ApiError:
    return ApiError(503, "The database cannot be reached, or is busy or full. Try again shortly.", retry_after=5)


def overloaded(cause: str) -> ApiError:
    return ApiError(429, f"The service is busy: {cause}. Send the request again shortly.", retry_after=2)


def out_of_resources(error: OSError) -> ApiError:
    """Only the code is quoted, since a message may hold a path."""
    cause = os.strerror(error.errno) if error.errno else "Input/output error"
    logger.error("The system refused a file or a process (%s). Check the room in TMPDIR.", cause)
    detail = f"The service lacks room in its temporary folder, or another resource: {cause}. Try again shortly."
    return ApiError(503, detail, retry_after=5)


def nested_too_deeply() -> InputError:
    return InputError("The input is nested too deeply. Send plain values, not lists or objects.")


def invalid_request(errors: Iterable[Mapping[str, Any]]) -> InputError:
    return InputError.from_validation(errors, _PATTERN_RULES)


def method_not_allowed(request: Request) -> HTTPException:
    """The router's own `Allow` has only the methods of the first route with this path."""
    routes = request.app.routes
    methods = [m for m in HTTPMethod if any(r.matches({**request.scope, "method": m})[0] is Match.FULL for r in routes)]
    allowed = ", ".join(m for m in HTTPMethod if m in methods or (m is HTTPMethod.HEAD and HTTPMethod.GET in methods))
    return HTTPException(405, f"This path takes only {allowed}. The routes are listed at /docs.", {"Allow": allowed})


def is_open_inference(path: str) -> bool:
    return f"{path}/".startswith("/v2/")


def problem_response(error: InputError | HTTPException, path: str) -> Response:
    if isinstance(error, InputError):
        error = ApiError(413 if isinstance(error, TooLargeError) else 422, error.detail, error.faults)
    faults, ref = (error.faults, error.ref) if isinstance(error, ApiError) else ((), None)
    status = error.status_code
    title = HTTPStatus(status).phrase
    detail = f"{title}. The routes and their methods are listed at /docs." if error.detail == title else error.detail
    problem = Problem(title=title, status=status, detail=detail, errors=list(faults), ref=ref)
    media_type = MEDIA_TYPE
    if is_open_inference(path):  # KServe's client looks for the cause under no other name or type.
        problem.error, media_type = detail, "application/json"
    # `json` escapes a lone surrogate, on which orjson and pydantic raise.
    body = json.dumps(problem.model_dump(exclude={name for name, value in problem if value is None}))
    return Response(body, status, error.headers, media_type)


def format_traceback(error: BaseException) -> str:
    """A traceback for the log. It leaves out the message, which may quote a user's data."""
    return "".join(traceback.format_tb(error.__traceback__)) + type(error).__qualname__
