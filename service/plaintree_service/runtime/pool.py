"""Child processes that run tasks within a time and a memory limit, and are killed when a task is cancelled.

They start when needed and end when idle, since each takes about as much memory as the serving process.
"""

import asyncio
import multiprocessing
import os
import pickle
import signal
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing import resource_tracker
from typing import Any, Literal, TypeVar, TypeVarTuple, cast

import psutil

from plaintree.errors import InputError
from plaintree.parallel import available_threads
from plaintree_service.http.errors import ApiError, logger
from plaintree_service.runtime.child import CHANNEL_ERRORS, Channel, ListenerFailed, MessageKind, Parent, serve_tasks
from plaintree_service.runtime.startup import call_pickled
from plaintree_service.settings import MB

T = TypeVar("T")
Args = TypeVarTuple("Args")
Listener = Callable[[Any], Awaitable[object]]

_CHECK_SECONDS = 0.05
_SPAWN_DELAY_SECONDS = 0.5  # a busy child is usually free sooner than a new one is warm
_MAX_REUSED_BYTES = 1024 * MB
IDLE_SECONDS = 300.0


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
        remedy = "Send it again. If that happens each time, it may need more memory than the machine has."
        super().__init__(503, f"The process that handled this request ended unexpectedly. {remedy}", retry_after=2)


