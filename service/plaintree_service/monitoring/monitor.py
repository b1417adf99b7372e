"""Count a serving process's predictions, and pass them on to the log and the shadow."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from functools import partial
from itertools import count
from typing import Annotated
from uuid import uuid4

from plaintree.assess.traffic import Cohort, Traffic, append
from plaintree_service.database.engine import CONNECTION_ERRORS, Database, turn_at
from plaintree_service.http.refs import Ref
from plaintree_service.models.cache import LoadedModel, ModelLoader
from plaintree_service.models.promotion import FieldCounter
from plaintree_service.monitoring import log_store, store
from plaintree_service.monitoring.blocks import n_requests
from plaintree_service.monitoring.log_store import Destination
from plaintree_service.monitoring.recorder import Recorder, Served
from plaintree_service.monitoring.shadow_queue import ShadowQueue
from plaintree_service.monitoring.writer import LogWriter
from plaintree_service.runtime.metrics import ServiceMetrics
from plaintree_service.runtime.polling import background_loop
from plaintree_service.runtime.scratch import ScratchDirectory
from plaintree_service.runtime.state import instance_of
from plaintree_service.settings import MB, Settings

_SAVE_SECONDS = 1
_PRUNE_SECONDS = 60
_LAST_SAVE_SECONDS = 20


class Monitor:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        metrics: ServiceMetrics,
        scratch: ScratchDirectory,
        models: ModelLoader,
        database_is_up: Callable[[], bool],
    ) -> None:
        self._database, self._metrics = database, metrics
        self._traffic: dict[str, Traffic] = {}
        self._fields = FieldCounter()
        self.note_fields = self._fields.note
        self._unsaved: defaultdict[tuple[str, datetime], list[Cohort]] = defaultdict(list)
        self._saves: deque[store.Save] = deque()
        self._process, self._numbers = uuid4().hex, count(1)
        self._recorders: dict[str, Recorder] = {}
        self._log = LogWriter(database, settings.log_buffer_mb * MB, database_is_up)
        self._shadows = ShadowQueue(
            settings, scratch, models, partial(self.add_counts, role="shadow"), self._count_missed
        )
        self._reading, self._saving = asyncio.Lock(), asyncio.Lock()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with (
            self._log.running(),
            self._shadows.running(),
            background_loop(self.save_counts, _SAVE_SECONDS),
            background_loop(self._index, _SAVE_SECONDS),
            background_loop(self._prune, _SAVE_SECONDS),
        ):
            yield
            with suppress(TimeoutError, *CONNECTION_ERRORS):
                async with asyncio.timeout(_LAST_SAVE_SECONDS):
                    await self._log.finish()
                    await self.save_counts()
                    await self._shadows.finish()
                    await self.save_counts()

    def traffic(self, loaded: LoadedModel) -> Traffic:
        """The counter of the rows that a version scores in this process. Use it before the next `await`."""
        if not (traffic := self._traffic.get(loaded.ref)):
            traffic = self._traffic[loaded.ref] = Traffic(loaded.predictor.model)
        return traffic

    def add_counts(self, version: str, cohort: Cohort, role: str = "served") -> None:
        append(self._unsaved[version, store.start_of_hour()], cohort)
        self._metrics.predicted_rows.labels(*version.split("@"), role).inc(cohort.rows)

    def recorder(self, version: str) -> Recorder | None:
        """None unless the version has a log or a shadow."""
        recorders = self._recorders
        return (recorders.get(version) or recorders.get(version.partition("@")[0])) if recorders else None

    async def record(self, version: str, served: Served) -> None:
        """Call this before answering. It may wait for the log, or refuse the request with a 503."""
        recorder, entries, packed, for_shadow = served
        if recorder.log and (entries or packed):
            destination = Destination(version, recorder.log.started_at)
            if not await (self._log.add_packed(destination, packed) if packed else self._log.add(destination, entries)):
                self._count_missed(version, n_requests(entries) or 1)
        for request in for_shadow:
            self._shadows.add(version, recorder, request)

    async def save_log(self) -> None:
        """So that a caller finds the answers that this process has just given."""
        await self._log.catch_up()

    async def refresh(self) -> None:
        async with self._reading:
            recordings = await self._database.read(store.recordings)
            self._recorders = {key: Recorder(*recording) for key, recording in recordings.items()}
        if any(recorder.shadow for recorder in self._recorders.values()):
            self._shadows.pool.keep_one_warm()

    def flush_traffic(self) -> None:
        """Move the counts of rows that this process scored itself to the metrics and the next save."""
        traffic, self._traffic = self._traffic, {}
        for version, counter in traffic.items():
            for cohort in counter.cohorts():
                self.add_counts(version, cohort)
        for version, counts in self._fields.take().items():
            append(self._unsaved[version, store.start_of_hour()], Cohort(time.time(), counts))

    async def save_counts(self) -> None:
        self.flush_traffic()
        async with turn_at(self._saving):
            await self._finish_saves()  # In an outage this raises, so new counts are summed and not queued.
            for (version, hour), cohorts in self._unsaved.items():
                self._saves.append(store.Save(self._process, next(self._numbers), Ref.parse(version), hour, cohorts))
            self._unsaved.clear()
            await self._finish_saves()

    async def _finish_saves(self) -> None:
        while self._saves:
            await self._database.write(store.add_counts, self._saves[0])
            self._saves.popleft()

    def _count_missed(self, version: str, missed: int) -> None:
        self._metrics.unrecorded[version.partition("@")[0]] += missed

    async def _index(self) -> None:
        if await self._database.read(log_store.has_unindexed):
            await self._database.write_in_steps(log_store.index_blocks, self._patience)

    async def _prune(self) -> None:
        await self._database.write(store.prune_counts)
        await self._database.write_in_steps(log_store.prune, self._patience)
        await asyncio.sleep(_PRUNE_SECONDS)

    def _patience(self) -> float:
        return 10 if self._log.is_busy else 1


MonitorDep = Annotated[Monitor, instance_of(Monitor)]
