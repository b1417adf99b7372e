"""The console's files. What they do is tested in a browser."""

from tests.service.support import ok, problem


def test_the_console_is_served_under_a_strict_policy(service):
    page, script = service.client.get("/"), service.client.get("/console/main.js")
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert script.headers["Content-Type"] == "text/javascript; charset=utf-8"
    assert ok(service.client.get("/console/access")) == {"key_required": False}


def test_only_the_consoles_own_files_are_served(service):
    for path in ("..%2Froutes.py", "%2E%2E/routes.py", "styles", "%00"):
        problem(service.client.get(f"/console/{path}"), 404)
