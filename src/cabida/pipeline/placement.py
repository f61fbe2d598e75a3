"""Find the conversation that a request belongs to, and the turn that it follows."""

import time
from contextlib import suppress

from cabida.background import offload
from cabida.core.conversation import Conversation, Request
from cabida.core.errors import ConfigError
from cabida.pipeline.call import Call
from cabida.pipeline.job import Placement
from cabida.store.outline import hash_system
from cabida.store.prefixes import PrefixHashes, hash_prefixes
from cabida.store.records import label
from cabida.store.turns import Turn, Turns
from cabida.wire.agents import Caller

CACHE_LIFETIME_MS = 3600 * 1000
"""After this long no prompt cache is left to stay for."""


async def place(call: Call, request: Request, size: int, caller: Caller, turns: Turns) -> Placement:
    name = call.conversation or caller.session
    conversation = request.conversation
    secret = await turns.secret.get()
    hashes = await offload(size, hash_prefixes, conversation, call.key_name, secret)
    key_name = call.key_name or None
    shared = call.has_other_keys
    name = label(name) if name else None
    if hashes.ancestors or name:
        await turns.recall()
    previous = extends = await turns.extended(hashes) if hashes.ancestors else None
    if previous is None and name is None and hashes.ancestors:
        previous = await turns.reworded(hashes)
    if previous is None and name is None and caller.agent:
        # Its compactions and side calls extend no request, nor does the turn after a compaction.
        if caller.kind != "main":
            previous = await turns.last_of_agent(key_name, caller.agent)
        elif any(message.role == "assistant" for message in conversation.messages):
            previous = await turns.last_of_agent(key_name, caller.agent, hash_system(hashes))
    held = None
    if response_id := conversation.previous_response_id:
        with suppress(ConfigError):
            held = await turns.by_response(key_name, response_id)
        previous = previous or held
    if name and key_name and shared and not (previous and previous.conversation == name):
        name = await turns.own_name(key_name, name)
    if previous is None and name:
        previous = await turns.last_named(key_name, name)
    anchor = extends if extends and _is_comparable(extends, conversation, hashes) else None
    if previous is None or name not in (None, previous.conversation):
        return Placement(name or call.id, hashes, None, None, extends, held, anchor)
    warm = time.time() * 1000 - previous.at < CACHE_LIFETIME_MS
    stay_on = (
        (previous.deployment or previous.bound_for) if warm and not previous.stood_in else None
    )
    return Placement(
        previous.conversation, hashes, previous.request_id, stay_on, extends, held, anchor
    )


def _is_comparable(previous: Turn, conversation: Conversation, hashes: PrefixHashes) -> bool:
    """All but its messages is as before, or it has shed its tools, as a call for a summary does."""
    shed = previous.tools and not (conversation.tools or conversation.output_format)
    return bool(shed) or previous.frame == hashes.frame
