"""Count Claude's text with ctok. That is slow and holds the GIL, so it runs in a child process."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from math import ceil
from typing import TypeAlias

from cabida.background import offload
from cabida.cache import Cache, fingerprint
from cabida.core.conversation import Request
from cabida.core.count import Count
from cabida.counting.hosted.counter import HostedCounter
from cabida.counting.hosted.text import CACHED_TEXTS, Size, split_into_chunks
from cabida.workers import WorkerPool

MAX_CHARACTERS = 8_000_000
"""Of new text in one request: more than any Claude's window holds, and about 20 seconds' work."""
_BATCH = 16_384
"""Characters. Requests take turns by the batch, so a long one delays no other by much."""
_CONTEXT = 256
_HEADROOM = 0.005
"""It is a reconstruction, which new text may find wanting."""

_TextChunk: TypeAlias = tuple[str, str]
"""A stretch of text, after the end of the stretch before it."""
_sizes: Cache[tuple[str, int], Size] = Cache(CACHED_TEXTS)
"""By ctok's version and the text's fingerprint."""


def is_installed() -> bool:
    return find_spec("ctok") is not None


@dataclass(frozen=True)
class CtokCounter:
    counter: HostedCounter
    version: str
    """ctok's name for the model's generation."""

    async def count(self, request: Request, size: int) -> Count | None:
        """Count a request. None if it has too much new text, or the process failed."""
        unseen: dict[str, None] = {}
        held: dict[str, Size] = {"": (0, 0)}  # The cache may turn over while we wait.

        def measure(text: str) -> Size:
            if found := held.get(text) or _sizes.get((self.version, fingerprint(text))):
                return held.setdefault(text, found)
            unseen[text] = None
            return 0, 0

        count = await offload(size, self.counter.count_by, request, measure, "ctok")
        if not unseen:
            return count
        if sum(map(len, unseen)) > MAX_CHARACTERS:
            return None
        tokens = dict.fromkeys(unseen, 0)
        for texts, pieces in _split_into_batches(unseen):
            if (found := await COUNTERS.run((self.version, pieces))) is None:
                return None
            for text, added in zip(texts, found, strict=True):
                tokens[text] += added
        for text, total in tokens.items():
            held[text] = _sizes.put((self.version, fingerprint(text)), add_headroom(total))
        return await offload(size, self.counter.count_by, request, measure, "ctok")


def add_headroom(tokens: int) -> Size:
    return tokens, tokens + ceil(tokens * _HEADROOM)


def _split_into_batches(
    texts: dict[str, None],
) -> Iterator[tuple[list[str], tuple[_TextChunk, ...]]]:
    """Cut texts into batches of chunks, each batch with the texts that its chunks are from."""
    owners = list[str]()
    pieces = list[_TextChunk]()
    length = 0
    for text in texts:
        for start, end, _ in split_into_chunks(text, _BATCH):
            owners.append(text)
            pieces.append((text[max(0, start - _CONTEXT) : start], text[start:end]))
            length += len(pieces[-1][1]) + 16
            if length >= _BATCH:
                yield owners, tuple(pieces)
                owners = []
                pieces = []
                length = 0
    if pieces:
        yield owners, tuple(pieces)


def count_added_tokens(job: tuple[str, tuple[_TextChunk, ...]]) -> list[int]:
    """Count what each chunk adds to the text before it, so that none is read as a beginning."""
    from ctok import token_count

    version, pieces = job
    frame = token_count("a", version) - 1
    return [
        token_count(before + piece, version) - (token_count(before, version) if before else frame)
        for before, piece in pieces
    ]


COUNTERS = WorkerPool(count_added_tokens, processes=1, seconds=30)
