"""Reasoning and signatures: each provider takes back its own, and refuses the others'."""

from functools import partial

from cabida.core.change import Change
from cabida.core.conversation import Json
from cabida.engines.quirks.transforms import Target, Transform
from cabida.wire.body_edits import THINKING, Edit, content_blocks, map_entries, without
from cabida.wire.chat.request import block_reasoning, reasoning_text
from cabida.wire.responses.encoder import plain_reasoning
from cabida.wire.responses.request import CALLS, OWN_ID

FOREIGN = Change("reasoning", "left out another model's reasoning")
_CHAT_FORMS = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")


def keep_reasoning(*kept: str, blocks: bool = False) -> Transform:
    """Keep these fields of an assistant's message. `reasoning_content` takes any form's text."""

    def message(kept: tuple[str, ...], entry: Json) -> Json:
        if entry["role"] != "assistant":
            return entry
        new, text = without(entry, set(_CHAT_FORMS) - set(kept)), reasoning_text(entry)
        thoughts = [block for block in content_blocks(entry) if block.get("type") in THINKING]
        if thoughts and not blocks:
            text = text or "".join(block_reasoning(block, "") for block in thoughts)
            new["content"] = "".join(block.get("text", "") for block in content_blocks(entry))
        if text and "reasoning_content" in kept and not any(map(new.get, _CHAT_FORMS[:2])):
            new["reasoning_content"] = text
        if entry.get("tool_calls") and "extra_content" not in kept:
            new["tool_calls"] = [without(call, ["extra_content"]) for call in entry["tool_calls"]]
        return new

    def edit(body: Json, target: Target) -> Edit | None:
        wanted = ("reasoning_content",) * target.profile.wants_reasoning
        return map_entries(body, partial(message, kept + wanted), FOREIGN)

    return edit


def name_reasoning(*fields: str) -> Transform:
    """Give an assistant's reasoning in these fields, which are all that the engine may read."""

    def message(entry: Json) -> Json:
        if not (text := reasoning_text(entry)) or all(entry.get(name) for name in fields):
            return entry
        return without(entry, _CHAT_FORMS[:2]) | dict.fromkeys(fields, text)

    change = Change("reasoning", f"sent earlier reasoning as {' and '.join(fields)}")
    return lambda body, target: map_entries(body, message, change)


def add_blank_reasoning(body: Json, target: Target) -> Edit | None:
    def message(entry: Json) -> Json:
        lacking = entry.get("tool_calls") and not any(map(entry.get, _CHAT_FORMS[:3]))
        return entry | {"reasoning_content": " "} if lacking else entry

    return map_entries(body, message, Change("reasoning", "gave calls blank reasoning"))


def flatten_thinking_blocks(body: Json, target: Target) -> Edit | None:
    """Mistral's, which a chat template does not know."""
    answers = (message for message in body["messages"] if message["role"] == "assistant")
    if any(isinstance(message.get("content"), list) for message in answers):
        return keep_reasoning(*_CHAT_FORMS)(body, target)
    return None


def drop_unsigned_thinking(body: Json, target: Target) -> Edit | None:
    return _drop_thoughts(body, signed_too=False)


def drop_unissued_items(body: Json, target: Target) -> Edit | None:
    """Responses items that we wrote, and plain reasoning for a model that issues none."""
    profile = target.profile

    def item(entry: Json) -> Json | None:
        ours = OWN_ID in str(entry.get("id"))
        if entry.get("type") != "reasoning":
            return without(entry, ["id"]) if ours else entry
        if ours and profile.wants_reasoning:
            return plain_reasoning(
                "".join(block.get("text", "") for block in entry.get("summary") or ())
            )
        plain = entry.get("content") and not entry.get("encrypted_content")
        return None if ours or (plain and profile.seals_reasoning) else entry

    return map_entries(body, item, FOREIGN)


def drop_signatures(body: Json, target: Target) -> Edit | None:
    """For a provider that has refused one: it may be another account's, or a reseller's."""
    if target.api == "chat":
        return keep_reasoning("reasoning_content", "reasoning", blocks=True)(body, target)
    if target.api == "messages":
        return _drop_thoughts(body, signed_too=True)

    def item(entry: Json) -> Json | None:
        # An item with an id is refused without the reasoning that came with it.
        followed = entry.get("type") in (*CALLS, "message")
        return None if entry.get("type") == "reasoning" else without(entry, ["id"] * followed)

    return map_entries(body, item, FOREIGN)


def _drop_thoughts(body: Json, *, signed_too: bool) -> Edit | None:
    def message(entry: Json) -> Json | None:
        if isinstance(entry["content"], str):
            return entry
        kept = [
            block
            for block in entry["content"]
            if block["type"] not in THINKING
            or (not signed_too and (block.get("signature") or block.get("data")))
        ]
        # A turn with nothing in it is refused.
        return entry | {"content": kept} if kept or entry["role"] != "assistant" else None

    return map_entries(body, message, FOREIGN)
