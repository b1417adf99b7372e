"""Loaded models and the versions that refs resolve to, cached so that a prediction does not wait for the database."""

import asyncio
import gzip
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated

from cachetools import LRUCache
from sqlalchemy import Connection, select

from plaintree.errors import InputError
from plaintree.explain.predictor import Predictor
from plaintree.model.document import from_json
from plaintree.predict.policy import Decider, Policy
from plaintree_service.database.engine import Database, latest_revision
from plaintree_service.database.tables import aliases, models
from plaintree_service.http.errors import ApiError
from plaintree_service.http.refs import LIVE, Ref
from plaintree_service.models import lookup
from plaintree_service.models.packing import Part
from plaintree_service.runtime.state import instance_of

_PRELOAD_SECONDS = 0.5
_LOOKUP_SECONDS = 5
_KEPT_DECIDERS = 8
_parse = lru_cache(1024)(Ref.parse)


@dataclass(frozen=True)
class LoadedModel:
    ref: str
    """The version, as in `churn@3`. It never means another model, so it is the key of every cache."""
    predictor: Predictor
    packed: bytes
    """The stored document, to hand to a child process without the database."""
    nbytes: int
    _deciders: LRUCache[str, Decider] = field(default_factory=lambda: LRUCache(_KEPT_DECIDERS))

    @classmethod
    def load(cls, version: Ref, packed: bytes) -> "LoadedModel":
        model = from_json(document := gzip.decompress(packed))
        # A predictor also keeps its answers' texts, which grow with the document.
        return cls(str(version), Predictor(model), packed, model.nbytes + 4 * len(document) + 64 * 1024)

    def decider(self, policy_ref: str, policy: Policy) -> Decider:
        try:
            return self._deciders[policy_ref]
        except KeyError:
            return self._deciders.setdefault(policy_ref, Decider(self.predictor.model, policy))


class ModelCache(LRUCache[Ref, LoadedModel]):
    """Loaded models within `max_bytes`. A larger model counts as exactly that, so it is kept, but alone."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes, getsizeof=lambda loaded: min(loaded.nbytes, max_bytes))


class ModelLoader:
    """Resolves refs and loads models for the serving process. Concurrent requests for a version share one load."""

    def __init__(self, database: Database, max_bytes: int) -> None:
        self._database, self._cache = database, ModelCache(max_bytes)
        self._resolved: defaultdict[str, dict[Ref, Ref]] = defaultdict(dict)  # by name, each ref's version
        self._loading: dict[Ref, asyncio.Task[LoadedModel]] = {}
        self._revision = 0
        # Reads of the database take turns, so that a stale version is never stored over a newer one.
        self._reading = asyncio.Lock()

    async def preload(self) -> None:
        """Load the live models, newest first, until the cache is full or half a second has passed."""
        self._revision, names = await self._database.read(_live_names)
        deadline = time.monotonic() + _PRELOAD_SECONDS
        for name in names:
            with suppress(ApiError, InputError):
                loaded = await self.get(name)
                if self._cache.currsize + loaded.nbytes > self._cache.maxsize or time.monotonic() > deadline:
                    break

    async def get(self, text: str) -> LoadedModel:
        version = self._known(_parse(text)) or await self.resolve(text)
        try:
            return self._cache[version]
        except KeyError:
            if version not in self._loading:
                self._loading[version] = asyncio.create_task(self._load(version))
        return await asyncio.shield(self._loading[version])

    async def resolve(self, text: str) -> Ref:
        """The ready version that a ref resolves to."""
        ref = _parse(text)
        if version := self._known(ref):
            return version
        try:
            return await asyncio.wait_for(self._look_up(ref), _LOOKUP_SECONDS)
        except TimeoutError:  # or else requests would queue behind a database that never answers
            detail = f"The database did not say in time which version {ref} is. Try again shortly."
            raise ApiError(503, detail, retry_after=5) from None

    async def document(self, version: Ref) -> bytes:
        if loaded := self._cache.get(version):
            return loaded.packed
        return (await self._database.read(lookup.read_part, version, Part.DOCUMENT))[1]

    def _known(self, ref: Ref) -> Ref | None:
        return self._resolved.get(ref.name, {}).get(ref)

    async def _look_up(self, ref: Ref) -> Ref:
        async with self._reading:
            if not (version := self._known(ref)):
                version = lookup.ref_of(await self._database.read(lookup.find_ready, ref))
                self._resolved[ref.name] |= {ref: version, version: version}
            return version

    async def _load(self, version: Ref) -> LoadedModel:
        try:
            loaded = await asyncio.to_thread(LoadedModel.load, version, await self.document(version))
            self._cache[version] = loaded
            return loaded
        finally:
            del self._loading[version]

    async def refresh(self) -> None:
        async with self._reading:
            self._revision, changes = await self._database.read(_changes, self._revision, self._resolved)
            for ref, version in changes.items():
                if version:
                    self._resolved[ref.name] |= {ref: version, version: version}
                else:
                    del self._resolved[ref.name][ref]
                    self._cache.pop(ref, None)


ModelLoaderDep = Annotated[ModelLoader, instance_of(ModelLoader)]


def _live_names(connection: Connection) -> tuple[int, list[str]]:
    live = select(aliases.c.name).where(aliases.c.alias == LIVE).order_by(aliases.c.updated_at.desc()).limit(1000)
    return latest_revision(connection), list(connection.scalars(live))


def _changes(
    connection: Connection, since: int, known: Mapping[str, Collection[Ref]]
) -> tuple[int, dict[Ref, Ref | None]]:
    """The latest revision, and the new version (or None) of each known ref whose model has changed."""
    changed = connection.execute(select(models.c.name, models.c.revision).where(models.c.revision > since)).all()
    resolved: dict[Ref, Ref | None] = {ref: None for name, _ in changed for ref in known.get(name, ())}
    for ref in resolved:
        with suppress(ApiError):
            resolved[ref] = lookup.ref_of(lookup.find_ready(connection, ref))
    return max((revision for _, revision in changed), default=since), resolved
