"""Pieces of agents' histories."""

import json
from itertools import count

from tests.support.requests import smol

_ids = count()


def fitting(upstream, window=4000, fit=True, route=None, **settings):
    local = smol(upstream, window, **{"tokenizer": "o200k_base"} | settings)
    routes = {"auto": {"deployments": ["local"], "fit": fit, **(route or {})}}
    return {"deployments": {"local": local}, "routes": routes}


def call(name, arguments, result, said=None):
    """One call, and its result."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    made = {"id": f"call_{next(_ids)}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": said, "tool_calls": [made]},
        {"role": "tool", "tool_call_id": made["id"], "content": result},
    ]
