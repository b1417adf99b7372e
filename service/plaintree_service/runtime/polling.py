"""Keeping what a process holds in memory in step with the changes that others make."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from sqlalchemy import Connection, select

from plaintree_service.background import background_loop
from plaintree_service.database.engine import CONNECTION_ERRORS, Database
from plaintree_service.database.tables import clock

POLL_SECONDS = 0.25
_SILENT_SECONDS = 2


class RevisionPoller:
    """Calls each of `readers` at the start, and again whenever the database's revision has moved."""

    def __init__(self, database: Database, *readers: Callable[[], Awaitable[None]]) -> None:
        self._database, self._readers = database, readers
        self._revision: int | None = None
        self._heard_at = 0.0

    @property
    def database_is_up(self) -> bool:
        return time.monotonic() - self._heard_at < _SILENT_SECONDS

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._catch_up()
        async with background_loop(self._follow):
            yield

    async def refresh(self) -> None:
        """Catch up now, so that whoever made a change through this process sees it at once."""
        with suppress(*CONNECTION_ERRORS):  # the change itself is stored, and the next poll will come to it
            await self._catch_up()

    async def _follow(self) -> None:
        await asyncio.sleep(POLL_SECONDS)
        await self._catch_up()

    async def _catch_up(self) -> None:
        if (revision := await self._database.read(latest_revision)) != self._revision:
            for read in self._readers:
                await read()
        self._revision, self._heard_at = revision, time.monotonic()


def latest_revision(connection: Connection) -> int:
    return int(connection.execute(select(clock.c.revision)).scalar_one())
