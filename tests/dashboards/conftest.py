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
def new_page(browser):
    """Open a laptop's window, or a phone's. A request to any other machine fails the test."""
    outside, pages = [], []

    def only_local(route):
        if urlsplit(route.request.url).hostname in ("127.0.0.1", None):
            return route.continue_()
        outside.append(route.request.url)
        return route.abort()

    def open_window(width=1280):
        touch = {"has_touch": width < 600, "is_mobile": width < 600}
        pages.append(page := browser.new_page(viewport={"width": width, "height": 720}, **touch))
        page.route("**/*", only_local)
        page.set_default_timeout(120_000)
        return page

    yield open_window
    for page in pages:
        page.close()
    assert outside == []
