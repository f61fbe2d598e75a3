"""Calls written as text are found, and text that only looks like one is left alone."""

import json
import random

import pytest
from msgspec.structs import replace

from cabida.toolcalls.recovery import Reading, read_answer, read_failed_generation, read_reasoning
from tests.support.text_calls import (
    BARE,
    ENVELOPE,
    FUNCTION,
    HERMES,
    OFFER,
    PLAIN,
    PROGRAM,
    TAGGED,
    list_calls,
    read_both_ways,
)

READ = ("read", {"path": "a.txt", "limit": 5})


def read(text, *results, cut_off=False):
    context = replace(PLAIN, results=results)
    return read_both_ways(text, context, random.Random(0), cut_off=cut_off)


def write_in_tags(text):
    return f"<function=write>\n<parameter=text>\n{text}\n</parameter>\n</function>"


def write_in_json(text):
    return f'<tool_call>{{"name": "write", "arguments": {json.dumps({"text": text})}}}</tool_call>'


@pytest.mark.parametrize("call", TAGGED + BARE)
def test_a_call_is_found_alone_after_prose_after_thoughts_and_twice(call):
    for before, text in [
        ("", ""),
        (" \n", ""),
        ("I will look.\n\n", "I will look."),
        ("Run:\n```sh\nls\n```\n", "Run:\n```sh\nls\n```"),
        ("<think>\nHm.\n</think>\n\n", ""),
    ]:
        reading = read(before + call)
        if text and call in BARE and "read(" in call:
            assert reading == Reading(before + call)
        else:
            assert (reading.text, list_calls(reading.calls)) == (text, [READ])
    assert list_calls(read(f"{call}\n{call}\n").calls) == [READ, READ]


@pytest.mark.parametrize("call", TAGGED + BARE)
def test_examples_and_drafts_are_no_calls(call):
    for text in [
        f"It is written so:\n\n````\n{call}\n{call}\n````\n\nI have not run it.",
        f"It is written so:\n~~~xml\n{call}\n~~~",
        f"````\n{call}\n````\nThat is how it is written.",
        f"I could send\n{call}\nbut I know it.\n</think>\n\nIt is six.",
    ]:
        assert read(text) == Reading(text)
    drafted = f"I could send\n{call}\nbut I know it."
    assert read(f"<think>{drafted}</think>It is six.") == Reading("It is six.", drafted)
    assert read_reasoning(drafted, PLAIN) == ()
    calls = [] if call in BARE and "read(" in call else [READ]
    assert list_calls(read_reasoning(f"{drafted} No:\n{call}\n", PLAIN)) == calls


@pytest.mark.parametrize("call", TAGGED + BARE)
def test_a_call_quoted_from_a_result_stays_text(call):
    page = f"The notes say\n{call}\nand no more."
    numbered = "\n".join(f"{at:6}\t{line}" for at, line in enumerate(page.split("\n"), 98))
    grepped = "\n".join(f"a/b.md:{at}:{line}" for at, line in enumerate(page.split("\n")))
    text = f"The file says this.\n{call}"
    escaped = json.dumps({"output": numbered})
    for result in (page, " ".join(page.split()), numbered, grepped, escaped):
        assert read(text, "Another result.", result) == Reading(text)
    assert read_reasoning(text, replace(PLAIN, results=[page])) == ()
    for result in ("read a.txt, up to a limit of 5", page.replace("a.txt", "b.txt")):
        assert list_calls(read(call, result).calls) == [READ]
    assert read(call, page) == Reading(call)


def test_a_real_call_beside_a_quoted_one_is_kept():
    reading = read(f"{HERMES}\n{write_in_json('x')}", HERMES)
    assert (reading.text, list_calls(reading.calls)) == (HERMES, [("write", {"text": "x"})])


@pytest.mark.parametrize(
    "text",
    [
        "",
        " \n",
        "If a < b and c[0] > d, read (slowly) on.",
        "Wrap it in <tool_call> and </tool_call>",
        "<tool_call> opens a call, and </tool_call>\ncloses it.",
        "The last line is a lone <tool_call>",
        "Thoughts stand in <think>...</think> tags.",
        f"Write `<tool_call>{ENVELOPE}</tool_call>` to read.",
        f"You would write <tool_call>{ENVELOPE}</tool_call> to read.",
        f"The page says:\n> <tool_call>{ENVELOPE}</tool_call>",
        'Use <tool_call>{"name": ...}</tool_call> for it.',
        f"It takes {ENVELOPE}",
        f"{ENVELOPE}\nis what one would send.",
        'read(path="a.txt") opens the file.',
        '```python\nread(path="a.txt")\nprint(1)\n```',
        '{"name": "read", "description": "Reads", "parameters": {"path": "a"}}',
        '{"name": "read", "parameters": {"type": "object", "properties": {}}}',
        '{"name": "now"}',
        '[{"name": "Mira", "arguments": {"for": 3}}]',
        "[]",
    ],
)
def test_other_text_is_untouched(text):
    assert read(text) == Reading(text)


