"""Parallel maps over threads or a cluster. Results never depend on the number of threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import islice
from threading import Lock
from typing import Any, TypeVar

import joblib
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")
Backend = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]

CELLS_IN_PARALLEL = 20_000_000
"""For a larger table, tasks run one at a time, each on all threads, so that only one copy of it is in memory."""
_MOST_AHEAD = 4

_backend: ContextVar[Backend | None] = ContextVar("backend", default=None)
_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)
_cores: Callable[[], int] = cache(joblib.cpu_count)


def available_threads() -> int:
    return _thread_limit.get() or _cores()


@contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    token = _thread_limit.set(count if count and count > 0 else None)
    try:
        yield
    finally:
        _thread_limit.reset(token)


@contextmanager
def parallel_backend(backend: Backend) -> Iterator[None]:
    """Within the block, `parallel_map` hands its tasks to `backend`, which may run them on other machines."""
    token = _backend.set(backend)
    try:
        yield
    finally:
        _backend.reset(token)


def parallel_map(work: Callable[[Item], Result], items: Sequence[Item], cells: int = 0) -> Iterator[Result]:
    """Yield the results in order. `work` must be picklable and share no state, since it may run on a cluster.

    `cells` is the size of the table that each task copies.
    """
    if (backend := _backend.get()) and len(items) > 1:
        return backend(work, items)
    threads = min(available_threads(), len(items))
    if threads <= 1 or cells > CELLS_IN_PARALLEL:
        return map(work, items)
    return _map_in_pool(work, items, threads, available_threads() // threads)


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For work that must stay in this process: it writes into shared arrays, or is too short to send away."""
    threads = min(available_threads(), len(items))
    return list(map(work, items) if threads <= 1 else _map_in_pool(work, items, threads, 1))


def ahead(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield the results in order, while threads work on the next few, so that a long stream takes little memory.

    The first item is done alone, which fills the caches that the others share.
    """
    items, threads = iter(items), min(available_threads(), _MOST_AHEAD)
    yield from map(work, islice(items, 1 if threads > 1 else None))
    with ThreadPoolExecutor(threads, initializer=_thread_limit.set, initargs=(1,)) as pool:
        pending = deque(pool.submit(work, item) for item in islice(items, threads))
        while pending:
            pending.extend(pool.submit(work, item) for item in islice(items, 1))
            yield pending.popleft().result()


def _map_in_pool(work: Callable[[Item], Result], items: Sequence[Item], threads: int, limit: int) -> Iterator[Result]:
    """Each of the pool's threads may itself use `limit` threads."""
    with ThreadPoolExecutor(threads, initializer=_thread_limit.set, initargs=(limit,)) as pool:
        yield from pool.map(work, items)


class _SingleThreadedBlas:
    """Keeps BLAS to one thread while any caller is inside. Its own threads only slow small products down, and would
    change the order of their sums. The limit belongs to the whole process, so the last to leave lifts it."""

    def __init__(self) -> None:
        self._lock, self._callers, self._limit = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limit.enter_context(threadpool_limits(1, "blas"))
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limit.close()


single_threaded_blas = _SingleThreadedBlas()
