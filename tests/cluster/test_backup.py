"""The manual's backup, taken while a service runs, restores to a service with the same models and queue."""

import sqlite3
import subprocess
from contextlib import closing

import pytest
import sqlalchemy as sa

from tests.cluster.support import postgres_programs
from tests.conftest import fresh_database
from tests.service.support import fit, label, reaches, stalled_fit

pytestmark = pytest.mark.system


def copy_database(source, target, folder):
    if source.get_backend_name() == "sqlite":
        with closing(sqlite3.connect(source.database)) as database:
            database.execute("VACUUM INTO ?", [target.database])
        return
    old, new = (url.set(drivername="postgresql").render_as_string(hide_password=False) for url in (source, target))
    programs = postgres_programs()
    subprocess.run([programs / "pg_dump", "--format=custom", "--file=plaintree.dump", old], cwd=folder, check=True)
    subprocess.run([programs / "pg_restore", "--no-owner", f"--dbname={new}", "plaintree.dump"], cwd=folder, check=True)


def test_a_restored_backup_serves_its_models_and_finishes_its_fits(start_service, database_url, tmp_path):
    service, source = start_service(database_url, lease_seconds=2), sa.make_url(database_url)
    name = fit(service)["name"]
    unfinished, _ = stalled_fit(service, name)
    (elsewhere := tmp_path / "restored").mkdir()
    with fresh_database(source.get_backend_name(), elsewhere) as url:
        copy_database(source, sa.make_url(url), elsewhere)
        service.stop()
        restored = start_service(url)
        assert label(restored, name) == "a"
        reaches(restored, unfinished, "ready")
        assert fit(restored, name)["version"] == 3
        restored.stop()
