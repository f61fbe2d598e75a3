"""With the same protocol on both sides, nothing that we do not own is changed."""

import pytest

from tests.support.callers import resource, sdk_client
from tests.support.replies import PATHS, Said, encoded, shredded, streamed, whole
from tests.support.requests import assistant, user

CACHED = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
NOVEL = {"type": "not_invented_yet", "payload": {"ñ": [1, None]}}
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"}
ENCRYPTED = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VjcmV0"}
REQUESTS = {
    "chat": {
        "messages": [user([{"type": "text", "text": "Hi", **CACHED}, NOVEL])],
        "max_tokens": 50,
        "prompt_cache_key": "k",
    },
    "messages": {
        "system": [{"type": "text", "text": "Be brief.", **CACHED}],
        "tools": [{"name": "t", "input_schema": {"type": "object"}, **CACHED}],
        "messages": [user("Hi"), assistant([THOUGHT, NOVEL]), user([NOVEL])],
        "max_tokens": 50,
    },
    "responses": {
        "input": [user("Hi"), ENCRYPTED, NOVEL, user("Go on")],
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": 50,
    },
}


def test_a_request_and_its_reply_keep_what_we_do_not_know(hub, api):
    reply = whole(api, Said("Hello.")) | {"novel": NOVEL}
    reply.get("content", reply.get("output", [])).append(NOVEL)
    hub.upstream.will(reply)
    beta = "anthropic-beta" if api == "messages" else "openai-beta"
    client = sdk_client(api, f"{hub.gateway.url}/v1", "callers-key", default_headers={beta: "a,b"})

    heard = resource(api, client).with_raw_response.create(
        model=api, **REQUESTS[api], extra_body={"novel": NOVEL}
    )

    (sent,) = hub.upstream.calls
    assert sent.body == REQUESTS[api] | {"model": "scripted", "novel": NOVEL}
    assert sent.headers[beta] == "a,b"
    assert "callers-key" not in repr(sent)
    assert heard.http_response.json() == reply


def test_a_stream_is_passed_on_byte_for_byte(hub, api):
    events = streamed(api, Said("Señal ☔"))
    events.insert(3, {"choices": [], "novel": NOVEL} if api == "chat" else NOVEL)
    hub.upstream.will(shredded(events))
    usage = {"stream_options": {"include_usage": True}} if api == "chat" else {}

    reply = hub.gateway.http.post(
        PATHS[api], json=REQUESTS[api] | usage | {"model": api, "stream": True}
    )

    assert reply.content == encoded(events)


@pytest.mark.parametrize("beta", [False, True])
def test_a_streamed_signature_reaches_the_sdk(hub, beta):
    start, *_, stop, end = streamed("messages", Said())
    deltas = [
        {"type": "thinking_delta", "thinking": THOUGHT["thinking"]},
        {"type": "signature_delta", "signature": THOUGHT["signature"]},
    ]
    blank = THOUGHT | {"thinking": "", "signature": ""}
    block = [
        {"type": "content_block_start", "index": 0, "content_block": blank},
        *({"type": "content_block_delta", "index": 0, "delta": each} for each in deltas),
        {"type": "content_block_stop", "index": 0},
    ]
    hub.upstream.will(shredded([start, *block, stop, end]))
    client = hub.gateway.anthropic()
    messages = client.beta.messages if beta else client.messages

    with messages.stream(model="messages", messages=[user("Hi")], max_tokens=50) as events:
        (thought,) = events.get_final_message().content

    assert thought.to_dict() == THOUGHT
