"""A real Dask cluster and a PostgreSQL server that a test may stop, all on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import distributed
import psutil
import pytest
import sqlalchemy as sa

from tests.conftest import eventually, free_port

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

    @contextmanager
    def frozen(self):
        """SIGSTOP for all its processes, whose sockets stay open."""
        first = psutil.Process(int((self._folder / "data" / "postmaster.pid").read_text().split()[0]))
        first.suspend()
        processes = [first, *first.children()]
        try:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def _run(self, program, *options):
        owner = None if os.geteuid() else "postgres"  # it refuses to run as root
        command = [self._programs / program, "--pgdata=data", *options]
        subprocess.run(command, cwd=self._folder, user=owner, check=True, stdout=subprocess.DEVNULL, timeout=120)


def require_program(name):
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


@contextmanager
def pgbouncer(database_url):
    """The database's URL through a PgBouncer in transaction mode, whose other settings are the defaults."""
    program, url, port = require_program("pgbouncer"), sa.make_url(database_url), free_port()

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with tempfile.TemporaryDirectory(prefix="plaintree-pgbouncer.") as folder:
        Path(folder, "users").write_text(f'"{url.username}" "{url.password or ""}"\n')
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\n* = host={url.host} port={url.port or 5432}\n[pgbouncer]\npool_mode = transaction\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_file = users\n"
            f"auth_type = {'scram-sha-256' if url.password else 'trust'}\n"
        )
        if owner := None if os.geteuid() else "postgres":  # it refuses to run as root
            shutil.chown(folder, owner)
        with subprocess.Popen([program, "--quiet", "pgbouncer.ini"], cwd=folder, user=owner) as process:
            try:
                eventually(listens)
                yield url.set(host="127.0.0.1", port=port).render_as_string(hide_password=False)
            finally:
                process.kill()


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
