"""Name what made a conversation grow, without keeping any of its text."""

from __future__ import annotations

from collections.abc import Sequence
from heapq import nlargest
from itertools import accumulate

from msgspec import Struct

from cabida.core.conversation import Request, ToolResult
from cabida.core.count import Count
from cabida.core.items import message_item, result_name
from cabida.core.origins import message_path
from cabida.core.verdict import Item
from cabida.store.prefixes import PrefixHashes

MAX_ADDED = 3
MAX_REPEATED = 10
MIN_REPEAT = 32
MAX_PARTS = 16
LATEST_MARKED = 8
MAX_CHECKPOINTS = 32
MARK = 0xFFFF_FFFF
CHECK = 0xF_FFFF


class OutlinePart(Struct, frozen=True, array_like=True, gc=False):
    """One of a prompt's largest messages."""

    index: int
    path: str
    role: str
    name: str | None
    tokens: int
    mark: int
    """A hash, by which it is known in other turns."""

    @property
    def item(self) -> Item:
        kind = "tool result" if self.role == "tool" else f"{self.role} message"
        return Item(self.path, kind, self.name, self.tokens)


class Outline(Struct, frozen=True, omit_defaults=True):
    """The shape of a prompt as the caller sent it, in a size that does not grow with it."""

    parts: list[OutlinePart]
    opening: int
    """The mark of its first message after the system prompt."""
    system: int = 0
    """A hash of the system prompt, where there is one."""
    rest: str | None = None
    """A hash of all but the system prompt, where there is one."""
    kept: int = 0
    """How many of its messages were the whole of an earlier request."""
    stride: int = 1
    checkpoints: list[tuple[int, int, int]] = []
    """For each run of `stride` messages after the system prompt: where it begins in the caller's
    list, the tokens of the messages before it, and a hash of the runs to its end."""
    keyed: int = 0
    """Names the secret behind its hashes. Those under different ones cannot be compared."""


def build_outline(
    request: Request, lineage: PrefixHashes, sizes: Sequence[int], kept: int
) -> Outline:
    said, marks, lead = request.conversation, lineage.marks, lineage.lead
    messages, length = said.messages, len(marks)
    largest: Sequence[int] = range(length)
    if length > MAX_PARTS:
        largest = sorted(sorted(largest, key=sizes.__getitem__, reverse=True)[:MAX_PARTS])
    parts = [
        OutlinePart(
            at,
            message_path(request, at),
            messages[at].role,
            result_name(said, at) if messages[at].role == "tool" else None,
            sizes[at],
            marks[at] & MARK,
        )
        for at in largest
        if sizes[at]
    ]
    # A power of two, so that a longer prompt's checkpoints are among a shorter one's.
    stride = 1 << (max(0, length - lead - 1) // MAX_CHECKPOINTS).bit_length()
    checkpoints = []
    if length > lead + 1:
        before, hashes = [0, *accumulate(sizes)], list(accumulate(marks[lead:]))
        checkpoints = [
            (sum(messages[at].sources[:1]), before[at], hashed & CHECK)
            for at, hashed in zip(
                range(lead, length, stride), hashes[stride - 1 :: stride], strict=False
            )
        ]
    return Outline(
        parts,
        marks[lead] & MARK if length > lead else 0,
        hash_system(lineage),
        lineage.rest(length) if lead else None,
        kept,
        stride,
        checkpoints,
        lineage.keyed,
    )


def hash_system(lineage: PrefixHashes) -> int:
    return sum(lineage.marks[: lineage.lead]) & MARK


def encode_marks(lineage: PrefixHashes, outline: Outline) -> str:
    """What finds a message's first turn: `LENGTH FLOOR LATEST... | LARGEST...`.

    A message of FLOOR tokens or fewer may be in the prompt, and yet not among the marks.
    """
    parts, marks = outline.parts, lineage.marks
    floor = min([part.tokens for part in parts]) if len(parts) == MAX_PARTS else 0
    older = len(marks) - LATEST_MARKED
    latest = " ".join([f"{mark & MARK:08x}" for mark in marks[-LATEST_MARKED:]])
    largest = " ".join([f"{part.mark:08x}" for part in parts if part.index < older])
    return f"{len(marks)} {floor} {latest} | {largest}"


def added_items(request: Request, count: Count, first_new: int) -> list[Item]:
    """The largest messages from `first_new` on."""
    sizes = count.messages
    largest = nlargest(MAX_ADDED, range(max(0, first_new), len(sizes)), key=sizes.__getitem__)
    return [message_item(request, index, sizes[index]) for index in largest if sizes[index]]


def repeated_results(request: Request, count: Count) -> list[Item]:
    """The largest tool results that repeat an earlier one word for word."""
    seen: set[object] = set()
    repeats = []
    for index, message in enumerate(request.conversation.messages):
        if message.role == "tool" and count.messages[index] >= MIN_REPEAT:
            result = message.parts[0]
            content = result.parts if isinstance(result, ToolResult) else result
            if content in seen:
                repeats.append(index)
            seen.add(content)
    largest = nlargest(MAX_REPEATED, repeats, key=count.messages.__getitem__)
    return [message_item(request, index, count.messages[index]) for index in largest]
