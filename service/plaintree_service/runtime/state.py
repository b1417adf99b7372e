"""The long-lived parts of one serving process, as routes receive them."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from plaintree_service.database.engine import Database
from plaintree_service.datasets import store as datasets
from plaintree_service.keys.cache import KeyRing
from plaintree_service.models.cache import ModelCache
from plaintree_service.monitoring.monitor import Monitor
from plaintree_service.policies.cache import PolicyBook
from plaintree_service.runtime.metrics import Meter
from plaintree_service.runtime.polling import Follower
from plaintree_service.runtime.pool import Pool
from plaintree_service.runtime.runner import Dispatcher
from plaintree_service.runtime.scratch import Scratch
from plaintree_service.runtime.shutdown import Shutdown
from plaintree_service.settings import Settings


@dataclass(frozen=True)
class Parts:
    settings: Settings
    database: Database
    scratch: Scratch
    pool: Pool
    """Does the heavy part of a request: reading a table or a document, scoring many rows."""
    cache: ModelCache
    dispatcher: Dispatcher
    keys: KeyRing
    monitor: Monitor
    meter: Meter
    follower: Follower
    shutdown: Shutdown
    policies: PolicyBook

    async def fetch_table(self, folder: Path, dataset_id: str) -> Path:
        """Copy a stored table to a file, for a child to read."""
        await self.database.read(datasets.copy_to, dataset_id, path := folder / "table")
        return path


async def parts_of(request: Request) -> Parts:
    parts: Parts = request.app.state.parts
    return parts


Service = Annotated[Parts, Depends(parts_of)]


async def _folder(service: Service) -> AsyncIterator[Path]:
    async with service.scratch.folder() as folder:
        yield folder


Folder = Annotated[Path, Depends(_folder)]
