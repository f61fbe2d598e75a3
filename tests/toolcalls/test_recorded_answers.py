"""The recorded answers, whole and streamed, with each one's template and without."""

import json
import random
import re
from functools import cache

import pytest

from cabida.core.offer import Offer, OfferedTool
from cabida.toolcalls import grammar
from cabida.toolcalls.derivation import derive_from_template
from cabida.toolcalls.dialects import COMMON, Dialect
from cabida.toolcalls.recovery import Context, read_failed_generation, read_reasoning
from tests.support import recordings
from tests.support.text_calls import list_calls, read_both_ways

ANSWERS = recordings.folder("tool-calls") / "answers.jsonl"
pytestmark = [
    pytest.mark.recordings,
    pytest.mark.skipif(not ANSWERS.exists(), reason="no recordings"),
]


@cache
def derive(template):
    source = recordings.folder("templates") / "jinja" / f"{template}.jinja"
    return derive_from_template(source.read_text(), {}) if template else None


def load_rows(group):
    rows = [row for row in map(json.loads, ANSWERS.open()) if row["group"] == group]
    assert len(rows) > 50
    return rows


def holds(row, dialect):
    functions = [tool["function"] for tool in row["tools"]]
    tools = {tool["name"]: OfferedTool(tool["name"], tool["parameters"]) for tool in functions}
    context = Context(Offer(tools), dialect)
    if "error" in row:
        said = row["error"]["body"]["error"]["message"]
        raw = re.search(r"pos \d+: (.*)|raw='(.*)', err=", said, re.S)
        reading = read_failed_generation(raw[1] or raw[2], context)
    else:
        text = row["message"]["content"] or ""
        cut_off = row.get("finish") == "length"
        reading = read_both_ways(text, context, random.Random(row["id"]), cut_off=cut_off)
    calls = reading.calls
    if not (calls or reading.text):
        calls = read_reasoning(row["message"].get("reasoning_content", ""), context)
    wanted = [(call["name"], call["arguments"]) for call in row.get("calls") or ()]
    may_fail = row["kind"] in ("not_offered", "cut_short")
    return (
        json.dumps(list_calls(calls), sort_keys=True) == json.dumps(wanted, sort_keys=True)
        and reading.text in (row["text"], row.get("text_or"))
        and (may_fail or reading.fault is None)
    )


@pytest.mark.parametrize("group", ["recover", "negative"])
def test_every_row_holds(group):
    assert [row["id"] for row in load_rows(group) if not holds(row, derive(row["template"]))] == []


@pytest.mark.parametrize("group", ["recover", "negative"])
def test_the_common_dialects_are_enough(group):
    assert [row["id"] for row in load_rows(group) if not holds(row, None)] == []


def test_the_template_alone_is_enough(monkeypatch):
    monkeypatch.setattr(grammar, "COMMON", Dialect(blocks=COMMON.blocks))
    grammar.compile_grammar.cache_clear()
    # What stands between two of gpt-oss's messages is known only to the common dialects.
    rows = [
        row
        for row in load_rows("recover")
        if row["template"] and "<|start|>" not in str(row.get("message"))
    ]
    try:
        assert [row["id"] for row in rows if not holds(row, derive(row["template"]))] == []
    finally:
        grammar.compile_grammar.cache_clear()
