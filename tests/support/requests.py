"""Requests of a known size on SmolLM2's template, and deployments that count them exactly."""

from tests.support.programs import SMOL

FRAMING = 30
"""What the template adds to a lone user message, its default system prompt included."""


def words(tokens):
    return " ".join(["a"] * tokens)


def sized(tokens, **fields):
    return {"messages": [{"role": "user", "content": words(tokens - FRAMING)}], **fields}


def smol(upstream, window=1000, **settings):
    defaults = {"margin": 0, "reserved_output": 100, "served_context_window": window}
    return {"base_url": upstream.url, "model": "smol", "tokenizer": SMOL, **defaults, **settings}


def tool(name, description="Does a thing."):
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def tool_turn(results, name="read_file"):
    """One assistant message with a call for each id, and then each call's result."""
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}}
        for id in results
    ]
    answers = [
        {"role": "tool", "tool_call_id": id, "content": text} for id, text in results.items()
    ]
    return [{"role": "assistant", "content": "", "tool_calls": calls}, *answers]


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}
