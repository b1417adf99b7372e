"""The child processes that work for requests, in lanes, so that quick work never waits behind slow work."""

import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from plaintree_service.http.errors import overloaded
from plaintree_service.http.uploads import current_receive
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.pool import Child, Listener, ProcessPool, TaskLimits
from plaintree_service.settings import MB

T = TypeVar("T")
Args = TypeVarTuple("Args")

LOW_PRIORITY = 12
"""The niceness of children whose work takes seconds anyway. Their threads together must weigh less than the loop."""
_MAX_WAITING = 256
_QUICK_SECONDS = 0.1  # a task that ends sooner is not worth watching
_GRACE_SECONDS = 1  # replacing a killed child takes about as long


class Lane(ProcessPool):
    """A pool whose queue and memory are bounded, and which drops a task once the current request's client has left."""

    def __init__(
        self, size: int, warm_up: Callable[[], None], limits: TaskLimits, niceness: int = 0, keeps_one: bool = False
    ) -> None:
        """With `keeps_one`, only the first task ever waits for a child to start."""
        super().__init__(size, warm_up, limits, niceness)
        self._n_admitted, self._n_kept = 0, int(keeps_one)

    async def run(self, task: Callable[[Parent, *Args], T], *args: *Args, listener: Listener | None = None) -> T:
        """Call this only after reading the request's body."""
        if self._n_admitted >= self._size + _MAX_WAITING:
            raise overloaded(f"{_MAX_WAITING} requests of this kind are waiting")
        self._n_admitted += 1
        started = asyncio.Event()
        work: asyncio.Task[T] = asyncio.create_task(self._run((task, *args), listener, started.set))
        try:
            if (receive := current_receive.get()) and not (await asyncio.wait([work], timeout=_QUICK_SECONDS))[0]:
                await _wait_while_connected(work, receive)
                if not work.done():
                    await asyncio.wait([work], timeout=_GRACE_SECONDS if started.is_set() else 0)
                    raise ClientDisconnect
            return await work
        finally:
            self._n_admitted -= 1
            if work.cancel():  # The child is killed before its files are removed.
                await asyncio.gather(work, return_exceptions=True)
            elif not work.cancelled():
                work.exception()  # or asyncio would log the error of a task whose client has left

    def _check_memory(self, child: Child) -> None:
        """The limit holds for all children together too. The largest gives way, and may well succeed alone."""
        super()._check_memory(child)
        limit = self._limits.megabytes * MB
        if (own := child.own_bytes()) > limit / self._size:
            sizes = [other.own_bytes() for other in self._children if other is not child]
            if own + sum(sizes) > limit and own >= max(sizes, default=0):
                raise overloaded("other requests are using the memory that this one needs")


async def _wait_while_connected(work: asyncio.Task[T], receive: Receive) -> None:
    async def disconnection() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    leaving = asyncio.create_task(disconnection())
    try:
        await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
        if leaving.done():
            leaving.result()  # A body that the route ignores may be refused.
    finally:
        leaving.cancel()
