"""An SQLite file in WAL mode, which only its owner can read."""

import logging
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from filelock import FileLock

from plaintree_service.database import deadlines

_OLDEST = (3, 35)  # the first with RETURNING
_logger = logging.getLogger("plaintree")


class Sqlite:
    def __init__(self, url: str, **options: Any) -> None:
        parsed = sa.make_url(url)
        if parsed.database in (None, "", ":memory:"):
            raise ValueError("an SQLite database must be a file, as in sqlite:///plaintree.db")
        if sqlite3.sqlite_version_info < _OLDEST:
            found = f"this Python has SQLite {sqlite3.sqlite_version}, and Plaintree needs SQLite 3.35 or later"
            raise OSError(f"{found}. Use a Python with a newer SQLite, or use PostgreSQL.")
        self._file = Path(str(parsed.database)).absolute()
        connect_args = {"timeout": deadlines.STATEMENT_SECONDS, "isolation_level": None}
        self.engine = sa.create_engine(parsed, connect_args=connect_args, **options)
        sa.event.listen(self.engine, "connect", _configure)
        sa.event.listen(self.engine, "begin", _begin)
        self._writer = self.engine.execution_options(writes=True)

    def transaction(self, *, writes: bool) -> AbstractContextManager[sa.Connection]:
        return (self._writer if writes else self.engine).begin()

    @contextmanager
    def migration(self) -> Iterator[sa.Connection]:
        self._file.parent.mkdir(parents=True, exist_ok=True)
        # Switching to WAL does not wait for SQLite's own lock.
        with FileLock(f"{self._file}.lock", timeout=deadlines.LONG_SECONDS):
            self._make_private()
            self._pragma("journal_mode = WAL")
            with self._writer.begin() as connection:
                yield connection

    def erase_deleted(self) -> None:
        """Overwrite deleted rows in the file, and empty the log that still holds copies of them."""
        deadline = time.monotonic() + deadlines.STATEMENT_SECONDS
        with closing(sqlite3.connect(self._file, timeout=0.1)) as connection:  # While it waits, it holds up writers.
            # 1 while another checkpoint runs or an old reader stays
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    _logger.warning("A long read keeps deleted rows in SQLite's log until the next delete or shutdown.")
                    return
                time.sleep(0.1)

    def _make_private(self) -> None:
        """A restored backup may be open to everyone. SQLite gives its further files the mode of the first."""
        if not self._file.exists():
            self._file.touch(mode=0o600)
        for file in (Path(f"{self._file.resolve()}{suffix}") for suffix in ("", "-wal", "-shm")):
            try:
                with suppress(FileNotFoundError):
                    if file.stat().st_mode & stat.S_IRWXO:
                        file.chmod(0o600)
            except PermissionError:
                _logger.warning("Everyone on this machine can open %s. Have its owner change that.", file)

    def _pragma(self, pragma: str) -> None:
        with closing(self.engine.raw_connection()) as connection, closing(connection.cursor()) as cursor:
            cursor.execute(f"PRAGMA {pragma}")


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA synchronous = FULL")


def _begin(connection: sa.Connection) -> None:
    # A transaction that reads before it writes fails instead of waiting, unless it takes the lock first.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
