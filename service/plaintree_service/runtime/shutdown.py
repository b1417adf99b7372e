"""Graceful shutdown. The app handles SIGTERM and SIGINT itself, since uvicorn tells it only after the last request."""

import asyncio
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from plaintree_service.http.errors import ApiError

_LAST_ANSWER_SECONDS = 1


async def let_cancelled_requests_answer() -> None:
    """uvicorn cancels the requests that outlast a stop, and does not wait for their 503."""
    if cancelled := [task for task in asyncio.all_tasks() if task.cancelling()]:
        await asyncio.wait(cancelled, timeout=_LAST_ANSWER_SECONDS)


class Shutdown:
    def __init__(self, drain_seconds: float) -> None:
        self._drain_seconds = drain_seconds
        self.begun = False

    def require_running(self) -> None:
        if self.begun:
            raise ApiError(503, "This process is shutting down. Send requests to another.")

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Set `begun` at the first signal, and pass it to uvicorn once load balancers have had time to notice."""
        stops = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        handlers = {int(number): handler for number in stops if callable(handler := signal.getsignal(number))}
        loop = asyncio.get_running_loop()

        def stop(number: int, frame: FrameType | None) -> None:
            delay, self.begun = 0 if self.begun else self._drain_seconds, True
            loop.call_soon_threadsafe(loop.call_later, delay, handlers[number], number, frame)

        for number in handlers:
            signal.signal(number, stop)
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
