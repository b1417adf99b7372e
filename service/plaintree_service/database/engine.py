"""Connections, transactions and migrations, and all that differs between SQLite and PostgreSQL."""

import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, Concatenate, ParamSpec, TypeVar

import orjson
import sqlalchemy as sa
from filelock import FileLock
from starlette.concurrency import run_in_threadpool

import plaintree_migrations
from plaintree_service.database.tables import clock

P = ParamSpec("P")
T = TypeVar("T")
Work = Callable[Concatenate[sa.Connection, P], T]

CONNECTION_ERRORS = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)
_BUSY_SECONDS = 60
# A server that vanishes without closing its connections is given up after ten seconds, where TCP takes many minutes.
_POSTGRES_DEFAULTS = {
    "client_encoding": "utf8",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}
_MIGRATION_LOCK = 0x706C61696E
_VERSIONS = sa.table("alembic_version", sa.column("version_num"))
_logger = logging.getLogger("plaintree")


class UnknownRevision(Exception):
    """The database has had a migration that this release does not know."""


class Database:
    """`read` and `write` run a store function in one transaction, on a thread. Child processes use the `_now` forms."""

    def __init__(self, url: str) -> None:
        parsed = sa.make_url(url)
        options: dict[str, Any] = {
            "hide_parameters": True,
            "pool_size": 8,
            "json_serializer": lambda value: orjson.dumps(value).decode(),
            "json_deserializer": orjson.loads,
        }
        self._file: Path | None = None
        self._reader: sa.Engine
        self._writer: sa.Engine
        if parsed.get_backend_name() == "sqlite":
            if parsed.database in (None, "", ":memory:"):
                raise ValueError("an SQLite database must be a file, as in sqlite:///plaintree.db")
            self._file = Path(str(parsed.database)).absolute()
            connect_args = {"timeout": _BUSY_SECONDS, "isolation_level": None}
            self._reader = sa.create_engine(parsed, connect_args=connect_args, max_overflow=-1, **options)
            sa.event.listen(self._reader, "connect", _configure_sqlite)
            sa.event.listen(self._reader, "begin", _begin_sqlite)
            self._writer = self._reader.execution_options(writes=True)
        elif parsed.get_backend_name() in ("postgresql", "postgres"):
            parsed = parsed.set(drivername="postgresql+psycopg", query={**_POSTGRES_DEFAULTS, **parsed.query})
            self._writer = sa.create_engine(parsed, pool_pre_ping=True, isolation_level="READ COMMITTED", **options)
            sa.event.listen(self._writer, "connect", _configure_postgres)
            self._reader = self._writer.execution_options(isolation_level="REPEATABLE READ")
        else:
            raise ValueError("the URL must begin with sqlite:/// or postgresql://")

    def migrate(self) -> None:
        """Bring the tables up to date. Processes that start together take turns."""
        if self._file is None:
            with self._writer.begin() as connection:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                upgrade(connection)
            return
        self._file.parent.mkdir(parents=True, exist_ok=True)
        # Switching to WAL does not wait for SQLite's own lock.
        with FileLock(f"{self._file}.lock"):
            if not self._file.exists():
                self._file.touch(mode=0o600)
            self._pragma("journal_mode = WAL")
            with self._writer.begin() as connection:
                upgrade(connection)

    async def read(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await run_in_threadpool(lambda: self.read_now(work, *args, **kwargs))

    async def write(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await run_in_threadpool(lambda: self.write_now(work, *args, **kwargs))

    def read_now(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._reader.begin() as connection:
            return work(connection, *args, **kwargs)

    def write_now(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._writer.begin() as connection:
            return work(connection, *args, **kwargs)

    async def erase_deleted(self) -> None:
        """Overwrite deleted rows in an SQLite file, and empty the log that still holds copies of them."""
        if self._file:
            await run_in_threadpool(self._empty_log)

    def close(self) -> None:
        self._writer.dispose()

    def _empty_log(self) -> None:
        deadline = time.monotonic() + _BUSY_SECONDS
        while self._pragma("wal_checkpoint(TRUNCATE)"):  # 1 while another checkpoint runs or an old reader stays
            if time.monotonic() > deadline:
                _logger.warning("A long read keeps deleted rows in SQLite's log until the next delete or shutdown.")
                return
            time.sleep(0.02)

    def _pragma(self, pragma: str) -> Any:
        with closing(self._writer.raw_connection()) as connection, closing(connection.cursor()) as cursor:
            cursor.execute(f"PRAGMA {pragma}")
            return cursor.fetchall()[0][0]


child_database = cache(Database)
"""A child process's `Database` for a URL, opened once."""


def next_revision(connection: sa.Connection) -> int:
    """Increment the database's revision, which numbers each change to versions, aliases, datasets, keys or logs.

    The row stays locked until the commit, so such changes happen one at a time and commit in the order of their
    numbers. Call this before reading what the change depends on, and after writing anything large.
    """
    advance = sa.update(clock).values(revision=clock.c.revision + 1).returning(clock.c.revision)
    return int(connection.execute(advance).scalar_one())


def latest_revision(connection: sa.Connection) -> int:
    return int(connection.execute(sa.select(clock.c.revision)).scalar_one())


def seconds_now(connection: sa.Connection) -> sa.ColumnElement[float]:
    """The database's clock, on which processes on different machines agree."""
    if connection.dialect.name == "sqlite":
        return sa.literal_column("((julianday('now') - 2440587.5) * 86400)", sa.Double)
    return sa.literal_column("date_part('epoch', clock_timestamp())", sa.Double)


def upsert(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert rows, or replace those with the same primary key."""
    insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)
    others = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    if rows:
        connection.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=others), rows)


def _configure_postgres(connection: Any, _: object) -> None:
    # A process that freezes inside a transaction must not hold the others up for ever.
    connection.execute(f"SET idle_in_transaction_session_timeout = '{_BUSY_SECONDS}s'")
    connection.commit()


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA synchronous = FULL")


def _begin_sqlite(connection: sa.Connection) -> None:
    # A transaction that reads before it writes fails instead of waiting, unless it takes the lock first.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")


def upgrade(connection: sa.Connection) -> None:
    has_versions = sa.inspect(connection).has_table(_VERSIONS.name)
    if has_versions and connection.scalars(sa.select(_VERSIONS)).all() == [latest_migration()]:
        return
    # Imported late, since Alembic would add a tenth to every start.
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "plaintree_migrations:.")
    try:
        command.upgrade(settings, "head")
    except util.CommandError as error:
        raise UnknownRevision(error) from None


def latest_migration() -> str:
    """A migration's file name starts with its revision."""
    files = iter_modules([f"{folder}/versions" for folder in plaintree_migrations.__path__])
    return max(file.name.partition("_")[0] for file in files)
