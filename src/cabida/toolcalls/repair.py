"""The words that ask a model to make its tool calls again.

Models copy what they are shown. So no turn is written in the model's name, and an argument too long
to quote is named and left out, never cut with a marker.
"""

import json
from collections.abc import Sequence

from cabida.contracts.extraction import read_arguments
from cabida.contracts.outcome import Outcome
from cabida.contracts.prompts import list_failures
from cabida.core.change import list_names
from cabida.core.conversation import Tool, ToolCall, ToolChoice
from cabida.toolcalls.prompt import write_choice
from cabida.toolcalls.signatures import write_signature

MAX_QUOTED_CHARACTERS = 4000
"""Of a call's arguments. A whole file costs more than it helps."""
_MAX_TOOLS_SHOWN = 8
_AGAIN = (
    "Make the calls again, corrected, including any that had no error. "
    "If that cannot be done within the rules, say so instead."
)
_EMPTY = "Your reply had no answer and no tool call. Call a tool, or answer in words."
ASK_FOR_WORDS = "You called no tool. Now answer in words."
_NO_SUCH_TOOL = "Call one of those only if it does what is needed. Otherwise answer in words."


def write_repair_prompt(
    calls: Sequence[ToolCall], outcome: Outcome, tools: Sequence[Tool], choice: ToolChoice
) -> str:
    """Ask again, showing `tools` whole. Calls are quoted, as providers refuse a malformed one."""
    rules = {error.rule for error in outcome.errors}
    if not calls and rules & {"empty", "required"}:
        forced = choice.mode in ("required", "named")
        return f"Your reply lacks a required call. {write_choice(choice)}" if forced else _EMPTY
    lines = ["Your tool call was not run, because of these errors:"]
    if calls:
        quoted = [f"{number}. {_quote_call(call)}" for number, call in enumerate(calls, 1)]
        lines = ["You made these tool calls:", *quoted]
        lines.append("None of them was run, because of these errors:")
    lines += list_failures(outcome)
    if tools:
        lines += ["The definitions are:", *map(write_signature, tools[:_MAX_TOOLS_SHOWN])]
    return "\n".join([*lines, _NO_SUCH_TOOL if rules == {"unknown_tool"} else _AGAIN])


def _quote_call(call: ToolCall) -> str:
    """A long value is left out whole, since a model copies any marker that stands for a part."""
    name = call.name[:200]
    if len(call.arguments) <= MAX_QUOTED_CHARACTERS:
        return f"{name} with {call.arguments}"
    try:
        arguments = read_arguments(call.arguments)
    except ValueError:
        return f"{name}, whose arguments are too long to repeat here"
    share = MAX_QUOTED_CHARACTERS // max(1, len(arguments))
    short = {key: value for key, value in arguments.items() if len(key + str(value)) <= share}
    long = [key for key in arguments if key not in short]
    rest = f", and the {list_names('argument', long)} (too long to repeat here)" if long else ""
    return f"{name} with {json.dumps(short, ensure_ascii=False)}{rest}"
