"""The long-lived objects of a serving process, as FastAPI dependencies.

`AppState` has those that any feature may use. A feature declares the dependency for its own object with `instance_of`.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request

from plaintree_service.database.engine import Database, P, T, Work
from plaintree_service.http.bodies import ModelT, parse_shallow
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.lanes import Lane
from plaintree_service.runtime.polling import RevisionPoller
from plaintree_service.runtime.runner import JobRunner
from plaintree_service.runtime.scratch import ScratchDirectory
from plaintree_service.runtime.shutdown import Shutdown
from plaintree_service.settings import Settings

_PARSED_INLINE = 8 * 1024  # pydantic takes microseconds for each wrong value, and reports them all


@dataclass(frozen=True)
class AppState:
    settings: Settings
    database: Database
    scratch: ScratchDirectory
    pool: Lane
    """Does the heavy part of a request: reading a table or a document, scoring many rows."""
    jobs: JobRunner
    poller: RevisionPoller
    shutdown: Shutdown

    async def write_and_refresh(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Make a change that caches follow, so that the client's next request to this process sees it."""
        result = await self.database.write(work, *args, **kwargs)
        await self.poller.refresh()
        return result

    async def parse_body(self, model: type[ModelT], request: Request) -> ModelT:
        """Read a body that holds no table."""
        return await self._parse(model, await request.body(), "The body", {})

    async def parse_options(self, model: type[ModelT], options: str, **fields: Any) -> ModelT:
        """Read the JSON in a form's field `options`. `fields` are the form's other fields."""
        return await self._parse(model, options.encode(), "`options`", fields)

    async def _parse(self, model: type[ModelT], raw: bytes, subject: str, fields: dict[str, Any]) -> ModelT:
        if len(raw) <= _PARSED_INLINE:
            return _parse_settings(None, model, raw, subject, fields)
        return await self.pool.run(_parse_settings, model, raw, subject, fields)


def _parse_settings(_: Parent | None, model: type[ModelT], raw: bytes, subject: str, fields: dict[str, Any]) -> ModelT:
    return parse_shallow(model, raw, subject, fields)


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
