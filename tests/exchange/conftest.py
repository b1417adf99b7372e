import pytest

from tests.conftest import fresh_database
from tests.exchange.runners import PostgreSQL, Python, SQLite


@pytest.fixture(scope="session")
def postgresql(tmp_path_factory):
    with fresh_database("postgresql", tmp_path_factory.mktemp("exports")) as url:
        runner = PostgreSQL(url)
        with runner.connection:
            yield runner


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return SQLite() if request.param == "sqlite" else request.getfixturevalue("postgresql")


@pytest.fixture(params=["python", "sqlite", "postgresql"])
def runner(request):
    """Each place where an export runs."""
    return {"python": Python, "sqlite": SQLite}.get(request.param, lambda: request.getfixturevalue("postgresql"))()
