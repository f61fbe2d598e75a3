"""Recognise that one request extends another, from hashes alone."""

from __future__ import annotations

from msgspec import Struct, json, msgpack
from xxhash import xxh3_64, xxh3_64_hexdigest, xxh3_64_intdigest

from cabida.core.conversation import Conversation, leading_system

RECENT_PREFIXES = 12
EARLIER_TURNS = 12

_pack = msgpack.Encoder().encode
_json = json.Encoder().encode


class PrefixHashes(Struct, frozen=True):
    tip: str
    """A hash of all the messages."""
    ancestors: tuple[tuple[str, int], ...]
    """The hash and length of prefixes that an earlier request may have been, longest first."""
    frame: str
    """A hash of what else shapes the prompt."""
    marks: list[int]
    """A hash of each message."""
    lead: int
    """How many messages are its system prompt."""
    owner: str

    def rest(self, length: int) -> str:
        """A hash of a prefix without its system prompt, which some clients change on every turn."""
        return xxh3_64_hexdigest(_pack((self.owner, self.frame, self.marks[self.lead : length])))


def hash_prefixes(conversation: Conversation, owner: str) -> PrefixHashes:
    """`owner` keeps different callers' conversations apart, however alike they begin."""
    messages = conversation.messages
    recent = len(messages) - RECENT_PREFIXES
    running = xxh3_64(_pack((owner, conversation.previous_response_id)))
    prefixes, marks = [], []
    for length, message in enumerate(messages):
        if length and (length >= recent or message.role == "assistant"):
            prefixes.append((running.hexdigest(), length))
        running.update(packed := _pack((message.role, message.parts)))
        marks.append(xxh3_64_intdigest(packed))
    # A schema may hold numbers that are too large for MessagePack.
    frame = repr((conversation.tool_choice, conversation.reasoning_effort)).encode() + _json(
        (conversation.tools, conversation.output_format)
    )
    return PrefixHashes(
        running.hexdigest(),
        tuple(prefixes[: -RECENT_PREFIXES - EARLIER_TURNS - 1 : -1]),
        xxh3_64_hexdigest(frame),
        marks,
        leading_system(conversation),
        owner,
    )