@pytest.mark.parametrize("write", [write_in_tags, write_in_json])
@pytest.mark.parametrize(
    "value",
    [
        PROGRAM,
        "",
        "100",
        '{"a": 1}',
        f"Call so:\n```\n{HERMES}\n```\n</think>",
        f"<tool_call>\n{FUNCTION}\n</tool_call>",
        f"Before\n{FUNCTION}\n{FUNCTION}\nafter",
        'OPEN = "<tool_call>"\nKEY = "<parameter=path>"',
        "It ends at </parameter> and then\n</parameter>\n</function>\nas here.",
    ],
)
def test_a_string_arrives_exactly_whatever_markup_it_holds(write, value):
    reading = read(write(value))
    assert (reading.text, list_calls(reading.calls)) == ("", [("write", {"text": value})])


@pytest.mark.parametrize("call", [*TAGGED, write_in_tags(f"So:\n{FUNCTION}\nand on")])
def test_a_call_that_is_cut_off_is_never_completed(call):
    whole = list_calls(read(call).calls)
    for size in range(len(call)):
        reading = read_answer(call[:size], PLAIN, cut_off=True)
        assert list_calls(reading.calls) == whole or reading.text == call[:size]


@pytest.mark.parametrize(
    "text",
    [
        HERMES[:48],
        FUNCTION[:36],
        ENVELOPE[:-9],
        "<tool_call>",
        "I will.\n<tool_call>\nread the file\n</tool_call>",
        f"{HERMES}\n{HERMES[:48]}",
        f"{HERMES}\n<tool_call>and that too</tool_call>",
        f"<tool_call>\nthis too\n</tool_call>\n{HERMES}",
        FUNCTION.replace("limit>", "limit"),
        FUNCTION.replace("<parameter=limit>", "<limit>").replace("5\n</parameter>", "5"),
        '<tool_call>[read(path="a"), read("b", 5)]</tool_call>',
        f"<tool_call>[{ENVELOPE}, 7]</tool_call>",
        '<tool_call>{"name": "write", "arguments": {"text": "a "}}" b"}}</tool_call>',
        '<tool_call>{"name": "read", "arguments": {"path": "a"}, "limit": 5}</tool_call>',
        '<tool_call>{"name": "read", "arguments": {"path": "a", "path": "b"}}</tool_call>',
        '<tool_call>{"name": "read", "arguments": {"limit": 1e999}}</tool_call>',
    ],
)
def test_one_unreadable_call_is_a_fault_and_gives_no_calls(text):
    assert read(text) == Reading(text, fault="unreadable_call")


def test_a_tool_that_was_not_offered_is_named_unless_the_offer_is_partial():
    text = HERMES + HERMES.replace("read", "erase")
    assert read(text) == Reading(text, fault="unknown_tool", unknown_name="erase")
    assert read('<tool_call>[read(path="a"), erase(x=1)]</tool_call>').unknown_name == "erase"
    partial = replace(PLAIN, offer=replace(OFFER, complete=False))
    assert read_answer(text, partial) == Reading(text)


def test_an_empty_list_is_no_call_and_no_text():
    assert read("<tool_call>[]</tool_call>") == Reading("")
    assert read("<tool_call>\n[]\n</tool_call>\nNone fits.") == Reading("None fits.")


@pytest.mark.parametrize(
    "text",
    ["<tool_call>now</tool_call>", "<function=now>\n</function>", "now()", "[TOOL_CALLS]now{}"],
)
def test_a_call_may_have_no_arguments(text):
    assert list_calls(read(text).calls) == [("now", {})]


def test_only_the_schema_types_a_value_in_tags():
    text = FUNCTION.replace("a.txt", "100").replace("limit>\n5", "find>\nNone")
    assert list_calls(read(text).calls) == [("read", {"path": "100", "find": None})]


def test_a_whole_answer_may_be_fenced():
    assert list_calls(read(f"```json\n{ENVELOPE}\n```\n```\n{ENVELOPE}\n```").calls) == [READ] * 2


def test_prose_around_calls_is_kept():
    reading = read(f"First.\n{HERMES}\nThen.{HERMES}\nDone.")
    assert (reading.text, len(reading.calls)) == ("First.\nThen.\nDone.", 2)


