"""Damage each place in a valid body: the result is a value or our own error, never a crash."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cabida.core.events import Failed, reply_events
from cabida.wire.codecs import CODECS
from cabida.wire.failures import MAX_MESSAGE, classify
from tests.support.wire.damage import ODD, damaged, use_reply, use_request
from tests.support.wire.errors import GEMINI, LLAMA
from tests.support.wire.samples import APIS, REPLY, REQUESTS, payloads, read, sse, written

KEYS = st.sampled_from(
    ["type", "role", "content", "text", "error", "message", "code", "details", "index", "id"]
)
VALUES = st.recursive(
    st.sampled_from(ODD) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


def use_stream(api, events):
    if isinstance(events, list):
        sound = [event for event in read(api, sse(*events)) if not isinstance(event, Failed)]
        assert all(written(target, sound) for target in APIS)


def targets(api):
    return [
        (use_request, REQUESTS[api]),
        (use_reply, CODECS[api].encode_reply(REPLY, 1)),
        (use_stream, payloads(written(api, reply_events(REPLY)))),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("api", APIS)
def test_each_odd_value_in_each_place(api):
    for use, sample in targets(api):
        for value in ODD:
            for body in damaged(sample, value):
                use(api, body)


@pytest.mark.stress
@pytest.mark.parametrize("api", APIS)
@given(VALUES, st.data())
def test_any_value_in_any_place(api, value, data):
    for use, sample in targets(api):
        variants = list(damaged(sample, value))
        use(api, variants[data.draw(st.integers(0, len(variants) - 1))])


@pytest.mark.stress
@given(st.integers(100, 599), VALUES, st.binary(), st.text())
def test_anything_can_be_classified(status, value, raw, header):
    bodies = [
        json.dumps(body).encode() for form in (GEMINI, LLAMA) for body in damaged(form, value)
    ]
    for body in [raw, b"[" * 5000, b"9" * 5000, *bodies]:
        assert 0 < len(classify(status, {"retry-after": header}, body).message) <= MAX_MESSAGE
