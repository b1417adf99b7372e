"""The prediction log misses nothing that was answered, and finds it again."""

import asyncio
import pickle
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from itertools import count

import httpx
import numpy as np
import orjson
import polars as pl
import pytest
import sqlalchemy as sa

from plaintree.explain.predictor import Predictor
from plaintree.table.table import Table
from plaintree_service.database import tables
from plaintree_service.database.engine import Database
from plaintree_service.http.errors import ApiError
from plaintree_service.http.paging import Pagination
from plaintree_service.http.refs import Ref
from plaintree_service.models import store as models
from plaintree_service.monitoring import blocks, log_store, store, writer
from plaintree_service.monitoring.entries import Stamp, entries
from plaintree_service.monitoring.log_store import Destination
from plaintree_service.monitoring.schemas import Log, LogSettings
from tests.conftest import eventually
from tests.service.support import fit, ok, problem, send_predict
from tests.support import fit_mixed, mixed_rows

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
START = int(tables.now().timestamp() * 1e6)


def stored_blocks(database):
    return database.read_now(lambda connection: connection.execute(sa.select(tables.log_blocks)).mappings().all())


def stored_ids(database):
    return [row_id for block in stored_blocks(database) for row_id in block["row_ids"]]


def test_a_kill_9_in_a_burst_loses_nothing_from_before_the_last_file_and_its_size_costs_no_row(
    start_service, database_url
):
    service, answered, numbers = start_service(database_url, log_buffer_mb=1), [], count()
    name = fit(service)["name"]
    ok(service.client.put(f"/models/{name}/log", json={"id_field": "id"}))

    def burst(n_rows):
        with suppress(httpx.TransportError):
            for _ in range(20_000):
                ids = [f"row-{next(numbers)}" for _ in range(n_rows)]
                if send_predict(service, name, [{"x": 1, "id": row_id} for row_id in ids]).is_success:
                    answered.extend(ids)

    def send_file(last_line):
        lines = "".join(f"{row % 40}.5,file-{row}\n" for row in range(30_000))
        return service.client.post("/predict/file", data={"model": name}, files={"file": f"x,id\n{lines}{last_line}"})

    with ThreadPoolExecutor() as callers:
        try:
            bursts = [callers.submit(burst, n_rows) for n_rows in (1, 300, 1500)]
            problem(send_file("bad,refused"), 422)
            eventually(lambda: len(answered) > 10_000)
            certain = [*answered, *(f"file-{row}" for row in range(30_000))]
            assert send_file("").is_success
        finally:
            service.kill()
    assert [done.result() for done in bursts] == [None] * 3
    with closing(Database(database_url)) as database:
        logged = stored_ids(database)
    assert set(logged) >= set(certain)
    assert len(logged) == len(set(logged))


@pytest.fixture
def database(database_url):
    def add_version(connection):
        models.add(connection, "id", "m", 1, promote=False, description={"algorithm": "cart"})
        models.set_status(connection, "id", models.Status.READY)
        return store.start_log(connection, "m", LogSettings(id_field="id"))

    with closing(Database(database_url)) as opened:
        opened.migrate()
        opened.destination = Destination("m@1", opened.write_now(add_version).started_at)
        yield opened


def entry(number, row_ids, positions=None, padding=0):
    """A request whose rows have its number as their prediction and output."""
    line = orjson.dumps([{"predictions": [{"prediction": number}] * len(row_ids), "id": " " * padding}, None])
    outputs = np.full(len(row_ids), float(number)).tobytes()
    return blocks.Entry(START + number, f"p{number}", positions or range(len(row_ids)), row_ids, outputs, line)


def packed(*parts):
    return b"".join(map(pickle.dumps, blocks.pack(parts)))


