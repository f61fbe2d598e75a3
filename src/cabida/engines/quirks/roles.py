"""The messages of a Chat request: their roles, their order and their fields."""

import re

from cabida.core.change import Change
from cabida.core.conversation import Json
from cabida.engines.quirks.calls import rewrite_call_ids
from cabida.engines.quirks.history import join_messages
from cabida.engines.quirks.transforms import Target
from cabida.wire.body_edits import Edit, append_text, content_blocks, map_entries, without
from cabida.wire.chat.edits import move_system_first

_REMARK = re.compile(r"\s*<(system[\w-]*)>")
_ORDERED = Change("messages", "put the turns in the order that the model takes")


def developer_to_system(body: Json, target: Target) -> Edit | None:
    def message(entry: Json) -> Json:
        return entry | {"role": "system"} if entry["role"] == "developer" else entry

    return map_entries(
        body, message, Change("messages", "sent developer messages as system messages")
    )


def drop_echoed_fields(body: Json, target: Target) -> Edit | None:
    """An SDK sends back all that its reply had, and its stream helper adds more."""

    def message(entry: Json) -> Json:
        if entry["role"] != "assistant":
            return entry
        nulls = [key for key, value in entry.items() if value is None and key != "content"]
        return without(entry, (*nulls, "refusal", "annotations", "audio", "parsed", "channel"))

    return map_entries(body, message, Change("messages", "left out unknown fields"))


def system_only_first(body: Json, target: Target) -> Edit | None:
    return move_system_first(body)


def order_turns(body: Json, target: Target) -> Edit | None:
    """Have a user speak only after an answer, and never straight after a tool's result.

    A model copies what it seems to have said. So an agent's remark on a result joins that result,
    and only a person's words, which must keep their own role, get a short answer before them.
    """
    alternates = target.profile.turns == "alternating"
    messages: list[Json] = []
    positions: list[list[int]] = []
    for index, message in enumerate(body["messages"]):
        role, previous = message["role"], messages[-1]["role"] if messages else "system"
        if role == "assistant" and not (message.get("content") or message.get("tool_calls")):
            continue
        if (previous, role) == ("tool", "user") and (remark := _read_remark(message)):
            content = append_text(messages[-1].get("content"), remark)
            messages[-1] = messages[-1] | {"content": content}
        elif alternates and role == previous and role in ("user", "assistant"):
            messages[-1] = join_messages(messages[-1], message)
        else:
            if (previous, role) == ("tool", "user"):
                messages.append({"role": "assistant", "content": "OK."})
            elif alternates and (previous, role) == ("system", "assistant"):
                messages.append({"role": "user", "content": "Hello."})
            messages.append(message)
            positions += [[] for _ in messages[len(positions) :]]
        positions[-1].append(index)
    if not messages or messages == body["messages"]:
        return None
    return Edit(body | {"messages": messages}, _ORDERED, positions)


def _read_remark(message: Json) -> str | None:
    """Give a message's text, if all of it is within tags such as `<system-reminder>`."""
    texts = [block.get("text", "") for block in content_blocks(message)]
    tags = map(_REMARK.match, texts)
    ends = (
        tag and text.rstrip().endswith(f"</{tag[1]}>")
        for tag, text in zip(tags, texts, strict=True)
    )
    return "\n\n".join(texts) if all(ends) else None


STRICT_ORDER = (
    rewrite_call_ids("[a-zA-Z0-9]{9}"),
    developer_to_system,
    system_only_first,
    order_turns,
)
"""What Mistral's models need, and what satisfies any other template that checks its turns."""
