"""Count a serving process's predictions, and queue them for the log and the shadow. Both are saved every second."""

import asyncio
import time
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from itertools import count
from typing import Annotated
from uuid import uuid4

from plaintree.assess.drift import Counts, Traffic
from plaintree.errors import InputError
from plaintree_service.database.engine import CONNECTION_ERRORS, Database
from plaintree_service.http.errors import ApiError, logger
from plaintree_service.http.refs import Ref
from plaintree_service.models.cache import LoadedModel
from plaintree_service.monitoring import recorder, store
from plaintree_service.monitoring.recorder import Batch
from plaintree_service.predictions.tasks import ServedFile, ServedRequest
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
_OVERHEAD_BYTES = 400  # the Python objects around a queued request's bytes


class Monitor:
    def __init__(
        self, settings: Settings, database: Database, metrics: ServiceMetrics, scratch: ScratchDirectory
    ) -> None:
        self._settings, self._database, self._metrics, self._scratch = settings, database, metrics, scratch
        self._traffic: dict[str, Traffic] = {}
        self._unsaved: defaultdict[tuple[str, datetime], Counts] = defaultdict(Counter)
        self._saves: deque[store.Save] = deque()
        self._process, self._numbers = uuid4().hex, count(1)
        self._recordings: dict[str, store.Recording] = {}
        self._queue: deque[Batch] = deque()
        self._open_batches: dict[str, Batch] = {}
        self._free_bytes = settings.log_buffer_mb * MB
        limits = TaskLimits("request", settings.max_fit_seconds, settings.max_request_memory_mb)
        self._pool = ProcessPool(1, recorder.warm_up, limits)
        self._reading, self._saving = asyncio.Lock(), asyncio.Lock()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with (
                background_loop(self.save_counts, _SAVE_SECONDS),
                background_loop(self._record_queued, _SAVE_SECONDS),
                background_loop(self._prune, _SAVE_SECONDS),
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
                logger.warning("%d requests could not be logged or shadowed before the stop.", lost)
            self._pool.close()

    def traffic(self, loaded: LoadedModel) -> Traffic:
        """The counter of the rows that a version scores in this process. Use it before the next `await`."""
        if not (traffic := self._traffic.get(loaded.ref)):
            traffic = self._traffic[loaded.ref] = Traffic(loaded.predictor.model)
        return traffic

    def add_counts(self, version: str, counts: Counts, role: str = "served") -> None:
        self._unsaved[version, store.start_of_hour()].update(counts)
        self._metrics.predicted_rows.labels(*version.split("@"), role).inc(counts["rows"])

    def is_recorded(self, version: str) -> bool:
        """Whether the version has a log or a shadow."""
        return bool(self._recordings and self._recording(version))

    def record(self, version: str, answer_id: str, served: ServedRequest) -> None:
        """Queue an answered request for the log and the shadow. A file is moved out of its request's folder."""
        if not (recording := self._recording(version)):
            return
        if self._free_bytes <= 0:
            self._metrics.unrecorded[version.partition("@")[0]] += 1
            return
        if isinstance(served, ServedFile):
            served = served._replace(
                file=self._scratch.keep(served.file), predictions=self._scratch.keep(served.predictions)
            )
        batch = self._open_batches.get(version)
        if not batch or batch.recording is not recording or len(batch.requests) >= _REQUESTS_IN_A_BATCH:
            self._queue.append(batch := Batch(version, recording, []))
            self._open_batches[version] = batch
        batch.requests.append((answer_id, time.time(), served))
        self._free_bytes -= self._size(served)

    async def refresh(self) -> None:
        async with self._reading:
            self._recordings = await self._database.read(store.recordings)
        if self._recordings:
            self._pool.keep_one_warm()

    def flush_traffic(self) -> None:
        """Move the counts of rows that this process scored itself to the metrics and the next save."""
        traffic, self._traffic = self._traffic, {}
        for version, counter in traffic.items():
            self.add_counts(version, counter.counts())

    async def save_counts(self) -> None:
        self.flush_traffic()
        async with self._saving:
            await self._finish_saves()  # In an outage this raises, so new counts are summed and not queued.
            for (version, hour), counts in self._unsaved.items():
                self._saves.append(store.Save(self._process, next(self._numbers), Ref.parse(version), hour, counts))
            self._unsaved.clear()
            await self._finish_saves()

    async def _finish_saves(self) -> None:
        while self._saves:
            await self._database.write(store.add_counts, self._saves[0])
            self._saves.popleft()

    def _recording(self, version: str) -> store.Recording | None:
        return self._recordings.get(version) or self._recordings.get(version.partition("@")[0])

    async def _record_queued(self) -> None:
        for _ in range(len(self._queue)):
            batch = self._queue[0]
            if self._open_batches.get(batch.version) is batch:
                del self._open_batches[batch.version]
            if not await self._record(batch):
                return
            for _, _, served in self._queue.popleft().requests:
                self._free_bytes += self._size(served)
                if isinstance(served, ServedFile):
                    served.file.unlink(missing_ok=True)
                    served.predictions.unlink(missing_ok=True)

    async def _record(self, batch: Batch) -> bool:
        """Return False if the database did not answer, so that the batch is tried again."""
        try:
            counts = await self._pool.run(recorder.record, self._settings, batch)
        except (InputError, ProcessDied, TaskFailed) as error:
            cause, lost = type(error).__name__, len(batch.requests)
            logger.warning("%d requests to %s were not logged or shadowed: %s", lost, batch.version, cause)
            self._metrics.unrecorded[batch.version.partition("@")[0]] += lost
            return True
        except ApiError:
            return False
        if counts:
            self.add_counts(str(batch.recording.shadow), counts, "shadow")
        return True

    async def _prune(self) -> None:
        await self._database.write(store.prune_counts)
        while await self._database.write(store.prune_log):
            await asyncio.sleep(0.05)  # let other writers have their turn
        await asyncio.sleep(_PRUNE_SECONDS)

    def _size(self, served: ServedRequest) -> int:
        """A file waits on disk, but still takes a share of the buffer, so that files cannot pile up."""
        if isinstance(served, ServedFile):
            return self._settings.log_buffer_mb * MB // 16
        return len(served.request) + len(served.response) + len(served.outputs) + _OVERHEAD_BYTES


MonitorDep = Annotated[Monitor, instance_of(Monitor)]
