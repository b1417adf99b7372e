"""A private folder for the files that pass between the serving process and its children."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Self
from uuid import uuid4

from filelock import FileLock

_PREFIX = "plaintree-scratch-"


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
        finally:  # Removing a large table would hold up predictions. It goes on even if this task is cancelled.
            await asyncio.shield(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))

    def keep(self, file: Path) -> Path:
        """Move a file out of its `folder`, so that it stays until it is removed or the process ends."""
        return file.rename(self._root / uuid4().hex)


def _lock(folder: Path) -> FileLock:
    lock = FileLock(f"{folder}.lock", thread_local=False)
    lock.acquire(blocking=False)
    return lock


def _remove(folder: Path, lock: FileLock) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)
