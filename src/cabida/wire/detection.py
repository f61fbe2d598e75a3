"""Recognise a request's protocol from its body."""

from __future__ import annotations

from cabida.core.conversation import Api, Json
from cabida.wire.fields import dicts_in

_RESPONSES_FIELDS = {"input", "instructions", "previous_response_id", "max_output_tokens"}
_RESPONSES_TYPES = (
    "message",
    "function_call",
    "function_call_output",
    "reasoning",
    "input_text",
    "input_image",
    "input_file",
    "output_text",
    "item_reference",
)
_CHAT_FIELDS = {"max_completion_tokens", "response_format", "functions", "stream_options"}
_MESSAGES_FIELDS = {"system", "stop_sequences", "output_config", "anthropic_version", "mcp_servers"}


def detect_api(body: object) -> Api:
    """Name the protocol where the body leaves no doubt, and otherwise Chat."""
    fields: Json = body if isinstance(body, dict) else {"messages": body}
    if "messages" not in fields:
        return "responses" if _RESPONSES_FIELDS & fields.keys() else "chat"
    turns, tools = dicts_in(fields["messages"]), dicts_in(fields.get("tools"))
    blocks = [block for turn in turns for block in dicts_in(turn.get("content"))]
    if isinstance(body, list) and any(n.get("type") in _RESPONSES_TYPES for n in turns + blocks):
        return "responses"
    if (
        _CHAT_FIELDS & fields.keys()
        or any("function" in tool for tool in tools)
        or any("tool_calls" in turn or turn.get("role") in ("tool", "developer") for turn in turns)
        or any("image_url" in block for block in blocks)
    ):
        return "chat"
    if (
        _MESSAGES_FIELDS & fields.keys()
        or any("budget_tokens" in thinking for thinking in dicts_in([fields.get("thinking")]))
        or any("name" in tool for tool in tools)
        or any(block.get("type") in ("tool_use", "tool_result") for block in blocks)
        or any("source" in block or "signature" in block for block in blocks)
    ):
        return "messages"
    return "chat"


def detect_api_with_tools(body: object, tools: list[Json]) -> Api:
    """The same, for a request whose tools' definitions are given apart from it."""
    if isinstance(body, list) and any({"name", "parameters"} <= t.keys() for t in dicts_in(tools)):
        return "responses"
    fields = body if isinstance(body, dict) else {"messages": body}
    return detect_api(fields | {"tools": tools} if tools else body)