class TaskFailed(Exception):
    """The task raised an error that is no fault of its input. The traceback is in the log."""


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    """A process that is started in this block never receives SIGINT or SIGTERM, even while it still imports.

    Terminals and systemd signal all of a service's processes, but the parent decides when its children stop.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Starting it would lift the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Child:
    def __init__(self, warm_up: Callable[[], None], niceness: int) -> None:
        parent_socket, child_socket = socket.socketpair()
        with child_socket, _stop_signals_blocked():
            context = multiprocessing.get_context("spawn")
            target = pickle.dumps(partial(serve_tasks, warm_up))
            self.process = context.Process(target=call_pickled, args=(target, child_socket), daemon=True)
            self.process.start()
        self.channel, self._usage = Channel(parent_socket), psutil.Process(self.process.pid)
        self.checked_at = 0.0
        self.retirement: asyncio.TimerHandle | None = None
        if niceness and hasattr(os, "nice"):
            self._usage.nice(min(19, os.nice(0) + niceness))

    def wait_until_warm(self) -> None:
        try:
            self.channel.receive()
        except CHANNEL_ERRORS:
            self.process.join()  # so that `_acquire` sees that it is dead

    def reap(self) -> None:
        self.process.join()
        self.channel.close()

    def resident_bytes(self) -> int:
        """0 for a dead process, even before it can be reaped."""
        with suppress(psutil.Error):
            return int(self._usage.memory_info().rss)
        return 0

    def own_bytes(self) -> int:
        """Without libraries and mapped models, where the system tells them apart."""
        with suppress(psutil.Error):
            usage = self._usage.memory_info()
            return int(usage.rss - getattr(usage, "shared", 0))
        return 0


class ProcessPool:
    def __init__(self, size: int, warm_up: Callable[[], None], limits: TaskLimits, niceness: int = 0) -> None:
        self._size, self._warm_up, self._limits, self._niceness = size, warm_up, limits, niceness
        self._slots, self._n_tasks = asyncio.Semaphore(size), 0
        self._threads = ThreadPoolExecutor(size)
        self._idle: asyncio.LifoQueue[Child] = asyncio.LifoQueue()
        self._children: set[Child] = set()
        self._n_kept = 0

    def warm_one(self) -> None:
        """For a task that is about to come."""
        self._spawn_if_fewer_than(1)

    def keep_one_warm(self) -> None:
        self._n_kept = 1
        self.warm_one()

    @property
    def has_free_child(self) -> bool:
        return self._idle.qsize() > 0 and not self._slots.locked()

    async def run(self, task: Callable[[Parent, *Args], T], *args: *Args, listener: Listener | None = None) -> T:
        """Call `task(parent, *args)` in a child. `listener` receives its notifications and answers its questions."""
        return cast("T", await self._run((task, *args), listener))

    async def _run(self, call: object, listener: Listener | None, on_start: Callable[[], None] = lambda: None) -> Any:
        async with self._slots:
            self._n_tasks += 1
            try:
                child = await self._acquire()
                on_start()
                kind, value = await self._run_on(child, call, listener)
            finally:
                self._n_tasks -= 1
        if kind is MessageKind.RAISED:
            raise value
        if kind is MessageKind.OUT_OF_MEMORY:
            raise self._limits.out_of_memory()
        if kind is MessageKind.FAILED:
            logger.error("A %s failed:\n%s", self._limits.subject, value)
            raise TaskFailed
        return value

    def close(self) -> None:
        for child in list(self._children):
            self._kill(child)
        self._threads.shutdown()

    async def _run_on(self, child: Child, call: object, listener: Listener | None) -> tuple[MessageKind, Any]:
        reusable = False
        try:
            kind, value = await self._exchange_messages(child, call, listener)
            # A process seldom gives memory back, and the next task's limit would count it.
            is_small = (
                child.own_bytes() < _MAX_REUSED_BYTES and child.resident_bytes() < self._limits.megabytes * MB * 0.75
            )
            reusable = is_small and kind in (MessageKind.RETURNED, MessageKind.RAISED)
            return kind, value
        except CHANNEL_ERRORS:
            raise ProcessDied from None
        finally:
            if reusable:
                self._release(child)
            else:
                self._kill(child)
                self._spawn_if_fewer_than(max(1, self._n_tasks - 1))

    async def _exchange_messages(
        self, child: Child, call: object, listener: Listener | None
    ) -> tuple[MessageKind, Any]:
        deadline, listener_error = time.monotonic() + self._limits.seconds, None
        receive: Callable[[], Any] = partial(child.channel.exchange, call)
        while True:
            kind, value = await self._wait_within_limits(child, receive, deadline)
            if kind not in (MessageKind.NOTIFICATION, MessageKind.QUESTION):
                return kind, listener_error or value
            assert listener is not None
            try:
                answer = await listener(value)
            except Exception as error:
                listener_error, answer = error, ListenerFailed()
            receive = partial(child.channel.exchange, answer) if kind is MessageKind.QUESTION else child.channel.receive

    async def _wait_within_limits(self, child: Child, receive: Callable[[], T], deadline: float) -> T:
        """Call `receive` on a thread. If a limit is exceeded, the caller kills the child, which frees that thread."""
        future = asyncio.get_running_loop().run_in_executor(self._threads, receive)
        try:
            while not future.done():
                if (now := time.monotonic()) > deadline:
                    raise self._limits.out_of_time()
                if now > child.checked_at + _CHECK_SECONDS / 2:  # not for each message of a stream of quick tasks
                    child.checked_at = now
                    self._check_memory(child)
                await asyncio.wait([future], timeout=_CHECK_SECONDS)
            return future.result()
        finally:
            future.cancel()

    def _check_memory(self, child: Child) -> None:
        if child.resident_bytes() > self._limits.megabytes * MB:
            raise self._limits.out_of_memory()

    async def _acquire(self) -> Child:
        """The first child to be free and warm. Warming up may compile, and does not count for the time limit."""
        for _ in range(self._size + 1):
            delay = _SPAWN_DELAY_SECONDS if len(self._children) >= available_threads() else 0
            growth = asyncio.get_running_loop().call_later(delay, lambda: self._spawn_if_fewer_than(self._n_tasks))
            try:
                child = await self._idle.get()
            finally:
                growth.cancel()
            if child.retirement:
                child.retirement.cancel()
            if child.resident_bytes():
                return child
            self._kill(child)
        raise ProcessDied

    def _spawn_if_fewer_than(self, count: int) -> None:
        if len(self._children) < count:
            self._children.add(child := Child(self._warm_up, self._niceness))
            warm = asyncio.get_running_loop().run_in_executor(self._threads, child.wait_until_warm)
            warm.add_done_callback(lambda _: self._release(child))

    def _release(self, child: Child) -> None:
        self._idle.put_nowait(child)
        child.retirement = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._retire, child)

    def _retire(self, child: Child) -> None:
        if len(self._children) > self._n_kept:
            for other in reversed([self._idle.get_nowait() for _ in range(self._idle.qsize())]):
                if other is not child:
                    self._idle.put_nowait(other)
            self._kill(child)

    def _kill(self, child: Child) -> None:
        self._children.discard(child)
        child.process.kill()
        self._threads.submit(child.reap)
