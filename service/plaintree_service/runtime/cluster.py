"""Running a pool's task on a Dask cluster. The child that would have run it sends it there, and waits.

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
from plaintree_service.runtime.child import MessageKind, Parent, RemoteTaskFailed, outcome_of
from plaintree_service.runtime.queue import Progress

_TOPIC = "plaintree"
_CONNECT_SECONDS = 5


def warm_up() -> None:
    """Calling this in a child imports Dask."""
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # a lost scheduler is told as the job's stage
    warnings.filterwarnings("ignore", "Sending large graph")  # there the table outlives any worker


def run_remotely(parent: Parent, address: str, folder: Path, task: Callable[[Parent], object]) -> Any:
    """Call `task` on a worker, where it cannot use `Parent.ask`.

    The files that it refers to are sent with it, and those in its result come back to `folder`.
    """
    parcel = _pack(task)
    while True:
        parent.tell(Progress(fraction=0, stage="waiting for the Dask cluster"))
        try:
            signal, value = _unpack(_submit(parent, address, parcel), folder)
            break
        except distributed.KilledWorker:
            signal, value = MessageKind.REFUSED, _killed_workers()
            break
        except (OSError, CancelledError, distributed.client.ClosedClientError):  # the scheduler is away
            time.sleep(1)
    if signal is MessageKind.RETURNED:
        return value
    raise {MessageKind.OUT_OF_MEMORY: _killed_workers(), MessageKind.BROKE: RemoteTaskFailed(value)}.get(signal, value)


def _killed_workers() -> InputError:
    remedy = "The usual cause is too little memory: use fewer rows or columns, or larger workers."
    return InputError(f"The Dask workers that ran this did not survive it, so it was given up. {remedy}")


def _submit(parent: Parent, address: str, parcel: bytes) -> bytes:
    key = f"plaintree-{uuid4().hex}"

    def relay(event: tuple[float, tuple[str, bytes]]) -> None:
        if event[1][0] == key:
            parent.tell(pickle.loads(event[1][1]))

    with distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False) as client:
        client.subscribe_topic(_TOPIC, relay)
        return cast("bytes", client.submit(_on_worker, key, version("plaintree"), _Opaque(parcel), key=key).result())


class _Opaque:
    """Dask prints a task's arguments in its log and searches them for keys. These are users' data."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Abandoned(Exception):
    """Nobody waits for the result any more. Dask cannot stop a running task, so the task stops itself."""


class _FarParent:
    def __init__(self, key: str) -> None:
        self._key, self._worker = key, distributed.get_worker()

    def tell(self, news: object) -> None:
        self.check()
        self._worker.log_event(_TOPIC, (self._key, pickle.dumps(news)))

    def check(self) -> None:
        if self._worker.state.tasks[self._key].state == "cancelled":
            raise _Abandoned


def _on_worker(key: str, release: str, parcel: _Opaque) -> bytes:
    if release != version("plaintree"):
        cause = f"The service runs Plaintree {release}, and a Dask worker runs {version('plaintree')}."
        return _pack((MessageKind.REFUSED, InputError(f"{cause} Install the same release on both.")))
    worker, parent = distributed.get_worker(), _FarParent(key)
    with (
        TemporaryDirectory(dir=worker.local_directory) as folder,
        distributed.worker_client() as client,  # frees this task's slot, which its own pieces may need
        limit_threads(worker.state.nthreads),
        parallel_backend(partial(_spread, client, parent)),
    ):
        return _pack(outcome_of(cast("Parent", parent), _unpack(parcel.value, Path(folder)), ()))


def _spread(
    client: distributed.Client, parent: _FarParent, work: Callable[[Any], Any], items: Sequence[Any]
) -> Iterator[Any]:
    # A task, where scattered data would be lost for good with the worker that held it.
    shared = client.submit(_load_work, _Opaque(cloudpickle.dumps(work)), pure=False)
    pieces = client.map(_do_piece, [shared] * len(items), list(map(_Opaque, items)), pure=False)[::-1]
    try:
        while pieces:
            parent.check()
            with suppress(TimeoutError):
                result = pieces[-1].result(timeout=1)
                pieces.pop()
                yield result
    except distributed.KilledWorker:
        raise _killed_workers() from None
    finally:
        client.cancel([shared, *pieces])


def _load_work(pickled: _Opaque) -> _Opaque:
    return _Opaque(pickle.loads(pickled.value))


def _do_piece(work: _Opaque, item: _Opaque) -> Any:
    with limit_threads(1):
        return work.value(item.value)


def _pack(value: object) -> bytes:
    """A pickle in which each path is replaced by its file, or by a mark if it is a folder."""

    class Packer(pickle.Pickler):
        def persistent_id(self, part: object) -> tuple[str, bytes | None] | None:
            return (part.name, part.read_bytes() if part.is_file() else None) if isinstance(part, Path) else None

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
