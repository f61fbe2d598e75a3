"""A small real model under llama.cpp on loopback. The first use installs and converts both."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.processes import answers, free_port, running
from tests.support.program_cache import cached, program

MODELS = {
    "chat": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "vision": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "embeddings": "sentence-transformers/all-MiniLM-L6-v2",
}


def model_folder(kind: str) -> Path:
    repo = MODELS.get(kind, kind)

    def build(folder: Path) -> None:
        from tests.support.models.gguf_conversion import convert

        convert(repo, folder)

    return cached(repo.split("/")[-1], build)


def command(kind: str, port: int, *flags: str) -> list[str]:
    server = program("llama-server")
    folder = model_folder(kind)
    projector = folder / "mmproj.gguf"
    return [
        str(server),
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
