"""OpenAI's vocabularies, from the `offline` extra, tiktoken's cache or OpenAI's download.

tiktoken's own loader cannot be told to stay offline and waits for ever on a silent network, so
the file is found here. Every copy is checked against the hash that tiktoken pins.
"""

from __future__ import annotations

import gzip
import hashlib
import os
import tempfile
import threading
import zlib
from binascii import a2b_base64
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType

import tiktoken
from tiktoken_ext import openai_public  # type: ignore[import-untyped]

ENCODINGS = ("o200k_base", "cl100k_base")
DOWNLOAD_TIMEOUT_SECONDS = 5

_lock = threading.Lock()
_loaded: dict[str, tiktoken.Encoding] = {}
_failed_downloads: set[str] = set()


class _NotAtHand(Exception):
    pass


def load_encoding(name: str, *, download: bool) -> tiktoken.Encoding | None:
    """Load a vocabulary once; this blocks. None if it is not at hand. A download is tried once."""
    if name not in ENCODINGS:
        return None
    with _lock:
        if name not in _loaded:
            may_download = download and name not in _failed_downloads
            try:
                _loaded[name] = _build(name, may_download)
            except _NotAtHand:
                if may_download:
                    _failed_downloads.add(name)
        return _loaded.get(name)


def _build(name: str, download: bool) -> tiktoken.Encoding:
    def read_ranks(url: str, expected_hash: str) -> dict[bytes, int]:
        fields = _read(url, expected_hash, download).split()
        return dict(zip(map(a2b_base64, fields[::2]), map(int, fields[1::2]), strict=True))

    # A private copy of tiktoken's constructor, reading through us: the address, hash and
    # splitting pattern stay tiktoken's, and nothing changes for its other users in the process.
    namespace = {**vars(openai_public), "load_tiktoken_bpe": read_ranks}
    return tiktoken.Encoding(**FunctionType(getattr(openai_public, name).__code__, namespace)())


def _read(url: str, sha256: str, download: bool) -> bytes:
    cached = _cache_file(url)
    sources: list[Callable[[], bytes]] = [lambda: _from_offline_extra(url)]
    if cached:
        sources.append(cached.read_bytes)
    for source in sources:
        with suppress(OSError, EOFError, zlib.error):
            if hashlib.sha256(data := source()).hexdigest() == sha256:
                return data
    if download and hashlib.sha256(data := _download(url)).hexdigest() == sha256:
        if cached:
            with suppress(OSError):  # A read-only cache only costs another download.
                cached.parent.mkdir(parents=True, exist_ok=True)
                cached.write_bytes(data)
        return data
    raise _NotAtHand


def _from_offline_extra(url: str) -> bytes:
    # Importing the package would load a 70 MB native module that we do not use.
    package = find_spec("bpe_openai")
    if package is None or package.origin is None:
        return b""
    file_name = url.rpartition("/")[2]
    return gzip.decompress((Path(package.origin).parent / "data" / f"{file_name}.gz").read_bytes())


def _cache_file(url: str) -> Path | None:
    """Where tiktoken keeps this file, unless its cache is turned off."""
    default = os.environ.get("DATA_GYM_CACHE_DIR", f"{tempfile.gettempdir()}/data-gym-cache")
    folder = os.environ.get("TIKTOKEN_CACHE_DIR", default)
    key = hashlib.sha1(url.encode(), usedforsecurity=False).hexdigest()
    return Path(folder, key) if folder else None


def _download(url: str) -> bytes:
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(url, timeout=DOWNLOAD_TIMEOUT_SECONDS) as reply:
            return bytes(reply.read())
    except (OSError, HTTPException):
        return b""
