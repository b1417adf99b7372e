"""Connections to PostgreSQL, with deadlines on our side: a frozen server enforces none of its own.

Nothing is kept in a session, since behind PgBouncer each transaction may run in another one.
"""

import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar, cast

import psycopg
import sqlalchemy as sa
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict

from plaintree_service.database import deadlines

T = TypeVar("T")

_DEFAULTS = {
    "client_encoding": "utf8",
    "connect_timeout": str(deadlines.CONNECT_SECONDS),
    # A server that vanishes without closing its connections is given up after ten seconds, where TCP takes minutes.
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}
_SEVERAL_HOSTS = re.compile(r"([^/]+//(?:[^/:]*:[^@]*@|[^/]*@)?)([^/?@]*,[^/?@]*)((?:[/?][^@]*)?)")
_MIGRATION_LOCK = 0x706C61696E
_IDLE_SECONDS = 60


class _Connection(psycopg.Connection):
    """Gives up on a silent server. A slow statement may go on while a second connection shows that the server lives."""

    allowed_silence: float = 0
    """Outside our transactions there are only pings, which are given up at the first check."""

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._within_deadline(gen), *args, **kwargs)

    def _within_deadline(self, exchange: PQGen[T]) -> PQGen[T]:
        """psycopg resumes this ten times a second, and says whether the socket is ready."""
        heard_at = probed_at = time.monotonic()
        try:
            wanted = next(exchange)
            while True:
                if ready := (yield wanted):
                    heard_at = probed_at = time.monotonic()
                elif time.monotonic() - probed_at > deadlines.PING_SECONDS:
                    if time.monotonic() - heard_at > self.allowed_silence or not self._server_lives():
                        self.pgconn.finish()
                        raise psycopg.OperationalError("the server did not answer in time")
                    probed_at = time.monotonic()
                wanted = exchange.send(ready)
        except StopIteration as end:
            return cast("T", end.value)

    def _server_lives(self) -> bool:
        info = self.info
        same_server = {"host": info.host, "hostaddr": info.hostaddr, "port": info.port, "password": info.password}
        try:
            probe = _Connection.connect(info.dsn, autocommit=True, **cast("Any", same_server))
        except psycopg.OperationalError as error:  # A refusal, as of one connection too many, is a sign of life.
            return not isinstance(error, psycopg.errors.ConnectionTimeout)
        try:
            with closing(probe):
                probe.execute("SELECT 1")  # PgBouncer takes a connection without asking the server.
        except psycopg.OperationalError:
            return False
        return True


class Postgres:
    def __init__(self, url: str, **options: Any) -> None:
        self.engine = sa.create_engine(
            parse_url(url),
            connect_args={"prepare_threshold": None},
            pool_pre_ping=True,
            isolation_level="READ COMMITTED",
            **options,
        )
        sa.event.listen(self.engine, "do_connect", lambda _, __, args, params: _Connection.connect(*args, **params))
        self._reader = self.engine.execution_options(isolation_level="REPEATABLE READ")

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator[sa.Connection]:
        with (self.engine if writes else self._reader).connect() as connection:
            driver = _driver(connection)
            try:
                with connection.begin():
                    set_deadline(connection, deadlines.STATEMENT_SECONDS)
                    yield connection
            finally:
                driver.allowed_silence = 0

    @contextmanager
    def migration(self) -> Iterator[sa.Connection]:
        with self.transaction(writes=True) as connection:
            set_deadline(connection, deadlines.LONG_SECONDS)
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            yield connection

    def erase_deleted(self) -> None:
        """The server reuses the space in its own time."""


def set_deadline(connection: sa.Connection, seconds: float) -> None:
    """For each further statement of the transaction."""
    _driver(connection).allowed_silence = seconds
    # The server must not go on with what we have given up, nor hold locks for ever for a process that froze.
    limits = {"statement_timeout": seconds, "idle_in_transaction_session_timeout": _IDLE_SECONDS}
    connection.exec_driver_sql("; ".join(f"SET LOCAL {name} = '{limit}s'" for name, limit in limits.items()))


def parse_url(url: str) -> sa.URL:
    """SQLAlchemy takes several hosts only in the query, where libpq also has `//host1:5432,host2:5433/database`."""
    query = dict(_DEFAULTS)
    if match := _SEVERAL_HOSTS.fullmatch(url):
        try:
            hosts = conninfo_to_dict(f"postgresql://{match[2]}")
        except psycopg.ProgrammingError:
            raise ValueError("write several hosts like postgresql://user@host1:5432,host2:5432/database") from None
        url = match[1] + match[3]
        query |= {name: str(listed) for name, listed in hosts.items()} | {"target_session_attrs": "read-write"}
        query.setdefault("port", "," * query["host"].count(","))
    parsed = sa.make_url(url)
    return parsed.set(drivername="postgresql+psycopg", query={**query, **parsed.query})


def _driver(connection: sa.Connection) -> _Connection:
    return cast("_Connection", connection.connection.driver_connection)
