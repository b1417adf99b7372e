"""A private folder for the files that pass between the serving process and its children."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self, TypeAlias
from uuid import uuid4

from filelock import FileLock
from starlette.responses import Response, StreamingResponse

from plaintree_service.http.bodies import Body, save_pieces
from plaintree_service.http.uploads import LARGEST_IN_MEMORY
from plaintree_service.settings import MB

_PREFIX = "plaintree-scratch-"

Payload: TypeAlias = bytes | Path
"""A body or an answer, in memory or in a file."""


def read_payload(payload: Payload) -> bytes:
    return payload if isinstance(payload, bytes) else payload.read_bytes()


def respond(body: Payload, media_type: str, headers: dict[str, str]) -> Response:
    """A file is opened at once, so it may be removed before it has been sent."""
    if isinstance(body, bytes):
        return Response(body, headers=headers, media_type=media_type)
    headers = headers | {"Content-Length": str(body.stat().st_size)}
    return StreamingResponse(_pieces(body.open("rb")), headers=headers, media_type=media_type)


async def _pieces(file: BinaryIO) -> AsyncIterator[bytes]:
    loop = asyncio.get_running_loop()
    try:
        while piece := await asyncio.to_thread(file.read, MB):
            yield piece
    finally:
        loop.run_in_executor(None, file.close)  # which frees the pages of a file that has been removed


@dataclass(frozen=True)
class Spool:
    """Holds what is too large for the serving process's memory. Until there is any such, it leaves the disk alone."""

    folder: Path

    async def receive(self, body: Body | Payload) -> Payload:
        return body if isinstance(body, bytes | Path) else await save_pieces(body, self._new_file())

    def hold(self, data: bytes) -> Payload:
        if len(data) <= LARGEST_IN_MEMORY:
            return data
        (path := self._new_file()).write_bytes(data)
        return path

    def _new_file(self) -> Path:
        for folder in (self.folder.parent, self.folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        return self.folder / uuid4().hex


class ScratchDirectory:
    """A context manager. It holds a lock on the folder, so the next process to start can remove a killed one's."""

    def __init__(self) -> None:
        self._root = Path(tempfile.gettempdir(), f"{_PREFIX}{uuid4().hex}")

    def __enter__(self) -> Self:
        for folder in self._root.parent.glob(f"{_PREFIX}*/"):
            with suppress(OSError):  # still in use, or another user's
                _remove(folder, _lock(folder))
        self._lock = _lock(self._root)
        self._root.mkdir(mode=0o700)
        return self

    def __exit__(self, *_: object) -> None:
        _remove(self._root, self._lock)

    def new_folder(self) -> Path:
        """A subfolder that stays until the process ends."""
        self._root.mkdir(mode=0o700, exist_ok=True)  # some systems clear old temporary folders
        return Path(tempfile.mkdtemp(dir=self._root))

    @asynccontextmanager
    async def folder(self) -> AsyncIterator[Path]:
        folder = self.new_folder()
        try:
            yield folder
        finally:
            await _remove_on_a_thread(folder)

    @asynccontextmanager
    async def spool(self) -> AsyncIterator[Spool]:
        folder = self._root / uuid4().hex
        try:
            yield Spool(folder)
        finally:
            if folder.exists():
                await _remove_on_a_thread(folder)

    def keep(self, file: Path) -> Path:
        """Move a file out of its `folder`, so that it stays until it is removed or the process ends."""
        return file.rename(self._root / uuid4().hex)


async def _remove_on_a_thread(folder: Path) -> None:
    """Removing a large table would hold up predictions. It goes on even if this task is cancelled."""
    await asyncio.shield(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))


def _lock(folder: Path) -> FileLock:
    lock = FileLock(f"{folder}.lock", thread_local=False)
    lock.acquire(blocking=False)
    return lock


def _remove(folder: Path, lock: FileLock) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)
