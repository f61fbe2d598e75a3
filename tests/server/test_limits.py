import base64
import gzip
import json
import socket

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.gateway import ask, events
from tests.support.processes import eventually
from tests.support.requests import assistant, smol, user, words
from tests.support.upstream import Events, chunk, completion

PATHS = ["/v1/chat/completions", "/v1/messages", "/v1/responses", "/v1/messages/count_tokens"]


@pytest.fixture
def limited(serve, upstream):
    return lambda **limits: serve(deployments={"local": smol(upstream, 2_000_000)}, limits=limits)


def test_a_million_tokens_with_images_pass_the_default_limits(limited, upstream):
    image = {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + base64.b64encode(bytes(2**21)).decode()},
    }
    history = [role(f"{n} {words(500)}") for n in range(1000) for role in (user, assistant)]
    request = {"messages": [*history, user([image] * 4)]}

    reply = limited().chat(request)

    assert reply.status_code == 200
    assert int(reply.headers["x-cabida-input-tokens"]) > 1_000_000
    assert upstream.calls[0].body["messages"] == request["messages"]


def test_body_size_holds_however_the_body_is_sent(limited, upstream):
    http, body = limited(body_bytes=2000).http, json.dumps(ask("x" * 3000)).encode()

    replies = [
        http.post(PATHS[0], content=body),
        http.post(PATHS[0], content=iter([body[:1500], body[1500:]])),
        http.post(PATHS[0], content=gzip.compress(body), headers={"content-encoding": "gzip"}),
    ]

    assert [each.status_code for each in replies] == [413] * 3
    assert "limit of 2000 bytes" in replies[0].text
    assert not upstream.calls


@pytest.mark.parametrize(("depth", "status"), [(120, 200), (130, 400), (100_000, 400)])
def test_nesting(limited, depth, status):
    body = json.dumps(ask(extra="HERE")).replace('"HERE"', "[" * depth + "]" * depth)

    reply = limited().http.post(PATHS[0], content=body)

    assert (reply.status_code, "nested more than 128" in reply.text) == (status, status == 400)


def test_message_count(limited):
    served = limited(messages=3)

    assert served.chat({"messages": [user("a")] * 3}).status_code == 200
    assert "4 messages; the limit is 3" in served.chat({"messages": [user("a")] * 4}).text


def test_reply_and_event_size(limited, upstream):
    served = limited(reply_bytes=5000, event_bytes=1000)

    upstream.default = completion("x" * 6000)
    assert "larger than the limit of 5000 bytes" in served.chat(ask()).text
    upstream.default = Events([chunk("Hi"), 0.1, chunk("x" * 2000)])
    assert "limit of 1000 bytes" in events(served.chat(ask(stream=True)))[-1]["error"]["message"]


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% for a in range(99999) %}{{ 'x' * 99999 }}{% endfor %}",
    ],
)
def test_template_time_and_output(serve, upstream, tmp_path, template):
    (tmp_path / "runaway.jinja").write_text(
        "{% if messages[0].content == 'go' %}" + template + "{% endif %}x"
    )

    reply = serve(deployments={"local": smol(upstream, chat_template="runaway.jinja")}).chat(
        ask("go")
    )

    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "limit_exceeded")


HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n"


@pytest.mark.parametrize(
    ("sent", "answer"), [(HEAD + b"content-length: 99\r\n\r\n{", b"408"), (HEAD, b""), (b"", b"")]
)
def test_a_client_that_stalls_is_let_go(limited, sent, answer):
    with socket.create_connection(
        ("127.0.0.1", limited(client_timeout=0.5).port), timeout=20
    ) as client:
        client.sendall(sent)

        assert client.recv(4096)[9:12] == answer


def test_a_client_that_stops_reading_frees_its_upstream(limited, upstream):
    upstream.will(Events([*[chunk("x" * 100_000)] * 300, 600]))
    served, body = limited(client_timeout=0.5), json.dumps(ask(stream=True)).encode()

    with socket.create_connection(("127.0.0.1", served.port)) as client:
        client.sendall(HEAD + b"content-length: %d\r\n\r\n" % len(body) + body)

        assert upstream.abandoned.wait(30)
        assert eventually(served.records)[0].status == "cancelled"


FIELDS = st.sampled_from(
    [
        "messages",
        "role",
        "content",
        "type",
        "text",
        "tools",
        "function",
        "name",
        "parameters",
        "tool_calls",
        "id",
        "arguments",
        "input",
        "system",
        "model",
        "stream",
        "max_tokens",
        "n",
        "image_url",
        "url",
        "tool_call_id",
        "stream_options",
        "user",
        "assistant",
        "tool",
        "usage",
        "choices",
        "message",
        "delta",
        "finish_reason",
        "prompt_tokens",
        "error",
    ]
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | FIELDS
    | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner, max_size=4),
    max_leaves=12,
)


@pytest.fixture
def fuzzed(limited):
    return limited()


@pytest.mark.slow
@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(PATHS),
    st.dictionaries(FIELDS, VALUES, max_size=2),
    st.dictionaries(FIELDS, VALUES, max_size=2),
)
def test_no_request_makes_the_gateway_fail(fuzzed, path, fields, message):
    body = {"messages": [user("Hi"), user("Hi") | message], "input": "Hi"} | fields

    reply = fuzzed.http.post(path, json=body)

    assert reply.status_code in (200, 400, 404), reply.text
    assert fuzzed.http.get("/health").json()["status"] == "ok"


def test_text_that_cannot_fit_is_not_counted_to_its_end(serve, upstream):
    served = serve(deployments={"local": smol(upstream, 8192)})

    error = served.chat(ask(words(3_000_000))).json()["error"]

    assert (error["code"], "at least" in error["message"]) == ("context_length_exceeded", True)
    assert 2**20 < error["cabida"]["input_tokens"] < 1_500_000
