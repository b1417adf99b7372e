"""Leases, promotions and migrations, step by step on both databases."""

import asyncio
import io
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select

from plaintree.table.limits import Limits
from plaintree_service.database import chunks, tables
from plaintree_service.database.engine import Database, UnknownRevision, latest_migration, upgrade
from plaintree_service.fits import tasks
from plaintree_service.fits.store import FitHandler
from plaintree_service.fits.store import submit as submit_fit
from plaintree_service.http.refs import Ref
from plaintree_service.models import aliases, lookup, store
from plaintree_service.runtime import queue
from plaintree_service.runtime.queue import Progress
from tests.service.support import table

LAPSED, HELD = -1, 600
HANDLERS = {"fit": FitHandler()}
HALF = Progress(fraction=0.5, stage="growing")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    body = tmp_path_factory.mktemp("fit") / "body"
    body.write_text(json.dumps({"name": "m", "target": "y", "rows": table(), "promote": True}))
    submission = tasks.check_request(None, body, Limits())
    model = tasks.fit(SimpleNamespace(notify=print), submission.table.path, submission.spec, Limits(), 1)
    return SimpleNamespace(submission=submission, model=model)


@pytest.fixture
def run(database_url):
    with closing(Database(database_url)) as database:
        database.migrate()
        yield lambda work, *args: asyncio.run(database.write(work, *args))


def submit(run, fitted):
    return Ref.parse(run(submit_fit, fitted.submission, 100).ref)


def claims(run, fitted, count):
    for _ in range(count):
        submit(run, fitted)
    return [run(queue.claim, HANDLERS, HELD) for _ in range(count)]


def live(run):
    return run(aliases.get, "m", "live").version


def test_a_stalled_worker_changes_nothing(run, fitted):
    ref = submit(run, fitted)
    stalled, current = run(queue.claim, HANDLERS, LAPSED), run(queue.claim, HANDLERS, HELD)
    assert (stalled.ref, current.ref, current.crashes, run(queue.claim, HANDLERS, HELD)) == (ref, ref, 1, None)
    assert run(queue.renew, current, HELD, HALF)
    assert not run(queue.renew, stalled, HELD, Progress(fraction=0.9, stage="late"))
    assert not run(queue.finish, stalled, fitted.model)
    assert not run(queue.finish, stalled, queue.Failure(detail="late", errors=[]))
    run(lambda connection: queue.release(connection, stalled, crashed=True))
    version = run(lookup.get, ref)
    assert (version.status, version.progress) == ("running", HALF)
    assert run(queue.finish, current, fitted.model)
    assert run(lookup.get, ref).status == "ready"


def test_each_job_is_claimed_once(run, fitted):
    refs = [submit(run, fitted) for _ in range(8)]
    with ThreadPoolExecutor(6) as threads:
        taken = list(threads.map(lambda _: run(queue.claim, HANDLERS, HELD), range(12)))
    assert sorted(claim.ref for claim in taken if claim) == refs


@pytest.mark.parametrize("end", [store.cancel, store.remove])
def test_a_fit_that_was_ended_stores_no_model(run, fitted, end):
    (claim,) = claims(run, fitted, 1)
    run(end, claim.ref)
    assert not run(queue.finish, claim, fitted.model)
    kinds = run(lambda connection: set(connection.scalars(select(tables.chunks.c.kind))))
    assert kinds == ({"table"} if end is store.cancel else set())


def test_deleting_a_version_leaves_none_of_its_rows(run, fitted):
    (claim,) = claims(run, fitted, 1)
    run(queue.finish, claim, fitted.model)
    run(store.remove, claim.ref)
    for emptied in (tables.chunks, tables.datasets, tables.versions, tables.aliases, tables.jobs):
        assert run(lambda connection, t: connection.scalar(select(func.count()).select_from(t)), emptied) == 0


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_of_two_promoting_fits_the_later_wins_whichever_ends_first(run, fitted, order):
    both = claims(run, fitted, 2)
    for index in order:
        run(queue.finish, both[index], fitted.model)
    assert live(run) == 2


def test_a_slow_promotion_does_not_undo_a_rollback(run, fitted):
    *quick, slow = claims(run, fitted, 3)
    for claim in quick:
        run(queue.finish, claim, fitted.model)
    run(aliases.point_at, "m", "live", 1, None)
    run(queue.finish, slow, fitted.model)
    assert live(run) == 1
    assert run(lookup.get, Ref("m", 3)).warnings[-1].code == "not_promoted"


def test_a_large_value_comes_back_whole(run):
    value = os.urandom(2 * chunks.CHUNK_BYTES + 5)
    run(chunks.store, "owner", "kind", io.BytesIO(value))
    assert run(chunks.load, "owner", "kind", copy := io.BytesIO())
    assert copy.getvalue() == value


def test_the_migrations_make_the_declared_tables(run):
    assert run(lambda connection: compare_metadata(MigrationContext.configure(connection), tables.metadata)) == []


def test_the_file_names_tell_the_latest_migration(run):
    assert run(lambda connection: MigrationContext.configure(connection).get_current_revision()) == latest_migration()


def test_a_database_of_a_later_release_is_refused(run):
    run(lambda connection: connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(UnknownRevision, match="9999"):
        run(upgrade)


def test_processes_that_migrate_at_the_same_instant_take_turns(database_url):
    code = "import sys; from plaintree_service.database.engine import Database"
    code += "; database = Database(sys.argv[1]); print(flush=True); sys.stdin.read(); database.migrate()"
    command, pipes = [sys.executable, "-c", code, database_url], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(command, **pipes) for _ in range(3)]
    for process in processes:
        with process.stdout:
            process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait(60) for process in processes] == [0, 0, 0]
