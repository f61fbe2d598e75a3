"""A whole Anthropic Messages reply."""

from __future__ import annotations

from msgspec.structs import replace

from cabida.core.conversation import Json, Native, Reasoning, Text, ToolCall
from cabida.core.errors import UpstreamError
from cabida.core.reply import Charges, ModelRun, Reply, ReplyPart, StopReason, Usage
from cabida.wire import replies
from cabida.wire.charges import terms
from cabida.wire.encoders import call_input
from cabida.wire.fields import objects, required, string
from cabida.wire.messages.request import assistant_block
from cabida.wire.replies import own_json, tokens
from cabida.wire.signatures import signed_id

_REASONS: dict[str, StopReason] = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "refusal",
}
STOP_REASONS: dict[StopReason | None, str] = {
    "stop": "end_turn",
    "length": "max_tokens",
    "tool_calls": "tool_use",
    "refusal": "refusal",
}
_ON_THE_CONVERSATION = ("message", "fallback_message")


def stop_reason(node: Json, *, called: bool) -> StopReason | None:
    reason = string(node, "stop_reason")
    return (
        replies.settle_stop_reason(_REASONS.get(reason, "other"), called=called) if reason else None
    )


def read_usage(node: object, *, refused: bool = False) -> Usage | None:
    if not isinstance(node, dict) or not node:
        return None
    totals, listed = _tokens(node), node.get("iterations")
    runs = [run for run in listed if isinstance(run, dict)] if isinstance(listed, list) else []
    kinds = [run.get("type") for run in runs]
    if not any(kind in _ON_THE_CONVERSATION for kind in kinds):
        runs.append(node | {"type": "message"})
    steps = [
        ModelRun(model if isinstance(model := run.get("model"), str) else None, _tokens(run))
        for run in runs
    ]
    own = [run for run in runs if run.get("type") in _ON_THE_CONVERSATION]
    if refused or "fallback_message" in kinds:
        # A run that was declined before any output is free.
        steps = [step for step in steps if step.usage.output_tokens]
    charges = replace(
        totals.charges,
        terms=terms(node),
        web_searches=tokens(node.get("server_tool_use"), "web_search_requests") or 0,
        steps=tuple(steps) if kinds or not steps else None,
        context=_tokens(own[-1]) if kinds else None,
    )
    return replace(totals, charges=charges)


def _tokens(node: Json) -> Usage:
    """Anthropic's `input_tokens` leaves out what was read from or written to the cache."""
    fresh = tokens(node, "input_tokens")
    read = tokens(node, "cache_read_input_tokens") or 0
    hourly = tokens(node.get("cache_creation"), "ephemeral_1h_input_tokens") or 0
    brief = tokens(node.get("cache_creation"), "ephemeral_5m_input_tokens") or 0
    written = tokens(node, "cache_creation_input_tokens") or hourly + brief
    return Usage(
        None if fresh is None else fresh + read + written,
        tokens(node, "output_tokens"),
        read,
        written,
        tokens(node.get("output_tokens_details"), "thinking_tokens") or 0,
        Charges(hour_write_tokens=hourly),
        node.get("cache_read_input_tokens") is not None,
    )


def write_usage(usage: Usage | None) -> Json:
    usage = usage or Usage()
    cached = usage.cached_tokens + usage.cache_write_tokens
    figures: Json = {
        "input_tokens": max(0, (usage.input_tokens or 0) - cached),
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens or 0,
    }
    if usage.reasoning_tokens:
        figures["output_tokens_details"] = {"thinking_tokens": usage.reasoning_tokens}
    return figures


def parse_reply(body: Json) -> Reply:
    return replies.read_reply(body, "Messages", _read)


def _read(body: Json) -> Reply:
    required(body, "content", list)
    read = ((assistant_block(block, at, []), block) for block, at in objects(body, "content"))
    parts = replies.reply_parts("messages", read)
    return Reply(
        id=string(body, "id"),
        model=string(body, "model"),
        parts=parts,
        stop_reason=stop_reason(body, called=replies.has_calls(parts)),
        usage=read_usage(body.get("usage"), refused=body.get("stop_reason") == "refusal"),
        native=Native("messages", body),
    )


def encode_reply(reply: Reply, created: int, request_body: Json | None = None) -> Json:
    for call in reply.calls:
        # Under `max_tokens` a client knows that the call was cut; otherwise it would run it.
        if call_input(call) is None and reply.stop_reason != "length":
            raise UpstreamError(
                f"The model called {call.name[:60]!r} with arguments that are not a JSON object."
            )
    body = {
        "id": reply.id or "msg_cabida",
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "stop_reason": None,
        "stop_sequence": None,
        "usage": write_usage(reply.usage),
        **own_json(reply.native, "messages"),
        "content": [
            encode_block(part) for part in reply.parts if replies.is_shown(part, "messages")
        ],
    }
    if _REASONS.get(str(body["stop_reason"]), "other") != reply.stop_reason:
        body |= {"stop_reason": STOP_REASONS.get(reply.stop_reason), "stop_sequence": None}
    return body


def encode_block(part: ReplyPart) -> Json:
    native = own_json(part.native, "messages")
    match part:
        case Text(text):
            return native | {"type": "text", "text": text}
        case Reasoning(text):
            return native or {"type": "thinking", "thinking": text, "signature": ""}
        case ToolCall(call_id, name):
            named = {"type": "tool_use", "id": signed_id(call_id, part.signature), "name": name}
            return native | named | {"input": call_input(part) or {}}
    return native
