"""Serve a small real model with llama.cpp on loopback.

    python -m tools.model_server chat|vision|embeddings|HUB_NAME PORT [llama-server flags]

The first run installs llama.cpp and converts the model; later runs reuse both.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.processes import answers, free_port, running
from tools.programs import cached, program

MODELS = {
    "chat": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "vision": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "embeddings": "sentence-transformers/all-MiniLM-L6-v2",
}


def model_folder(kind: str) -> Path:
    repo = MODELS.get(kind, kind)

    def build(folder: Path) -> None:
        from tools.gguf_conversion import convert

        convert(repo, folder)

    return cached(repo.split("/")[-1], build)


def command(kind: str, port: int, *flags: str) -> list[str]:
    folder = model_folder(kind)
    projector = folder / "mmproj.gguf"
    return [
        str(program("llama-server")),
        *("--model", str(folder / "model.gguf"), "--alias", MODELS.get(kind, kind)),
        *("--host", "127.0.0.1", "--port", str(port), "--jinja"),
        # This build has no half-precision instructions, so a 32-bit KV cache is much faster.
        *("--cache-type-k", "f32", "--cache-type-v", "f32"),
        *(("--mmproj", str(projector)) if projector.exists() else ()),
        *flags,
    ]


@contextmanager
def served(kind: str, *flags: object) -> Iterator[str]:
    """Serve on a free port, and give the base URL."""
    port = free_port()
    ready = answers(f"http://127.0.0.1:{port}/health")
    with running(command(kind, port, *map(str, flags)), ready):
        yield f"http://127.0.0.1:{port}/v1"


if __name__ == "__main__":
    if len(sys.argv) < 3 or not sys.argv[2].isdigit():
        sys.exit(__doc__)
    arguments = command(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])
    os.execv(arguments[0], arguments)
