"""Running independent pieces of work side by side. Results never depend on the number of threads."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from threading import Lock
from typing import Any, TypeVar

import joblib
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")
Spreader = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]

CELLS_IN_PARALLEL = 20_000_000
"""Beyond this, pieces run one after another, each on all threads, so that one copy of the table is held at a time."""

_spreader: ContextVar[Spreader | None] = ContextVar("spreader", default=None)
_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)
_cores: Callable[[], int] = cache(joblib.cpu_count)


def available_threads() -> int:
    return _thread_limit.get() or _cores()


@contextmanager
def limit_threads(count: int | None) -> Iterator[None]:
    token = _thread_limit.set(count)
    try:
        yield
    finally:
        _thread_limit.reset(token)


@contextmanager
def spreading_through(spreader: Spreader) -> Iterator[None]:
    """Within the block, `spread` leaves its work to `spreader`, which may send it to other machines."""
    token = _spreader.set(spreader)
    try:
        yield
    finally:
        _spreader.reset(token)


def spread(work: Callable[[Item], Result], items: Sequence[Item], cells: int = 0) -> Iterator[Result]:
    """Yield the results in order. The work shares no state, and can be pickled, so it may run anywhere.

    `cells` is the size of the table that each piece of work copies.
    """
    if (spreader := _spreader.get()) and len(items) > 1:
        return spreader(work, items)
    threads = min(available_threads(), len(items))
    if threads <= 1 or cells > CELLS_IN_PARALLEL:
        return map(work, items)
    return _on_threads(threads, partial(_within, available_threads() // threads, work), items)


def in_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For work that must stay in this process: it writes into shared arrays, or is too short to send away."""
    threads = min(available_threads(), len(items))
    if threads <= 1:
        return [work(item) for item in items]
    return list(_on_threads(threads, partial(_within, 1, work), items))


def _on_threads(threads: int, work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(work, items)


def _within(threads: int, work: Callable[[Item], Result], item: Item) -> Result:
    with limit_threads(threads):
        return work(item)


class _SerialAlgebra:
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


serial_algebra = _SerialAlgebra()
