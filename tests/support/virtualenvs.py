"""Install into a new environment, as a user would."""

import subprocess
import sys

from uv import find_uv_bin


def uv(*arguments):
    done = subprocess.run(
        [find_uv_bin(), "--quiet", *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def install(folder, *arguments):
    """Make an environment in `folder`, and give its site-packages."""
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, *arguments)
    (packages,) = folder.glob("lib/*/site-packages")
    return packages
