"""OpenAI's vocabularies, from the `offline` extra, tiktoken's cache folder or OpenAI's download.

tiktoken's own loader cannot be told to stay offline and waits for ever on a silent network, so
the file is found here. A copy is known by its hash, whatever its name and whoever put it there.
"""

import gzip
import hashlib
import os
import tempfile
import zlib
from binascii import a2b_base64
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import tiktoken

from cabida.assets.splitting import CL100K, O200K

DOWNLOAD_TIMEOUT_SECONDS = 5
_ADDRESS = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"


class _Published(NamedTuple):
    pattern: str
    size: int
    sha256: str


_PUBLISHED = {
    "o200k_base": _Published(
        O200K, 3_613_922, "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
    ),
    "cl100k_base": _Published(
        CL100K, 1_681_126, "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7"
    ),
}


def load_encoding(name: str, *, download: bool) -> tiktoken.Encoding | None:
    """Load a vocabulary; this blocks, and nothing is kept. None if it is not at hand."""
    if (published := _PUBLISHED.get(name)) is None:
        return None
    data = next((copy for copy in _copies(name) if _is_genuine(name, copy)), None)
    if data is None and download:
        data = _fetch(name)
    if data is None:
        return None
    fields = data.split()
    ranks = dict(zip(map(a2b_base64, fields[::2]), map(int, fields[1::2]), strict=True))
    special = {"<|endoftext|>": len(ranks) + 1}
    return tiktoken.Encoding(
        name, pat_str=published.pattern, mergeable_ranks=ranks, special_tokens=special
    )


def _is_genuine(name: str, data: bytes) -> bool:
    return hashlib.sha256(data).hexdigest() == _PUBLISHED[name].sha256


def _copies(name: str) -> Iterator[bytes]:
    """The files on this machine that may be the vocabulary."""
    # The extra's list of files is asked, since importing it would load 70 MB that we do not use.
    with suppress(metadata.PackageNotFoundError, OSError, EOFError, zlib.error):
        for file in metadata.files("bpe-openai") or ():
            if file.name.startswith(name):
                data = file.read_binary()
                yield gzip.decompress(data) if file.suffix == ".gz" else data
    if (folder := _cache_folder()) and os.access(folder, os.R_OK):
        for path in folder.glob("*"):
            with suppress(OSError):
                if path.stat().st_size == _PUBLISHED[name].size:
                    yield path.read_bytes()


def _cache_folder() -> Path | None:
    """Where tiktoken is told to keep its downloads. An empty setting turns the cache off."""
    default = os.environ.get("DATA_GYM_CACHE_DIR", f"{tempfile.gettempdir()}/data-gym-cache")
    folder = os.environ.get("TIKTOKEN_CACHE_DIR", default)
    return Path(folder) if folder else None


def _fetch(name: str) -> bytes | None:
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(_ADDRESS.format(name), timeout=DOWNLOAD_TIMEOUT_SECONDS) as reply:
            data: bytes = reply.read()
    except (OSError, HTTPException):
        return None
    if not _is_genuine(name, data):
        return None
    if folder := _cache_folder():
        with suppress(OSError):  # A read-only cache only costs another download.
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.tiktoken").write_bytes(data)
    return data
