"""Damage a valid body, and put the result through the codecs."""

import contextlib

from msgspec.structs import replace

from cabida.core.change import Change
from cabida.core.conversation import Text
from cabida.core.errors import InvalidRequest, Untranslatable, UpstreamError
from cabida.wire.codecs import (
    CODECS,
    parse_request,
)
from cabida.wire.detection import detect_api
from cabida.wire.history_edits import add_instructions, append_exchange
from cabida.wire.translation import approximate_chat, translate
from tests.support.wire.samples import APIS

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
    instructed = add_instructions(request, "a", None)
    assert append_exchange(instructed, "b", "c", Change("follow_up", "d")).conversation.messages
    for target in APIS:
        with contextlib.suppress(Untranslatable):
            assert translate(request, target).api == target


def use_reply(api, body):
    with contextlib.suppress(UpstreamError):
        reply = CODECS[api].parse_reply(body)
        first = next((part for part in reply.parts if isinstance(part, Text)), Text(""))
        checked = CODECS[api].encode_reply(replace(reply, parts=(replace(first, text="x"),)), 1)
        assert CODECS[api].parse_reply(checked).text == "x"
        for codec in CODECS.values():
            assert codec.encode_reply(replace(reply, native=None), 1)["id"]
