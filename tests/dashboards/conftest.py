import os
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A laptop's window. A request to any other machine is stopped, and fails the test."""
    outside = []

    def only_local(route):
        if urlsplit(route.request.url).hostname in ("127.0.0.1", None):
            return route.continue_()
        outside.append(route.request.url)
        return route.abort()

    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.route("**/*", only_local)
    page.set_default_timeout(120_000)
    yield page
    page.close()
    assert outside == []
