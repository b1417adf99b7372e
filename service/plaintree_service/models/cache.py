"""What refs mean and the models behind them, kept in memory so that a prediction does not wait for the database."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache

from sqlalchemy import Connection, select

from plaintree.errors import InputError
from plaintree_service.database.engine import Database
from plaintree_service.database.tables import aliases, models
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import LIVE, Ref
from plaintree_service.models import lookup
from plaintree_service.models.packing import Part
from plaintree_service.predictions.served import LoadedModel, ModelCache
from plaintree_service.runtime.polling import latest_revision

_PRELOAD_SECONDS = 0.5
_LOOKUP_SECONDS = 5
_parse = lru_cache(1024)(Ref.parse)


class ModelLoader:
    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database, self._shelf = database, ModelCache(max_bytes)
        self._meanings: defaultdict[str, dict[Ref, Ref]] = defaultdict(dict)  # by name: a ref, and its version
        self._loading: dict[Ref, asyncio.Task[LoadedModel]] = {}
        self._revision = 0
        # Reads of the database take turns, so that an older meaning is never stored over a newer one.
        self._reading = asyncio.Lock()

    async def preload(self) -> None:
        """Load the live models, newest first and for a moment only."""
        self._revision, names = await self._database.read(_live_names)
        deadline = time.monotonic() + _PRELOAD_SECONDS
        for name in names:
            with suppress(ApiError, InputError):
                if (await self.get(name)).nbytes > self._shelf.free_bytes or time.monotonic() > deadline:
                    break

    async def get(self, text: str) -> LoadedModel:
        version = await self.resolve(text)
        if loaded := self._shelf.get(version):
            return loaded
        if version not in self._loading:
            self._loading[version] = asyncio.create_task(self._load(version))
        return await asyncio.shield(self._loading[version])

    async def resolve(self, text: str) -> Ref:
        """The ready version that a ref means."""
        ref = _parse(text)
        if version := self._known(ref):
            return version
        try:
            return await asyncio.wait_for(self._look_up(ref), _LOOKUP_SECONDS)
        except TimeoutError:  # or else requests would queue behind a database that never answers
            detail = f"The database did not say in time which version {ref} is. Try again shortly."
            raise ApiError(503, detail, retry_after=5) from None

    async def document(self, version: Ref) -> bytes:
        if loaded := self._shelf.get(version):
            return loaded.packed
        return (await self._database.read(lookup.read_part, version, Part.DOCUMENT))[1]

    def _known(self, ref: Ref) -> Ref | None:
        return self._meanings.get(ref.name, {}).get(ref)

    async def _look_up(self, ref: Ref) -> Ref:
        async with self._reading:
            if not (version := self._known(ref)):
                version = lookup.ref_of(await self._database.read(lookup.find_ready, ref))
                self._meanings[ref.name] |= {ref: version, version: version}
            return version

    async def _load(self, version: Ref) -> LoadedModel:
        try:
            return self._shelf.put(
                version, await asyncio.to_thread(LoadedModel.load, version, await self.document(version))
            )
        finally:
            del self._loading[version]

    async def refresh(self) -> None:
        async with self._reading:
            self._revision, changes = await self._database.read(_changes, self._revision, self._meanings)
            for ref, version in changes.items():
                if version:
                    self._meanings[ref.name] |= {ref: version, version: version}
                else:
                    del self._meanings[ref.name][ref]
                    self._shelf.drop(ref)


def _live_names(connection: Connection) -> tuple[int, list[str]]:
    live = select(aliases.c.name).where(aliases.c.alias == LIVE).order_by(aliases.c.updated_at.desc()).limit(1000)
    return latest_revision(connection), list(connection.scalars(live))


def _changes(
    connection: Connection, since: int, known: Mapping[str, Collection[Ref]]
) -> tuple[int, dict[Ref, Ref | None]]:
    """The latest revision, and the new meaning of each known ref whose name has changed."""
    changed = connection.execute(select(models.c.name, models.c.revision).where(models.c.revision > since)).all()
    meanings: dict[Ref, Ref | None] = {ref: None for name, _ in changed for ref in known.get(name, ())}
    for ref in meanings:
        with suppress(ApiError):
            meanings[ref] = lookup.ref_of(lookup.find_ready(connection, ref))
    return max((revision for _, revision in changed), default=since), meanings
