"""Counting, rejections and pins, as each client meets them."""

import json

import anthropic
import openai
import pytest

from tests.support.callers import BAD_REQUEST, caller, question, resource, sdk_client
from tests.support.gateway import cli, events, write_config
from tests.support.replies import OUTPUT_TOKENS, PATHS, deployment, saying
from tests.support.requests import FRAMING, smol, user, words
from tests.support.upstream import failure

TOO_LONG = r"prompt is too long: \d+ tokens > 7950 maximum.*exceeds the context window"
FILE = {"type": "input_file", "file_id": "file-1"}
PINNED = [
    (
        "messages",
        {
            "tools": [{"type": "web_search_20250305", "name": "web_search"}],
            "tool_choice": {"type": "tool", "name": "web_search"},
        },
        "web_search",
    ),
    ("messages", {"max_tokens": 0}, "warm the cache"),
    ("responses", {"tools": [{"type": "web_search"}], "tool_choice": "required"}, "web_search"),
    ("responses", {"input": [user([FILE])]}, "file id"),
    ("responses", {"previous_response_id": "resp_unseen"}, "previous_response_id"),
    ("chat", {"n": 2}, "several choices"),
]


def create(api, gateway, **fields):
    client = sdk_client(api, f"{gateway.url}/v1")
    return resource(api, client).with_raw_response.create(**question(api) | fields)


@pytest.mark.parametrize(
    ("api", "stream"),
    [
        ("chat", False),
        ("chat", True),
        ("messages", False),
        ("messages", True),
        ("responses", False),
    ],
)
def test_a_rejection_is_a_400_in_the_clients_protocol(hub, api, stream):
    with pytest.raises(BAD_REQUEST, match=TOO_LONG) as raised:
        caller(api, hub.gateway, model="chat", stream=stream).say(words(10_000))

    reply = raised.value.response
    body = reply.json()
    assert body.get("type") == ("error" if api == "messages" else None)
    assert body["error"]["message"].startswith("prompt is too long")
    assert body["error"]["type"] == "invalid_request_error"
    assert body["error"]["code"] == "context_length_exceeded"
    assert body["error"]["cabida"]["verdict"] == "rejected"
    assert reply.headers["x-should-retry"] == "false"
    assert hub.upstream.calls == []


def test_a_streamed_response_is_rejected_with_response_failed(hub):
    asked = question("responses", words(10_000), "chat") | {"stream": True}

    reply = hub.gateway.http.post(PATHS["responses"], json=asked)
    with pytest.raises(openai.APIError, match=TOO_LONG) as raised:
        caller("responses", hub.gateway, model="chat", stream=True).say(words(10_000))

    (event,) = events(reply)
    assert (reply.status_code, event["type"]) == (200, "response.failed")
    assert event["response"]["error"]["code"] == raised.value.code == "context_length_exceeded"


def test_an_upstreams_own_overflow_is_reworded_for_the_client(serve, upstream, api):
    upstream.default = failure(400, "no room", code="context_length_exceeded")
    gateway = serve(deployments={"auto": deployment(upstream, "chat")})

    with pytest.raises(BAD_REQUEST, match="prompt is too long"):
        create(api, gateway)


def test_both_counting_endpoints_give_the_size_of_what_would_be_sent(serve, upstream):
    gateway = serve(deployments={"auto": smol(upstream)})

    for size in (70, 5000):
        said = [user(words(size))]
        by_messages = gateway.anthropic().messages.count_tokens(model="auto", messages=said)
        by_responses = gateway.openai().responses.input_tokens.count(model="auto", input=said)

        assert by_messages.input_tokens == by_responses.input_tokens == size + FRAMING
    assert by_responses.object == "response.input_tokens"
    assert upstream.calls == []
    with pytest.raises(anthropic.NotFoundError, match="Did you mean 'auto'"):
        gateway.anthropic().messages.count_tokens(model="atuo", messages=said)


@pytest.mark.slow
def test_the_cli_recognises_the_protocol_or_is_told_it(tmp_path, upstream):
    write_config(tmp_path, deployments={"auto": smol(upstream)})
    bodies = [
        {"messages": [{"role": "system", "content": words(200)}, user("Hi")]},
        {"system": words(200), "messages": [user("Hi")]},
        {"instructions": words(200), "input": "Hi"},
    ]
    (tmp_path / "all.jsonl").write_text("\n".join(map(json.dumps, bodies)))

    def counts(*flags):
        done = cli("count", "all.jsonl", "--json", "--offline", *flags, cwd=tmp_path)
        return [json.loads(line).get("input_tokens") for line in done.stdout.splitlines()]

    recognised, as_chat = counts(), counts("--api", "chat")

    assert recognised[0] > 200 and recognised == [recognised[0]] * 3
    assert as_chat == [recognised[0], FRAMING + 1, None]


@pytest.mark.parametrize(("api", "fields", "reason"), PINNED)
def test_what_cannot_be_translated_pins_the_request_or_is_refused(hub, api, fields, reason):
    hub.upstream.will(saying("Hello."))
    other = "responses" if api == "chat" else "chat"

    pinned = create(api, hub.gateway, **fields)
    with pytest.raises(BAD_REQUEST, match=f"cannot be translated.*{reason}"):
        create(api, hub.gateway, **fields, model=other)

    assert pinned.headers["x-cabida-deployment"] == api
    (sent,) = hub.upstream.calls
    assert sent.body.items() >= fields.items()


def test_a_previous_response_is_counted_from_its_usage_and_stays_with_its_holder(
    serve, upstream, second_upstream
):
    upstream.default = saying("Hello.")
    second_upstream.default = saying("Hello.", id="held", input_tokens=3000)
    gateway = serve(
        deployments={
            "preferred": deployment(upstream, "responses", 20_000, priority=1),
            "holder": smol(second_upstream, 4000, api="responses", priority=2),
        },
        routes={
            "auto": {
                "deployments": ["preferred", "holder"],
                "strategy": "priority",
                "sticky": False,
            }
        },
    )
    create("responses", gateway, model="holder", input=words(3000 - FRAMING))

    with pytest.raises(openai.BadRequestError, match="prompt is too long"):
        create("responses", gateway, previous_response_id="resp_held", input=words(1500))
    second = create("responses", gateway, previous_response_id="resp_held")
    unknown = create("responses", gateway, previous_response_id="resp_unseen")

    assert int(second.headers["x-cabida-input-tokens"]) == FRAMING + 1 + 3000 + OUTPUT_TOKENS
    assert second.headers["x-cabida-deployment"] == "holder"
    assert unknown.headers["x-cabida-deployment"] == "preferred"
    assert "unknown size" in unknown.headers["x-cabida-warning"]
