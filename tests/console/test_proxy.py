"""The service under a prefix and TLS, behind a real nginx that runs the manual's configuration."""

import json
import re
import socket
import ssl
import subprocess
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from plaintree.client import Client
from tests.cli.support import ROOT, require, run
from tests.conftest import RunningService, eventually, free_port
from tests.console.support import csv_file, downloaded, open_tab, press
from tests.service.support import as_csv, ok, problem, send_fit, table

pytestmark = pytest.mark.system

KEY = "a-key-for-this-test"
CALLER = "127.0.0.2"
CERTIFY = (
    "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout key.pem -out certificate.pem "
    "-subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
)


def nginx_configuration(folder, port, service):
    (block,) = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/deployment.md").read_text("utf-8"), re.DOTALL)
    block = block.replace("127.0.0.1:8000", service.url.removeprefix("http://"))
    block = block.replace("listen 443", f"listen 127.0.0.1:{port}").replace("/etc/ssl/plaintree", str(folder))
    own_files = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    return f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {own_files} {block} }}"


def client_at(address, url, **options):
    transport = httpx.HTTPTransport(local_address=address, **options)
    return httpx.Client(base_url=url, headers={"Authorization": f"Bearer {KEY}"}, transport=transport, timeout=120)


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    require("nginx", "openssl")
    folder, port = tmp_path_factory.mktemp("proxy"), free_port()
    run(CERTIFY, folder)
    with ExitStack() as stack:
        settings = {"api_key": KEY, "root_path": "/plaintree/", "trusted_proxies": "127.0.0.1"}
        service = RunningService(f"sqlite:///{folder / 'plaintree.db'}", folder, **settings)
        stack.callback(service.stop)
        (folder / "nginx.conf").write_text(nginx_configuration(folder, port, service))
        nginx = stack.enter_context(subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]))
        stack.callback(nginx.terminate)
        url, certificate = f"https://127.0.0.1:{port}/plaintree", folder / "certificate.pem"
        client = stack.enter_context(client_at(CALLER, url, verify=ssl.create_default_context(cafile=certificate)))

        def answers():
            assert nginx.poll() is None
            with suppress(httpx.ConnectError):
                return client.get("/health").status_code == 200

        service.wait_until_ready()
        eventually(answers)
        yield SimpleNamespace(url=url, client=client, certificate=certificate, service=service)


def follow(proxy, response):
    address = response.url.join(response.headers["location"])
    assert str(address).startswith(f"{proxy.url}/")
    return ok(proxy.client.get(address))


def test_location_and_redirects_lead_back_through_the_proxy(proxy):
    assert follow(proxy, send_fit(proxy, "located"))["ref"] == "located@1"
    started = proxy.client.post("/models/located/analyses", json={"kind": "stability", "wait": 0})
    assert follow(proxy, started)["id"] == started.json()["id"]
    redirected = proxy.client.get("/models/?name=located")
    assert (redirected.status_code, redirected.headers["location"]) == (307, "/plaintree/models?name=located")
    assert follow(proxy, redirected)["total"] == 1
    assert ok(proxy.client.get("/openapi.json"))["servers"] == [{"url": "/plaintree"}]


def test_errors_and_scopes_go_by_the_path_without_its_prefix(proxy):
    problem(refused := proxy.client.put("/keys"), 405)
    assert refused.headers["allow"] == "GET, HEAD, POST"
    assert "error" in problem(proxy.client.get("/v2/models/absent"), 404)
    writer = ok(proxy.client.post("/keys", json={"name": "writer", "scopes": ["write"]}), 201)["key"]
    headers = {"Authorization": f"Bearer {writer}"}
    problem(proxy.client.get("/keys", headers=headers), 403)
    problem(proxy.client.get("/plaintree/keys", headers=headers), 404)


def logged_client(service, client, request_id):
    ok(client.get("/models", headers={"X-Request-ID": request_id, "X-Forwarded-For": "192.0.2.7"}))
    lines = eventually(lambda: [line for line in service.log_path.read_text().splitlines() if request_id in line])
    return json.loads(lines[0])["client"]


def test_only_a_trusted_proxy_names_the_caller(proxy):
    assert logged_client(proxy.service, proxy.client, "through-the-proxy") == CALLER
    with client_at("127.0.0.3", proxy.service.url) as direct:
        assert logged_client(proxy.service, direct, "past-the-proxy") == "127.0.0.3"


def test_no_proxy_is_trusted_by_default_and_an_idle_connection_is_closed(start_service):
    service = start_service(api_key=KEY, keep_alive_seconds=1)
    assert logged_client(service, service.client, "by-default") == "127.0.0.1"
    with socket.create_connection(("127.0.0.1", httpx.URL(service.url).port), timeout=60) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 200")


def test_the_python_client_and_the_command(proxy, tmp_path):
    with Client(proxy.url, key=KEY, verify=ssl.create_default_context(cafile=proxy.certificate)) as client:
        version = client.wait(client.fit(table(), name="far", target="y", algorithm="cart", wait=0))
        rows = [{"x": 30, "note": "." * 2000}] * 1000  # above nginx's default limit of a megabyte
        assert [answer["prediction"] for answer in client.predict(version.ref, rows)] == ["b"] * 1000
    (tmp_path / "new.csv").write_bytes(as_csv(table()))
    variables = {"PLAINTREE_URL": proxy.url, "PLAINTREE_API_KEY": KEY, "SSL_CERT_FILE": str(proxy.certificate)}
    assert run("plaintree predict new.csv --model far", tmp_path, **variables).stdout.count("x > 20") == 20


def test_the_console(proxy, visit):
    page = visit(proxy, "#/new")
    page.get_by_label("API key").fill(KEY)
    page.keyboard.press("Enter")
    page.get_by_label("Drop a file here").set_input_files(csv_file(table(), "steps.csv"))
    page.get_by_label("Column to predict").select_option("y")
    page.get_by_text("Method", exact=True).click()
    page.get_by_label("Algorithm").select_option("cart")
    press(page, "Fit the model")
    expect(page.get_by_role("img", name=re.compile("The tree for y"))).to_be_visible()
    open_tab(page, "What if")
    page.get_by_label("x", exact=True).fill("33")
    expect(page.locator("q")).to_have_text("x > 20")
    open_tab(page, "Use it")
    expect(page.locator("pre")).to_contain_text(f"curl '{proxy.url}/predict'")
    assert "SELECT" in downloaded(page, lambda: press(page, "Download: SQL for SQLite"))

    page.get_by_role("link", name="The API page").click()
    page.locator('[data-path="/health"]').click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".request-url")).to_contain_text(f"{proxy.url}/health")
    expect(page.locator(".live-responses-table")).to_contain_text('"status": "ok"')
