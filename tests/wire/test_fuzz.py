"""Damage each place in a valid body: the result is a value or our own error, never a crash."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cabida.core.errors import InvalidRequest, Untranslatable, UpstreamError
from cabida.core.reply import Failed
from cabida.wire.codecs import (
    CODECS,
    detect_api,
    parse_request,
    replay,
)
from cabida.wire.failures import MAX_MESSAGE, classify
from cabida.wire.translation import approximate_chat, translate
from tests.support.wire.samples import APIS, REPLY, REQUESTS, payloads, read, sse, written
from tests.wire.test_failures import GEMINI, LLAMA

ODD = [
    None,
    True,
    -1,
    1.5,
    10**30,
    "",
    "tool",
    "system",
    "assistant",
    "reasoning",
    [],
    [[]],
    [{}],
    {},
    {"a": []},
]
KEYS = st.sampled_from(
    ["type", "role", "content", "text", "error", "message", "code", "details", "index", "id"]
)
VALUES = st.recursive(
    st.sampled_from(ODD) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


def damaged(node, value):
    yield value
    if isinstance(node, dict):
        for key, child in node.items():
            yield from ({**node, key: variant} for variant in damaged(child, value))
    elif isinstance(node, list):
        for i, child in enumerate(node):
            yield from ([*node[:i], variant, *node[i + 1 :]] for variant in damaged(child, value))


def use_request(api, body):
    assert detect_api(body) in APIS
    try:
        request = parse_request(api, body)
    except InvalidRequest:
        return
    assert approximate_chat(request).api == "chat"
    codec = CODECS[api]
    assert codec.parse(codec.follow_up(codec.instruct(request.body, "a", None), "b", "c")).messages
    for target in APIS:
        with contextlib.suppress(Untranslatable):
            assert translate(request, target).api == target


def use_reply(api, body):
    with contextlib.suppress(UpstreamError):
        reply = CODECS[api].parse_reply(body)
        assert CODECS[api].parse_reply(CODECS[api].replace_text(body, "x")).text == "x"
        for codec in CODECS.values():
            assert codec.encode_reply(reply, 1)["id"]


def use_stream(api, events):
    if isinstance(events, list):
        sound = [event for event in read(api, sse(*events)) if not isinstance(event, Failed)]
        assert all(written(target, sound) for target in APIS)


def targets(api):
    return [
        (use_request, REQUESTS[api]),
        (use_reply, CODECS[api].encode_reply(REPLY, 1)),
        (use_stream, payloads(written(api, replay(REPLY)))),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("api", APIS)
def test_each_odd_value_in_each_place(api):
    for use, sample in targets(api):
        for value in ODD:
            for body in damaged(sample, value):
                use(api, body)


@pytest.mark.parametrize("api", APIS)
@given(VALUES, st.data())
def test_any_value_in_any_place(api, value, data):
    for use, sample in targets(api):
        variants = list(damaged(sample, value))
        use(api, variants[data.draw(st.integers(0, len(variants) - 1))])


@given(st.integers(100, 599), VALUES, st.binary(), st.text())
def test_anything_can_be_classified(status, value, raw, header):
    bodies = [
        json.dumps(body).encode() for form in (GEMINI, LLAMA) for body in damaged(form, value)
    ]
    for body in [raw, b"[" * 5000, b"9" * 5000, *bodies]:
        assert 0 < len(classify(status, {"retry-after": header}, body).message) <= MAX_MESSAGE
