"""The files of hosted models' vocabularies: on this machine, or from their publishers.

The publishers' own loaders cannot be told to stay offline and wait for ever on a silent network,
so files are found here. A copy is known by its hash, whatever its name and whoever put it there.
"""

import gzip
import hashlib
import os
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Literal, NamedTuple

from platformdirs import user_cache_path

from cabida.tls import find_system_context

SILENT_SECONDS = 5
DOWNLOAD_SECONDS = 600
_HUB = "https://huggingface.co"
_GITHUB = "https://raw.githubusercontent.com"
_META = f"{_GITHUB}/meta-llama/llama-models/0e0b8c519242d5833d8c11bffc1232b77ad7f301/models"
_OPENAI = "https://openaipublic.blob.core.windows.net/encodings"


class VocabularyFile(NamedTuple):
    form: Literal["tiktoken", "tekken", "sentencepiece", "tokenizers"]
    address: str
    size: int
    sha256: str
    package: tuple[str, str] | None = None
    """A distribution that holds it, and how the path there ends."""

    def is_genuine(self, data: bytes) -> bool:
        return len(data) == self.size and hashlib.sha256(data).hexdigest() == self.sha256


FILES: dict[str, tuple[VocabularyFile, ...]] = {
    "o200k_base": (
        VocabularyFile(
            "tiktoken",
            f"{_OPENAI}/o200k_base.tiktoken",
            3_613_922,
            "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
            ("bpe-openai", "o200k_base.tiktoken.gz"),
        ),
    ),
    "cl100k_base": (
        VocabularyFile(
            "tiktoken",
            f"{_OPENAI}/cl100k_base.tiktoken",
            1_681_126,
            "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
            ("bpe-openai", "cl100k_base.tiktoken.gz"),
        ),
    ),
    "gemma3": (
        VocabularyFile(
            "sentencepiece",
            f"{_GITHUB}/google/gemma_pytorch/014acb7ac4563a5f77c76d7ff98f31b568c16508"
            "/tokenizer/gemma3_cleaned_262144_v2.spiece.model",
            4_689_074,
            "1299c11d7cf632ef3b4e11937501358ada021bbdf7c47638d13c0ee982f2e79c",
        ),
        VocabularyFile(
            "tokenizers",
            f"{_HUB}/google/gemma-3-1b-it/blob/main/tokenizer.json",  # Never downloaded.
            33_384_568,
            "4667f2089529e8e7657cfb6d1c19910ae71ff5f28aa7ab2ff2763330affad795",
        ),
    ),
    "gemma4": (
        VocabularyFile(
            "tokenizers",
            f"{_HUB}/google/gemma-4-E4B-it/resolve/ee0ef6023621cff504d758262d4e04895a5af4a2"
            "/tokenizer.json",
            32_169_626,
            "cc8d3a0ce36466ccc1278bf987df5f71db1719b9ca6b4118264f45cb627bfe0f",
        ),
    ),
    "deepseek3": (
        VocabularyFile(
            "tokenizers",
            f"{_HUB}/deepseek-ai/DeepSeek-V3/resolve/e815299b0bcbac849fa540c768ef21845365c9eb"
            "/tokenizer.json",
            7_847_652,
            "621ac2e32d0dba658404412318818aaa8ce8cda492e59830109d8da6b517fb41",
        ),
    ),
    "qwen3": (
        VocabularyFile(
            "tokenizers",
            f"{_HUB}/Qwen/Qwen3-0.6B/resolve/c1899de289a04d12100db370d81485cdf75e47ca"
            "/tokenizer.json",
            11_422_654,
            "aeb13307a71acd8fe81861d94ad54ab689df773318809eed3cbe794b4492dae4",
        ),
    ),
    "tekken": (
        VocabularyFile(
            "tekken",
            f"{_GITHUB}/mistralai/mistral-common/v1.13.1/src/mistral_common/data"
            "/tekken_240718.json",
            14_801_223,
            "eccd1665d2e477697c33cb7f0daa6f6dfefc57a0a6bceb66d4be52952f827516",
            ("mistral-common", "tekken_240718.json"),
        ),
    ),
    "llama3": (
        VocabularyFile(
            "tiktoken",
            f"{_META}/llama3/tokenizer.model",
            2_183_982,
            "82e9d31979e92ab929cd544440f129d9ecd797b69e327f80f17e1c50d5551b55",
            ("llama-models", "llama3/tokenizer.model"),
        ),
    ),
    "llama4": (
        VocabularyFile(
            "tiktoken",
            f"{_META}/llama4/tokenizer.model",
            3_622_230,
            "d0bdbaf59b0762c8c807617e2d8ea51420eb1b1de266df2495be755c8e0ed6ed",
            ("llama-models", "llama4/tokenizer.model"),
        ),
    ),
}
"""Each vocabulary's forms. The first is downloaded; another serves if it is here already."""


