"""Loads the kernels at a start and, after an install, compiles them in the order in which users need them."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from plaintree import warming
from plaintree.compiled import is_cached_on_disk, when_compiling
from plaintree.explain import predictor
from plaintree.model.routing import find_leaves
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.pool import ProcessPool, TaskLimits
from plaintree_service.runtime.runner import FIT_PRIORITY

_LIMITS = TaskLimits("fit", seconds=3600, megabytes=4096)
_LOWEST_PRIORITY = 19


@asynccontextmanager
async def loading_kernels(fits: ProcessPool) -> AsyncIterator[None]:
    """After an install the block begins once a page can answer. Meanwhile a child of `fits` compiles the default fit,
    and another child CART and then all the rest. A request that comes sooner compiles what it needs."""
    compiler, is_new = ProcessPool(1, warming.warm_up_cart, _LIMITS, FIT_PRIORITY), False

    def start_children() -> None:
        nonlocal is_new
        fits.warm_one()
        if is_new := is_cached_on_disk(find_leaves):
            compiler.warm_one()

    with closing(compiler):
        with when_compiling(start_children):
            predictor.warm_up_pages()
        if not is_new:
            predictor.warm_up()
            yield
            return
        compiling = asyncio.create_task(_compile_the_rest(compiler))
        try:
            yield
        finally:
            compiling.cancel()
            await asyncio.gather(compiling, return_exceptions=True)


async def _compile_the_rest(compiler: ProcessPool) -> None:
    with closing(compiler):
        await compiler.run(_compile_predictions)
        await asyncio.to_thread(predictor.warm_up)
        await compiler.run(_compile_learners)


def _compile_predictions(_: Parent) -> None:
    if hasattr(os, "nice"):
        os.nice(_LOWEST_PRIORITY)
    predictor.warm_up()


def _compile_learners(_: Parent) -> None:
    warming.warm_up_everything(n_processes=1)
