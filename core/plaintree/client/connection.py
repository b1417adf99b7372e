"""Sending one request: the address and key, safe retries, and turning failures into the client's errors."""

import os
import random
import re
import ssl
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import IO, Any

import httpx

from plaintree.client.errors import ArgumentError, ClientError, FitFailedError, ServiceError, UnreachableError
from plaintree.client.resources import Json

DEFAULT_URL = "http://127.0.0.1:8000"
JSON_TYPE = "application/json"

_CONNECT_SECONDS = 10
_KEEP_ALIVE_SECONDS = 4  # a proxy may close an idle connection after 5, which could cut off a new request
_FIRST_BACKOFF_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
_UNAVAILABLE = (502, 503, 504)


class Effect(Enum):
    """What carrying out a request twice would do, which decides when it may be sent again."""

    NONE = auto()
    """Nothing: a read, or a fit with an Idempotency-Key."""
    COUNTED = auto()
    """A prediction would count twice in monitoring. It counts when answered, so the service's own 503 did not."""
    STORED = auto()
    """A change would be made twice. Even a 503 may come after its commit."""


class Connection:
    """An HTTP connection pool for one service. It follows no redirect, so the key goes to no other host."""

    def __init__(
        self, url: str | None, key: str | None, timeout: float | None, retries: int, verify: ssl.SSLContext | bool
    ) -> None:
        secret = os.environ.get("PLAINTREE_API_KEY", "") if key is None else key
        if not re.fullmatch(r"[!-~]*", secret):  # httpx's own error would quote the key
            source = "PLAINTREE_API_KEY" if key is None else "`key`"
            raise ArgumentError(f"{source} must consist of printable ASCII characters and no spaces.")
        base_url = _parse_url(
            url or os.environ.get("PLAINTREE_URL") or DEFAULT_URL, "`url`" if url else "PLAINTREE_URL"
        )
        self.url = str(base_url.copy_with(userinfo=b"")).rstrip("/")
        self.retries = retries
        self._http = httpx.Client(
            base_url=base_url,
            headers={"Authorization": f"Bearer {secret}"} if secret else {},
            timeout=httpx.Timeout(timeout, connect=min(timeout or _CONNECT_SECONDS, _CONNECT_SECONDS)),
            verify=verify,
            limits=httpx.Limits(max_connections=100, keepalive_expiry=_KEEP_ALIVE_SECONDS),
            mounts=dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]")),  # never through a proxy
        )

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, **query: Any) -> Json:
        return self.call("GET", path, Effect.NONE, params=query)

    def call(self, method: str, path: str, effect: Effect, **request: Any) -> Json:
        """Send a request whose answer is a JSON object."""
        response = self.send(method, path, effect, JSON_TYPE, **request)
        with suppress(ValueError):
            if isinstance(answer := response.json(), dict):
                return answer
        raise ServiceError(self._not_plaintree(response), status=response.status_code)

    def send(
        self,
        method: str,
        path: str,
        effect: Effect,
        media_type: str = "",
        *,
        sink: IO[bytes] | None = None,
        retries: int | None = None,
        params: Json | None = None,
        **request: Any,
    ) -> httpx.Response:
        """Return a successful response of that media type. Its body has been read, or else copied to `sink`."""
        query = {name: value for name, value in (params or {}).items() if value is not None} or None
        retries, attempt, may_have_applied = self.retries if retries is None else retries, 0, False
        while True:
            retry_after, copying = 0.0, False
            try:
                with self._http.stream(method, path, params=query, **request) as response:
                    succeeded = response.is_success and response.headers.get("content-type", "").startswith(media_type)
                    if succeeded and sink is not None:
                        copying = True
                        sink.writelines(response.iter_bytes())
                    else:
                        response.read()
                if succeeded:
                    return response
                error, retry_after = self._error_for(response), _retry_after(response)
                transient = response.status_code in (429, *_UNAVAILABLE) and not isinstance(error, FitFailedError)
                own_503 = response.status_code == 503 and bool(error.problem)
                not_applied = response.status_code == 429 or (own_503 and effect is Effect.COUNTED)
            except httpx.RequestError as cause:
                error, transient, not_applied = self._unreachable(cause), not copying, isinstance(cause, _NEVER_SENT)
            may_have_applied |= not not_applied
            safe = not_applied or effect is Effect.NONE
            if not (transient and safe and attempt < retries and retry_after <= _LONGEST_PAUSE_SECONDS):
                if isinstance(error, UnreachableError) and may_have_applied and method != "GET":
                    error.may_have_applied = True
                    error.add_note("The request may have taken effect. Check before you send it again.")
                raise error
            backoff = min(_FIRST_BACKOFF_SECONDS * 2**attempt, _LONGEST_PAUSE_SECONDS)
            time.sleep(max(retry_after, backoff * random.uniform(0.5, 1)))
            attempt += 1

    def _error_for(self, response: httpx.Response) -> ClientError:
        status, problem = response.status_code, _problem(response)
        kind = FitFailedError if problem.get("ref") else UnreachableError if status in _UNAVAILABLE else ServiceError
        facts: dict[str, Any] = {"status": status, "request_id": response.headers.get("x-request-id")}
        if status == 401:
            message = f"The service at {self.url} needs its key. Set PLAINTREE_API_KEY to the right one."
            return kind(message, problem=problem, **facts)
        return kind.from_problem(problem, **facts) if problem else kind(self._not_plaintree(response), **facts)

    def _not_plaintree(self, response: httpx.Response) -> str:
        status = f"{response.status_code} {response.reason_phrase}"
        return f"The answer from {self.url} ({status}) is not Plaintree's. Check PLAINTREE_URL and any proxy."

    def _unreachable(self, cause: httpx.RequestError) -> UnreachableError:
        # The cause is not chained, since it holds the request with its key.
        if isinstance(cause, _NEVER_SENT):
            remedy = "Start one with `plaintree serve`, or set PLAINTREE_URL to the address of yours."
            return UnreachableError(f"No service answers at {self.url} ({cause}).", remedy)
        remedy = "Check that the service is running, and try again."
        return UnreachableError(f"The connection to {self.url} broke ({cause}).", remedy)


def _parse_url(text: str, source: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        if (url := httpx.URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise ArgumentError(f"{source} is not a web address. Write it like {DEFAULT_URL}.")


def _problem(response: httpx.Response) -> Json:
    """The problem document in a response; empty if it has none of Plaintree's form, as a gateway's may not."""
    if response.headers.get("content-type") == "application/problem+json":
        with suppress(ValueError):
            match response.json():
                case {"detail": str(), "errors": list()} as problem:
                    return dict(problem)
    return {}


def _retry_after(response: httpx.Response) -> float:
    """The seconds that the header asks for, which may be a number or a date."""
    text = response.headers.get("retry-after", "0")
    try:
        return int(text) if text.isdecimal() else parsedate_to_datetime(text).timestamp() - time.time()
    except ValueError:
        return 0