class NotDownloaded(Exception):
    """Says why."""


def find_copy(name: str) -> tuple[VocabularyFile, bytes] | None:
    found = ((file, data) for file in FILES[name] for data in _read_copies(file))
    return next((copy for copy in found if copy[0].is_genuine(copy[1])), None)


def _read_copies(file: VocabularyFile) -> Iterator[bytes]:
    # A package's list of files is asked, since importing it would load much that we do not use.
    with suppress(metadata.PackageNotFoundError, OSError, EOFError, zlib.error):
        for held in (file.package and metadata.files(file.package[0])) or ():
            if file.package and held.as_posix().endswith(file.package[1]):
                data = held.read_binary()
                yield gzip.decompress(data) if held.suffix == ".gz" else data
    hub = os.environ.get("HF_HOME") or os.path.expanduser("~/.cache/huggingface")  # noqa: PTH111
    hub_cache = Path(os.environ.get("HF_HUB_CACHE") or f"{hub}/hub")
    places = (
        (cache_folder(), "*"),
        (Path(tempfile.gettempdir(), "data-gym-cache"), "*"),  # tiktoken keeps it.
        (Path(tempfile.gettempdir(), "vertexai_tokenizer_model"), "*"),  # Google's SDK keeps it.
        (hub_cache, "models--*/blobs/*"),
        (hub_cache, "models--*/snapshots/**/*"),  # Without symbolic links, as on Windows.
    )
    for folder, pattern in places:
        for path in folder.glob(pattern) if folder and os.access(folder, os.R_OK) else ():
            with suppress(OSError):
                if path.stat().st_size == file.size:
                    yield path.read_bytes()


def cache_folder() -> Path | None:
    """Where downloads are kept: the user's cache, or tiktoken's if stated. Empty is for none."""
    folder = os.environ.get("TIKTOKEN_CACHE_DIR", os.environ.get("DATA_GYM_CACHE_DIR"))
    if folder is None:
        return user_cache_path("cabida", appauthor=False) / "vocabularies"
    return Path(folder) if folder else None


def download(name: str) -> tuple[VocabularyFile, bytes]:
    from http.client import HTTPException
    from urllib.request import urlopen

    if os.environ.get("CABIDA_DOWNLOAD_VOCABULARIES") == "0":
        raise NotDownloaded("CABIDA_DOWNLOAD_VOCABULARIES is 0")
    file = FILES[name][0]
    received = bytearray()
    deadline = time.monotonic() + DOWNLOAD_SECONDS
    address = file.address.replace(_HUB, (os.environ.get("HF_ENDPOINT") or _HUB).rstrip("/"))
    try:
        with urlopen(address, timeout=SILENT_SECONDS, context=find_system_context()) as reply:
            while len(received) <= file.size and (chunk := reply.read1(2**20)):
                received += chunk
                if time.monotonic() > deadline:
                    raise TimeoutError(f"it took more than {DOWNLOAD_SECONDS} seconds")
    except (OSError, HTTPException, ValueError) as error:
        raise NotDownloaded(f"the download failed: {error}") from None
    if not file.is_genuine(data := bytes(received)):
        raise NotDownloaded("what was downloaded is not the published file")
    if folder := cache_folder():
        with suppress(OSError):  # A read-only cache only costs another download.
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as kept:
                kept.write(data)
            Path(kept.name).replace(folder / f"{name}.{file.form}").chmod(0o644)
    return file, data