@on_sqlite
def test_behind_a_lock_batches_wait_and_then_are_refused_while_single_rows_go_on(database, tmp_path, monkeypatch):
    async def scenario(other):
        log = writer.LogWriter(database, 2**20, database_is_up=lambda: True)
        async with log.running():
            other.execute("BEGIN IMMEDIATE")
            assert await log.add(database.destination, [entry(0, ["first"], padding=600_000)])
            batch = asyncio.create_task(log.add(database.destination, [entry(1, ["batch"] * 300)]))
            file = asyncio.create_task(log.add_packed(database.destination, packed(entry(2, ["file"]))))
            await asyncio.sleep(0.2)
            assert await log.add(database.destination, [entry(3, ["single"], padding=600_000)])
            assert not batch.done()
            assert not file.done()
            with pytest.raises(ApiError, match="503"):  # The buffer is full.
                await log.add(database.destination, [entry(4, ["refused"])])
            other.rollback()
            assert await asyncio.gather(batch, file) == [True, True]
            await log.finish()

            other.execute("BEGIN IMMEDIATE")
            assert await log.add(database.destination, [entry(5, ["last"], padding=600_000)])
            monkeypatch.setattr(writer, "_STALLED_SECONDS", 0.1)
            with pytest.raises(ApiError, match="503"):
                await log.add(database.destination, [entry(6, ["refused"] * 300)])
            with pytest.raises(ApiError, match="503"):
                await log.add_packed(database.destination, packed(entry(7, ["refused"])))
            other.rollback()
            await log.finish()

    with closing(sqlite3.connect(tmp_path / "plaintree.db", isolation_level=None)) as connection:
        asyncio.run(scenario(connection))
    assert sorted(stored_ids(database)) == [*["batch"] * 300, "file", "first", "last", "single"]


@on_sqlite
def test_in_an_outage_files_wait_apart_from_other_rows_and_nothing_is_stored_twice(database, monkeypatch):
    def commit_unheard(work, *args):
        Database.write_now(database, work, *args)
        raise sa.exc.OperationalError("", {}, OSError())

    async def scenario():
        log = writer.LogWriter(database, 2000, database_is_up=lambda: True)
        monkeypatch.setattr(database, "write_now", commit_unheard)
        async with log.running():
            kept = [await log.add_packed(database.destination, packed(entry(n, [f"file {n}"] * 1000))) for n in (0, 1)]
            kept += [await log.add(database.destination, [entry(n, [f"row {n}"], padding=800)]) for n in (2, 3, 4)]
            monkeypatch.undo()
            await log.finish()
        return kept

    assert asyncio.run(scenario()) == [True, False, True, True, False]
    assert stored_ids(database) == [*["file 0"] * 1000, "row 2", "row 3"]


