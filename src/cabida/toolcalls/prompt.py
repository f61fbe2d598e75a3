"""Tools, calls and results as plain text, for a model that has no tools of its own."""

import json
import re
from collections.abc import Sequence

from cabida.contracts.extraction import read_arguments
from cabida.core.conversation import ToolCall, ToolChoice

# A small model's score moves with every word, so benchmark any change.
OPENING = (
    "You can call the tools listed below. Write your calls in exactly this form, "
    "with one item in the list for each call:\n"
    "<tool_call>[\n"
    '{"name": "tool_name", "arguments": {"parameter": "value"}},\n'
    "... (further calls, if the request needs several)\n"
    "]</tool_call>\n"
    "Give each argument the type of its parameter. Results come back in <tool_result> tags.\n\n"
    "<tools>"
)
CLOSING = (
    "</tools>\n\n"
    "These tools may not suit the query. If they cannot answer it, or it lacks a value that they "
    "require, make no call and say so in words."
)
AFTER_RESULTS = "If these results are enough, answer in words. Otherwise make the next call."
_OUR_TAGS = re.compile(r"<(?=\s{0,40}/?\s{0,40}tool_(?:call|result))", re.IGNORECASE)


def write_calls(calls: Sequence[ToolCall]) -> str:
    """Write a turn's calls as the model is asked to write them."""
    listed = [{"name": call.name, "arguments": _read_arguments(call)} for call in calls]
    return f"<tool_call>{_write_json(listed)}</tool_call>"


def write_result(name: str | None, text: str) -> str:
    """Frame a tool's result. Its text can neither close the frame nor pass for a call."""
    named = f" name={_write_json(name)}" if name else ""
    return f"<tool_result{named}>\n{_OUR_TAGS.sub('&lt;', text)}\n</tool_result>"


def write_choice(choice: ToolChoice) -> str:
    """Word what one request demands. It goes last, so that the prompt begins as it did."""
    demands = {
        "none": "Call no tool now. Answer in words.",
        "required": "You must call a tool now.",
        "named": f"You must call the tool {choice.name} now.",
    }
    single = "Make at most one call." if choice.parallel is False and choice.mode != "none" else ""
    return f"{demands.get(choice.mode, '')} {single}".strip()


def _read_arguments(call: ToolCall) -> object:
    try:
        return read_arguments(call.arguments.strip() or "{}")
    except ValueError:
        return call.arguments


def _write_json(value: object) -> str:
    return _OUR_TAGS.sub(r"\\u003c", json.dumps(value, ensure_ascii=False))
