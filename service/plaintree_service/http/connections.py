"""uvicorn's HTTP protocol, with limits on a head and a stall, the body of an offer to upgrade, and fewer writes."""

import asyncio
import sys
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any, cast

from httptools import HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from plaintree_service.http.errors import ApiError, problem_response

_MAX_HEAD_BYTES = 64 * 1024
_MIN_BYTES_PER_SECOND = 1024


class _HeadWithBody:
    """A transport for one response. uvicorn writes the head and the body apart, which takes two system calls."""

    __slots__ = ("_head", "_transport")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
        else:
            self._transport.writelines((self._head, data))
            self._head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class LimitedProtocol(HttpToolsProtocol):
    """A request that comes in one piece, and an answer that the socket takes at once, start no timer."""

    stall_seconds: float
    """In each such span, a client must send or take some bytes of a message that is under way."""
    _head_bytes: int | None = None
    _body_at: int | None = None
    _received = _unsent = 0
    _upload_timer: asyncio.TimerHandle | None = None
    _download_timer: asyncio.TimerHandle | None = None

    def data_received(self, data: bytes) -> None:
        HttpToolsProtocol.data_received(self, data)
        if self._body_at is not None:
            rest, self._body_at = data[self._body_at :], None
            HttpToolsProtocol.data_received(self, self._resume_at_body() + rest)
        if (cycle := self.cycle) and cycle.scope is self.scope:  # the head is whole
            self._head_bytes = None
            if not cycle.more_body or cycle.response_complete:
                if self._upload_timer:
                    self._upload_timer.cancel()
                    self._upload_timer = None
                # The answer to a HEAD has no body, and a `100 Continue` would be taken for the head.
                if self.scope["method"] == "POST" and not (cycle.response_started or cycle.waiting_for_100_continue):
                    cycle.transport = cast("asyncio.Transport", _HeadWithBody(self.transport))
                return
        elif self._head_bytes is None:  # This piece may be mostly the request before, so it is not counted.
            self._head_bytes = 0
        else:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self._refuse(ApiError(431, "The request's address and headers are too long. Send data in the body."))
        if self._upload_timer:
            self._received += len(data)
        else:
            self._watch_upload()

    def _unsupported_upgrade_warning(self) -> None:
        """Java's own client offers HTTP/2 with each request. The parser stops at the body, and its error says where."""
        self._body_at = getattr(sys.exception(), "args", [0])[0]

    def _resume_at_body(self) -> bytes:
        """Put a parser in place for this one body, and return a head that tells it the body's length."""
        original, self.cycle.more_body = self.parser, True

        def finish() -> None:
            self.on_message_complete()
            self.parser = original

        self.parser = HttpRequestParser(SimpleNamespace(on_body=self.on_body, on_message_complete=finish))
        framing = [b": ".join(pair) for pair in self.headers if pair[0] in (b"content-length", b"transfer-encoding")]
        return b"\r\n".join([b"POST / HTTP/1.1", *framing, b"", b""])

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch_download()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._download_timer:
            self._download_timer.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in filter(None, (self._upload_timer, self._download_timer)):
            timer.cancel()

    def _watch_upload(self) -> None:
        self._received, self._upload_timer = 0, self.loop.call_later(self.stall_seconds, self._check_upload)

    def _check_upload(self) -> None:
        enough = int(_MIN_BYTES_PER_SECOND * self.stall_seconds) + 1
        if self.flow.read_paused or (self.cycle and self.cycle.waiting_for_100_continue):
            self._watch_upload()
            self._received = enough  # The service holds the client back, perhaps for most of the next span too.
        elif self._received >= enough:
            self._watch_upload()
        else:
            self._refuse(ApiError(408, f"The request stalled for {self.stall_seconds:g} seconds. Send it again."))

    def _watch_download(self) -> None:
        self._unsent = self.transport.get_write_buffer_size()
        self._download_timer = self.loop.call_later(self.stall_seconds, self._check_download)

    def _check_download(self) -> None:
        if self.transport.get_write_buffer_size() < self._unsent:
            self._watch_download()
        else:
            self.transport.abort()

    def _refuse(self, error: ApiError) -> None:
        """Closing the connection tells the application that the client has left."""
        cycle = self.cycle
        may_answer = not cycle or (not cycle.response_started if cycle.scope is self.scope else cycle.response_complete)
        if may_answer and not self.transport.is_closing():
            response, status = problem_response(error, ""), HTTPStatus(error.status_code)
            lines = [f"HTTP/1.1 {status.value} {status.phrase}".encode(), *map(b": ".join, response.raw_headers)]
            self.transport.write(b"\r\n".join([*lines, b"connection: close", b"", response.body]))
        self.transport.close()
