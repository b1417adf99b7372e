"""Background loops, and the poller that keeps a process's caches in step with changes that other processes make."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from plaintree_service.database.engine import CONNECTION_ERRORS, Database, latest_revision
from plaintree_service.http.errors import format_traceback, logger

POLL_SECONDS = 0.25
_OUTAGE_SECONDS = 2
_RETRY_SECONDS = 0.5


@asynccontextmanager
async def background_loop(step: Callable[[], Awaitable[None]], pause: float = 0) -> AsyncIterator[None]:
    """During the block, repeat `step`, each time after `pause` seconds. A run of failures is logged once."""

    async def repeat() -> None:
        failing = False
        while True:
            await asyncio.sleep(pause)
            try:
                await step()
                failing = False
            except Exception as error:
                if not failing:
                    is_outage = isinstance(error, CONNECTION_ERRORS)
                    cause = "The database does not answer." if is_outage else format_traceback(error)
                    logger.warning("%s is being tried again. %s", step.__qualname__, cause)
                failing = True
                await asyncio.sleep(_RETRY_SECONDS)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    """Return once it is set, or after `seconds`."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


class RevisionPoller:
    """Calls each of `callbacks` at the start, and again whenever `next_revision` has numbered a change."""

    def __init__(self, database: Database, *callbacks: Callable[[], Awaitable[None]]) -> None:
        self._database, self._callbacks = database, callbacks
        self._revision: int | None = None
        self._polled_at = 0.0

    @property
    def database_is_up(self) -> bool:
        return time.monotonic() - self._polled_at < _OUTAGE_SECONDS

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._poll()
        async with background_loop(self._poll, POLL_SECONDS):
            yield

    async def refresh(self) -> None:
        """Poll now, so that a client who made a change through this process sees it at once."""
        with suppress(*CONNECTION_ERRORS):  # the change itself is stored, and the next poll will see it
            await self._poll()

    async def _poll(self) -> None:
        if (revision := await self._database.read(latest_revision)) != self._revision:
            for callback in self._callbacks:
                await callback()
        self._revision, self._polled_at = revision, time.monotonic()
