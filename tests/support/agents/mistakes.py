"""The ways in which a weak model gets a call wrong. Each makes an answer of a tool's call."""

import json

from tests.support.upstream import failure

# An optional number of the tool with which each agent reads a file.
_NUMBER = {"Read": "limit", "read": "limit", "exec_command": "max_output_tokens"}


def right(name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"type": "function", "function": function, "index": 0}]}


def _tagged(name, arguments):
    """As Qwen3-Coder writes it, without its opening tag."""
    tags = "".join(
        f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items()
    )
    return f"<function={name}>\n{tags}</function>\n</tool_call>"


def _in_json(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def as_text(name, arguments):
    return {"content": f"I'll read it.\n\n{_tagged(name, arguments)}"}


def in_reasoning(name, arguments):
    return {"content": "", "reasoning_content": f"I must read it.\n{_in_json(name, arguments)}"}


def after_think_tags(name, arguments):
    return right(name, arguments) | {"content": "<think>A private thought.</think>Reading it."}


def number_as_text(name, arguments):
    return right(name, arguments | {_NUMBER[name]: "100"})


def null_for_optional(name, arguments):
    return right(name, arguments | {_NUMBER[name]: None})


def encoded_twice(name, arguments):
    return right(name, json.dumps(arguments))


def name_in_other_case(name, arguments):
    return right(name.swapcase(), arguments)


def unknown_argument(name, arguments):
    return right(name, arguments | {"reason": "To see it."})


def no_arguments(name, arguments):
    return right(name, {})


def parse_error(name, arguments):
    """llama.cpp's, when its own parser cannot read the call."""
    said = f"Failed to parse input at pos 0: <tool_call>\n{_tagged(name, arguments)}"
    return failure(500, said, code=500, type="server_error")


def empty(name, arguments):
    return {"content": ""}


def only_thought(name, arguments):
    return {"content": "", "reasoning_content": "I should read the file next."}


def as_prompted(name, arguments):
    """As a model with no tools of its own is asked to write it."""
    return {"content": _in_json(name, arguments)}
