"""Where long work runs: in a child, or from there on a Dask cluster. Only such a child ever imports Dask."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple, cast

from plaintree_service.runtime.child import Parent

T = TypeVar("T")
Args = TypeVarTuple("Args")


def placed(task: Callable[[Parent, *Args], T], scheduler: str | None, folder: Path) -> Callable[[Parent, *Args], T]:
    """The task, for a pool to run. It may tell its parent but not ask it, and its files must be in `folder`."""
    if not scheduler:
        return task
    return cast("Callable[[Parent, *Args], T]", partial(_on_cluster, scheduler, folder, task))


def warm_up() -> None:
    from plaintree_service.runtime import cluster

    cluster.warm_up()


def _on_cluster(scheduler: str, folder: Path, task: Callable[..., object], parent: Parent, *args: object) -> Any:
    from plaintree_service.runtime import cluster

    return cluster.run_there(parent, scheduler, folder, task, *args)
