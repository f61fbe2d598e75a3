"""What a test does when a program or data set is missing."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.markers import require_marker
from tests.support.recordings import folder as recordings_folder

ROOT = Path(__file__).resolve().parents[2]


def missing(reason):
    """Skip on a user's machine, but fail in CI, which installs everything."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


needs_ctok = pytest.mark.skipif(
    sys.version_info < (3, 12), reason="ctok needs Python 3.12; .ci/run runs this on a newer one"
)


def recordings(name):
    """A folder of other projects' recordings, read in place beside the checkout."""
    require_marker(f"the {name} recordings", "recordings")
    folder = recordings_folder(name)
    if not folder.is_dir():
        pytest.skip(f"the {name} recordings are absent; set CABIDA_RECORDINGS to their folder")
    return folder
