"""What a serving process notes about its predictions. Noting is a count or an append; the rest happens every second."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from itertools import count
from typing import Annotated
from uuid import uuid4

from plaintree.errors import InputError
from plaintree.explain.traffic import Counts, Traffic, Watcher
from plaintree_service.database.engine import CONNECTION_ERRORS, Database
from plaintree_service.http import errors
from plaintree_service.http.refs import Ref
from plaintree_service.models.cache import LoadedModel
from plaintree_service.monitoring import counts, log, recorder
from plaintree_service.monitoring.log import Watch
from plaintree_service.monitoring.recorder import Batch, Request
from plaintree_service.predictions.tasks import Scored
from plaintree_service.runtime.metrics import ServiceMetrics
from plaintree_service.runtime.polling import background_loop
from plaintree_service.runtime.pool import ProcessDied, ProcessPool, TaskFailed, TaskLimits
from plaintree_service.runtime.scratch import ScratchDirectory
from plaintree_service.runtime.state import instance_of
from plaintree_service.settings import MB, Settings

_SAVE_SECONDS = 1
_PRUNE_SECONDS = 60
_LAST_SAVE_SECONDS = 20
_REQUESTS_IN_A_BATCH = 1000  # pickling more at once would hold up the requests
_OVERHEAD_BYTES = 256


class Monitor:
    def __init__(
        self, settings: Settings, database: Database, metrics: ServiceMetrics, scratch: ScratchDirectory
    ) -> None:
        self._settings, self._database, self._metrics, self._scratch = settings, database, metrics, scratch
        self._traffic: dict[str, Traffic] = {}
        self._unsaved: defaultdict[tuple[str, datetime], Counts] = defaultdict(Counter)
        self._saves: deque[counts.Save] = deque()
        self._process, self._numbers = uuid4().hex, count(1)
        self._logged: dict[str, Watch] = {}
        self._shadowed: dict[str, Watch] = {}
        self._queue: deque[Batch] = deque()
        self._filling: dict[str, Batch] = {}
        self._room = settings.log_buffer_mb * MB
        budget = TaskLimits("request", settings.max_fit_seconds, settings.max_request_memory_mb)
        self._pool = ProcessPool(1, recorder.warm_up, budget)
        self._reading, self._saving = asyncio.Lock(), asyncio.Lock()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with (
                background_loop(self._keep_counts),
                background_loop(self._keep_records),
                background_loop(self._prune),
            ):
                yield
                with suppress(TimeoutError, *CONNECTION_ERRORS):
                    async with asyncio.timeout(_LAST_SAVE_SECONDS):
                        await self.save_counts()
                        while self._queue:
                            await asyncio.sleep(0.05)
                        await self.save_counts()
        finally:
            if lost := sum(len(batch.requests) for batch in self._queue):
                errors.logger.warning("%d requests could not be logged or shadowed before the stop.", lost)
            self._pool.close()

    def watcher(self, loaded: LoadedModel) -> Watcher:
        """What counts the rows that a version scores in this process. Use it before the next `await`."""
        if not (traffic := self._traffic.get(loaded.ref)):
            traffic = self._traffic[loaded.ref] = Traffic(loaded.predictor.model)
        return traffic.count

    def take_over(self, scored: Scored, answer_id: str, request: Request) -> None:
        """Count and note a request that a child has answered."""
        if scored.counts:
            self._add(scored.version, scored.counts, "served")
            self.note(scored.version, answer_id, request, scored.policy)

    def note(self, version: str, answer_id: str, request: Request, policy: str | None) -> None:
        """Queue an answered request for the log and the shadow, if its version has either. A file is moved away."""
        if not (watch := self._shadowed.get(version) or self._logged.get(version.partition("@")[0])):
            return
        if self._room <= 0:
            self._metrics.unrecorded[version.partition("@")[0]] += 1
            return
        if not isinstance(request, bytes):
            request = (self._scratch.keep(request[0]), request[1])
        batch = self._filling.get(version)
        if not batch or batch.watch is not watch or len(batch.requests) >= _REQUESTS_IN_A_BATCH:
            self._queue.append(batch := Batch(version, watch, []))
            self._filling[version] = batch
        batch.requests.append((answer_id, time.time(), request, policy))
        self._room -= self._size(request)

    async def refresh(self) -> None:
        async with self._reading:
            self._logged, self._shadowed = await self._database.read(log.watches)
        if self._logged or self._shadowed:
            self._pool.keep_one_warm()

    def collect(self) -> None:
        traffic, self._traffic = self._traffic, {}
        for version, counted in traffic.items():
            self._add(version, counted.counts(), "served")

    async def save_counts(self) -> None:
        self.collect()
        async with self._saving:
            await self._finish_saves()  # First, so that during an outage counts add up and saves do not pile up.
            for (version, hour), counted in self._unsaved.items():
                self._saves.append(counts.Save(self._process, next(self._numbers), Ref.parse(version), hour, counted))
            self._unsaved.clear()
            await self._finish_saves()

    async def _finish_saves(self) -> None:
        while self._saves:
            await self._database.write(counts.add, self._saves[0])
            self._saves.popleft()

    async def _keep_counts(self) -> None:
        await asyncio.sleep(_SAVE_SECONDS)
        await self.save_counts()

    async def _keep_records(self) -> None:
        await asyncio.sleep(_SAVE_SECONDS)
        for _ in range(len(self._queue)):
            batch = self._queue[0]
            if self._filling.get(batch.version) is batch:
                del self._filling[batch.version]
            if not await self._record(batch):
                return
            for _, _, request, _ in self._queue.popleft().requests:
                self._room += self._size(request)
                if not isinstance(request, bytes):
                    request[0].unlink(missing_ok=True)

    async def _record(self, batch: Batch) -> bool:
        """Say whether the batch is done with."""
        try:
            counted = await self._pool.run(recorder.record, self._settings, batch)
        except (InputError, ProcessDied, TaskFailed) as error:
            cause, lost = type(error).__name__, len(batch.requests)
            errors.logger.warning("%d requests to %s were not logged or shadowed: %s", lost, batch.version, cause)
            self._metrics.unrecorded[batch.version.partition("@")[0]] += lost
            return True
        if counted:
            self._add(str(batch.watch.shadow), counted, "shadow")
        return counted is not None

    async def _prune(self) -> None:
        await asyncio.sleep(_SAVE_SECONDS)
        await self._database.write(counts.prune)
        while await self._database.write(log.prune):
            await asyncio.sleep(0.05)  # let other writers have their turn
        await asyncio.sleep(_PRUNE_SECONDS)

    def _add(self, version: str, counted: Counts, role: str) -> None:
        self._unsaved[version, counts.hour_ago(0)].update(counted)
        self._metrics.predicted_rows.labels(*version.split("@"), role).inc(counted["rows"])

    def _size(self, request: Request) -> int:
        """A file waits on disk, but still takes a share of the room, so that files cannot pile up."""
        return len(request) + _OVERHEAD_BYTES if isinstance(request, bytes) else self._settings.log_buffer_mb * MB // 16


MonitorDep = Annotated[Monitor, instance_of(Monitor)]
