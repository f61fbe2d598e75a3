"""However a request is edited, each message is known by its index in the caller's own."""

import pytest

from cabida.core.change import Change
from cabida.core.conversation import joined_text
from cabida.core.origins import count_appended, message_path, original_sizes
from cabida.wire.codecs import parse_request
from cabida.wire.history_edits import add_instructions, append_exchange, shorten_history
from cabida.wire.translation import move_system_first, translate
from tests.support.requests import assistant, system, tool_turn, user
from tests.support.wire.samples import APIS

ALIKE = "The same long opening, which no guess from the first words could tell apart. "
CHANGE = Change("fit", "cut")


def paths(request):
    messages = request.conversation.messages
    return {joined_text(m.content)[-1:]: message_path(request, at) for at, m in enumerate(messages)}


@pytest.mark.parametrize("target", APIS)
def test_messages_that_begin_alike_keep_their_places(target):
    results = tool_turn({"a": ALIKE + "3", "b": ALIKE + "4"})
    history = [user(ALIKE + "0"), user(ALIKE * 2 + "1"), *results, user(ALIKE + "5")]

    sent = translate(add_instructions(parse_request("chat", history), "Rules S", None), target)

    expected = {"S": "system", **{str(n): f"messages[{n}]" for n in (1, 3, 4, 5)}}
    assert expected.items() <= paths(sent).items()
    sizes = [10] * len(sent.conversation.messages)
    assert original_sizes(sent, sizes)[2:] == [10, 10, 10, 10]


def test_a_cut_and_then_a_translation_keep_the_callers_indices():
    history = [(user, assistant)[n % 2](f"{ALIKE}{n}") for n in range(7)]
    request = parse_request("responses", history)

    sent = translate(shorten_history(request, dict.fromkeys((0, 5, 6)), [CHANGE]), "messages")

    assert paths(sent) == {str(n): f"input[{n}]" for n in (0, 5, 6)}
    assert sent.changes == (CHANGE,)


def test_a_moved_system_message_goes_with_the_turn_that_it_joined():
    history = [system("0"), user("1"), assistant("2"), system("3"), user(ALIKE + "4")]

    moved = move_system_first(parse_request("chat", history))

    assert paths(moved) == {str(n): f"messages[{n}]" for n in (0, 1, 2, 4)}


@pytest.mark.parametrize("api", APIS)
def test_a_follow_ups_messages_are_known_as_ours(api):
    request = parse_request(api, [user("0")])

    repair = append_exchange(request, "1", "2", CHANGE)

    assert (count_appended(request), count_appended(repair)) == (0, 2)
    assert [paths(repair)[text] for text in "12"] == ["assistant", "user"]
