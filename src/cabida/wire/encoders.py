"""What the three request encoders share."""

from __future__ import annotations

from collections.abc import Iterable

from cabida.core.change import Change
from cabida.core.conversation import (
    Conversation,
    Json,
    Message,
    OutputFormat,
    Part,
    Text,
    Tool,
    ToolCall,
    ToolResult,
    joined_text,
)
from cabida.core.errors import InvalidRequest, Untranslatable
from cabida.jsonio import loads
from cabida.wire.fields import present

MOVED_SYSTEM = Change("messages", "moved system text to where the model takes it")


def cannot_carry(protocol: str, what: str) -> Untranslatable:
    return Untranslatable(f"The {protocol} protocol cannot carry {what}.")


def foreign(protocol: str, part: Part) -> Untranslatable:
    kind = getattr(part, "kind", type(part).__name__.lower())
    return cannot_carry(protocol, f"this {kind[:60]!r} content")


def as_remark(text: str) -> str:
    """System text, for a user's turn. Put at the front, it would spoil the prompt cache."""
    return f"<system>\n{text}\n</system>"


def only_text(parts: Iterable[Part]) -> bool:
    return all(isinstance(part, Text) for part in parts)


def system_text(protocol: str, messages: Iterable[Message]) -> str:
    parts = [part for message in messages for part in message.parts]
    if not only_text(parts):
        raise cannot_carry(protocol, "anything but text in a system prompt")
    return joined_text(parts)


def result_parts(result: ToolResult) -> tuple[Part, ...]:
    """Put a failure into words, for the protocols that have no flag for it."""
    if result.is_error and "error" not in joined_text(result.parts)[:20].lower():
        return (Text("Error:"), *result.parts)
    return result.parts


def call_input(call: ToolCall) -> Json | None:
    """Read a call's arguments as an object, or give None if they are not one."""
    try:
        value = loads(call.arguments.strip() or "{}")
    except InvalidRequest:
        return None
    return value if isinstance(value, dict) else None


def call_arguments(call: ToolCall) -> object:
    """Read a call's arguments as a value, for counting: what is not JSON is wrapped."""
    try:
        return loads(call.arguments or "{}")
    except InvalidRequest:
        return {"arguments": call.arguments}


def parameters(tool: Tool) -> Json:
    return tool.parameters or {"type": "object", "properties": {}}


def openai_schema(wanted: OutputFormat) -> Json:
    return present(
        name=wanted.name or "output",
        description=wanted.description,
        schema=wanted.schema,
        strict=wanted.strict,
    )


def openai_effort(conversation: Conversation) -> str | None:
    effort, budget = conversation.reasoning_effort, conversation.reasoning_budget
    if effort is not None or budget is None:
        return "high" if effort == "max" else effort
    return "low" if budget < 4096 else "medium" if budget < 16384 else "high"


def openai_settings(conversation: Conversation, named_choice: Json) -> Json:
    """The fields that Chat and Responses spell alike. Both refuse a choice without tools."""
    settings = present(
        model=conversation.model,
        temperature=conversation.temperature,
        top_p=conversation.top_p,
        stream=conversation.stream or None,
    )
    if conversation.tools and (choice := conversation.tool_choice):
        settings |= present(
            tool_choice=named_choice if choice.mode == "named" else choice.mode,
            parallel_tool_calls=choice.parallel,
        )
    return settings
