"""Pausing the garbage collector while a process imports and builds what it keeps for its lifetime."""

import gc
import pickle
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_frozen_after() -> Iterator[None]:
    """Scanning the block's objects for garbage would slow the start, and later stall predictions."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def call_pickled(pickled: bytes, *args: object) -> None:
    """A new process's target. Unpickling the real one imports its modules."""
    with gc_frozen_after():
        target = pickle.loads(pickled)
    target(*args)
