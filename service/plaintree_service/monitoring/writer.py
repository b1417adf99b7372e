"""Store a serving process's prediction log, on a thread and a connection that nothing else uses.

Each transaction takes the small requests that wait and a slice of one large request, so no file delays another's rows.
Who could outrun the database waits for it: a large request until it is stored, and a batch while the log is behind.
"""

import asyncio
import io
import pickle
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sqlalchemy.exc import DataError

from plaintree_service.database.engine import Database, is_lock_timeout
from plaintree_service.http.errors import ApiError, logger
from plaintree_service.monitoring import blocks, log_store
from plaintree_service.monitoring.blocks import Block, Entry, n_requests
from plaintree_service.monitoring.log_store import Destination
from plaintree_service.predictions.records import FEW_ROWS
from plaintree_service.runtime.polling import background_loop, wait_for_event
from plaintree_service.settings import MB

_SAVE_SECONDS = 0.1
_BEHIND_SECONDS = 0.4
_BEHIND_BYTES = 16 * MB
_STALLED_SECONDS = 10
_BYTES_AT_ONCE = 4 * MB
_PACKED_BYTES_AT_ONCE = 2 * MB
_OVERHEAD_BYTES = 500  # the Python objects around an entry's line


class _Small(NamedTuple):
    destination: Destination
    entries: list[Entry]
    size: int
    queued_at: float


@dataclass(eq=False)
class _Large:
    destination: Destination
    source: BinaryIO
    size: int


@dataclass
class _Transaction:
    """It is kept until it commits, and is tried again unchanged."""

    small: list[_Small]
    large: _Large | None
    blocks: list[tuple[Destination, list[Block]]] | None = None


