"""Pieces of agents' histories."""

import json
from itertools import count

_ids = count()


def call(name, arguments, result, said=None):
    """One call, and its result."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    made = {"id": f"call_{next(_ids)}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": said, "tool_calls": [made]},
        {"role": "tool", "tool_call_id": made["id"], "content": result},
    ]
