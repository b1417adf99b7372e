"""Safe defaults, the API key, and refusing to start."""

import asyncio
import os
import socket

import httpx
import pytest
from starlette.exceptions import HTTPException

from plaintree_service.cli.server import serve
from plaintree_service.cli.terminal import CommandError
from plaintree_service.http.access import authorize
from plaintree_service.keys.store import KeyCache
from plaintree_service.settings import Settings
from tests.conftest import free_port
from tests.service.support import fit, label, problem, send_predict


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.example:8000"},
        {"Host": "[::1"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"Forwarded": "for=127.0.0.1"},
    ],
)
def test_without_a_key_only_local_requests_are_answered(service, headers):
    for method, path in (("GET", "/models"), ("POST", "/predict")):
        assert "PLAINTREE_API_KEY" in problem(service.client.request(method, path, headers=headers), 403)["detail"]


def test_the_services_own_pages_are_local(service):
    for headers in ({"Origin": service.url}, {"Host": "localhost:8000"}, {"Host": "[::1]:8000"}):
        assert service.client.get("/models", headers=headers).status_code == 200


def test_another_machine_is_refused_whatever_host_it_names():
    with pytest.raises(HTTPException, match="another machine"):
        asyncio.run(
            authorize(KeyCache(Settings(api_key=None), None), {"client": ("192.0.2.7", 1)}, {b"host": b"localhost"})
        )


def test_a_key_guards_everything_but_health_and_the_api_page(start_service):
    service = start_service(api_key="s3cret")
    ref = fit(service)["ref"]
    service.client.headers["X-Forwarded-For"] = "192.0.2.7"
    assert label(service, ref) == "a"
    problem(send_predict(service, ref, [{"x": "private-value"}]), 422)
    with httpx.Client(base_url=service.url, trust_env=False) as stranger:
        for headers in ({}, {"Authorization": "Bearer s3cre"}, {"Authorization": "Basic s3cret"}):
            for method, path in (("GET", "/models"), ("POST", "/predict"), ("GET", "/nowhere")):
                response = stranger.request(method, path, headers=headers)
                problem(response, 401)
                assert response.headers["www-authenticate"] == "Bearer"
        for path in ("/health", "/docs", "/openapi.json", "/docs/static/swagger-ui.css"):
            assert stranger.get(path).status_code == 200
    assert not any(secret in service.log_path.read_text() for secret in ("s3cret", "private-value"))


@pytest.fixture
def environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PLAINTREE_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: pytest.fail("the service started"))
    return monkeypatch


@pytest.mark.parametrize(
    ("host", "variable", "value", "named"),
    [
        ("0.0.0.0", "API_KEY", "", "Set PLAINTREE_API_KEY"),
        ("127.0.0.1", "API_KEY", "two words", "PLAINTREE_API_KEY: use printable"),
        ("127.0.0.1", "ROOT_PATH", "/plaintree", "proxy. Set PLAINTREE_API_KEY"),
        ("127.0.0.1", "TRUSTED_PROXIES", "127.0.0.1, ::1/128", "proxy. Set PLAINTREE_API_KEY"),
        ("127.0.0.1", "ROOT_PATH", "plaintree", "PLAINTREE_ROOT_PATH: write it like"),
        ("127.0.0.1", "ROOT_PATH", "//other.example", "PLAINTREE_ROOT_PATH: write it like"),
        ("127.0.0.1", "TRUSTED_PROXIES", "127.0.0.1,nginx", "PLAINTREE_TRUSTED_PROXIES: 'nginx'"),
        ("127.0.0.1", "MAX_FILE_MB", "lots", "PLAINTREE_MAX_FILE_MB"),
        ("127.0.0.1", "DATABASE_URL", "plaintree.db", "PLAINTREE_DATABASE_URL"),
        ("127.0.0.1", "DATABASE_URL", "sqlite://", "must be a file"),
        ("127.0.0.1", "DATABASE_URL", "mysql://127.0.0.1/db", "postgresql://"),
    ],
)
def test_a_bad_start_is_refused_in_words(environment, host, variable, value, named):
    environment.setenv(f"PLAINTREE_{variable}", value)
    with pytest.raises(CommandError, match=named):
        serve(host, free_port(), 1)


def test_an_unreachable_database_is_named_without_its_password(environment):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        environment.setenv("PLAINTREE_DATABASE_URL", f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/db")
        with pytest.raises(CommandError, match="cannot be used") as refusal:
            serve("127.0.0.1", free_port(), 1)
    assert "hunter2" not in str(refusal.value)


def test_a_port_in_use_is_named(environment):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(CommandError, match="--port"):
        serve("127.0.0.1", taken.getsockname()[1], 1)
