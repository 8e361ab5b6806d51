"""Open a page in Chromium, and check the invariants of every report."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

DRAWN = "[...document.querySelectorAll('.plot')].every((plot) => plot.querySelector('.trace'))"


def find_chromium():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    return chromium


@contextmanager
def open_page(path, **options):
    """Yield a Playwright page with every plot drawn. Fail on a console error or a request."""
    chromium = find_chromium()
    url, errors, requests = path.resolve().as_uri(), [], []
    with sync_playwright() as playwright:
        # Chromium's sandbox refuses to run as root.
        browser = playwright.chromium.launch(
            executable_path=chromium, chromium_sandbox=os.geteuid() != 0
        )
        page = browser.new_page(**options)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url, timeout=120_000)
        assert errors == []
        page.wait_for_function(f"() => {DRAWN}")
        yield page
        browser.close()
    assert errors == []
    assert requests == [url]
