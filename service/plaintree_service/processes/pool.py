"""Warm child processes that run tasks within a time and a memory limit, and are killed when a task is cancelled."""

import asyncio
import multiprocessing
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from threading import Thread
from typing import Any, Literal, TypeVar, TypeVarTuple, cast

import psutil

from plaintree.errors import InputError
from plaintree.parallel import available_threads
from plaintree_service.errors import log
from plaintree_service.processes.child import Declined, Parent, Signal, serve_tasks
from plaintree_service.settings import MB

T = TypeVar("T")
Args = TypeVarTuple("Args")
Listener = Callable[[Any], Awaitable[object]]

_WATCH_SECONDS = 0.05
_PATIENCE_SECONDS = 0.5  # a busy child is usually free sooner than a new one is warm
_BLOATED_BYTES = 1024 * MB


@dataclass(frozen=True)
class Budget:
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


class ProcessDied(Exception):
    """The child ended in the middle of a task: it crashed, or something killed it."""


class TaskBroke(Exception):
    """The task raised an error that is no fault of its input. The traceback is in the log."""


class _Child:
    def __init__(self, warm_up: Callable[[], None]) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=serve_tasks, args=(far_end, warm_up), daemon=True)
        self.process.start()
        far_end.close()
        self.ready = False
        self._usage = psutil.Process(self.process.pid)

    def memory(self) -> int:
        with suppress(psutil.Error):
            return int(self._usage.memory_info().rss)
        return 0

    def receive(self, budget: Budget, deadline: float) -> tuple[Signal, Any]:
        while True:
            if time.monotonic() > deadline:
                raise budget.out_of_time()
            if self.memory() > budget.megabytes * MB:
                raise budget.out_of_memory()
            if self.pipe.poll(_WATCH_SECONDS):
                return cast("tuple[Signal, Any]", self.pipe.recv())


class Pool:
    def __init__(self, size: int, warm_up: Callable[[], None], budget: Budget) -> None:
        self._warm_up, self._budget = warm_up, budget
        self._cores = min(size, available_threads())
        self._slots = asyncio.Semaphore(size)
        self._threads = ThreadPoolExecutor(size)
        self._idle: asyncio.LifoQueue[_Child] = asyncio.LifoQueue()
        self._children: set[_Child] = set()

    def keep_one_warm(self) -> None:
        if not self._children:
            self._idle.put_nowait(self._spawn())

    async def run(self, task: Callable[[Parent, *Args], T], *args: *Args, listener: Listener | None = None) -> T:
        """Call `task(parent, *args)` in a child. `listener` hears what it tells its parent and answers what it asks."""
        async with self._slots:
            child, reusable = await self._take(), False
            try:
                signal, value = await self._converse(child, (task, args), listener)
                # A process seldom gives memory back, and the next task's limit would count it.
                lean = child.memory() < min(_BLOATED_BYTES, self._budget.megabytes * MB * 3 // 4)
                reusable = lean and signal in (Signal.RETURNED, Signal.REFUSED)
            except (EOFError, ConnectionError):
                raise ProcessDied from None
            finally:
                if reusable:
                    self._idle.put_nowait(child)
                else:
                    self._kill(child)
                    self.keep_one_warm()
        if signal is Signal.REFUSED:
            raise value
        if signal is Signal.OUT_OF_MEMORY:
            raise self._budget.out_of_memory()
        if signal is Signal.BROKE:
            log.error("A %s failed:\n%s", self._budget.subject, value)
            raise TaskBroke
        return cast("T", value)

    def close(self) -> None:
        for child in list(self._children):
            self._kill(child)
        self._threads.shutdown()

    async def _converse(self, child: _Child, call: object, listener: Listener | None) -> tuple[Signal, Any]:
        on_thread, budget = asyncio.get_running_loop().run_in_executor, self._budget
        if not child.ready:  # warming up may compile, which is not the task's time
            await on_thread(self._threads, child.pipe.recv)
            child.ready = True
        deadline, declined = time.monotonic() + budget.seconds, None
        await on_thread(self._threads, child.pipe.send, call)
        while True:
            signal, value = await on_thread(self._threads, child.receive, budget, deadline)
            if signal not in (Signal.NEWS, Signal.QUESTION):
                return signal, declined or value
            assert listener is not None
            try:
                answer = await listener(value)
            except Exception as error:
                declined, answer = error, Declined()
            if signal is Signal.QUESTION:
                await on_thread(self._threads, child.pipe.send, answer)

    def _add_a_spare(self) -> None:
        """Short tasks never exhaust the patience for one child, and would leave the other cores idle."""
        child, loop = self._spawn(), asyncio.get_running_loop()

        def offer_when_warm() -> None:
            with suppress(EOFError, OSError):  # a dead child is found out when it is taken
                child.pipe.poll(None)
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._idle.put_nowait, child)

        Thread(target=offer_when_warm, daemon=True).start()

    async def _take(self) -> _Child:
        if self._idle.empty() and 0 < len(self._children) < self._cores:
            self._add_a_spare()
        while self._children:
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    child = await self._idle.get()
            except TimeoutError:
                if self._idle.empty():
                    break
                continue
            if child.memory():  # a dead process has none, even before it can be reaped
                return child
            self._kill(child)
        return self._spawn()

    def _spawn(self) -> _Child:
        child = _Child(self._warm_up)
        self._children.add(child)
        return child

    def _kill(self, child: _Child) -> None:
        self._children.discard(child)
        child.process.kill()
        self._threads.submit(child.process.join)