@pytest.mark.parametrize("n_indexed", [0, 2, 99], ids=["before the index", "half indexed", "indexed"])
def test_rows_are_found_paged_measured_and_removed(database, n_indexed, monkeypatch):
    def listed(limit=1000, offset=0, row_id=None, prediction_id=None):
        page = database.read_now(log_store.logged_page, Ref("m", 1), Pagination(limit, offset), row_id, prediction_id)
        return page.total, [(row.prediction_id, row.position, row.row_id, row.answer.prediction) for row in page.rows]

    def sizes():
        counts = [sa.select(sa.func.count()).select_from(table) for table in (tables.log_blocks, tables.log_keys)]
        return database.read_now(lambda connection: list(map(connection.scalar, counts)))

    requests = [entry(n, [f"id {n % 5}", None, "é\"'"], [0, 2, 3]) for n in range(12)]
    rows = [(e.prediction_id, *row, n) for n, e in enumerate(requests) for row in zip(*e[2:4], strict=True)][::-1]
    monkeypatch.setattr(blocks, "MAX_ROWS", 9)
    monkeypatch.setattr(log_store, "_ROWS_AT_ONCE", 9)
    database.write_now(log_store.add_blocks, [(database.destination, list(blocks.pack(requests)))])
    for _ in range(min(n_indexed, 4)):
        database.write_now(log_store.index_blocks)
    assert database.read_now(log_store.has_unindexed) == (n_indexed < 4)

    assert [listed(), listed(12, 7), listed(5, 36)] == [(36, rows), (36, rows[7:19]), (36, [])]
    assert listed(row_id="id 1") == (3, [row for row in rows if row[2] == "id 1"])
    assert listed(2, 3, row_id="é\"'") == (12, rows[::3][3:5])
    assert listed(prediction_id="p4") == (3, rows[21:24])
    assert [listed(row_id="id 4", prediction_id="p4"), listed(row_id="p4")] == [(1, rows[23:24]), (0, [])]

    assert database.read_now(log_store.count_logged, "m", ["id 0", "id 4", "p1", "other"]) == 2
    database.write_now(store.put_outcomes, "m", {"id 1": {"y": 1}, "p2": {"y": 2}})
    for limit, numbers in ((9, [1, 6, 11]), (2, [6, 11])):
        known, waiting = database.read_now(log_store.known_rows, "m", "id", blocks.as_time(START), limit)
        assert ([(*row.outputs, row.outcome) for row in known], waiting) == ([(n, {"y": 1}) for n in numbers], 33)

    if n_indexed == 2:
        database.write_now(store.start_log, "m", LogSettings(keep_days=1e-9))
        eventually(lambda: not database.write_now(log_store.prune))
    elif n_indexed:
        monkeypatch.setattr(models, "_ERASED_AT_ONCE", dict.fromkeys(models._ERASED_AT_ONCE, 3))
        asyncio.run(database.write_in_steps(partial(models.erase_some_of_log, name="m")))
    else:
        database.write_now(store.stop_log, "m")
    assert sizes() == [0, 0]


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_an_id_that_the_database_cannot_spell_does_not_stop_the_log(database_url, request):
    async def scenario():
        log = writer.LogWriter(database, 2**20, database_is_up=lambda: True)
        async with log.running():
            await log.add(database.destination, [entry(0, ["港", "plain", None])])
            await log.finish()

    url = sa.make_url(database_url)
    server = sa.create_engine(url.set(database="postgres"), isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with server.connect() as connection:
        connection.exec_driver_sql(f"DROP DATABASE {url.database}")
        connection.exec_driver_sql(f"CREATE DATABASE {url.database} TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'")
    database = request.getfixturevalue("database")
    asyncio.run(scenario())
    assert stored_ids(database) == ["\\u6e2f", "plain", None]


def test_only_the_cells_that_were_read_are_kept_however_they_were_sent():
    predictor = Predictor(fit_mixed(mixed_rows(300, seed=0), "late"))
    (row,), deep = mixed_rows(1, seed=1, gaps=0), []
    for _ in range(300):
        deep = [deep]
    used = {name: row[name] for name in predictor.predict([row]).encoded.columns}
    first = min(used)

    def logged(source, n_rows):
        predictions = predictor.predict(source, absent_as_missing=True, skip_errors=True)
        log, answers = Log(id_field="id", started_at=tables.now()), predictor.answers(predictions)
        stamp, schema = Stamp(0, "p", None), predictor.model.schema
        (block,) = blocks.pack(entries(log, stamp, schema, source, predictions, answers, range(n_rows), 10))
        block, positions = block._asdict(), [key.position for key in blocks.row_keys(block._asdict())]
        return list(zip(positions, block["row_ids"], (row for row, _ in blocks.inputs_and_answers(block)), strict=True))

    respelt = {first.upper(): used[first]}
    records = [row | {"id": 7, "card": deep}, row | {"amount": "bad"}, respelt | {" ID": "a"}, {"id": deep}]
    assert logged(records, 4) == [(10, "7", used), (12, "a", respelt), (13, None, {})]
    table = Table({"amount": pl.Series(["1", "bad", "3"]), "card": pl.Series([1, 2, 3]), "Id": pl.Series([4.0, 5, 6])})
    assert logged(table, 3) == [(10, "4", {"amount": "1"}), (12, "6", {"amount": "3"})]
