"""A real Dask cluster and a PostgreSQL server that a test may stop, all on loopback."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import distributed
import pytest

from tests.conftest import free_port

_LIFETIME = ("--idle-timeout", "600s"), ("--death-timeout", "60")  # they end by themselves if the test is killed


class Cluster:
    """A scheduler and two workers, each a process of its own."""

    def __init__(self, folder):
        self.folder, self.port, self.processes = folder, free_port(), []
        self.address, self.log_path = f"tcp://127.0.0.1:{self.port}", folder / "dask.log"

    def start(self):
        self._run("scheduler", "--port", str(self.port), *_LIFETIME[0])
        for _ in range(2):
            self.add_worker()
        self.client = distributed.Client(self.address, timeout=120, set_as_default=False)
        self.client.wait_for_workers(2, timeout=120)

    def add_worker(self):
        self._run("worker", self.address, "--nthreads", "1", "--no-nanny", "--memory-limit", "0", *_LIFETIME[1])

    def tasks(self):
        """For each worker's process id, the names of the tasks that it is running."""

        def running(dask_worker):
            return os.getpid(), [str(task.key) for task in dask_worker.state.all_running_tasks]

        return dict(self.client.run(running).values())

    def kill_worker(self, pid):
        next(process for process in self.processes if process.pid == pid).kill()

    def stop(self):
        if hasattr(self, "client"):
            self.client.close()
        for process in self.processes:
            process.kill()
            process.wait()

    def _run(self, role, *options):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        paths = filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
        env = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self.folder), "PYTHONPATH": os.pathsep.join(paths)}
        with self.log_path.open("ab") as log:
            command = [sys.executable, "-m", "dask", role, *options, *local]
            self.processes.append(subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log))


@contextmanager
def dask_cluster(folder, start=True):
    cluster = Cluster(folder)
    try:
        if start:
            cluster.start()
        yield cluster
    finally:
        cluster.stop()


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._folder, self._port = programs, folder, free_port()
        self.url = f"postgresql://postgres:{(folder / 'password').read_text()}@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "--username=postgres", "--pwfile=password", "--auth=scram-sha-256", "-EUTF8", "--no-sync")

    def start(self):
        self._run("pg_ctl", "start", "--log=log", f"--options=-h 127.0.0.1 -p {self._port} -k ''")

    def crash(self):
        """Stop it without a checkpoint, so that the next start must recover from its log."""
        if (self._folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--mode=immediate")

    def _run(self, program, *options):
        owner = None if os.geteuid() else "postgres"  # it refuses to run as root
        command = [self._programs / program, "--pgdata=data", *options]
        subprocess.run(command, cwd=self._folder, user=owner, check=True, stdout=subprocess.DEVNULL, timeout=120)


def postgres_programs():
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not (initdb := installed[-1] if installed else shutil.which("initdb")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    return Path(initdb).parent


@contextmanager
def own_postgres():
    programs = postgres_programs()
    with tempfile.TemporaryDirectory(prefix="plaintree-postgres.") as folder:
        Path(folder, "password").write_text(os.urandom(16).hex())
        if not os.geteuid():
            shutil.chown(folder, "postgres")
        server = Postgres(programs, Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.crash()
