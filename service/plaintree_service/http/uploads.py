"""Receiving a body that is large, chunked or compressed: its size limit, and the bound on all bodies in flight."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress
from contextvars import ContextVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Send

from plaintree_service.http.errors import ApiError, overloaded
from plaintree_service.settings import MB

SMALL_BODY = 64 * 1024
"""Up to here a body is never refused for lack of room. The server buffers as much for any connection."""
LARGEST_IN_MEMORY = 2 * MB
"""A larger body or answer passes through a file."""
_MEMORY_BUDGET = 128 * MB
_HEADROOM = 8
_PIECE_BYTES = 256 * 1024
_DRAIN_SECONDS = 10
_GZIP = 16 + zlib.MAX_WBITS

current_receive: ContextVar[Receive | None] = ContextVar("current_receive", default=None)
"""The current request's `receive`, which after the body says when the client has left."""


class _Budget:
    def __init__(self, size: int) -> None:
        self._size, self.used, self._turn = size, 0, asyncio.Lock()

    def take(self, n_bytes: int) -> None:
        """A body is admitted while several times its size is free, so larger ones always leave room for smaller."""
        if self._size - self.used < min(_HEADROOM * n_bytes, self._size // 4):
            raise overloaded("too many large requests are under way")
        self.used += n_bytes

    async def wait_for_turn(self) -> None:
        """One piece passes in each round of the event loop, so fifty uploads delay a prediction no more than one."""
        async with self._turn:
            await asyncio.sleep(0)


class InFlight:
    """The bodies of one process. Each counts from its first byte until its answer has been sent."""

    def __init__(self, max_bytes_on_disk: int) -> None:
        self.in_memory, self.on_disk = _Budget(_MEMORY_BUDGET), _Budget(max_bytes_on_disk)


class Upload:
    """Wraps a request's `receive` and `send`. Call `admit` first and `release` last."""

    def __init__(self, receive: Receive, send: Send, in_flight: InFlight, limit: int, too_large: str) -> None:
        self._receive, self._send, self._in_flight = receive, send, in_flight
        self._limit, self._too_large = limit, too_large
        self._budget, self._reserved = in_flight.in_memory, 0
        self._pieces = self._as_sent()
        self._drain_seconds: float | None = None
        self._n_bytes, self._is_arriving, self._is_read = 0, True, False

    def admit(self, length: int, encoding: bytes) -> None:
        """Refuse a body by its headers, before any of it is read."""
        if (name := encoding.decode("latin-1").strip().lower()) in ("gzip", "x-gzip"):
            self._pieces = _unpacked(self._pieces)
        elif name not in ("", "identity"):
            detail = f"A body with the Content-Encoding {name[:40]!r} cannot be read. Send it as gzip, or uncompressed."
            raise HTTPException(415, detail, {"Accept-Encoding": "gzip"})
        self._reserve(length)

    def release(self) -> None:
        self._budget.used -= self._reserved
        self._reserved = 0

    async def receive(self) -> Message:
        if self._is_read:
            return await self._receive()
        if self._n_bytes > _PIECE_BYTES or self._budget is self._in_flight.on_disk:
            await self._budget.wait_for_turn()
        try:
            piece = await anext(self._pieces)
        except StopAsyncIteration:
            piece, self._is_read = b"", True
        self._n_bytes += len(piece)
        self._reserve(self._n_bytes)
        return {"type": "http.request", "body": piece, "more_body": not self._is_read}

    async def send(self, message: Message) -> None:
        if self._is_arriving and message["type"] == "http.response.start":
            # A client who is told to come back must get to read that, however long its upload takes.
            self._drain_seconds = None if message["status"] == 429 else _DRAIN_SECONDS
            message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
        elif self._is_arriving and not message.get("more_body"):
            # Answer at once but keep reading: a client that is still sending would see a reset, not the answer.
            self.release()
            await self._send({**message, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(self._drain_seconds):
                    while (await self._receive()).get("more_body"):
                        await self._in_flight.on_disk.wait_for_turn()
            message = {"type": "http.response.body"}
        await self._send(message)

    def _reserve(self, length: int) -> None:
        """A chunked or compressed body declares no length, so its share grows as it arrives."""
        if length > self._limit:
            raise ApiError(413, self._too_large)
        if length > max(self._reserved, SMALL_BODY):
            self.release()
            self._budget = self._in_flight.on_disk if length > LARGEST_IN_MEMORY else self._in_flight.in_memory
            self._budget.take(length)
            self._reserved = length

    async def _as_sent(self) -> AsyncIterator[bytes]:
        n_bytes = 0
        while self._is_arriving:
            if (message := await self._receive())["type"] != "http.request":
                raise ClientDisconnect
            self._is_arriving = message.get("more_body", False)
            if (n_bytes := n_bytes + len(message["body"])) > self._limit:  # gzip can unpack to nothing for ever
                raise ApiError(413, self._too_large)
            yield message["body"]


async def _unpacked(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A gzip stream, which may have several members, in steps of about a millisecond."""
    member = zlib.decompressobj(_GZIP)
    try:
        async for packed in pieces:
            while packed:
                if member.eof:
                    member = zlib.decompressobj(_GZIP)
                yield member.decompress(packed, _PIECE_BYTES)
                packed = member.unused_data if member.eof else member.unconsumed_tail
                await asyncio.sleep(0)
        if not member.eof:
            raise zlib.error
    except zlib.error:
        raise ApiError(400, "The body is not gzip, as its Content-Encoding says, or is cut short.") from None
