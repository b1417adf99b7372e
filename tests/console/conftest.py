"""A real browser, in which any error and any request to another host fails the test."""

import os
import shutil
from functools import cache

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.support import fit
from tests.support import MIXED_FEATURES, mixed_rows

PATIENCE_MS = int(os.environ.get("CONSOLE_PATIENCE_MS", 180_000))  # the first fit and the first picture may compile
BROWSERS = {
    "chromium": (["chromium", "chromium-browser"], {"args": ["--disable-gpu"]}),
    "firefox": (["firefox-esr", "firefox"], {"channel": "moz-firefox"}),  # WebDriver BiDi, which drives a stock build
}


@pytest.fixture(scope="session")
def shared_model(service):
    """`shared_model(target, algorithm)` is a version of `mixed_rows`, fitted once on `service`. Only read it."""

    @cache
    def fitted(target="late", algorithm="auto"):
        fields = {"rows": mixed_rows(400, 0), "features": MIXED_FEATURES, "validation": {"folds": 2}, "wait": 600}
        return fit(service, target=target, algorithm=algorithm, **fields)

    return fitted


@pytest.fixture(scope="session")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")  # Playwright holds the thread's event loop, which other modules' tests need
def browser(request, downloads):
    """Chromium, unless a test's indirect parameter names another of `BROWSERS`."""
    programs, options = BROWSERS[name := getattr(request, "param", "chromium")]
    if not (program := next(filter(None, map(shutil.which, programs)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{programs[0]} is not on the PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright[name].launch(executable_path=program, downloads_path=downloads, **options)


@pytest.fixture
def visit(browser):
    """Opens a service's console. A test takes the refusals that it expects out of the page's `faults`."""
    context, pages = browser.new_context(ignore_https_errors=True), []  # for the proxy's own certificate
    context.set_default_timeout(PATIENCE_MS)

    def open_page(service, address="", width=1280):
        page = context.new_page()
        page.faults = faults = []
        page.set_viewport_size({"width": width, "height": 800})
        page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(f"a script opened {dialog.message}"), dialog.dismiss()))
        allowed = f"{service.url}/", f"blob:{service.url}/", "data:"
        page.on("request", lambda request: request.url.startswith(allowed) or faults.append(request.url))
        page.goto(f"{service.url}/{address}")
        pages.append(page)
        return page

    yield open_page
    context.close()
    assert [fault for page in pages for fault in page.faults] == []
