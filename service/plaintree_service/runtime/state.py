"""The long-lived objects of a serving process, as FastAPI dependencies.

`AppState` has those that any feature may use. A feature declares the dependency for its own object with `instance_of`.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request

from plaintree_service.database.engine import Database, P, T, Work
from plaintree_service.runtime.polling import RevisionPoller
from plaintree_service.runtime.pool import ProcessPool
from plaintree_service.runtime.runner import JobRunner
from plaintree_service.runtime.scratch import ScratchDirectory
from plaintree_service.runtime.shutdown import Shutdown
from plaintree_service.settings import Settings


@dataclass(frozen=True)
class AppState:
    settings: Settings
    database: Database
    scratch: ScratchDirectory
    pool: ProcessPool
    """Does the heavy part of a request: reading a table or a document, scoring many rows."""
    jobs: JobRunner
    poller: RevisionPoller
    shutdown: Shutdown

    async def write_and_refresh(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Make a change that caches follow, so that the client's next request to this process sees it."""
        result = await self.database.write(work, *args, **kwargs)
        await self.poller.refresh()
        return result


def register(app: FastAPI, *instances: object) -> None:
    app.state.instances = {type(instance): instance for instance in instances}


def instance_of(kind: type) -> Any:
    """A dependency on the object of this type that was given to `register`."""

    async def get_instance(request: Request) -> object:
        return request.app.state.instances[kind]

    return Depends(get_instance)


StateDep = Annotated[AppState, instance_of(AppState)]


async def _temp_folder(state: StateDep) -> AsyncIterator[Path]:
    async with state.scratch.folder() as folder:
        yield folder


TempFolder = Annotated[Path, Depends(_temp_folder)]
