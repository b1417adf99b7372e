"""Transactions and migrations, and the SQL that differs between SQLite and PostgreSQL."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import copy_context
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, cast

import orjson
import sqlalchemy as sa

import plaintree_migrations
from plaintree_service.database import deadlines
from plaintree_service.database.sqlite import Sqlite
from plaintree_service.database.tables import clock

if TYPE_CHECKING:
    from plaintree_service.database.postgres import Postgres

P = ParamSpec("P")
T = TypeVar("T")
Work = Callable[Concatenate[sa.Connection, P], T]

CONNECTION_ERRORS = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)
_THREADS = 8  # for reads, and as many for writes, which may all be waiting for one lock
_VERSIONS = sa.table("alembic_version", sa.column("version_num"))


class UnknownRevision(Exception):
    """The database has had a migration that this release does not know."""


class Database:
    """`read` and `write` run a store function in one transaction, on a thread. Child processes use the `_now` forms.

    No call waits without end: see `deadlines`.
    """

    def __init__(self, url: str) -> None:
        options: dict[str, Any] = {
            "hide_parameters": True,
            "pool_size": _THREADS,
            "max_overflow": -1,  # The threads are the limit.
            "json_serializer": lambda value: orjson.dumps(value).decode(),
            "json_deserializer": orjson.loads,
        }
        kind = url.partition("://")[0].partition("+")[0]
        if kind == "sqlite":
            self._backend: Sqlite | Postgres = Sqlite(url, **options)
        elif kind in ("postgresql", "postgres"):
            from plaintree_service.database import postgres  # Only then is psycopg worth its import.

            self._backend = postgres.Postgres(url, **options)
        else:
            raise ValueError("the URL must begin with sqlite:/// or postgresql://")
        self._readers, self._writers = ThreadPoolExecutor(_THREADS), ThreadPoolExecutor(_THREADS)

    def migrate(self) -> None:
        """Bring the tables up to date. Processes that start together take turns."""
        with self._backend.migration() as connection:
            upgrade(connection)

    async def read(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _in_turn(self._readers, lambda: self.read_now(work, *args, **kwargs))

    async def write(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _in_turn(self._writers, lambda: self.write_now(work, *args, **kwargs))

    async def write_in_steps(self, step: Work[[], bool], patience: Callable[[], float] = lambda: 1) -> None:
        """Repeat a short transaction while it returns True. Other writers then get `patience()` times as long."""
        began = time.monotonic()
        while await self.write(step):
            await asyncio.sleep(min(time.monotonic() - began, 1) * patience())
            began = time.monotonic()

    def read_now(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._backend.transaction(writes=False) as connection:
            return work(connection, *args, **kwargs)

    def write_now(self, work: Work[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._backend.transaction(writes=True) as connection:
            return work(connection, *args, **kwargs)

    async def erase_deleted(self) -> None:
        await asyncio.wrap_future(self._writers.submit(self._backend.erase_deleted))

    def close(self) -> None:
        self._backend.engine.dispose()


async def _in_turn(threads: ThreadPoolExecutor, call: Callable[[], T]) -> T:
    work = threads.submit(copy_context().run, call)
    result = asyncio.wrap_future(work)
    try:
        await asyncio.wait([result], timeout=deadlines.QUEUE_SECONDS)
        if work.cancel():  # which succeeds only if it has not begun
            raise sa.exc.TimeoutError("every connection is in use")
        return await result
    finally:
        result.cancel()


@asynccontextmanager
async def turn_at(lock: asyncio.Lock) -> AsyncIterator[None]:
    """For a lock that is held during calls to the database, so that its waiters do not queue through an outage."""
    try:
        async with asyncio.timeout(deadlines.QUEUE_SECONDS):
            await lock.acquire()
    except TimeoutError:
        raise sa.exc.TimeoutError("an earlier call has not ended") from None
    try:
        yield
    finally:
        lock.release()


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


def allow_long_statements(connection: sa.Connection) -> None:
    """For the rest of the transaction. A server that stops answering is still given up within seconds."""
    if connection.dialect.name == "postgresql":
        from plaintree_service.database.postgres import set_deadline

        set_deadline(connection, deadlines.LONG_SECONDS)


def seconds_now(connection: sa.Connection) -> sa.ColumnElement[float]:
    """The database's clock, on which processes on different machines agree."""
    if connection.dialect.name == "sqlite":
        return sa.literal_column("((julianday('now') - 2440587.5) * 86400)", sa.Double)
    return sa.literal_column("date_part('epoch', clock_timestamp())", sa.Double)


def upsert(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert rows, or replace those with the same primary key."""
    insert = _insert(connection, table)
    others = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
    if rows:
        connection.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=others), rows)


def insert_new(connection: sa.Connection, table: sa.Table) -> sa.Insert:
    """An insert that passes over the rows that are there already."""
    return cast("sa.Insert", _insert(connection, table).on_conflict_do_nothing())


def _insert(connection: sa.Connection, table: sa.Table) -> Any:
    return import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)


def json_texts(connection: sa.Connection, array: sa.ColumnElement[Any]) -> sa.TableValuedAlias:
    """The items of a JSON array, as rows with the column `value`."""
    items = sa.func.json_each if connection.dialect.name == "sqlite" else sa.func.json_array_elements_text
    return items(array).table_valued(sa.column("value", sa.Text))


def is_lock_timeout(error: Exception) -> bool:
    """Whether a living database gave up on a statement, as it does on one that waits for a lock."""
    cause = getattr(error, "orig", None)
    return getattr(cause, "sqlite_errorname", None) == "SQLITE_BUSY" or getattr(cause, "sqlstate", None) == "57014"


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
