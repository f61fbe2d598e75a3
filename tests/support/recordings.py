"""Where other projects' recordings are, and which of their rows may be fitted on."""

import hashlib
import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def folder(name: str) -> Path:
    """They are read in place, and are no part of this repository."""
    return Path(os.environ.get("CABIDA_RECORDINGS", ROOT.parent / "shared" / "data")) / name


def is_held_out(source: str) -> bool:
    """A third of the sources are kept for judging, and nothing is ever fitted on them."""
    return hashlib.sha256(source.encode()).digest()[0] % 3 == 0