class LogWriter:
    """`max_bytes` holds for the small requests that wait, and again for the large ones."""

    def __init__(self, database: Database, max_bytes: int, database_is_up: Callable[[], bool]) -> None:
        self._database, self._max_bytes, self._database_is_up = database, max_bytes, database_is_up
        self._small: deque[_Small] = deque()
        self._large: deque[_Large] = deque()
        self._small_bytes = 0
        self._transaction: _Transaction | None = None
        self._failing, self._saved_at = False, 0.0
        self._hurry, self._saved = asyncio.Event(), asyncio.Event()
        self._thread = ThreadPoolExecutor(1)

    @property
    def is_behind(self) -> bool:
        late = bool(self._small) and time.monotonic() - self._small[0].queued_at > _BEHIND_SECONDS
        return late or self._small_bytes > min(_BEHIND_BYTES, self._max_bytes // 2)

    @property
    def is_busy(self) -> bool:
        return bool(self._large) or self._small_bytes > _BYTES_AT_ONCE or self.is_behind

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with background_loop(self._save_next):
                yield
        finally:
            if lost := sum(n_requests(small.entries) for small in self._small) + len(self._large):
                logger.warning("%d requests could not be logged before the stop.", lost)

    async def add(self, destination: Destination, entries: list[Entry]) -> bool:
        """False if the rows are dropped, as only in an outage. Raises a 503 if the request must not be answered."""
        size = sum([len(entry.line) + len(entry.outputs) + _OVERHEAD_BYTES for entry in entries])
        if self.is_behind and any(entry.positions[-1] >= FEW_ROWS for entry in entries):
            await self._wait_while(lambda: self.is_behind)
        if self._small_bytes >= self._max_bytes:
            if self._failing:
                return False
            raise _too_slow()
        self._small.append(_Small(destination, entries, size, time.monotonic()))
        self._small_bytes += size
        if self._small_bytes > MB:
            self._hurry.set()
        return True

    async def add_packed(self, destination: Destination, packed: bytes | Path) -> bool:
        """The same for a large request. A file stays open, so that its folder may be removed meanwhile."""
        if self._failing and sum(large.size for large in self._large) >= self._max_bytes:
            return False
        source = io.BytesIO(packed) if isinstance(packed, bytes) else packed.open("rb")
        self._large.append(large := _Large(destination, source, source.seek(0, io.SEEK_END)))
        source.seek(0)
        self._hurry.set()
        try:
            await self._wait_while(lambda: large in self._large)
        except ApiError:
            self._large.remove(large)
            if not (self._transaction and self._transaction.large is large):
                source.close()
            raise
        return True

    async def catch_up(self) -> None:
        """Wait, for up to a second, until the small requests that were answered so far are stored."""
        asked_at = time.monotonic()
        if self._small:
            self._hurry.set()
            await self._wait_while(
                lambda: bool(self._small) and self._small[0].queued_at <= asked_at and time.monotonic() < asked_at + 1
            )

    async def finish(self) -> None:
        """Wait until all is stored, or a write has failed."""
        self._failing = False
        while (self._small or self._large) and not self._failing:
            self._hurry.set()
            await self._saved.wait()

    async def _wait_while(self, is_waiting: Callable[[], bool]) -> None:
        """An outage ends the wait, since loaded models answer through one."""
        began = time.monotonic()
        while is_waiting() and not self._failing and self._database_is_up():
            if time.monotonic() - max(began, self._saved_at) > _STALLED_SECONDS:
                raise _too_slow()
            await wait_for_event(self._saved, _SAVE_SECONDS)

    async def _save_next(self) -> None:
        if not self._transaction:
            if not self.is_busy:
                await wait_for_event(self._hurry, _SAVE_SECONDS)
            self._hurry.clear()
            if not (self._small or self._large):
                return
            self._transaction = self._next_transaction()
        transaction = self._transaction
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._commit, transaction)
        except Exception as error:
            self._failing = not is_lock_timeout(error)
            raise
        finally:
            self._saved.set()
            self._saved = asyncio.Event()
        self._transaction, self._failing, self._saved_at = None, False, time.monotonic()
        for _ in transaction.small:
            self._small_bytes -= self._small.popleft().size
        if large := transaction.large:
            if was_wanted := large in self._large:
                self._large.remove(large)
            if was_wanted and large.source.tell() < large.size:
                self._large.append(large)
            else:
                self._thread.submit(large.source.close)  # which may free a large file

    def _next_transaction(self) -> _Transaction:
        taken, size = [], 0
        for small in self._small:
            taken.append(small)
            if (size := size + small.size) > _BYTES_AT_ONCE:
                break
        return _Transaction(taken, self._large[0] if self._large else None)

    def _commit(self, transaction: _Transaction) -> None:
        if transaction.blocks is None:
            grouped: defaultdict[Destination, list[Entry]] = defaultdict(list)
            for small in transaction.small:
                grouped[small.destination] += small.entries
            packed = [(destination, list(blocks.pack(entries))) for destination, entries in grouped.items()]
            if large := transaction.large:
                packed.append((large.destination, _next_slice(large)))
            transaction.blocks = packed
        try:
            self._database.write_now(log_store.add_blocks, transaction.blocks)
        except DataError:  # A database that is not in UTF-8 lacks a character of some id. That must not stop the log.
            escaped = [(destination, list(map(_with_ascii_ids, added))) for destination, added in transaction.blocks]
            self._database.write_now(log_store.add_blocks, escaped)


def _with_ascii_ids(block: Block) -> Block:
    return block._replace(
        row_ids=[text and text.encode("ascii", "backslashreplace").decode() for text in block.row_ids]
    )


def _next_slice(large: _Large) -> list[Block]:
    end, taken = min(large.size, large.source.tell() + _PACKED_BYTES_AT_ONCE), []
    while large.source.tell() < end:
        taken.append(pickle.load(large.source))
    return taken


def _too_slow() -> ApiError:
    detail = "The database is too busy to take the prediction log, so this request was not answered. Try again shortly."
    return ApiError(503, detail, retry_after=5)
