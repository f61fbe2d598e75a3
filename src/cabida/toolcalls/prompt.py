"""Tools, calls and results as plain text, for a model that has no tools of its own."""

import json
import re
from collections.abc import Sequence

from cabida.contracts.extraction import read_arguments
from cabida.core.conversation import ToolCall, ToolChoice

# These stay close to the instruction that small models are trained to call functions with. Given
# plainer words, SmolLM2 calls a tool whatever the question. Benchmark any change.
OPENING = (
    "You are an expert in composing functions. "
    "You are given a question and a set of possible functions. \n"
    "Based on the question, you will need to make one or more function/tool calls "
    "to achieve the purpose. \n"
    "If none of the functions can be used, point it out and answer in words. \n"
    "If the given question lacks the parameters required by the function, also point it out.\n\n"
    "You have access to the following tools:\n<tools>"
)
CLOSING = (
    "</tools>\n\n"
    "The output MUST strictly adhere to the following format, and NO other text MUST be included.\n"
    "The example format is as follows. Please make sure the parameter type is correct. "
    "If no function call is needed, please answer in words.\n"
    "<tool_call>[\n"
    '{"name": "func_name1", "arguments": {"argument1": "value1", "argument2": "value2"}},\n'
    "... (more tool calls as required)\n"
    "]</tool_call>"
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
