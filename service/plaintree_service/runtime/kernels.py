"""Loads the kernels at a start and, after an install, compiles them in the order in which users need them.

After an install, the service is ready once a page can answer. Meanwhile a fit's child compiles the default fit, and
another child, the compiler, CART and then all the rest. A request that comes sooner compiles what it needs.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

from filelock import FileLock

from plaintree import warming
from plaintree.compiled import is_cached_on_disk, when_compiling
from plaintree.errors import InputError
from plaintree.explain import predictor
from plaintree.model.routing import find_leaves
from plaintree_service.http.errors import ApiError, logger
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.pool import ProcessPool, TaskFailed, TaskLimits
from plaintree_service.runtime.runner import FIT_PRIORITY

_LIMITS = TaskLimits("fit", seconds=3600, megabytes=4096)
_LOWEST_PRIORITY = 19


@asynccontextmanager
async def loading_kernels(fits: ProcessPool) -> AsyncIterator[None]:
    """A process that starts no compiler has all the kernels of predictions before the block begins.

    `fits` is closed afterwards, or a start that fails would wait at its exit for the child that was started here.
    """
    with closing(fits), ExitStack() as compiling:
        compiler: ProcessPool | None = None

        @cache
        def start_children() -> None:
            nonlocal compiler
            if not is_cached_on_disk(find_leaves):  # A compiler's work would be lost.
                fits.warm_one()
            elif _take_lock(compiling):
                logger.info("Compiling the kernels, as is needed once after an install.")
                compiler = compiling.enter_context(closing(ProcessPool(1, warming.warm_up_cart, _LIMITS, FIT_PRIORITY)))
                fits.warm_one()
                compiler.warm_one()

        with when_compiling(start_children):
            predictor.warm_up_pages()
        if not compiler:
            predictor.warm_up()
            yield
            return
        task = asyncio.create_task(_compile_the_rest(compiler))
        task.add_done_callback(lambda _: compiling.close())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])


def _take_lock(stack: ExitStack) -> bool:
    """Of the workers that share a cache only one starts children, since all would compile the same."""
    lock = FileLock(Path(cast(Any, find_leaves).stats.cache_path, "plaintree-compiler.lock"), blocking=False)
    with suppress(OSError, NotImplementedError):  # Another has it, or the file system has no locks.
        stack.enter_context(lock)
    return lock.is_locked


async def _compile_the_rest(compiler: ProcessPool) -> None:
    await _attempt(compiler, _compile_predictions)
    await asyncio.to_thread(predictor.warm_up)  # Even after a failure, or a request would compile on the event loop.
    await _attempt(compiler, _compile_learners)


async def _attempt(compiler: ProcessPool, step: Callable[[Parent], None]) -> None:
    try:
        await compiler.run(step)
    except (ApiError, InputError, TaskFailed) as error:
        logger.warning("Some kernels were not compiled, so their first use will be slow: %s", type(error).__name__)


def _compile_predictions(_: Parent) -> None:
    _give_way()
    predictor.warm_up()


def _compile_learners(_: Parent) -> None:
    _give_way()
    warming.warm_up_everything(n_processes=1)


def _give_way() -> None:
    """Not from the child's start, since a first fit may be waiting for CART."""
    if hasattr(os, "nice"):
        os.nice(_LOWEST_PRIORITY)
