"""What `recall_context` answers, and how a copy of a note is known."""

import json
import re

import pytest

from cabida.fitting.notes import holds_note
from cabida.fitting.recall import find_passages
from cabida.wire.codecs import parse_request
from tests.support.fitting.histories import call
from tests.support.requests import assistant, tool, user

LONG = "".join(f"line_{n} = {n}\n" for n in range(2000))
HISTORY = [
    user("Mend the refunds, and never push."),
    *call("read", {"path": "src/shop/refund.py"}, "OLD_RATE = 1"),
    *call("bash", {"command": "pytest -q"}, "ValueError: bad rounding in half_even"),
    *call("read", {"path": "src/long.py"}, LONG),
    *call("read", {"path": "src/shop/refund.py"}, "NEW_RATE = 2"),
    assistant("Decimal is safer than float here."),
]


def recall(query, max_chars=2000, sent=None):
    whole = parse_request("chat", {"messages": HISTORY, "tools": [tool("make_ticket")]})
    visible = sent and parse_request("chat", sent).conversation
    return find_passages(whole.conversation, query, max_chars, visible)


@pytest.mark.parametrize("query", ["src/shop/refund.py", "refund.py", "/repo/src/shop/refund.py"])
def test_a_file_comes_newest_first_and_says_where_it_is_from(query):
    answer = recall(query)

    assert answer.startswith("[Message 8, result of read src/shop/refund.py]\nNEW_RATE = 2")
    assert "OLD_RATE" in answer


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("bash", "half_even"),
        ("line_1500", "line_1500 = 1500"),
        ("why decimal or float?", "Decimal is safer"),
        ("message 2", "OLD_RATE"),
        ("make_ticket", "Parameters: {"),
        ("zebra", "Nothing in this conversation matches"),
        ("", "Nothing in this conversation matches"),
    ],
)
def test_it_finds_by_a_tool_a_name_some_words_or_a_number(query, found):
    assert found in recall(query)


def test_what_is_still_visible_comes_last():
    answer = recall("refund.py", sent=[HISTORY[0], *HISTORY[7:]])

    assert answer.index("OLD_RATE") < answer.index("NEW_RATE")


def test_the_pages_of_a_long_file_hold_all_of_it_within_their_size():
    query, lines = "src/long.py", []
    while query:
        answer = recall(query, 3000)
        assert len(answer) <= 3000
        lines += re.findall(r"(?m)^line_\d+ = \d+$", answer)
        query = (re.findall(r'recall_context\(query="(.*)"\)', answer) or [None])[0]

    assert lines == LONG.splitlines()
    assert "no page 99" in recall("src/long.py page 99", 3000)


@pytest.mark.parametrize(
    ("text", "copied"),
    [
        ("a\n[812 characters left out to fit the context window.]\nb", True),
        ("# 9,000 more lines left out to fit the\ncontext window", True),
        (json.dumps({"inner": "[... Left out to fit the context window]"}), True),
        ('see recall_context("message 12")', True),
        ('see recall_context(query="message 12")', True),
        ('recall_context(query="src/a.py")', False),
        ("Some turns are left out to fit the context window.", False),
        ("rows[3] left out; resize to fit the context menu", False),
    ],
)
def test_a_copy_of_a_note_is_known_and_ordinary_text_is_not(text, copied):
    arguments = json.dumps({"content": text})

    assert holds_note(arguments) == holds_note(arguments.replace("l", "\\u006c")) == copied
