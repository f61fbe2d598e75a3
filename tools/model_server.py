"""Serve a small real model with llama.cpp on loopback.

    python -m tools.model_server chat|vision|embeddings|HUB_NAME PORT [llama-server flags]

The first run installs llama.cpp and converts the model; later runs reuse both.
"""

import os
import sys

from tests.support.models.model_server import command

if __name__ == "__main__":
    if len(sys.argv) < 3 or not sys.argv[2].isdigit():
        sys.exit(__doc__)
    arguments = command(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])
    os.execv(arguments[0], arguments)
