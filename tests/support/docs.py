"""The documentation's pages, and the code blocks in them."""

import re

from tests.support.needs import ROOT

TOP_PAGES = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "SECURITY.md")]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
REFERENCE = sorted((ROOT / "docs" / "reference").glob("*.md"))
PAGES = [*TOP_PAGES, *MANUAL]
BLOCK = re.compile(r"(?:<!-- ([^\n]*) -->\n)?^```(\w+)\n(.*?)^```", re.M | re.S)


def blocks(page, language):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [
        code for note, kind, code in found if kind == language and not note.startswith("not run")
    ]
