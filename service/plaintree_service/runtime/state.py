"""The long-lived parts of one serving process, as routes receive them."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from plaintree_service.database.engine import Database
from plaintree_service.datasets import store as datasets
from plaintree_service.keys.cache import KeyCache
from plaintree_service.models.cache import ModelLoader
from plaintree_service.monitoring.monitor import Monitor
from plaintree_service.policies.cache import PolicyCache
from plaintree_service.runtime.metrics import MetricsBuffer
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
    cache: ModelLoader
    jobs: JobRunner
    keys: KeyCache
    monitor: Monitor
    meter: MetricsBuffer
    poller: RevisionPoller
    shutdown: Shutdown
    policies: PolicyCache

    async def fetch_table(self, folder: Path, dataset_id: str) -> Path:
        """Copy a stored table to a file, for a child to read."""
        await self.database.read(datasets.copy_to, dataset_id, path := folder / "table")
        return path


async def parts_of(request: Request) -> AppState:
    parts: AppState = request.app.state.parts
    return parts


StateDep = Annotated[AppState, Depends(parts_of)]


async def _folder(state: StateDep) -> AsyncIterator[Path]:
    async with state.scratch.folder() as folder:
        yield folder


TempFolder = Annotated[Path, Depends(_folder)]
