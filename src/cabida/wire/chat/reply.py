"""A whole Chat Completions reply."""

from __future__ import annotations

from msgspec.structs import replace

from cabida.core.conversation import Json, Reasoning, ToolCall
from cabida.core.reply import Reply, StopReason, Usage
from cabida.wire import replies
from cabida.wire.chat.encoder import tool_call
from cabida.wire.chat.request import assistant_parts
from cabida.wire.fields import objects, present, required, string, wrong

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
FINISH_REASONS: dict[StopReason | None, str] = {
    "stop": "stop",
    "length": "length",
    "tool_calls": "tool_calls",
    "refusal": "content_filter",
}


def stop_reason(finish: str, *, called: bool, refused: bool) -> StopReason:
    return replies.settled(_REASONS.get(finish.lower(), "other"), called=called, refused=refused)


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
    message, reply_id = required(choice, "message", dict, at), string(body, "id")
    parts = replies.spoken(
        replace(part, id=made_call_id(reply_id, index))
        if isinstance(part, ToolCall) and not part.id
        else part
        for index, part in enumerate(assistant_parts(message, f"{at}.message", [], ""))
    )
    finish = string(choice, "finish_reason", at)
    called, refused = replies.has_calls(parts), bool(message.get("refusal"))
    return Reply(
        id=reply_id,
        model=string(body, "model"),
        parts=parts,
        stop_reason=stop_reason(finish, called=called, refused=refused) if finish else None,
        usage=read_usage(body),
    )


def envelope(kind: str, reply_id: str, model: str, created: int) -> Json:
    return {"id": reply_id or "chatcmpl-cabida", "object": kind, "created": created, "model": model}


def encode_reply(reply: Reply, created: int, request_body: Json | None = None) -> Json:
    calls = [tool_call(part) for part in reply.parts if isinstance(part, ToolCall)]
    thought = "".join(part.text for part in reply.parts if isinstance(part, Reasoning))
    message = {
        "role": "assistant",
        "content": reply.text or (None if calls else ""),
        **present(reasoning_content=thought or None, tool_calls=calls or None),
    }
    finish = FINISH_REASONS.get(reply.stop_reason)
    return envelope("chat.completion", reply.id, reply.model, created) | present(
        choices=[{"index": 0, "message": message, "logprobs": None, "finish_reason": finish}],
        usage=write_usage(reply.usage),
    )


def replace_text(reply_body: Json, text: str) -> Json:
    """Only the first choice was checked, so only it is kept."""
    choice = reply_body["choices"][0]
    return {
        **reply_body,
        "choices": [{**choice, "message": {**choice["message"], "content": text}}],
    }
