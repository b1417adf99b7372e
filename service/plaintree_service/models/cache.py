"""Loaded models and the versions that refs resolve to, cached so that a prediction does not wait for the database."""

import asyncio
import contextvars
import weakref
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Protocol

from cachetools import LRUCache
from sqlalchemy import Connection, select

from plaintree.assess.traffic import buckets_of
from plaintree.explain.predictor import Predictor
from plaintree.model.model import Model
from plaintree.predict.policy import Decider, Policy
from plaintree.table.history import Earlier
from plaintree_service.database.engine import CONNECTION_ERRORS, Database, latest_revision
from plaintree_service.database.tables import aliases, models
from plaintree_service.http.errors import ApiError, logger, overloaded
from plaintree_service.http.refs import LIVE, Ref
from plaintree_service.models import lookup
from plaintree_service.models.packing import ModelSource, Part, share, unpack
from plaintree_service.models.sharing import SharedModel
from plaintree_service.runtime.lanes import Lane
from plaintree_service.runtime.pool import ProcessPool
from plaintree_service.runtime.scratch import ScratchDirectory
from plaintree_service.runtime.state import instance_of
from plaintree_service.settings import MB

_QUIET_START_SECONDS = 0.5  # most services load their models so soon, and then never say that they are not ready
_PRELOAD_TRIES = 3
_MAX_WAITING = 1000
_PARSED_HERE_BYTES = 2 * MB  # parsing holds the GIL, for about five milliseconds a megabyte
_INLINE_MICROSECONDS = 15_000
_LOOKUP_SECONDS = 5
_KEPT_DECIDERS = 8
_parse = lru_cache(1024)(Ref.parse)


class PolicySource(Protocol):
    @property
    def ref(self) -> str: ...

    @property
    def policy(self) -> Policy: ...


@dataclass(frozen=True)
class LoadedModel:
    ref: str
    """The version, as in `churn@3`. It never means another model, so it is the key of every cache."""
    predictor: Predictor
    source: ModelSource
    """What a child process opens the model from, without the database."""
    nbytes: int
    """An estimate of the memory that this process needs for it, beside a shared file."""
    max_inline_rows: int
    """So many can be scored on the event loop, even if every cell is wrong and every answer is explained."""
    _deciders: LRUCache[str, Decider] = field(default_factory=lambda: LRUCache(_KEPT_DECIDERS))
    _making: asyncio.Lock = field(default_factory=asyncio.Lock)

    @classmethod
    def load(cls, version: Ref, source: ModelSource) -> "LoadedModel":
        predictor = Predictor(model := unpack(source))
        rows, _ = predictor.engine.history().complete([{}], Earlier([]), absent_as_missing=True)
        predictor.answer(rows, absent_as_missing=True, skip_errors=True)  # so that no request builds what it caches
        buckets_of(model)
        return cls(str(version), predictor, source, _own_bytes(model, source), _max_inline_rows(model))

    @property
    def shared_bytes(self) -> int:
        return self.source.array_bytes if isinstance(self.source, SharedModel) else 0

    def has_lost_its_file(self) -> bool:
        return isinstance(self.source, SharedModel) and not self.source.path.exists()

    def known_decider(self, policy_ref: str) -> Decider | None:
        try:
            return self._deciders[policy_ref]
        except KeyError:
            return None

    def decider(self, policy_ref: str, policy: Policy) -> Decider:
        return self.known_decider(policy_ref) or self._deciders.setdefault(
            policy_ref, Decider(self.predictor.model, policy)
        )

    async def make_decider(self, stored: PolicySource) -> Decider:
        """On a thread, since long lists take a while. Requests that come meanwhile wait for the same one."""
        async with self._making:
            if not (decider := self.known_decider(stored.ref)):
                decider = await asyncio.to_thread(lambda: Decider(self.predictor.model, stored.policy))
            return self._deciders.setdefault(stored.ref, decider)


