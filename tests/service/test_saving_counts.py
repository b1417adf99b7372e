"""Traffic is counted once, whenever the database fails."""

import asyncio
import time
from collections import Counter
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from plaintree.assess.traffic import Cohort
from plaintree_service.database.engine import Database
from plaintree_service.models import store
from plaintree_service.monitoring.monitor import Monitor
from plaintree_service.monitoring.store import start_of_hour, total_counts
from plaintree_service.runtime.metrics import ServiceMetrics
from plaintree_service.settings import Settings


class Unreliable(Database):
    error, commits = None, True

    def write_now(self, work, *args):
        error, self.error = self.error, None
        if self.commits or not error:
            super().write_now(work, *args)
        if error:
            raise error("", {}, OSError())


@pytest.fixture
def database(database_url):
    with closing(Unreliable(database_url)) as opened:
        yield opened


def add_version(connection):
    store.add(connection, "id", "m", 1, promote=False, description={"algorithm": "cart"})


def serve_and_save(monitor, rows):
    monitor.add_counts("m@1", Cohort(time.time(), Counter(rows=rows)))
    asyncio.run(monitor.save_counts())


def saved_rows(database):
    return database.read_now(total_counts, "id", start_of_hour(2))["rows"]


@pytest.mark.parametrize("error", [sa.exc.OperationalError, sa.exc.InternalError])
@pytest.mark.parametrize("commits", [True, False], ids=["after the commit", "before the commit"])
def test_a_save_that_fails_is_neither_lost_nor_doubled(database, error, commits):
    database.migrate()
    database.write_now(add_version)
    first, second = (Monitor(Settings(), database, ServiceMetrics(), None, None, bool) for _ in range(2))
    serve_and_save(first, 1)
    database.error, database.commits = error, commits
    with pytest.raises(error):
        serve_and_save(first, 10)
    serve_and_save(second, 100)
    serve_and_save(first, 1000)
    assert saved_rows(database) == 1111


def test_counts_from_the_first_tables_are_kept_and_added_to(database):
    def store_in_first_tables(connection):
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "plaintree_migrations:.")
        command.upgrade(config, "0001")
        add_version(connection)
        traffic = sa.Table("traffic", sa.MetaData(), autoload_with=connection)
        connection.execute(sa.insert(traffic), {"version_id": "id", "hour": start_of_hour(0), "counts": {"rows": 1}})

    database.write_now(store_in_first_tables)
    database.migrate()
    serve_and_save(Monitor(Settings(), database, ServiceMetrics(), None, None, bool), 10)
    assert saved_rows(database) == 11
