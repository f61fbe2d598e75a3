"""Changes to a Chat Completions request."""

from __future__ import annotations

from cabida.core.conversation import Json, OutputFormat
from cabida.wire.body_edits import addressed, changed, extended, prefaced
from cabida.wire.chat.encoder import response_format
from cabida.wire.chat.request import CAP_FIELDS
from cabida.wire.encoders import as_remark
from cabida.wire.fields import positive, section

_INSTRUCTING = ("system", "developer")


def retarget(
    body: Json, *, model: str, output_cap: int | None, cap_field: str, stream: bool
) -> Json:
    outgoing = addressed(body, model, stream)
    if stream:
        outgoing["stream_options"] = {**section(body, "stream_options"), "include_usage": True}
    for key in CAP_FIELDS:
        output_cap = output_cap or positive(body, key)
        outgoing.pop(key, None)
    if output_cap is not None:
        outgoing[cap_field] = output_cap
    return outgoing


def instruct(body: Json, text: str, output_format: OutputFormat | None) -> Json:
    messages = body["messages"]
    if text and messages[0]["role"] in _INSTRUCTING:
        messages = changed(messages, 0, content=extended(messages[0]["content"], text))
    elif text:
        messages = [{"role": "system", "content": text}, *messages]
    outgoing = {**body, "messages": messages}
    if output_format is not None:
        outgoing["response_format"] = response_format(output_format)
    return outgoing


def system_first(body: Json) -> Json | None:
    """One system message at the front, and any later one's text in a user's turn at its place.

    None where that is so already. Roles that alternated still do, and results follow their calls.
    """
    messages = body["messages"]
    out: list[Json] = []
    if not any(each["role"] in _INSTRUCTING for each in messages[1:]):
        return None
    waiting: list[str] = []
    for message in messages:
        if message["role"] in _INSTRUCTING:
            if not out or (len(out) == 1 and out[0]["role"] == "system"):
                before = out.pop()["content"] if out else None
                out.append({"role": "system", "content": extended(before, _text(message))})
            elif out[-1]["role"] == "user":
                out[-1] = out[-1] | {"content": extended(out[-1]["content"], _remark(message))}
            else:
                waiting.append(_remark(message))
            continue
        if waiting and message["role"] == "user":
            message = message | {"content": prefaced(message["content"], "\n\n".join(waiting))}
            waiting = []
        elif waiting and message["role"] == "assistant":
            out.append({"role": "user", "content": "\n\n".join(waiting)})
            waiting = []
        out.append(message)
    closing = [{"role": "user", "content": "\n\n".join(waiting)}] if waiting else []
    return {**body, "messages": out + closing}


def _text(message: Json) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "\n\n".join(b.get("text", "") for b in content)


def _remark(message: Json) -> str:
    return as_remark(_text(message))
