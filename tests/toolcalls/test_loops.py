import json

import pytest

from cabida.core.conversation import Conversation, Message, Text, ToolCall, ToolResult
from cabida.toolcalls.loops import RepetitionWatch, ends_in_repetition, find_loops


def history(*steps):
    """A step is a user's text, or a call's arguments and its result."""
    messages = []
    for number, step in enumerate(steps):
        if isinstance(step, str):
            messages.append(Message("user", (Text(step),)))
            continue
        arguments = step[0] if isinstance(step[0], str) else json.dumps(step[0])
        messages.append(Message("assistant", (ToolCall(f"c{number}", "run", arguments),)))
        messages.append(Message("tool", (ToolResult(f"c{number}", (Text(step[1]),)),)))
    return Conversation(messages=tuple(messages))


TEST, LOOK = ({"cmd": "pytest"}, "1 failed"), ({"cmd": "ls"}, "a.py")


@pytest.mark.parametrize(
    ("steps", "times"),
    [
        ([TEST] * 2, None),
        ([TEST] * 3, 3),
        ([TEST, LOOK] * 4, 4),
        ([step for n in range(30) for step in (({"edit": n}, "Done."), TEST)], None),
        ([({"cmd": "status"}, f"{n}% done") for n in range(30)], None),
        ([TEST] * 5 + ["Go on."] + [TEST] * 2, None),
        ([TEST, "<system-reminder>Use the todo list.</system-reminder>"] * 3, 3),
        ([('{"a": 1, "b": 2}', "x"), ('{"b":2,"a":1}', "x"), ('{ "a":1,"b":2 }', "x")], 3),
        ([({}, f"Chunk ID: {n}f\nWall time: 0.{n} seconds\nOutput:\nx") for n in range(3)], 3),
        ([({}, "x"), ({}, "x\n\n<system-reminder>Hm.</system-reminder>"), ({}, "x")], 3),
    ],
)
def test_only_calls_that_show_nothing_new_are_a_loop(steps, times):
    current = find_loops(history(*steps)).current

    assert (current and current.times) == times


def test_a_loop_that_has_ended_keeps_its_notices():
    loops = find_loops(history(*[TEST] * 4, LOOK))

    assert [(repeat.index, repeat.times) for repeat in loops.repeats] == [(5, 3), (7, 4)]
    assert loops.current is None


@pytest.mark.parametrize(
    ("text", "repeats"),
    [
        ("Fine. " + "I will try again. " * 400, True),
        ("!" * 6000, True),
        ("!" * 5999, False),
        (("no " * 100 + "yes. ") * 30, True),
        ("".join(f"| {n} | the same row | as before |\n" for n in range(900)), False),
        ("Again. " * 2000 + "That is all.", False),
    ],
    ids=range(6),
)
def test_repetition_is_one_passage_over_and_over(text, repeats):
    assert ends_in_repetition(text, 6000) is repeats


def test_a_watch_sees_it_within_a_thousand_characters():
    watch = RepetitionWatch(Text(""))

    first = next(n for n in range(1, 5000) if watch.feed("again "))

    assert 6000 <= first * 6 <= 7100


def test_a_call_written_as_text_has_the_longer_window():
    watch = RepetitionWatch(Text(""))

    first = next(n for n in range(1, 20_000) if watch.feed("0,0,0\n", in_call=True))

    assert 48_000 <= first * 6 <= 56_100
