"""Loops that run beside the requests."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from plaintree_service.database.engine import CONNECTION_ERRORS
from plaintree_service.http.errors import format_traceback, logger

_RETRY_SECONDS = 0.5


@asynccontextmanager
async def background_loop(step: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Run `step` again and again during the block, whatever it raises. A run of failures is logged once."""

    async def repeat() -> None:
        failing = False
        while True:
            try:
                await step()
                failing = False
            except Exception as error:
                if not failing:
                    cause = (
                        "The database does not answer."
                        if isinstance(error, CONNECTION_ERRORS)
                        else format_traceback(error)
                    )
                    logger.warning("%s is being tried again. %s", step.__qualname__, cause)
                failing = True
                await asyncio.sleep(_RETRY_SECONDS)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
