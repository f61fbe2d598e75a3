"""Recognise that one request extends another, from hashes alone.

Whatever is hashed from a prompt passes through BLAKE2 under a secret, so that a guess at its text
cannot be tested against the ledger. The other hashes here only combine the results.
"""

from __future__ import annotations

from hashlib import blake2s

from msgspec import Struct, json, msgpack
from xxhash import xxh3_64, xxh3_64_hexdigest, xxh3_128_digest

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
    keyed: int
    """Names the secret. Hashes under different ones cannot be compared."""

    def rest(self, length: int) -> str:
        """A hash of a prefix without its system prompt, which some clients change on every turn."""
        return xxh3_64_hexdigest(_pack((self.owner, self.frame, self.marks[self.lead : length])))


def hash_prefixes(conversation: Conversation, owner: str, secret: bytes) -> PrefixHashes:
    """`owner` keeps different callers' conversations apart, however alike they begin."""
    keyed = blake2s(_pack(owner), key=secret, digest_size=8)

    def hash_keyed(content: bytes) -> bytes:
        hasher = keyed.copy()
        hasher.update(xxh3_128_digest(content))  # Many times quicker over a long text.
        return hasher.digest()

    messages = conversation.messages
    recent = len(messages) - RECENT_PREFIXES
    running = xxh3_64(hash_keyed(_pack(conversation.previous_response_id)))
    prefixes, marks = [], []
    for length, message in enumerate(messages):
        if length and (length >= recent or message.role == "assistant"):
            prefixes.append((running.hexdigest(), length))
        running.update(mark := hash_keyed(_pack((message.role, message.parts))))
        marks.append(int.from_bytes(mark))
    # A schema may hold numbers that are too large for MessagePack.
    frame = repr((conversation.tool_choice, conversation.reasoning_effort)).encode() + _json(
        (conversation.tools, conversation.output_format)
    )
    return PrefixHashes(
        running.hexdigest(),
        tuple(prefixes[: -RECENT_PREFIXES - EARLIER_TURNS - 1 : -1]),
        hash_keyed(frame).hex(),
        marks,
        leading_system(conversation),
        owner,
        int.from_bytes(keyed.digest()[:3]),
    )
