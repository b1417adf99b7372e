"""Takes fits and analyses from the queue, runs each in a child process, and keeps its lease alive."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from plaintree.errors import InputError
from plaintree_service.analyses import tasks as analyses
from plaintree_service.analyses.schemas import Analysis
from plaintree_service.background import background_loop
from plaintree_service.database.engine import CONNECTION_ERRORS, Database
from plaintree_service.datasets import store as datasets
from plaintree_service.fits import tasks
from plaintree_service.http.errors import ApiError, logger
from plaintree_service.models import lookup
from plaintree_service.models.packing import Part
from plaintree_service.models.schemas import ModelVersion, Progress
from plaintree_service.runtime import placement, queue
from plaintree_service.runtime.polling import latest_revision
from plaintree_service.runtime.pool import ProcessDied, ProcessPool, TaskFailed, TaskLimits
from plaintree_service.runtime.scratch import ScratchDirectory
from plaintree_service.runtime.shutdown import Shutdown
from plaintree_service.settings import Settings

_POLL_SECONDS = 0.5  # how soon a change by another process is seen, and the time between heartbeats
_GRACE_SECONDS = 6  # longer than an attempt to connect
_SAVE_TRIES = 1200  # a result outlasts ten minutes without the database

Job = TypeVar("Job", ModelVersion, Analysis)


class JobRunner:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        scratch: ScratchDirectory,
        shutdown: Shutdown,
        on_ready: Callable[[], Awaitable[None]],
    ) -> None:
        self._settings, self._database, self._scratch, self._on_ready = settings, database, scratch, on_ready
        budget = TaskLimits("fit", settings.max_fit_seconds, settings.max_fit_memory_mb)
        warm_up = placement.warm_up if settings.dask_scheduler else tasks.warm_up_for_fits
        self._pool, self._shutdown = ProcessPool(settings.fit_processes, warm_up, budget), shutdown
        self._changed = asyncio.Event()
        self._was_cut_off = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.callback(self._pool.close)
            self._pool.keep_one_warm()
            for _ in range(self._settings.fit_processes):
                await stack.enter_async_context(background_loop(self._take_next))
            yield

    def notify(self) -> None:
        """Say that this process changed the queue, so that nobody here waits for the next poll."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait(self, job: Job, seconds: float, look: Callable[[], Awaitable[Job]]) -> Job:
        """What `look` gives once the job has ended, or when time is up or the service stops."""
        deadline, changed = time.monotonic() + seconds, self._changed
        while job.pending and not self._shutdown.begun and (left := deadline - time.monotonic()) > 0:
            await _until(changed, min(left, _POLL_SECONDS))
            changed = self._changed
            with suppress(*CONNECTION_ERRORS):  # the job is stored, so an error would invite a second one
                job = await look()
        return job

    async def _take_next(self) -> None:
        changed = self._changed
        if (claim := await self._claim()) is None:
            await _until(changed, _POLL_SECONDS)
            return
        try:
            async with self._scratch.folder() as folder:
                if outcome := await self._attempt(claim, folder):
                    await self._save(claim, outcome)
        except ProcessDied:
            logger.warning("%s lost its process unexpectedly.", claim.subject)
            await self._database.write(queue.release, claim, crashed=not self._shutdown.begun)
        except asyncio.CancelledError:
            with suppress(*CONNECTION_ERRORS):
                await self._database.write(queue.release, claim, crashed=False)
            raise
        self.notify()

    async def _claim(self) -> queue.Claim | None:
        lease = self._settings.lease_seconds
        if self._was_cut_off:  # leases ran out through no fault of their holders, who get time to renew them
            await self._database.read(latest_revision)
            await asyncio.sleep(min(lease / 2, _GRACE_SECONDS))
            self._was_cut_off = False
        try:
            return None if self._shutdown.begun else await self._database.write(queue.claim, lease)
        except CONNECTION_ERRORS:
            self._was_cut_off = True
            raise

    async def _attempt(self, claim: queue.Claim, folder: Path) -> queue.Outcome | None:
        """The result, the reason why there is none, or None if the claim was lost."""
        settings, progress = self._settings, Progress(fraction=0, stage="starting")
        if claim.crashes >= settings.max_fit_attempts:
            remedy = "The usual cause is too little memory: use fewer rows or columns, or a larger machine."
            return InputError(f"{claim.subject} ended because its process died {claim.crashes} times. {remedy}")

        async def hear(news: Progress) -> None:
            nonlocal progress
            progress = news

        async def run() -> queue.Outcome:
            await self._database.read(datasets.copy_to, claim.dataset, table := folder / "table")
            if claim.analysis_id:
                _, document = await self._database.read(lookup.read_part, claim.ref, Part.DOCUMENT)
                analyse = placement.placed(analyses.analyse, settings.dask_scheduler, folder)
                return await self._pool.run(
                    analyse, document, table, claim.spec, claim.analysis_spec, settings.limits, listener=hear
                )
            task = placement.placed(tasks.fit, settings.dask_scheduler, folder)
            return await self._pool.run(task, table, claim.spec, settings.limits, settings.max_model_mb, listener=hear)

        work = asyncio.create_task(run())
        try:
            while not (await asyncio.wait([work], timeout=min(_POLL_SECONDS, settings.lease_seconds / 4)))[0]:
                with suppress(*CONNECTION_ERRORS):  # keep working; the attempt number settles who may save
                    if not await self._database.write(queue.renew, claim, settings.lease_seconds, progress):
                        return None
            return work.result()
        except InputError as error:
            return error
        except ApiError:  # the table is gone, which is possible only once the job is
            return None
        except TaskFailed:
            return InputError(f"{claim.subject} met a fault in Plaintree itself. The service's log says where.")
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)

    async def _save(self, claim: queue.Claim, outcome: queue.Outcome) -> None:
        for _ in range(_SAVE_TRIES):
            with suppress(*CONNECTION_ERRORS):
                if await self._database.write(queue.finish, claim, outcome):
                    logger.info("%s %s.", claim.subject, "failed" if isinstance(outcome, InputError) else "is ready")
                await self._on_ready()
                return
            await asyncio.sleep(_POLL_SECONDS)


async def _until(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
