"""Finding things on a page. Set CABIDA_SCREENSHOTS to a folder to keep pictures of it."""

import os
from pathlib import Path

from playwright.sync_api import expect

expect.set_options(timeout=20_000)


def picture(page, name, **options):
    if folder := os.environ.get("CABIDA_SCREENSHOTS"):
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True, **options)


def card(page, name):
    return page.get_by_role("article", name=name)


def box(page, name, label="Title"):
    return card(page, name).get_by_role("textbox", name=label)
