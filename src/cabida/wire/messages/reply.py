"""A whole Anthropic Messages reply."""

from __future__ import annotations

from msgspec.structs import replace

from cabida.core.conversation import Json, Reasoning, Text, ToolCall
from cabida.core.errors import UpstreamError
from cabida.core.reply import Charges, Reply, Step, StopReason, Usage
from cabida.wire import replies
from cabida.wire.body_edits import sole
from cabida.wire.charges import terms
from cabida.wire.fields import objects, required, string
from cabida.wire.messages.encoder import call_input
from cabida.wire.messages.request import assistant_block
from cabida.wire.replies import tokens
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
    return replies.settled(_REASONS.get(reason, "other"), called=called) if reason else None


def read_usage(node: object, *, refused: bool = False) -> Usage | None:
    if not isinstance(node, dict) or not node:
        return None
    totals, listed = _tokens(node), node.get("iterations")
    runs = [run for run in listed if isinstance(run, dict)] if isinstance(listed, list) else []
    kinds = [run.get("type") for run in runs]
    if not any(kind in _ON_THE_CONVERSATION for kind in kinds):
        runs.append(node | {"type": "message"})
    steps = [
        Step(model if isinstance(model := run.get("model"), str) else None, _tokens(run))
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
    parts = replies.spoken(assistant_block(block, at, []) for block, at in objects(body, "content"))
    return Reply(
        id=string(body, "id"),
        model=string(body, "model"),
        parts=parts,
        stop_reason=stop_reason(body, called=replies.has_calls(parts)),
        usage=read_usage(body.get("usage"), refused=body.get("stop_reason") == "refusal"),
    )


def encode_reply(reply: Reply, created: int, request_body: Json | None = None) -> Json:
    content: list[Json] = []
    for part in reply.parts:
        match part:
            case Text(text) if text:
                content.append({"type": "text", "text": text})
            case Reasoning(text) if text:
                content.append({"type": "thinking", "thinking": text, "signature": ""})
            case ToolCall():
                content.append(_tool_use(part, reply.stop_reason))
    return {
        "id": reply.id or "msg_cabida",
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": content,
        "stop_reason": STOP_REASONS.get(reply.stop_reason),
        "stop_sequence": None,
        "usage": write_usage(reply.usage),
    }


def _tool_use(call: ToolCall, reason: StopReason | None) -> Json:
    arguments = call_input(call)
    # Under `max_tokens` a client knows that the call was cut; otherwise it would run it.
    if arguments is None and reason != "length":
        raise UpstreamError(
            f"The model called {call.name[:60]!r} with arguments that are not a JSON object."
        )
    call_id = signed_id(call.id, call.signature)
    return {"type": "tool_use", "id": call_id, "name": call.name, "input": arguments or {}}


def replace_text(reply_body: Json, text: str) -> Json:
    if not text and any(block.get("type") == "tool_use" for block in reply_body["content"]):
        # The turn will be sent back with its results, and an empty block is refused.
        return {**reply_body, "content": [b for b in reply_body["content"] if b["type"] != "text"]}
    return {**reply_body, "content": sole(reply_body["content"], "text", text=text)}
