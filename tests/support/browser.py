"""The system's Chromium under Playwright, kept on loopback."""

import re
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from tests.support.markers import require_marker
from tests.support.needs import missing

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    """Playwright runs an event loop until this ends, so no async test may run inside it."""
    require_marker("Chromium", "browser")
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if found is None:
        missing("Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=found, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def tab(browser, url, *, refusals=(), **options):
    """A page that fails its test on a console error, or on a request that leaves loopback.

    `refusals` are the HTTP statuses and network errors that the test provokes.
    """
    problems = []

    def logged(message):
        provoked = any(re.search(f"(status of |net::){each}", message.text) for each in refusals)
        if message.type == "error" and not provoked:
            problems.append(f"{message.text} ({message.location['url']})")

    def requested(request):
        if urlsplit(request.url).hostname != "127.0.0.1":
            problems.append(f"a request left loopback: {request.url}")

    with browser.new_context(base_url=url, **options) as context:
        page = context.new_page()
        page.on("console", logged)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", requested)
        yield page
        assert not problems, problems
