"""Loading what a process keeps for as long as it lives."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_frozen_after() -> Iterator[None]:
    """Searching what the block loads for garbage would slow the start, and later stall predictions."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
