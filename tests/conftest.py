"""Fixtures for tests that need a database or a running service."""

import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil
import pytest
import sqlalchemy as sa

SERVE = "import sys; from plaintree_service.cli.server import serve; serve('127.0.0.1', *map(int, sys.argv[1:]))"
DATABASES = ["sqlite", "postgresql"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A service of its own costs a test several seconds."""
    for item in items:
        if "start_service" in item.fixturenames:
            item.add_marker("system")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(look, seconds=60):
    """Return the first true value of `look()`."""
    deadline = time.monotonic() + seconds
    while not (value := look()):
        assert time.monotonic() < deadline, "what the test waited for did not happen"
        time.sleep(0.03)
    return value


class RunningService:
    """A real service process on a loopback port. `settings` are `Settings` fields, such as `api_key="k"`."""

    def __init__(self, database_url, folder, workers=1, **settings):
        port = free_port()
        self.url, self.database_url = f"http://127.0.0.1:{port}", database_url
        self.log_path, self.temp = folder / f"service-{port}.log", folder / "temp"
        self.temp.mkdir(exist_ok=True)
        env = {name: value for name, value in os.environ.items() if not name.startswith("PLAINTREE_")}
        env |= {f"PLAINTREE_{name.upper()}": str(value) for name, value in settings.items()}
        env |= {"PLAINTREE_DATABASE_URL": database_url, "TMPDIR": str(self.temp)}
        with self.log_path.open("wb") as log:
            command = [sys.executable, "-c", SERVE, str(port), str(workers)]
            self.process = subprocess.Popen(command, env=env, cwd=folder, stdout=log, stderr=log)
        headers = {"Authorization": f"Bearer {settings['api_key']}"} if "api_key" in settings else {}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def wait_until_ready(self):
        def answers():
            assert self.process.poll() is None, self.log_path.read_text()
            with suppress(httpx.TransportError):
                return self.client.get("/health").status_code == 200

        eventually(answers, seconds=120)
        return self

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(40)
        finally:
            self.kill()
            self.client.close()


@contextmanager
def fresh_database(kind, folder):
    if kind == "sqlite":
        yield f"sqlite:///{folder / 'plaintree.db'}"
        return
    if not (server_url := os.environ.get("PLAINTREE_TEST_POSTGRES_URL")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PLAINTREE_TEST_POSTGRES_URL is not set")
    url, name = sa.make_url(server_url).set(drivername="postgresql+psycopg"), f"plaintree_test_{uuid.uuid4().hex}"
    server = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with server.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    try:
        yield url.set(database=name).render_as_string(hide_password=False)
    finally:
        with server.connect() as connection:
            connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def _shared_service(kind, folder):
    with fresh_database(kind, folder) as url:
        running = RunningService(url, folder)
        try:
            yield running.wait_until_ready()
        finally:
            running.stop()


@pytest.fixture(params=DATABASES)
def database_url(request, tmp_path):
    """An empty database, once of each kind."""
    with fresh_database(request.param, tmp_path) as url:
        yield url


@pytest.fixture
def start_service(tmp_path):
    """`start_service(database_url=None, ready=True, workers=1, **settings)`; the default is a new SQLite file."""
    with ExitStack() as stack:

        def start(database_url=None, ready=True, **options):
            running = RunningService(database_url or f"sqlite:///{tmp_path / 'plaintree.db'}", tmp_path, **options)
            stack.callback(running.stop)
            return running.wait_until_ready() if ready else running

        yield start


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One keyless service on SQLite, shared by all tests: give your models names of their own."""
    with _shared_service("sqlite", tmp_path_factory.mktemp("sqlite")) as running:
        yield running


@pytest.fixture(scope="session")
def postgresql_service(tmp_path_factory):
    with _shared_service("postgresql", tmp_path_factory.mktemp("postgresql")) as running:
        yield running


@pytest.fixture(params=DATABASES)
def each_service(request):
    """A shared service, once on each kind of database."""
    return request.getfixturevalue("service" if request.param == "sqlite" else "postgresql_service")
