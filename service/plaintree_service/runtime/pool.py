"""Warm child processes that run tasks within a time and a memory limit, and are killed when a task is cancelled."""

import asyncio
import multiprocessing
import socket
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar, TypeVarTuple, cast

import psutil
from starlette.requests import ClientDisconnect

from plaintree.errors import InputError
from plaintree.parallel import available_threads
from plaintree_service.http.errors import ApiError, logger
from plaintree_service.runtime.child import (
    BROKEN,
    Channel,
    ListenerFailed,
    MessageKind,
    Parent,
    deaf_to_stops,
    serve_tasks,
)
from plaintree_service.settings import MB

T = TypeVar("T")
Args = TypeVarTuple("Args")
Listener = Callable[[Any], Awaitable[object]]

_WATCH_SECONDS = 0.05
_PATIENCE_SECONDS = 0.5  # a busy child is usually free sooner than a new one is warm
_BLOATED_BYTES = 1024 * MB


@dataclass(frozen=True)
class TaskLimits:
    """What one task may use."""

    subject: Literal["fit", "request"]
    seconds: float
    megabytes: int

    def out_of_time(self) -> InputError:
        return self._exceeded(f"took longer than the limit of {self.seconds:g} seconds", "SECONDS")

    def out_of_memory(self) -> InputError:
        return self._exceeded(f"needed more memory than the limit of {self.megabytes} MB", "MEMORY_MB")

    def _exceeded(self, how: str, unit: str) -> InputError:
        setting = f"PLAINTREE_MAX_{self.subject.upper()}_{unit}"
        return InputError(f"The {self.subject} {how}. Use a smaller table or model, or raise {setting}.")


class ProcessDied(ApiError):
    """The child ended in the middle of a task: it crashed, or something killed it."""

    def __init__(self) -> None:
        causes = "The input may be damaged, or too large for this machine's memory."
        super().__init__(422, f"The process that handled this request ended unexpectedly. {causes}")


class TaskFailed(Exception):
    """The task raised an error that is no fault of its input. The traceback is in the log."""


class _Child:
    def __init__(self, warm_up: Callable[[], None]) -> None:
        near_end, far_end = socket.socketpair()
        with far_end, deaf_to_stops():
            context = multiprocessing.get_context("spawn")
            self.process = context.Process(target=serve_tasks, args=(far_end, warm_up), daemon=True)
            self.process.start()
        self.line, self._usage = Channel(near_end), psutil.Process(self.process.pid)

    def wait_until_warm(self) -> None:
        try:
            self.line.receive()
        except BROKEN:
            self.process.join()  # so that it is known for dead when it is taken

    def clear_away(self) -> None:
        self.process.join()
        self.line.close()

    def memory(self) -> int:
        """A dead process has none, even before it can be reaped."""
        with suppress(psutil.Error):
            return int(self._usage.memory_info().rss)
        return 0


class ProcessPool:
    def __init__(self, size: int, warm_up: Callable[[], None], budget: TaskLimits) -> None:
        self._size, self._warm_up, self._budget = size, warm_up, budget
        self._slots, self._tasks = asyncio.Semaphore(size), 0
        self._threads = ThreadPoolExecutor(size)
        self._idle: asyncio.LifoQueue[_Child] = asyncio.LifoQueue()
        self._children: set[_Child] = set()

    def keep_one_warm(self) -> None:
        self._grow_towards(1)

    async def run(
        self,
        task: Callable[[Parent, *Args], T],
        *args: *Args,
        listener: Listener | None = None,
        client_left: Callable[[], bool] = lambda: False,
    ) -> T:
        """Call `task(parent, *args)` in a child. `listener` hears what it tells its parent and answers what it asks.

        A task whose client left while it waited is dropped. One that has begun ends, since a new child takes seconds.
        """
        async with self._slots:
            if client_left():
                raise ClientDisconnect
            self._tasks += 1
            try:
                signal, value = await self._run_on(await self._take(), (task, args), listener)
            finally:
                self._tasks -= 1
        if signal is MessageKind.REFUSED:
            raise value
        if signal is MessageKind.OUT_OF_MEMORY:
            raise self._budget.out_of_memory()
        if signal is MessageKind.BROKE:
            logger.error("A %s failed:\n%s", self._budget.subject, value)
            raise TaskFailed
        return cast("T", value)

    def close(self) -> None:
        for child in list(self._children):
            self._kill(child)
        self._threads.shutdown()

    async def _run_on(self, child: _Child, call: object, listener: Listener | None) -> tuple[MessageKind, Any]:
        reusable = False
        try:
            signal, value = await self._converse(child, call, listener)
            # A process seldom gives memory back, and the next task's limit would count it.
            lean = child.memory() < min(_BLOATED_BYTES, self._budget.megabytes * MB * 3 // 4)
            reusable = lean and signal in (MessageKind.RETURNED, MessageKind.REFUSED)
            return signal, value
        except BROKEN:
            raise ProcessDied from None
        finally:
            if reusable:
                self._idle.put_nowait(child)
            else:
                self._kill(child)
                self._grow_towards(max(1, self._tasks - 1))

    async def _converse(self, child: _Child, call: object, listener: Listener | None) -> tuple[MessageKind, Any]:
        deadline, declined = time.monotonic() + self._budget.seconds, None
        hear: Callable[[], Any] = partial(child.line.exchange, call)
        while True:
            signal, value = await self._within_budget(child, hear, deadline)
            if signal not in (MessageKind.NEWS, MessageKind.QUESTION):
                return signal, declined or value
            assert listener is not None
            try:
                answer = await listener(value)
            except Exception as error:
                declined, answer = error, ListenerFailed()
            hear = partial(child.line.exchange, answer) if signal is MessageKind.QUESTION else child.line.receive

    async def _within_budget(self, child: _Child, hear: Callable[[], T], deadline: float) -> T:
        """If this raises, killing the child ends the thread's wait."""
        heard = asyncio.get_running_loop().run_in_executor(self._threads, hear)
        try:
            while not heard.done():
                if time.monotonic() > deadline:
                    raise self._budget.out_of_time()
                if child.memory() > self._budget.megabytes * MB:
                    raise self._budget.out_of_memory()
                await asyncio.wait([heard], timeout=_WATCH_SECONDS)
            return heard.result()
        finally:
            heard.cancel()

    async def _take(self) -> _Child:
        """The first child to be free and warm. Warming up may compile, which is not the task's time."""
        for _ in range(self._size + 1):
            patience = _PATIENCE_SECONDS if len(self._children) >= available_threads() else 0
            growth = asyncio.get_running_loop().call_later(patience, lambda: self._grow_towards(self._tasks))
            try:
                child = await self._idle.get()
            finally:
                growth.cancel()
            if child.memory():
                return child
            self._kill(child)
        raise ProcessDied

    def _grow_towards(self, count: int) -> None:
        if len(self._children) < count:
            self._children.add(child := _Child(self._warm_up))
            warm = asyncio.get_running_loop().run_in_executor(self._threads, child.wait_until_warm)
            warm.add_done_callback(lambda _: self._idle.put_nowait(child))

    def _kill(self, child: _Child) -> None:
        self._children.discard(child)
        child.process.kill()
        self._threads.submit(child.clear_away)