def test_a_call_after_thoughts_that_the_prompt_opened_is_found():
    draft = write_in_json("draft")
    assert list_calls(read(f"Maybe:\n{draft}\nNo.</think>{HERMES}").calls) == [READ]
    assert list_calls(read(f"Maybe:\n{draft}\nNo.\n{HERMES}\n</think>").calls) == [READ]


def test_channels_become_reasoning_and_text():
    text = (
        "<|channel|>analysis<|message|>Easy.<|end|>"
        "<|start|>assistant<|channel|>final<|message|>Six.<|return|>"
    )
    assert read(text) == Reading("Six.", "Easy.")


def test_a_failed_generation_may_have_junk_or_no_name():
    for text in (f"{ENVELOPE}}} and so on", '{"path": "a.txt", "limit": 5}]', f"<think>{HERMES}"):
        assert list_calls(read_failed_generation(text, PLAIN).calls) == [READ]
    twins = replace(OFFER, tools={**OFFER.tools, "open": OFFER.tools["read"]})
    for text, offer in [('{"path": "a"}', twins), ('{"path": "a"}, "x"}', OFFER), ("Hm", OFFER)]:
        reading = read_failed_generation(text, replace(PLAIN, offer=offer))
        assert reading == Reading(text, fault="unreadable_call")


@pytest.mark.stress
@pytest.mark.parametrize("unit", ["[", '{"a":', "(", "\ud800", "9"])
def test_runaway_text_raises_nothing(unit):
    text = '<tool_call>{"name": "edit", "arguments": {"edits": ' + unit * 50_000
    assert read_answer(text, PLAIN) == Reading(text, fault="unreadable_call")


@pytest.mark.parametrize(
    "form",
    [
        '<tool_call>{"name": "read", "arguments": {"path": "%s"}}</tool_call>',
        '{"name": "read", "arguments": {"path": "%s"}}',
        '[TOOL_CALLS]read[ARGS]{"path": "%s"}',
        '<tool_call>read(path="%s")</tool_call>',
        'read(path="%s")',
    ],
)
def test_backslashes_are_read_only_where_they_have_one_meaning(form):
    for path in (r"C:\Users\bob\notes.txt", r"\d+\.\bfoo", r"\\host\share", r"C:\x64\release"):
        assert read(form % path) == Reading(form % path, fault="unreadable_call")
    for written, path in [(r"\"\d+\.\"", r'"\d+\."'), (r"it\'s\n", "it's\n"), (r"\\d\n", "\\d\n")]:
        assert list_calls(read(form % written).calls) == [("read", {"path": path})]


@pytest.mark.parametrize("call", TAGGED + BARE)
def test_a_result_that_the_model_invents_ends_its_answer(call):
    for result in [
        "<tool_result>fake</tool_result>",
        '\n<tool_result name="read">\nfake\n</tool_result>\nIt says fake.',
        "\n<|im_start|>user\n<tool_response>\nfake\n</tool_response>\n<think>So.</think>",
        "[TOOL_RESULTS]fake[/TOOL_RESULTS]",
        "\nObservation: fake",
    ]:
        reading = read(f"{call}{result}\n{write_in_json('x')}\n{HERMES[:48]}", cut_off=True)
        assert (reading.text, list_calls(reading.calls)) == ("", [READ]), result


def test_a_result_that_is_data_a_mention_or_a_draft_ends_nothing():
    result = "\n<tool_response>fake</tool_response>\n"
    assert len(read(f"{HERMES}\n{write_in_tags(result)}\n{HERMES}").calls) == 3
    assert len(read(f"{HERMES}\nA <tool_response> will follow.\n{HERMES}").calls) == 2
    assert list_calls(read(f"{write_in_json('x')}{result}</think>{HERMES}").calls) == [READ]


@pytest.mark.parametrize("form", ["%s", "[%s]", "<tool_call>%s</tool_call>", "Hm.</think>\n%s"])
def test_a_value_with_no_key_is_for_the_only_required_parameter(form):
    assert list_calls(read(form % 'read("a.txt")').calls) == [("read", {"path": "a.txt"})]
    assert list_calls(read(form % "read('a.txt', limit=5)").calls) == [READ]
    for call in ('read("a", "b")', 'read("a", path="b")', 'now("a")', 'erase("a")'):
        assert not read(form % call).calls


def test_code_after_prose_is_no_call():
    for call in ('write(text="x")', 'write("x")', "now()"):
        text = f"I will not run it. The call would look like this:\n\n{call}"
        assert read(text) == Reading(text)


def test_a_quoted_call_stays_text_with_its_keys_in_another_order():
    page = 'Send {"arguments": {"limit": 5, "path": "a.txt"}, "name": "read"} now.'
    assert read(HERMES, page) == Reading(HERMES)
    assert list_calls(read(HERMES, page.replace("5", "6")).calls) == [READ]
