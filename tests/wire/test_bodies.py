import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cabida import InvalidRequest, jsonio
from cabida.wire import bodies, message_cache

FILLER = [{"role": "user", "content": f"{n} " + "wörd " * 1000} for n in range(9)]
MESSAGES = st.lists(
    st.dictionaries(
        st.sampled_from(["role", "content", "input"]), st.text('{}[]",\\é ', max_size=6)
    )
    | st.sampled_from([1, "a", [], {"messages": [{}]}]),
    max_size=6,
)
STYLES = [{}, {"indent": 1}, {"separators": (",", ":"), "ensure_ascii": False}]


@given(st.lists(st.tuples(st.integers(0, 7), MESSAGES), max_size=5), st.sampled_from(STYLES))
def test_each_turn_is_read_and_written_as_if_it_were_the_first(turns, style):
    history = FILLER
    for number, (dropped, added) in enumerate(turns):
        history = [*history[: max(7, len(history) - dropped)], *added]
        sent = {"user": "x" * number, "messages": history, "tools": []}

        body = bodies.read(json.dumps(sent, **style).encode(), "k")

        assert body == sent
        assert jsonio.body_bytes(body) == jsonio.dumps(sent)


def test_settled_messages_are_shared_within_a_key_and_never_between_keys():
    first = bodies.read(jsonio.dumps({"messages": FILLER}), "a")
    turn = jsonio.dumps({"messages": [*FILLER, {"role": "user", "content": "More"}]})

    own, other = (bodies.read(turn, key)["messages"][0] for key in "ab")

    assert (own is first["messages"][0], other is first["messages"][0]) == (True, False)


@pytest.mark.parametrize(
    "written",
    [
        '{"metadata": {"messages": LIST}, "messages": [{"role": "user"}]}',
        '{"messages": LIST, "messages": [{"role": "user"}]}',
        '[{"messages": LIST}]',
        '{"metadata": {"messages": LIST}}',
    ],
)
def test_a_known_history_in_another_place_is_not_taken_for_the_messages(written):
    bodies.read(json.dumps({"messages": FILLER}).encode(), "k")
    raw = written.replace("LIST", json.dumps(FILLER)).encode()

    assert bodies.read(raw, "k") == json.loads(raw)


@pytest.mark.parametrize("filler", [FILLER, FILLER * 100], ids=["long", "huge"])
def test_a_long_body_has_the_same_limits_and_the_same_mending(filler):
    def read(ending):
        return bodies.read(json.dumps({"messages": filler})[:-2].encode() + ending, "k")

    assert read(rb', {"content": "\ud83d"}]}')["messages"][-1] == {"content": "\ufffd"}
    with pytest.raises(InvalidRequest, match="nested more than 128"):
        read(b', {"a": ' + b"[" * 130 + b"]" * 130 + b"}]}")
    with pytest.raises(InvalidRequest, match="not valid JSON"):
        read(b",]}")


def test_what_is_kept_is_bounded(monkeypatch):
    monkeypatch.setattr(message_cache, "MAX_BYTES", 500_000)
    raws = [jsonio.dumps({"messages": [{"content": n}, *FILLER]}) for n in range(20)]
    firsts = [bodies.read(raw, "k")["messages"][0] for raw in raws]

    assert bodies.read(raws[-1], "k")["messages"][0] is firsts[-1]
    assert bodies.read(raws[0], "k")["messages"][0] is not firsts[0]


def test_values_are_limited_but_commas_in_text_are_not():
    text = '\\",[{' * bodies.MAX_VALUES

    assert bodies.read(jsonio.dumps({"messages": [text]}), "k") == {"messages": [text]}
    with pytest.raises(InvalidRequest, match="more than 2,000,000 JSON values"):
        bodies.read(b'{"a": "\\\\", "messages": [%s0]}' % (b"[]," * bodies.MAX_VALUES), "k")
