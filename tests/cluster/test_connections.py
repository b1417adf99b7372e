"""Deadlines on a real database that is frozen, locked or slow; PgBouncer; and several hosts."""

import asyncio
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa

from plaintree_service.cli import server
from plaintree_service.cli.terminal import CommandError
from plaintree_service.database import deadlines
from plaintree_service.database.engine import (
    CONNECTION_ERRORS,
    Database,
    allow_long_statements,
    latest_revision,
    next_revision,
)
from plaintree_service.database.postgres import parse_url
from tests.cluster.support import own_postgres, pgbouncer
from tests.conftest import eventually, free_port
from tests.service.support import fit, ok, problem, send_predict

on_postgres = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)


@pytest.fixture(scope="module")
def postgres():
    with own_postgres() as running:
        yield running


def sleep(connection, seconds):
    connection.execute(sa.select(sa.func.pg_sleep(seconds)))
    return True


@pytest.mark.system
def test_a_frozen_server_holds_no_request_start_or_stop_and_loses_no_row(postgres, start_service):
    url = f"{postgres.url}?connect_timeout=2"
    service, stopping = services = [start_service(url, ready=False) for _ in range(2)]
    name = fit(service.wait_until_ready())["name"]
    ok(service.client.put(f"/models/{name}/log", json={}))
    for running in services:
        ok(send_predict(running.wait_until_ready(), name, monitor=False))
    paths = ["/models", f"/models/{name}/drift", f"/models/{name}/shadow", f"/models/{name}/predictions"] * 15
    with postgres.frozen(), ThreadPoolExecutor(len(paths)) as callers:
        starting, answers = start_service(url, ready=False), callers.map(service.client.get, paths)
        for running in services:
            ok(send_predict(running, name, [{"x": 1}] * 300, monitor=running is service))
        stopping.process.terminate()
        file = service.client.post("/predict/file", data={"model": name}, files={"file": b"x\n" + b"1\n" * 5000})
        assert file.is_success
        for answer in answers:
            problem(answer, 503)
            assert answer.headers["Retry-After"]
        assert ok(service.client.get(f"/v2/models/{name}"))["versions"] == ["1"]
        stopping.process.wait(90)
        assert starting.process.wait(90) == 1
        assert "timeout" in starting.log_path.read_text()
    eventually(lambda: service.client.get(f"/models/{name}/predictions").json().get("total") == 5300)


@pytest.mark.system
def test_a_long_statement_goes_on_only_while_the_server_lives(postgres, monkeypatch):
    def sleep_long(connection, seconds, freeze):
        allow_long_statements(connection)
        if freeze:
            stack.enter_context(postgres.frozen())
        return sleep(connection, seconds)

    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(stack.enter_context(pgbouncer(postgres.url)))))
        database.read_now(sleep, 0)
        monkeypatch.setattr(deadlines, "PING_SECONDS", 1)
        monkeypatch.setattr(deadlines, "STATEMENT_SECONDS", 1)
        assert database.read_now(sleep_long, 1.5, False)
        with pytest.raises(CONNECTION_ERRORS, match="did not answer in time"):
            database.read_now(sleep_long, 0, True)


def test_writers_give_up_on_a_lock_and_leave_readers_their_turn(database_url, monkeypatch):
    async def crowd():
        writes = [asyncio.create_task(waiting.write(next_revision)) for _ in range(30)]
        await asyncio.sleep(0)
        return await waiting.read(latest_revision), await asyncio.gather(*writes, return_exceptions=True)

    def hold_the_lock(connection):
        before = next_revision(connection) - 1
        monkeypatch.setattr(deadlines, "QUEUE_SECONDS", 0.2)
        revision, results = asyncio.run(crowd())
        assert revision == before
        assert {type(result) for result in results} <= {sa.exc.OperationalError, sa.exc.TimeoutError}

    with closing(Database(database_url)) as holder:
        holder.migrate()
        monkeypatch.setattr(deadlines, "STATEMENT_SECONDS", 0.5)
        with closing(Database(database_url)) as waiting:
            holder.write_now(lambda connection: (allow_long_statements(connection), hold_the_lock(connection)))


@on_postgres
def test_pgbouncer_in_transaction_mode_needs_no_setting_and_is_left_none(database_url):
    def work(database):
        database.migrate()
        return [(database.write_now(next_revision), database.read_now(latest_revision))[0] for _ in range(20)]

    with pgbouncer(database_url) as url, ExitStack() as stack, ThreadPoolExecutor(4) as threads:
        databases = [stack.enter_context(closing(Database(url))) for _ in range(4)]
        assert len({revision for revisions in threads.map(work, databases) for revision in revisions}) == 80
        with sa.create_engine(url, poolclass=sa.NullPool).connect() as other:
            left = "SELECT name FROM pg_settings WHERE source = 'session' AND name LIKE '%%timeout'"
            assert other.exec_driver_sql(f"{left} UNION SELECT name FROM pg_prepared_statements").all() == []


@on_postgres
@pytest.mark.parametrize("silent", [False, True], ids=["refusing", "silent"])
def test_a_dead_first_host_is_passed_over(database_url, silent):
    url = sa.make_url(database_url)
    with socket.create_server(("127.0.0.1", 0)) as never_answers:
        hosts = f"127.0.0.1:{never_answers.getsockname()[1] if silent else free_port()},{url.host}:{url.port or 5432}"
        user = url.set(drivername="postgresql").render_as_string(hide_password=False).rpartition("@")[0]
        several = f"{user}@{hosts}/{url.database}?connect_timeout=2&target_session_attrs="
        with closing(Database(f"{several}read-write")) as database:
            assert database.read_now(sleep, 0)
        if not silent:
            with closing(Database(f"{several}standby")) as database, pytest.raises(CONNECTION_ERRORS, match="standby"):
                database.migrate()


@pytest.mark.parametrize(
    ("url", "password", "host", "port"),
    [
        ("postgres://u:a,b%40@one:1,two:2/db", "a,b@", "one,two", "1,2"),
        ("postgresql://one,two/db", None, "one,two", ","),
        ("postgresql+psycopg://u@[::1]:1,two/db?sslmode=require", None, "::1,two", "1,"),
        ("postgresql://u:a,b/c@one:1/db", "a,b/c", "one", "1"),
        ("postgresql://u@/db?host=one:1&host=two:2", None, "one,two", "1,2"),
    ],
)
def test_hosts_are_read_as_libpq_reads_them(url, password, host, port):
    parsed = parse_url(url)
    found = parsed.get_dialect()().create_connect_args(parsed)[1]
    assert (found.get("password"), found["host"], str(found["port"]), found["dbname"]) == (password, host, port, "db")


def test_an_old_sqlite_is_refused_by_name(monkeypatch, tmp_path):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(CommandError, match=r"has SQLite 3\.34\.1, and Plaintree needs SQLite 3\.35 or later"):
        server._migrate(server.Settings(database_url=f"sqlite:///{tmp_path / 'plaintree.db'}"))


@pytest.mark.parametrize("restored", [False, True])
def test_only_its_owner_can_read_an_sqlite_database(tmp_path, restored):
    if restored:
        (tmp_path / "plaintree.db").touch()
        (tmp_path / "plaintree.db").chmod(0o644)
    with closing(Database(f"sqlite:///{tmp_path / 'plaintree.db'}")) as database:
        database.migrate()
        assert [(tmp_path / f"plaintree.db{end}").stat().st_mode & 0o777 for end in ("", "-wal", "-shm")] == [0o600] * 3
