"""Reads an answer whole and streamed, and checks that the two agree."""

import json

from cabida.toolcalls.gate import TextGate
from cabida.toolcalls.recovery import read_answer


def list_calls(calls):
    return [(call.name, json.loads(call.arguments)) for call in calls]


def stream(text, context, sizes):
    """Give the reasoning and the text that a gate releases, and the gate."""
    gate = TextGate(context)
    released = []
    at = 0
    while at < len(text):
        size = next(sizes)
        released.append(gate.feed(text[at : at + size]))
        at += size
    return "".join(pair[0] for pair in released), "".join(pair[1] for pair in released), gate


def read_both_ways(text, context, rng, *, cut_off=False):
    reading = read_answer(text, context, cut_off=cut_off)
    for most in (1, 7, len(text) + 1):
        sizes = iter(lambda most=most: rng.randint(1, most), None)
        reasoning, prose, gate = stream(text, context, sizes)
        assert reading.text.startswith(prose.rstrip()), text
        assert reading.reasoning.startswith(reasoning.rstrip()), text
        assert gate.edited or (text.startswith(prose) and not reasoning), text
    assert not (reading.fault and reading.calls), text
    return reading