def _own_bytes(model: Model, source: ModelSource) -> int:
    if isinstance(source, bytes):
        return len(source) + 4 * _unpacked_length(source) + model.nbytes + 64 * 1024
    # Contributions need a number for each of `values`. Only a single tree keeps texts, for each node.
    texts = 200 * len(model.only_tree.nodes) if len(model.trees) == 1 else 0
    return 8 * len(source.pickled) + model.joined[0].values.nbytes + texts


def _unpacked_length(document: bytes) -> int:
    """gzip ends with it, modulo 2**32."""
    return max(len(document), int.from_bytes(document[-4:], "little"))


def _max_inline_rows(model: Model) -> int:
    columns, trees, outputs = len(model.interval_features), len(model.trees), model.schema.target.n_outputs
    microseconds = 100 + 5 * columns + trees + outputs * (1 + (columns + trees) / 20)
    return max(2, int(_INLINE_MICROSECONDS / microseconds))


class ModelCache(LRUCache[Ref, LoadedModel]):
    """Loaded models within `max_bytes`. A larger model counts as exactly that, so it is kept, but alone.

    A shared file counts only in the process that owns it.
    """

    def __init__(self, max_bytes: int, *, owns_files: bool = False) -> None:
        super().__init__(max_bytes, lambda loaded: min(loaded.nbytes + (owns_files and loaded.shared_bytes), max_bytes))


