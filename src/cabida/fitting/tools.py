"""Which tools make room before the work does, and what is left of each."""

import re

from cabida.core.conversation import Conversation, Opaque, Request, Tool, ToolCall, joined_text
from cabida.core.origins import count_appended
from cabida.fitting.notes import NO_PARAMETERS, estimate_size, keep_start
from cabida.jsonio import dumps

MAX_TOOLS_SHARE = 1 / 3
"""Of the limit."""
MAX_SENTENCE = 160
"""In characters."""
MAX_RESTORED = 3

_SENTENCE_END = re.compile(r"(?<=[.!?])\s|(?<=[。！？])|\n")
_WORD = re.compile(r"[\w-]+")


def choose_stubs(request: Request) -> dict[str, Tool]:
    """Give each tool that was never called as a name and a sentence, where that is shorter.

    A follow-up that names one is about to have it called, and an engine's grammar needs its schema.
    """
    conversation = request.conversation
    messages, choice = conversation.messages, conversation.tool_choice
    needed = {*find_used(conversation), choice and choice.name}
    for message in messages[len(messages) - count_appended(request) :]:
        calls = (part.arguments for part in message.parts if type(part) is ToolCall)
        words = set(_WORD.findall(" ".join([joined_text(message.parts), *calls])))
        named = {tool.name for tool in conversation.tools} & words
        needed |= named if len(named - needed) <= MAX_RESTORED else set()
    stubs = (
        (tool, make_stub(tool))
        for tool in conversation.tools
        if tool.name not in needed and tool.form in ("plain", "namespace") and not tool.native
    )
    return {tool.name: stub for tool, stub in stubs if estimate_tool(stub) < estimate_tool(tool)}


def find_used(conversation: Conversation) -> set[str]:
    """Name the tools that a history has called or loaded."""
    parts = [part for message in conversation.messages for part in message.content]
    loaded = {part.loads_tool for part in parts if type(part) is Opaque and part.loads_tool}
    return loaded | {part.name for part in parts if type(part) is ToolCall}


def make_stub(tool: Tool) -> Tool:
    sentence = _SENTENCE_END.split((tool.description or "").strip(), maxsplit=1)[0]
    description = f"{keep_start(sentence, MAX_SENTENCE)} {NO_PARAMETERS}".lstrip()
    return Tool(tool.name, description, {"type": "object", "additionalProperties": True})


def estimate_tool(tool: Tool) -> int:
    written = dumps([tool.name, tool.description, tool.parameters or tool.native])
    return estimate_size(written.decode()) + 16
