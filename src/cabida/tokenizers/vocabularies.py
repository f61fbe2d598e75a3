"""Load hosted models' vocabularies once, downloading them in the background."""

import asyncio
import threading
import time
from binascii import a2b_base64
from concurrent.futures import Future
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from cabida.background import once
from cabida.core.count import Method
from cabida.counting.hosted.text import VocabularyMeasure
from cabida.counting.templated.gguf.pretokenizers import LLAMA3, O200K
from cabida.tokenizers import published

if TYPE_CHECKING:
    import tiktoken

PATIENCE_SECONDS = 2.0
"""From the start of the first download, how long requests wait for it."""
RETRY_SECONDS = 30.0
"""Doubled after each failure, up to an hour."""
_CL100K = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"
    r"| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
_PATTERNS = {"o200k_base": O200K, "cl100k_base": _CL100K, "llama3": LLAMA3, "llama4": O200K}
"""How each vocabulary splits a text, which its file does not say."""


class _Download(NamedTuple):
    outcome: Future[VocabularyMeasure | str]
    """The vocabulary, or why there is none."""
    began: float
    failures: int


_downloads: dict[str, _Download] = {}


async def obtain(name: str, *, download: bool) -> VocabularyMeasure | None:
    if found := _get_downloaded(name) or await once(
        name, lambda: asyncio.to_thread(load_copy, name)
    ):
        return found
    if download and not (started := _start_download(name)).failures:
        left = started.began + PATIENCE_SECONDS - time.monotonic()
        await asyncio.wait([asyncio.wrap_future(started.outcome)], timeout=max(0, left))
    return _get_downloaded(name)


def has_arrived(name: str, *, download: bool) -> bool:
    """Say whether the download has finished, without waiting. Starts it again if that is due."""
    if download:
        _start_download(name)
    return _get_downloaded(name) is not None


async def why_absent(name: str) -> str | None:
    """Wait for the download, however slow, and return why it failed, if it did."""
    outcome = await asyncio.wrap_future(_start_download(name).outcome)
    return outcome if isinstance(outcome, str) else None


def _get_downloaded(name: str) -> VocabularyMeasure | None:
    last = _downloads.get(name)
    outcome = last.outcome.result() if last and last.outcome.done() else None
    return outcome if isinstance(outcome, VocabularyMeasure) else None


def _start_download(name: str) -> _Download:
    last = _downloads.get(name)
    now = time.monotonic()
    if last and (
        not last.outcome.done()
        or now - last.began < min(3600, RETRY_SECONDS * 2 ** min(last.failures, 10))
        or _get_downloaded(name)
    ):
        return last
    started = _downloads[name] = _Download(Future(), now, last.failures + 1 if last else 0)
    started.outcome.set_running_or_notify_cancel()
    # A daemon, so that a command which has its answer need not stay for a slow download.
    threading.Thread(target=_fetch, args=(name, started.outcome), daemon=True).start()
    return started


def _fetch(name: str, outcome: Future[VocabularyMeasure | str]) -> None:
    if lacks_tiktoken(name):
        return outcome.set_result("it is read by tiktoken, which has no build for Windows on ARM")
    try:
        outcome.set_result(load_copy(name) or build(name, *published.download(name)))
    except Exception as error:
        outcome.set_result(str(error))


def load_copy(name: str) -> VocabularyMeasure | None:
    """Load a vocabulary from a copy on this machine, if there is one. This blocks."""
    copy = None if lacks_tiktoken(name) else published.find_copy(name)
    return build(name, *copy) if copy else None


def lacks_tiktoken(name: str) -> bool:
    return published.FILES[name][0].form in ("tiktoken", "tekken") and not find_spec("tiktoken")


def build(name: str, file: published.VocabularyFile, data: bytes) -> VocabularyMeasure:
    if file.form == "sentencepiece":
        from sentencepiece import SentencePieceProcessor

        encode = SentencePieceProcessor(model_proto=data).encode
        return VocabularyMeasure(lambda text: len(encode(_mend(text))), "vocabulary")
    if file.form == "tokenizers":
        from cabida.counting.templated.tokenizer import compile_counter

        count = compile_counter(data.decode())
        return VocabularyMeasure(lambda text: count(_mend(text)), "vocabulary")
    encoding = _build_tekken(data) if file.form == "tekken" else build_encoding(name, data)
    method: Method = "tiktoken" if name.endswith("_base") else "vocabulary"
    return VocabularyMeasure(lambda text: len(encoding.encode_ordinary(text)), method)


def _mend(text: str) -> str:
    """Replace lone surrogates, which the libraries refuse."""
    return text.encode("utf-8", "replace").decode()


def build_encoding(name: str, data: bytes) -> "tiktoken.Encoding":
    fields = data.split()
    ranks = dict(zip(map(a2b_base64, fields[::2]), map(int, fields[1::2]), strict=True))
    return _build_encoding(name, _PATTERNS[name], ranks)


class _TekkenConfig(msgspec.Struct):
    pattern: str
    default_vocab_size: int
    default_num_special_tokens: int


class _TekkenToken(msgspec.Struct):
    token_bytes: bytes


class _Tekken(msgspec.Struct):
    config: _TekkenConfig
    vocab: list[_TekkenToken]


def _build_tekken(data: bytes) -> "tiktoken.Encoding":
    file = msgspec.json.decode(data, type=_Tekken)
    # The file lists more tokens than the models use.
    used = file.vocab[: file.config.default_vocab_size - file.config.default_num_special_tokens]
    ranks = {token.token_bytes: rank for rank, token in enumerate(used)}
    return _build_encoding("tekken", file.config.pattern, ranks)


def _build_encoding(name: str, pattern: str, ranks: dict[bytes, int]) -> "tiktoken.Encoding":
    from tiktoken import Encoding

    special = {"<|endoftext|>": len(ranks) + 1}
    return Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens=special)