class ModelLoader:
    """Resolves refs and loads models for the serving process. Concurrent requests for a version share one load.

    A large document is parsed in a child: one of `lane` that happens to be free, or else one of `loaders`.
    """

    def __init__(
        self, database: Database, max_bytes: int, scratch: ScratchDirectory, lane: Lane, loaders: ProcessPool
    ) -> None:
        self._database, self._cache = database, ModelCache(max_bytes, owns_files=True)
        self._scratch, self._lane, self._loaders = scratch, lane, loaders
        self._thread = ThreadPoolExecutor(1)  # More would only take the GIL from the event loop more often.
        self._resolved: defaultdict[str, dict[Ref, Ref]] = defaultdict(dict)  # by name, each ref's version
        self._loading: dict[Ref, asyncio.Task[LoadedModel]] = {}
        self._n_waiting, self._resuming = Counter[Ref](), asyncio.Lock()
        self._revision, self._is_ready = 0, False
        # Reads of the database take turns, so that a stale version is never stored over a newer one.
        self._reading = asyncio.Lock()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._revision, names = await self._database.read(_live_names)
        preloading = asyncio.create_task(self._preload(names))
        try:
            await asyncio.wait([preloading], timeout=_QUIET_START_SECONDS)
            yield
        finally:
            for task in (tasks := [preloading, *self._loading.values()]):
                task.cancel()
            await asyncio.wait(tasks)
            self._loaders.close()

    def require_ready(self) -> None:
        if not self._is_ready:
            raise ApiError(503, "The live models are still being loaded. Try again shortly.", retry_after=1)

    async def _preload(self, names: list[str]) -> None:
        """Newest first, until the cache is full. One that cannot be loaded must not keep the others from serving."""
        for name in names:
            try:
                if not await self._preload_one(name):
                    break
            except Exception as error:
                logger.warning("The live version of %s could not be loaded: %s", name, type(error).__name__)
        self._is_ready = True

    async def _preload_one(self, name: str, tries: int = _PRELOAD_TRIES) -> bool:
        """Return whether there was room for it."""
        try:
            if (version := await self.resolve(name)) not in self._cache:
                await asyncio.shield(self._start_loading(version, may_evict=False))
        except (ApiError, *CONNECTION_ERRORS) as error:
            if tries == 1 or (isinstance(error, ApiError) and error.status_code != 503):
                raise
            await asyncio.sleep(1)
            return await self._preload_one(name, tries - 1)
        return version in self._cache

    async def get(self, text: str) -> LoadedModel:
        version = self._known(_parse(text)) or await self.resolve(text)
        try:
            return self._cache[version]
        except KeyError:
            return await self._wait_for_load(version)

    def peek(self, text: str) -> LoadedModel | None:
        """What `get_for_child` would return without waiting, if anything."""
        loaded = self._cache.get(version) if (version := self._known(_parse(text))) else None
        return loaded if loaded and not loaded.has_lost_its_file() else None

    async def get_for_child(self, text: str) -> LoadedModel:
        """As `get`, for its `source`. Some systems clear old temporary files, and then the model is loaded again."""
        loaded = await self.get(text)
        if loaded.has_lost_its_file():
            self._cache.pop(_parse(loaded.ref), None)
            return await self.get(loaded.ref)
        return loaded

    async def source(self, version: Ref) -> ModelSource:
        """The listener for a task that calls `load_in_child`."""
        return (await self.get_for_child(str(version))).source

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

    def _known(self, ref: Ref) -> Ref | None:
        return self._resolved.get(ref.name, {}).get(ref)

    async def _look_up(self, ref: Ref) -> Ref:
        async with self._reading:
            if not (version := self._known(ref)):
                version = lookup.ref_of(await self._database.read(lookup.find_ready, ref))
                self._resolved[ref.name] |= {ref: version, version: version}
            return version

    async def _wait_for_load(self, version: Ref) -> LoadedModel:
        if self._n_waiting[version] >= _MAX_WAITING:
            raise overloaded(f"{_MAX_WAITING:,} requests are waiting for {version} to be loaded")
        self._n_waiting[version] += 1
        try:
            loaded = await asyncio.shield(self._start_loading(version))
            async with self._resuming:  # One in each round of the event loop, or together they would hold it.
                await asyncio.sleep(0)
            return loaded
        finally:
            self._n_waiting -= Counter([version])

    def _start_loading(self, version: Ref, *, may_evict: bool = True) -> asyncio.Task[LoadedModel]:
        if version not in self._loading:
            # In a context of its own, since it goes on if the client who asked first leaves.
            task = asyncio.create_task(self._load(version, may_evict), context=contextvars.Context())
            self._loading[version] = task
            task.add_done_callback(lambda _: task.cancelled() or task.exception())  # Nobody may be waiting.
        return self._loading[version]

    async def _load(self, version: Ref, may_evict: bool) -> LoadedModel:
        try:
            _, document = await self._database.read(lookup.read_part, version, Part.DOCUMENT)
            source = document if _unpacked_length(document) <= _PARSED_HERE_BYTES else await self._share(document)
            loaded = await asyncio.get_running_loop().run_in_executor(self._thread, LoadedModel.load, version, source)
            if may_evict or self._cache.currsize + self._cache.getsizeof(loaded) <= self._cache.maxsize:
                self._cache[version] = loaded
            return loaded
        finally:
            del self._loading[version]

    async def _share(self, document: bytes) -> SharedModel:
        """The file stays for as long as the cache or a request refers to it."""
        async with self._scratch.folder() as folder:
            pool = self._lane if self._lane.has_free_child else self._loaders
            shared = await pool.run(share, document, folder / "arrays")
            shared = replace(shared, path=self._scratch.keep(shared.path))
        weakref.finalize(shared, _remove_soon, asyncio.get_running_loop(), shared.path)
        return shared

    async def refresh(self) -> None:
        async with self._reading:
            self._revision, changes = await self._database.read(_changes, self._revision, self._resolved)
            for ref, version in changes.items():
                if version:
                    if version not in self._cache and self._known(ref) in self._cache:  # an alias in use has moved
                        self._start_loading(version)
                    self._resolved[ref.name] |= {ref: version, version: version}
                else:
                    del self._resolved[ref.name][ref]
                    self._cache.pop(ref, None)


ModelLoaderDep = Annotated[ModelLoader, instance_of(ModelLoader)]


def _remove_soon(loop: asyncio.AbstractEventLoop, path: Path) -> None:
    """On a thread, and after the file is unmapped, since whichever comes last waits while its pages are freed."""
    with suppress(RuntimeError):  # The loop is closed, and the whole scratch folder is gone.
        loop.call_soon_threadsafe(loop.run_in_executor, None, partial(path.unlink, missing_ok=True))


def _live_names(connection: Connection) -> tuple[int, list[str]]:
    live = select(aliases.c.name).where(aliases.c.alias == LIVE).order_by(aliases.c.updated_at.desc())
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
