"""The answered requests that wait for a shadow. No answer waits for one, so a shadow that is far behind misses some."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from plaintree.assess.traffic import Cohort
from plaintree.errors import InputError
from plaintree_service.http.errors import ApiError, logger
from plaintree_service.models.cache import ModelLoader
from plaintree_service.monitoring import shadow
from plaintree_service.monitoring.recorder import Recorder, ShadowFile, ShadowRecords
from plaintree_service.runtime.polling import background_loop
from plaintree_service.runtime.pool import ProcessDied, ProcessPool, TaskFailed, TaskLimits
from plaintree_service.runtime.scratch import ScratchDirectory
from plaintree_service.settings import MB, Settings

_SCORE_SECONDS = 1
_REQUESTS_IN_A_BATCH = 1000  # pickling more at once would hold up the requests
_OVERHEAD_BYTES = 400  # the Python objects around a queued request's bytes
_MAX_FILES = 16


class ShadowQueue:
    """`on_scored` gets a shadow's ref and counts, and `on_missed` a live version and a number of requests."""

    def __init__(
        self,
        settings: Settings,
        scratch: ScratchDirectory,
        models: ModelLoader,
        on_scored: Callable[[str, Cohort], None],
        on_missed: Callable[[str, int], None],
    ) -> None:
        self._settings, self._scratch, self._on_scored, self._on_missed = settings, scratch, on_scored, on_missed
        self._models = models
        self._queue: deque[shadow.Batch] = deque()
        self._open_batches: dict[str, shadow.Batch] = {}
        self._free_bytes, self._n_files = settings.log_buffer_mb * MB, 0
        limits = TaskLimits("request", settings.max_fit_seconds, settings.max_request_memory_mb)
        self.pool = ProcessPool(1, shadow.warm_up, limits)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with background_loop(self._score_queued, _SCORE_SECONDS):
                yield
        finally:
            if lost := sum(len(batch.requests) for batch in self._queue):
                logger.warning("%d requests could not be shadowed before the stop.", lost)
            self.pool.close()

    def add(self, version: str, recorder: Recorder, served: ShadowRecords | ShadowFile) -> None:
        """A file is moved out of its request's folder."""
        if self._n_files >= _MAX_FILES if isinstance(served, ShadowFile) else self._free_bytes <= 0:
            self._on_missed(version, 1)
            return
        if isinstance(served, ShadowFile):
            served = served._replace(file=self._scratch.keep(served.file), answered=self._scratch.keep(served.answered))
            self._n_files += 1
        else:
            self._free_bytes -= _size(served)
        batch = self._open_batches.get(version)
        if not batch or batch.recorder != recorder or len(batch.requests) >= _REQUESTS_IN_A_BATCH:
            self._queue.append(batch := shadow.Batch(version, recorder, []))
            self._open_batches[version] = batch
        batch.requests.append(served)

    async def finish(self) -> None:
        while self._queue:
            await asyncio.sleep(0.05)

    async def _score_queued(self) -> None:
        for _ in range(len(self._queue)):
            batch = self._queue[0]
            if self._open_batches.get(batch.version) is batch:
                del self._open_batches[batch.version]
            if not await self._score(batch):
                return
            for served in self._queue.popleft().requests:
                if isinstance(served, ShadowFile):
                    self._n_files -= 1
                    for path in (served.file, served.answered):  # Freeing a large file would hold up predictions.
                        await asyncio.to_thread(path.unlink, missing_ok=True)
                else:
                    self._free_bytes += _size(served)

    async def _score(self, batch: shadow.Batch) -> bool:
        """Return False if the database did not answer, so that the batch is tried again."""
        try:
            scored = await self.pool.run(shadow.score, self._settings, batch, listener=self._models.source)
        except (InputError, ProcessDied, TaskFailed) as error:
            cause, lost = type(error).__name__, len(batch.requests)
            logger.warning("%d requests to %s were not shadowed: %s", lost, batch.version, cause)
            self._on_missed(batch.version, lost)
            return True
        except ApiError as error:
            return error.status_code in (404, 409)  # One of the versions has been deleted.
        if scored.counts:
            self._on_scored(str(batch.recorder.shadow), scored)
        return True


def _size(served: ShadowRecords) -> int:
    return len(served.request) + len(served.outputs) + _OVERHEAD_BYTES
