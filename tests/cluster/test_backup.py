"""The manual's backup, taken while a service runs, restores to a service with the same models and queue."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.cluster.support import postgres_programs, require_program
from tests.conftest import fresh_database
from tests.service.support import fit, label, reaches, stalled_fit

pytestmark = pytest.mark.system


MANUAL = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()


def copy_database(source, target, folder):
    """With the manual's own commands, under the usual umask."""

    def run(command, url, cwd):
        address = url.set(drivername="postgresql").render_as_string(hide_password=False)
        subprocess.run(command, shell=True, cwd=cwd, env=environment | {"URL": address}, umask=0o022, check=True)

    is_sqlite = source.get_backend_name() == "sqlite"
    programs = Path(require_program("sqlite3")).parent if is_sqlite else postgres_programs()
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    back_up, restore = re.search(
        rf"\| {'SQLite' if is_sqlite else 'PostgreSQL'} \| `(.+?)` .*?`(.+?)`", MANUAL
    ).groups()
    run(back_up, source, folder.parent)
    copy = folder.parent / ("backup.db" if is_sqlite else "plaintree.dump")
    assert copy.stat().st_mode & 0o077 == 0
    if is_sqlite:
        copy.rename(target.database)
    else:
        run(restore, target, folder.parent)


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
