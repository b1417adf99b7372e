"""Runs a job's task on a Dask cluster. The child process that would have run it submits it there, and waits.

So the queue, the lease and the time limit work as they do without a cluster, and the workers need no database.
"""

import io
import logging
import pickle
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast
from uuid import uuid4

import cloudpickle
import distributed

from plaintree.errors import InputError
from plaintree.parallel import limit_threads, parallel_backend
from plaintree_service.runtime.child import MessageKind, Parent, RemoteTaskFailed, run_task
from plaintree_service.runtime.queue import Progress

_TOPIC = "plaintree"
_CONNECT_SECONDS = 5


def warm_up() -> None:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # the job's stage reports a lost scheduler
    warnings.filterwarnings("ignore", "Sending large graph")  # on purpose: in the graph, a table outlives any worker


def run_remotely(parent: Parent, address: str, folder: Path, task: Callable[[Parent], object]) -> Any:
    """Call `task` on a worker, where it cannot use `Parent.ask`.

    The files that it refers to are sent with it, and those in its result come back to `folder`.
    """
    payload = _pack(task)
    while True:
        parent.notify(Progress(fraction=0, stage="waiting for the Dask cluster"))
        try:
            kind, value = _unpack(_submit(parent, address, payload), folder)
            break
        except distributed.KilledWorker:
            kind, value = MessageKind.RAISED, _killed_workers()
            break
        except (OSError, CancelledError, distributed.client.ClosedClientError):  # the scheduler is away
            time.sleep(1)
    if kind is MessageKind.RETURNED:
        return value
    raise {MessageKind.OUT_OF_MEMORY: _killed_workers(), MessageKind.FAILED: RemoteTaskFailed(value)}.get(kind, value)


def _killed_workers() -> InputError:
    remedy = "The usual cause is too little memory: use fewer rows or columns, or larger workers."
    return InputError(f"The Dask workers that ran this did not survive it, so it was given up. {remedy}")


def _submit(parent: Parent, address: str, payload: bytes) -> bytes:
    key = f"plaintree-{uuid4().hex}"

    def relay(event: tuple[float, tuple[str, bytes]]) -> None:
        if event[1][0] == key:
            parent.notify(pickle.loads(event[1][1]))

    with distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False) as client:
        client.subscribe_topic(_TOPIC, relay)
        return cast("bytes", client.submit(_on_worker, key, version("plaintree"), _Opaque(payload), key=key).result())


class _Opaque:
    """Hides users' data from Dask, which prints a task's arguments in its log and searches them for keys."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Cancelled(Exception):
    """Nobody waits for the result any more. Dask cannot stop a running task, so the task stops itself."""


class _RemoteParent:
    def __init__(self, key: str) -> None:
        self._key, self._worker = key, distributed.get_worker()

    def notify(self, notification: object) -> None:
        self.raise_if_cancelled()
        self._worker.log_event(_TOPIC, (self._key, pickle.dumps(notification)))

    def raise_if_cancelled(self) -> None:
        if self._worker.state.tasks[self._key].state == "cancelled":
            raise _Cancelled


def _on_worker(key: str, service_version: str, payload: _Opaque) -> bytes:
    if service_version != version("plaintree"):
        cause = f"The service runs Plaintree {service_version}, and a Dask worker runs {version('plaintree')}."
        return _pack((MessageKind.RAISED, InputError(f"{cause} Install the same release on both.")))
    worker, parent = distributed.get_worker(), _RemoteParent(key)
    with (
        TemporaryDirectory(dir=worker.local_directory) as folder,
        distributed.worker_client() as client,  # frees this task's slot, which its subtasks may need
        limit_threads(worker.state.nthreads),
        parallel_backend(partial(_map_on_cluster, client, parent)),
    ):
        return _pack(run_task(cast("Parent", parent), _unpack(payload.value, Path(folder))))


def _map_on_cluster(
    client: distributed.Client, parent: _RemoteParent, function: Callable[[Any], Any], items: Sequence[Any]
) -> Iterator[Any]:
    # Submitted and not scattered: Dask can redo a task, but scattered data is lost with the worker that held it.
    shared = client.submit(_load_function, _Opaque(cloudpickle.dumps(function)), pure=False)
    futures = client.map(_run_subtask, [shared] * len(items), list(map(_Opaque, items)), pure=False)[::-1]
    try:
        while futures:
            parent.raise_if_cancelled()
            with suppress(TimeoutError):
                result = futures[-1].result(timeout=1)
                futures.pop()
                yield result
    except distributed.KilledWorker:
        raise _killed_workers() from None
    finally:
        client.cancel([shared, *futures])


def _load_function(pickled: _Opaque) -> _Opaque:
    return _Opaque(pickle.loads(pickled.value))


def _run_subtask(function: _Opaque, item: _Opaque) -> Any:
    with limit_threads(1):
        return function.value(item.value)


def _pack(value: object) -> bytes:
    """A pickle in which each path is replaced by the file's name and contents (None for a folder)."""

    class Packer(pickle.Pickler):
        def persistent_id(self, item: object) -> tuple[str, bytes | None] | None:
            return (item.name, item.read_bytes() if item.is_file() else None) if isinstance(item, Path) else None

    Packer(packed := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    return packed.getvalue()


def _unpack(packed: bytes, folder: Path) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, file: tuple[str, bytes | None]) -> Path:
            name, contents = file
            if contents is None:
                return folder
            (folder / name).write_bytes(contents)
            return folder / name

    return Unpacker(io.BytesIO(packed)).load()
