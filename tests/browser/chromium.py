"""Finds and starts the browser."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 60_000  # for a loaded machine; no test waits this long unless it is failing
HOW_TO_GET_IT = (
    "No Chromium was found. Install one (`apt install chromium-headless-shell`, `brew install chromium`), "
    "or set MEMWATCH_CHROMIUM to the path of Chromium or Chrome."
)

# The headless shell opens a page in a third of the time, since it draws no window around it.
_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


def find_chromium():
    chosen = os.environ.get("MEMWATCH_CHROMIUM")
    return next(filter(None, map(shutil.which, [chosen] if chosen else _NAMES)), None)


@contextmanager
def launch():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_chromium(), args=["--disable-gpu", "--disable-quic"]
        )
        yield browser
        browser.close()


@contextmanager
def new_page(browser, *, width=1400, height=900, **options):
    """A page in a fresh profile. Its `errors` are the exceptions that nothing caught."""
    context = browser.new_context(viewport={"width": width, "height": height}, **options)
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    page.errors = []
    page.on("pageerror", lambda error: page.errors.append(error.stack or error.message))
    try:
        yield page
    finally:
        context.close()
