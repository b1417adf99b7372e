"""Keeping what a process holds in memory in step with the changes that others make."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from sqlalchemy import Connection, select

from plaintree_service.background import repeating
from plaintree_service.database.engine import Database
from plaintree_service.database.tables import clock

POLL_SECONDS = 0.25


@asynccontextmanager
async def following(database: Database, *followers: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Call each follower now, and again whenever the database's revision has moved."""
    seen = None

    async def catch_up() -> None:
        nonlocal seen
        if (revision := await database.read(latest_revision)) != seen:
            for follower in followers:
                await follower()
            seen = revision

    async def follow() -> None:
        await asyncio.sleep(POLL_SECONDS)
        await catch_up()

    await catch_up()
    async with repeating(follow):
        yield


def latest_revision(connection: Connection) -> int:
    return int(connection.execute(select(clock.c.revision)).scalar_one())
