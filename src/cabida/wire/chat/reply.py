"""A whole Chat Completions reply."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from cabida.core.conversation import Json, Native, Opaque, Part, Reasoning, Text, ToolCall
from cabida.core.reply import OTHER_CHOICE, Reply, StopReason, Usage
from cabida.jsonio import dumps, loads
from cabida.wire import replies
from cabida.wire.body_edits import without
from cabida.wire.chat.encoder import tool_call
from cabida.wire.chat.request import assistant_parts
from cabida.wire.fields import objects, present, required, string, wrong
from cabida.wire.replies import own_json

_REASONS: dict[str, StopReason] = {
    "stop": "stop",
    "eos": "stop",
    "eos_token": "stop",
    "stop_sequence": "stop",
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "tool_calls": "tool_calls",
    "function_call": "tool_calls",
    "content_filter": "refusal",
}
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
_CALL_FIELDS = ("tool_calls", "function_call")
FINISH_REASONS: dict[StopReason | None, str] = {
    "stop": "stop",
    "length": "length",
    "tool_calls": "tool_calls",
    "refusal": "content_filter",
}


def stop_reason(finish: str, *, called: bool, refused: bool) -> StopReason:
    return replies.settle_stop_reason(
        _REASONS.get(finish.lower(), "other"), called=called, refused=refused
    )


def read_usage(body: Json) -> Usage | None:
    return replies.read_openai_usage(body, "prompt", "completion")


def write_usage(usage: Usage | None) -> Json | None:
    return replies.openai_usage(usage, "prompt", "completion")


def made_call_id(reply_id: str, index: int) -> str:
    """Name a call that its engine left unnamed, so that a result can refer to it."""
    return f"call_{reply_id[-24:]}_{index}"


def parse_reply(body: Json) -> Reply:
    return replies.read_reply(body, "Chat", _read)


def _read(body: Json) -> Reply:
    choice, at = next(objects(body, "choices"), (None, ""))
    if choice is None:
        raise wrong("choices[0]", "an object", None)
    message = required(choice, "message", dict, at)
    reply_id = string(body, "id")
    parts = replies.reply_parts("chat", _read_parts(message, f"{at}.message", reply_id))
    if len(body["choices"]) > 1:
        parts += (Opaque(OTHER_CHOICE, ""),)
    finish = string(choice, "finish_reason", at)
    called, refused = replies.has_calls(parts), bool(message.get("refusal"))
    return Reply(
        id=reply_id,
        model=string(body, "model"),
        parts=parts,
        stop_reason=stop_reason(finish, called=called, refused=refused) if finish else None,
        usage=read_usage(body),
        native=Native("chat", body),
    )


def _read_parts(message: Json, at: str, reply_id: str) -> Iterator[tuple[Part, Json]]:
    """A call is read from its own object, and any other part from the message."""
    listed = (call for call, _ in objects(message, "tool_calls", at))
    calls = (call for call in listed if (call.get("type") or "function") == "function")
    for index, part in enumerate(assistant_parts(message, at, [], "")):
        if isinstance(part, Opaque) and part.kind == "custom":
            source = loads(part.json)
            yield read_custom_call(source), source
        elif isinstance(part, ToolCall):
            named = part if part.id else replace(part, id=made_call_id(reply_id, index))
            yield named, next(calls, message)
        else:
            yield part, message


def read_custom_call(call: Json) -> ToolCall:
    """Read a free-form call as one whose only argument is `input`."""
    given = call["custom"] if isinstance(call.get("custom"), dict) else {}
    arguments = dumps({"input": given.get("input") or ""}).decode()
    call_id, name = str(call.get("id") or ""), str(given.get("name") or "")
    return ToolCall(call_id, name, arguments, native=Native("chat", call))


def envelope(kind: str, reply_id: str, model: str, created: int) -> Json:
    return {"id": reply_id or "chatcmpl-cabida", "object": kind, "created": created, "model": model}


def encode_reply(reply: Reply, created: int, request_body: Json | None = None) -> Json:
    message: Json = {"role": "assistant"}
    for part in reply.parts:
        if isinstance(part, Text | Opaque):
            message |= without(own_json(part.native, "chat"), (*REASONING_FIELDS, *_CALL_FIELDS))
    message["content"] = reply.text or (None if reply.calls else "")
    thoughts = [part for part in reply.parts if isinstance(part, Reasoning)]
    if thoughts:
        text = "".join(part.text for part in thoughts)
        message |= native_reasoning(thoughts[0]) or present(reasoning_content=text or None)
    for call in reply.calls:
        key, encoded = encode_call(call)
        message[key] = [*message.get(key, ()), encoded] if key == "tool_calls" else encoded
    body = envelope("chat.completion", reply.id, reply.model, created)
    body |= present(usage=write_usage(reply.usage)) | own_json(reply.native, "chat")
    # Only the first choice was read, so only it is kept.
    choice = {"index": 0, "logprobs": None, **body.get("choices", [{}])[0], "message": message}
    if _REASONS.get(str(choice.get("finish_reason")), "other") != reply.stop_reason:
        choice["finish_reason"] = FINISH_REASONS.get(reply.stop_reason)
    return body | {"choices": [{"finish_reason": None} | choice]}


def native_reasoning(part: Reasoning) -> Json:
    message = own_json(part.native, "chat")
    return {key: message[key] for key in REASONING_FIELDS if message.get(key)}


def encode_call(call: ToolCall) -> tuple[str, Json]:
    """Write a call, and name the field of the message that it goes in."""
    native = own_json(call.native, "chat")
    if native.get("type") == "custom":
        custom = native["custom"] if isinstance(native["custom"], dict) else {}
        return "tool_calls", native | {"custom": custom | {"name": call.name}}
    if native.get("function_call"):
        return "function_call", tool_call(call)["function"]
    # A reseller's signature stays where it was, among the message's reasoning.
    return "tool_calls", native | tool_call(replace(call, signature=None) if native else call)
