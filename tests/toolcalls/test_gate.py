"""The gate holds only what may be a call, and agrees with the reading of the whole answer."""

import random
from itertools import repeat

import pytest

from cabida.toolcalls.gate import TextGate
from tests.support.text_calls import BARE, HERMES, PLAIN, TAGGED, read_both_ways, stream

FRAGMENTS = [
    *("\n", "\n\n", " ", ". ", ":", "`", "``", "```", "```json\n", "\n```\n", "~~~\n", "> "),
    *("<think>", "</think>", "<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant"),
    *("<|channel|>final<|message|>", "<|return|>", "<tool_call>", "</tool_call>", "[]"),
    *("I will", "read", "Read", "now", "(", ")", "{", "}", "[", "<", '"', "functions.", "İ"),
]


@pytest.mark.parametrize(
    "text",
    [
        "If a < b, read on. Now write: it is [so] and {so}.\n\n",
        "See:\n```python\nread(path='a')\nx = {}\n```\nDone. ",
        "```python\nimport os\n",
        f"It is written so:\n```\n{HERMES}\n```\nas you see",
        "Wrap it in <tool_call> and </tool_call> tags.",
        '{"name": "read", "description": "Reads a file',
        '{"input": "two and two',
        "  <div>\n<p>Hello</p>",
    ],
)
def test_what_is_plainly_no_call_flows_on(text):
    reasoning, released, gate = stream(text, PLAIN, repeat(1))
    assert (reasoning, released, gate.edited) == ("", text, False)


def test_words_are_released_as_they_come():
    gate = TextGate(PLAIN)
    fed = ["\n", "So", " a ", "<", " b.\n", "<tool", "_call>", '{"', "name"]
    released = ["", "\nSo", " a ", "", "< b.\n", "", "", "", ""]
    assert [gate.feed(delta)[1] for delta in fed] == released


@pytest.mark.parametrize("call", TAGGED + BARE)
def test_nothing_of_a_call_is_released(call):
    assert stream(f"I will look.\n{call}", PLAIN, repeat(1))[1] == "I will look.\n"


def test_nothing_of_a_call_with_no_key_is_released():
    for call in ('read("a.txt")', '<tool_call>read("a.txt")</tool_call>'):
        assert stream(call, PLAIN, repeat(1))[1] == ""


def test_thoughts_flow_as_reasoning():
    gate = TextGate(PLAIN)
    fed = ["<thi", "nk>\nIs a <", " b?</th", "ink>\n\n", "Yes"]
    released = [("", ""), ("Is a ", ""), ("< b?", ""), ("", ""), ("", "Yes")]
    assert ([gate.feed(delta) for delta in fed], gate.edited) == (released, True)


def test_what_is_released_begins_the_reading_however_it_is_cut_up():
    rng = random.Random(27)
    calls = 0
    for _ in range(1500):
        parts = [
            rng.choice(FRAGMENTS if rng.random() < 0.8 else TAGGED + BARE)
            for _ in range(rng.randint(1, 7))
        ]
        text = "".join(part[: rng.randint(0, 40)] if rng.random() < 0.1 else part for part in parts)
        calls += bool(read_both_ways(text, PLAIN, rng, cut_off=rng.random() < 0.2).calls)
    assert calls > 100
