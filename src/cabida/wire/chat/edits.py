"""Changes to a Chat Completions request."""

from __future__ import annotations

from collections.abc import Sequence

from cabida.core.conversation import Json, Message, OutputFormat
from cabida.core.rewrite import Rewrite
from cabida.wire.body_edits import (
    THINKING,
    Edit,
    Positions,
    append_text,
    content_blocks,
    join_content,
    rewrite_content,
    set_model,
)
from cabida.wire.chat.encoder import response_format
from cabida.wire.chat.request import CAP_FIELDS
from cabida.wire.codec import Entries
from cabida.wire.encoders import MOVED_SYSTEM, as_remark
from cabida.wire.fields import positive, section

_INSTRUCTING = ("system", "developer")


def retarget(
    body: Json, model: str, output_cap: int | None, cap_field: str | None, stream: bool
) -> Json:
    outgoing = set_model(body, model, stream)
    if stream:
        outgoing["stream_options"] = {**section(body, "stream_options"), "include_usage": True}
    for key in CAP_FIELDS:
        output_cap = output_cap or positive(body, key)
        outgoing.pop(key, None)
    if output_cap is not None:
        newer, older = CAP_FIELDS
        outgoing[cap_field or (newer if newer in body else older)] = output_cap
    return outgoing


def instruct(
    body: Json, text: str, output_format: OutputFormat | None
) -> tuple[Json, Positions | None]:
    first, *rest = messages = body["messages"]
    positions = None
    if text and first["role"] in _INSTRUCTING:
        messages = [first | {"content": append_text(first["content"], text)}, *rest]
    elif text:
        positions = [(), *((index,) for index in range(len(messages)))]
        messages = [{"role": "system", "content": text}, *messages]
    outgoing = {**body, "messages": messages}
    if output_format is not None:
        outgoing["response_format"] = response_format(output_format)
    return outgoing, positions


def move_system_first(body: Json) -> Edit | None:
    """Leave one system message at the front, and put any later one in a user's turn at its place.

    Roles that alternated still do, and results still follow their calls.
    """
    messages = body["messages"]
    if not any(message["role"] in _INSTRUCTING for message in messages[1:]):
        return None
    groups: list[tuple[str, list[int]]] = []
    waiting: list[int] = []
    for index, message in enumerate(messages):
        role, previous = message["role"], messages[index - 1]["role"]
        if role in _INSTRUCTING and not groups:
            groups.append(("system", [index]))
        elif role in _INSTRUCTING:
            (groups[-1][1] if groups[-1][0] in ("system", "user") else waiting).append(index)
        elif role == "user" and groups and groups[-1][0] == role and previous in _INSTRUCTING:
            groups[-1][1].append(index)
        elif role in ("user", "assistant") and waiting:
            remarks = [*waiting, index] if role == "user" else waiting
            groups.append(("user", remarks))
            groups += [] if role == "user" else [(role, [index])]
            waiting = []
        else:
            groups.append((role, [index]))
    groups += [("user", waiting)] if waiting else []
    joined = [_join(role, [messages[index] for index in indices]) for role, indices in groups]
    return Edit(body | {"messages": joined}, MOVED_SYSTEM, [indices for _, indices in groups])


def _join(role: str, messages: list[Json]) -> Json:
    """Make one message of some system messages and the others between them."""
    joined: Json = {"role": role, "content": ""}
    for message in messages:
        if message["role"] in _INSTRUCTING:
            text = "\n\n".join(block.get("text", "") for block in content_blocks(message))
            text = text if role == "system" else as_remark(text)
            joined = joined | {"content": append_text(joined["content"], text)}
        elif joined["content"]:
            joined = message | {"content": join_content(joined["content"], message["content"])}
        else:
            joined = message
    return joined


def result_entries(reply: Json, results: Sequence[tuple[str, str]]) -> list[Json]:
    message = reply["choices"][0]["message"]
    if (function := message.get("function_call")) and not message.get("tool_calls"):
        answered = (
            {"role": "function", "name": function["name"], "content": t} for _, t in results
        )
        return [message, *answered]
    # Some engines give their calls no ids.
    given = zip(message.get("tool_calls") or (), results, strict=False)
    calls = [call | {"id": call_id} for call, (call_id, _) in given]
    outputs = ({"role": "tool", "tool_call_id": id, "content": text} for id, text in results)
    return [message | {"tool_calls": calls}, *outputs]


def rewrite_message(entries: Entries, message: Message, rewrite: Rewrite) -> None:
    entry = entries[message.sources[0]] = dict(entries[message.sources[0]])
    if rewrite.text is not None or rewrite.note:
        entry["content"] = rewrite_content(entry.get("content"), rewrite)
    if not rewrite.reasoning:
        entry.pop("reasoning_details", None)
        # DeepSeek wants the field on every turn that made a call.
        entry |= {key: " " for key in ("reasoning_content", "reasoning") if entry.get(key)}
        if isinstance(blocks := entry.get("content"), list):
            entry["content"] = [
                block for block in blocks if block.get("type") not in THINKING
            ] or ""
