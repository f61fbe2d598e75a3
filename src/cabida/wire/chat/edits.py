"""Changes to a Chat Completions request."""

from __future__ import annotations

from cabida.core.conversation import Json, OutputFormat
from cabida.wire.chat.encoder import response_format
from cabida.wire.chat.request import CAP_FIELDS
from cabida.wire.editing import addressed, changed, extended
from cabida.wire.fields import positive, section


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


def replace_result(body: Json, source: int, call_id: str, text: str) -> Json:
    return {**body, "messages": changed(body["messages"], source, content=text)}


def instruct(body: Json, text: str, output_format: OutputFormat | None) -> Json:
    messages = body["messages"]
    if text and messages[0]["role"] in ("system", "developer"):
        messages = changed(messages, 0, content=extended(messages[0]["content"], text))
    elif text:
        messages = [{"role": "system", "content": text}, *messages]
    outgoing = {**body, "messages": messages}
    if output_format is not None:
        outgoing["response_format"] = response_format(output_format)
    return outgoing
