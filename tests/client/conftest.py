import pytest

from plaintree.client import Client


@pytest.fixture
def client(service):
    with Client(service.url, key="") as client:
        yield client
