"""Takes fits and analyses from the queue, runs each in a child process, and keeps its lease alive."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

from plaintree import progress
from plaintree.errors import InputError
from plaintree_service.database.engine import CONNECTION_ERRORS, Database, latest_revision
from plaintree_service.http.errors import ApiError, logger
from plaintree_service.runtime import queue
from plaintree_service.runtime.child import Parent
from plaintree_service.runtime.polling import background_loop, wait_for_event
from plaintree_service.runtime.pool import ProcessDied, ProcessPool, TaskFailed, TaskLimits
from plaintree_service.runtime.queue import Progress
from plaintree_service.runtime.scratch import ScratchDirectory
from plaintree_service.runtime.shutdown import Shutdown
from plaintree_service.settings import Settings

FIT_PRIORITY = 5
"""The niceness of their children: requests come first."""
_POLL_SECONDS = 0.5  # how soon a change by another process is seen, and the time between heartbeats
_GRACE_SECONDS = 6  # longer than an attempt to connect
_SAVE_TRIES = 1200  # so a result survives an outage of ten minutes
_REPORT_SECONDS = 0.1
_SHORTAGE_SECONDS = 5


class _Job(Protocol):
    status: queue.Status


Job = TypeVar("Job", bound=_Job)


class JobRunner:
    """`warm_up` prepares a child that runs jobs itself. The last two are called around storing each outcome."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        scratch: ScratchDirectory,
        shutdown: Shutdown,
        handlers: Mapping[str, queue.JobHandler],
        warm_up: Callable[[], None],
        before_saving: Callable[[], Awaitable[None]],
        on_saved: Callable[[], Awaitable[None]],
    ) -> None:
        self._settings, self._database, self._scratch = settings, database, scratch
        self._shutdown, self._handlers = shutdown, handlers
        self._before_saving, self._on_saved = before_saving, on_saved
        limits = TaskLimits("fit", settings.max_fit_seconds, settings.max_fit_memory_mb)
        warm_up = _import_dask if settings.dask_scheduler else warm_up
        self.pool = ProcessPool(settings.fit_processes, warm_up, limits, FIT_PRIORITY)
        self._changed = asyncio.Event()
        self._had_outage = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.callback(self.pool.close)
            for _ in range(self._settings.fit_processes):
                await stack.enter_async_context(background_loop(self._run_next_job))
            yield

    def notify(self) -> None:
        """Call this after changing the queue, to wake this process's waiters before their next poll."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait(self, job: Job, seconds: float, reload: Callable[[], Awaitable[Job]]) -> Job:
        """Poll with `reload` until the job ends, `seconds` pass or the service stops, and return its latest state."""
        deadline, changed = time.monotonic() + seconds, self._changed
        while job.status.pending and not self._shutdown.begun and (left := deadline - time.monotonic()) > 0:
            await wait_for_event(changed, min(left, _POLL_SECONDS))
            changed = self._changed
            with suppress(*CONNECTION_ERRORS):  # an error would make the client submit the job again
                job = await reload()
        return job

    async def _run_next_job(self) -> None:
        changed = self._changed
        if (claim := await self._claim()) is None:
            await wait_for_event(changed, _POLL_SECONDS)
            return
        try:
            async with self._scratch.folder() as folder:
                if outcome := await self._attempt(claim, folder):
                    await self._save(claim, outcome)
        except ProcessDied:
            logger.warning("%s lost its process unexpectedly.", claim.subject)
            await self._database.write(queue.release, claim, crashed=not self._shutdown.begun)
        except (OSError, ApiError):  # no fault of the job, which keeps its place
            logger.warning("%s waits for room in TMPDIR.", claim.subject)
            await self._database.write(queue.release, claim, crashed=False)
            await asyncio.sleep(_SHORTAGE_SECONDS)
        except asyncio.CancelledError:
            with suppress(*CONNECTION_ERRORS):
                await self._database.write(queue.release, claim, crashed=False)
            raise
        self.notify()

    async def _claim(self) -> queue.Claim | None:
        lease = self._settings.lease_seconds
        if self._had_outage:  # leases expired during the outage, so give their holders time to renew them
            await self._database.read(latest_revision)
            await asyncio.sleep(min(lease / 2, _GRACE_SECONDS))
            self._had_outage = False
        try:
            return None if self._shutdown.begun else await self._database.write(queue.claim, self._handlers, lease)
        except CONNECTION_ERRORS:
            self._had_outage = True
            raise

    async def _attempt(self, claim: queue.Claim, folder: Path) -> object:
        """The task's result, the `Failure` that ended it, or None if the claim was lost."""
        settings, latest = self._settings, Progress(fraction=0, stage="starting")
        if claim.crashes >= settings.max_fit_attempts:
            remedy = "The usual cause is too little memory: use fewer rows or columns, or a larger machine."
            detail = f"{claim.subject} ended because its process died {claim.crashes} times. {remedy}"
            return queue.Failure(status=503, detail=detail, errors=[])

        async def on_progress(reported: Progress) -> None:
            nonlocal latest
            latest = reported

        async def run() -> object:
            task = await self._database.read(claim.handler.load, claim, settings, folder)
            if settings.dask_scheduler:
                task = partial(_run_on_cluster, settings.dask_scheduler, folder, task)
            return await self.pool.run(task, listener=on_progress)

        work = asyncio.create_task(run())
        try:
            while not (await asyncio.wait([work], timeout=min(_POLL_SECONDS, settings.lease_seconds / 4)))[0]:
                with suppress(*CONNECTION_ERRORS):  # keep working; the attempt number settles who may save
                    if not await self._database.write(queue.renew, claim, settings.lease_seconds, latest):
                        return None
            return work.result()
        except InputError as error:
            return queue.Failure(detail=error.detail, errors=list(error.faults))
        except ApiError as error:
            if error.status_code == 503:  # the job may be tried again
                raise
            return None  # an input was deleted, so the job was too
        except TaskFailed:
            detail = f"{claim.subject} met a fault in Plaintree itself. The service's log says where."
            return queue.Failure(status=500, detail=detail, errors=[])
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)

    async def _save(self, claim: queue.Claim, outcome: object) -> None:
        for _ in range(_SAVE_TRIES):
            with suppress(*CONNECTION_ERRORS):
                await self._before_saving()
                if await self._database.write(queue.finish, claim, outcome):
                    logger.info("%s %s.", claim.subject, "failed" if isinstance(outcome, queue.Failure) else "is ready")
                await self._on_saved()
                return
            await asyncio.sleep(_POLL_SECONDS)


def progress_reporter(parent: Parent) -> progress.Progress:
    """The progress callback for a job's task. It sends `Progress` to the runner, at a limited rate within a stage."""
    reported_at, reported_stage = 0.0, ""

    def report(fraction: float, stage: str) -> None:
        nonlocal reported_at, reported_stage
        if stage != reported_stage or time.monotonic() > reported_at + _REPORT_SECONDS:
            reported_at, reported_stage = time.monotonic(), stage
            parent.notify(Progress(fraction=fraction, stage=stage))

    return report


def _import_dask() -> None:
    from plaintree_service.runtime import cluster  # Dask is optional, and only a job's child process needs it

    cluster.warm_up()


def _run_on_cluster(scheduler: str, folder: Path, task: queue.JobTask, parent: Parent) -> object:
    from plaintree_service.runtime import cluster

    return cluster.run_remotely(parent, scheduler, folder, task)
