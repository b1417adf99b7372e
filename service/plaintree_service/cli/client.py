"""Calls to a running service. Only they import httpx, which would delay `serve` and each of its children."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any, TypeAlias
from urllib.parse import quote

import typer

from plaintree_service.cli.terminal import Failure

if TYPE_CHECKING:
    from httpx import URL, Response

Json: TypeAlias = dict[str, Any]
TableFile = Annotated[Path, typer.Argument(dir_okay=False, help="A CSV, TSV, xlsx or Parquet file.")]
REF_HELP = "churn@3 (a version), churn@challenger (an alias), or churn for churn@live."

_DEFAULT_URL = "http://127.0.0.1:8000"
_LISTED_FAULTS = 10


class Unreachable(Failure):
    """The service gave no answer, or cannot give one for now."""


class Client:
    def __init__(self, url: str | None = None) -> None:
        import httpx

        self.key = os.environ.get("PLAINTREE_API_KEY", "")
        if not re.fullmatch(r"[!-~]*", self.key):  # the HTTP library's own error would quote the key
            raise Failure("PLAINTREE_API_KEY must consist of printable ASCII characters and no spaces.")
        base = _parse_url(url or os.environ.get("PLAINTREE_URL") or _DEFAULT_URL)
        self.url = str(base.copy_with(userinfo=b"")).rstrip("/")
        self._http = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {self.key}"} if self.key else {},
            timeout=httpx.Timeout(None, connect=10),  # the service limits how long its own work takes
            mounts=dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]")),  # never through a proxy
        )

    def get(self, path: str, **query: str | int) -> Json:
        return self.call("GET", path, params=query)

    def call(self, method: str, path: str, **request: Any) -> Json:
        with self.stream(method, path, "application/json", **request) as response:
            return dict(json.loads(response.read()))

    @contextmanager
    def stream(self, method: str, path: str, media_type: str, **request: Any) -> Iterator["Response"]:
        """A successful answer of the given type, still to be read."""
        import httpx

        try:
            with self._http.stream(method, path, **request) as response:
                if not (response.is_success and response.headers.get("content-type", "").startswith(media_type)):
                    raise self._refusal(response)
                yield response
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            remedy = "Start one with `plaintree serve`, or set PLAINTREE_URL to the address of yours."
            raise Unreachable(f"No service answers at {self.url} ({error}).", remedy) from None
        except httpx.RequestError as error:
            remedy = "Check that the service is running, and try again."
            raise Unreachable(f"The connection to {self.url} broke ({error}).", remedy) from None

    def _refusal(self, response: "Response") -> Failure:
        kind = Unreachable if response.status_code in (502, 503, 504) else Failure
        if response.status_code == 401:
            return kind(f"The service at {self.url} needs its key. Set PLAINTREE_API_KEY to the right one.")
        if response.headers.get("content-type") == "application/problem+json":
            return kind(*problem_lines(json.loads(response.read())))
        status = f"{response.status_code} {response.reason_phrase}"
        return kind(f"The answer from {self.url} ({status}) is not Plaintree's. Check PLAINTREE_URL and any proxy.")


def model_path(ref: str) -> str:
    return f"/models/{quote(ref, safe='@')}"


def problem_lines(problem: Json) -> list[str]:
    """The detail, then the first faults, unless there is only the one that it states."""
    lines, faults = [problem["detail"]], problem.get("errors", [])
    for fault in faults[:_LISTED_FAULTS]:
        if faults[1:] or fault["message"].rstrip(".") not in problem["detail"]:
            place = [f"{part} {fault[part]}" for part in ("row", "field") if fault.get(part) is not None]
            lines.append(f"  {', '.join(place)}: {fault['message']}")
    return lines


def parse_options(text: str) -> Json:
    try:
        options = json.loads(text)
    except ValueError as error:
        raise Failure(f"--options is not valid JSON: {error}.") from None
    if not isinstance(options, dict):
        raise Failure('--options must be a JSON object, such as \'{"read": {"separator": ";"}}\'.')
    return options


@contextmanager
def upload(path: Path) -> Iterator[dict[str, tuple[str, IO[bytes]]]]:
    """The `files` of a request, which is sent from disk piece by piece."""
    name = os.fsencode(path.name).decode(errors="replace")
    with path.open("rb") as file:
        if file.seekable():
            yield {"file": (name, file)}
            return
        with tempfile.TemporaryFile() as copy:  # the request states its length, which a pipe does not know
            shutil.copyfileobj(file, copy)
            copy.flush()
            yield {"file": (name, copy)}


def _parse_url(text: str) -> "URL":
    import httpx

    try:
        if (url := httpx.URL(text)).scheme in ("http", "https") and url.host:
            return url
    except httpx.InvalidURL:
        pass
    raise Failure(f"PLAINTREE_URL is not a web address. Write it like {_DEFAULT_URL}.")
