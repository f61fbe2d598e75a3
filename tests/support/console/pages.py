"""What every page is checked for. Set CABIDA_SCREENSHOTS to a folder to keep the pictures."""

import os
from pathlib import Path

PHONE = {"viewport": {"width": 375, "height": 740}, "color_scheme": "dark"}


def look(page, name):
    """No name has become an element, and nothing is wider than the screen."""
    assert page.locator("main :is(img, script, b, i, u, [style])").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
    if folder := os.environ.get("CABIDA_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)
