"""Telling a caller how far a long computation has come."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias, TypeVar

Item = TypeVar("Item")

Progress: TypeAlias = Callable[[float, str], None]
"""Called with the fraction done and the name of the stage."""


def silent(fraction: float, stage: str) -> None:
    """The progress that nobody watches."""


def portion(progress: Progress, start: float, end: float) -> Progress:
    """Report one step's own progress as the stretch from `start` to `end` of the whole."""
    return lambda fraction, stage: progress(start + fraction * (end - start), stage)


def tracked(items: Iterable[Item], total: int, progress: Progress, stage: str) -> Iterator[Item]:
    progress(0, stage)
    for done, item in enumerate(items, 1):
        progress(done / total, stage)
        yield item
