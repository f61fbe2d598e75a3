"""A call lasts as long as it makes progress, and its client is kept waiting meanwhile."""

import asyncio
import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from openai.types.chat import ChatCompletionChunk

import cabida
from cabida.client.async_client import open_pipeline
from cabida.config.loader import parse_config
from cabida.core.verdict import Verdict
from cabida.fleet.candidate import Candidate
from cabida.fleet.deployment import NO_KEY
from cabida.fleet.timeouts import find_idle_limits
from cabida.upstream.addresses import is_private
from cabida.wire.codecs import parse_request
from cabida.wire.failures import classify
from tests.support.gateway import ask, events
from tests.support.slow_engine import LOADING, PROPS, ending, load_for, reading, report
from tests.support.upstream import Events, Scripted, chat_stream, chunk, completion

PING = b": ping\n\n"
BRIEF = {"keep_alive": 0.05}
TOOL = {"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}


def local(upstream, engine="llama.cpp", **settings):
    return {"engine": engine, "base_url": upstream.url, "served_context_window": 32768} | settings


def late(seconds):
    async def answer(seen):
        await asyncio.sleep(seconds)
        return chat_stream("Done.") if seen.body.get("stream") else completion("Done.")

    return answer


def text_of(reply):
    if reply.headers["content-type"].startswith("application/json"):
        return reply.json()["choices"][0]["message"]["content"]
    choices = [choice for event in events(reply) for choice in event["choices"]]
    return "".join(choice["delta"].get("content") or "" for choice in choices)


def call_chunk(**function):
    call = {"index": 0, "function": function} | ({"id": "c1"} if "name" in function else {})
    return chunk(choices=[{"index": 0, "delta": {"tool_calls": [call]}, "finish_reason": None}])


@pytest.mark.parametrize("stream", [True, False])
def test_an_engine_that_reports_its_reading_is_waited_for(serve, upstream, stream):
    upstream.will(reading(6, 0.15))
    gateway = serve(deployments={"a": local(upstream, idle_timeout=0.5)})

    reply = gateway.chat(ask(stream=stream))

    assert text_of(reply) == "Done."
    assert "prompt_progress" not in reply.text
    assert not stream or events(reply) == ending()[:-1]


def test_a_caller_that_asks_for_the_reports_gets_them(serve, upstream):
    upstream.will(reading(3, 0))
    gateway = serve(deployments={"a": local(upstream)})

    got = events(gateway.chat(ask(stream=True, return_progress=True)))

    reports = [event["prompt_progress"] for event in got if "prompt_progress" in event]
    assert [progress["processed"] for progress in reports] == [0, 100, 200]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "stall",
    [[60], [PING, 0.1] * 600, [report(100), 0.1] * 600, [chunk("Hi"), *[chunk(""), 0.1] * 600]],
    ids=["silence", "pings", "the same report", "after a token"],
)
def test_a_stall_ends_with_the_name_of_the_setting(serve, upstream, stall, stream):
    upstream.will(Events(stall))
    gateway = serve(deployments={"a": local(upstream, idle_timeout=0.3)})

    assert "no progress for 0.3 seconds (idle_timeout)" in gateway.chat(ask(stream=stream)).text
    assert upstream.abandoned.wait(5)


def test_a_deployment_that_hangs_while_it_reads_fails_over(serve, upstream):
    upstream.will(reading(2, 0, 60))
    deployments = {"a": local(upstream, idle_timeout=0.3), "b": local(upstream)}
    gateway = serve(deployments=deployments, limits=BRIEF)

    with gateway.openai().chat.completions.stream(model="", **ask()) as stream:
        message = stream.get_final_completion().choices[0].message

    assert (message.role, message.content) == ("assistant", "Hello.")
    assert gateway.records()[0].deployment == "b"


@pytest.mark.parametrize("engine", ["vllm", "generic"])
def test_an_engine_that_reads_in_silence_has_time_by_the_size_of_the_prompt(
    serve, upstream, engine
):
    upstream.default = late(0.8)
    gateway = serve(deployments={"a": local(upstream, engine, idle_timeout=0.3)})

    assert text_of(gateway.chat(ask("word " * 10_000))) == "Done."
    assert gateway.chat(ask()).status_code == 504


@pytest.mark.parametrize("behind", [late(1.2), reading(1, 0, 1.2, *ending())])
def test_a_request_that_is_queued_in_the_engine_waits_for_those_ahead(serve, upstream, behind):
    upstream.will(reading(8, 0.15), behind)
    gateway = serve(deployments={"a": local(upstream, idle_timeout=0.5)})

    with ThreadPoolExecutor() as pool:
        first = pool.submit(gateway.chat, ask(stream=True))
        while not upstream.calls:
            upstream.abandoned.wait(0.01)
        second = gateway.chat(ask(stream=True))

    assert text_of(first.result()) == text_of(second) == "Done."


def test_a_stated_timeout_cuts_a_flowing_stream_and_an_idle_timeout_does_not(
    serve, upstream, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    flowing = Events([chunk("."), 0.1] * 7 + chat_stream().items)
    upstream.will(flowing, flowing, Events([60]))
    hosted = local(upstream, "openai", model="gpt-4o")
    gateway = serve(
        deployments={"default": hosted | {"idle_timeout": 0.4}, "stated": hosted | {"timeout": 0.4}}
    )

    assert text_of(gateway.chat(ask(model="default", stream=True))) == "." * 7
    assert "no whole answer came" in gateway.chat(ask(model="stated", stream=True)).text
    assert gateway.chat(ask(model="default", stream=True)).status_code == 504


@pytest.mark.parametrize(
    ("settings", "streams", "limits"),
    [
        ({"engine": "openai", "model": "gpt-4o"}, True, (600, 600)),
        ({"base_url": "https://llm.example.com"}, False, (600, 600)),
        ({"base_url": "http://10.0.0.7"}, True, (10_900, 900)),
        ({"engine": "llama.cpp"}, True, (10_900, 900)),
        ({"engine": "vllm"}, False, (11_400, 1400)),
        ({"engine": "llama.cpp", "idle_timeout": 2}, True, (2, 2)),
        ({"engine": "vllm", "idle_timeout": 2}, True, (42, 2)),
        ({"engine": "vllm", "timeout": 7200}, True, (math.inf, math.inf)),
    ],
)
async def test_the_longest_silence_with_a_prompt_of_20000_tokens(settings, streams, limits):
    config = parse_config({"deployments": {"a": settings}}, None)
    async with open_pipeline(config) as pipeline:
        route = pipeline.fleet.routes["a"]
    request = parse_request("chat", ask(max_tokens=1000))
    verdict, (deployment,) = Verdict(deployment="a", input_tokens=20_000), route.deployments
    candidate = Candidate(deployment, NO_KEY, deployment.snapshot, verdict, request)

    assert find_idle_limits(candidate, streams) == limits
    assert route.timeout == settings.get("timeout", math.inf)


def test_a_joined_stream_is_the_reply_that_would_have_come_whole(serve, upstream):
    usage = {"prompt_tokens": 200, "completion_tokens": 3, "total_tokens": 203}
    calls = [call_chunk(name="read", arguments='{"a"'), call_chunk(arguments=": 1}")]
    closing = [chunk(finish="tool_calls"), chunk(choices=[], usage=usage, timings={"n": 3})]
    upstream.will(reading(1, 0, chunk("On "), chunk("it."), *calls, *closing))
    gateway = serve(deployments={"a": local(upstream, idle_timeout=5, tools=True)})

    reply = gateway.chat(ask(tools=[TOOL])).json()

    function = {"name": "read", "arguments": '{"a": 1}'}
    expected = completion("On it.", finish="tool_calls", usage=usage, timings={"n": 3})
    expected["choices"][0]["message"]["tool_calls"] = [
        {"id": "c1", "type": "function", "function": function}
    ]
    assert reply == expected


def test_a_chat_client_is_kept_waiting_by_chunks_of_one_stream(serve, upstream):
    held = [call_chunk(name="read", arguments="{"), 0.3, call_chunk(arguments="}")]
    upstream.default = reading(2, 0.15, *ending()[:2], *held, chunk(finish="tool_calls"))
    gateway = serve(deployments={"a": local(upstream, tools=True)}, limits=BRIEF)

    got = events(gateway.chat(ask(stream=True, tools=[TOOL])))
    with gateway.openai().chat.completions.stream(model="a", **ask()) as stream:
        message = stream.get_final_completion().choices[0].message

    deltas = [ChatCompletionChunk.model_validate(event).choices[0].delta for event in got]
    marks = "".join("t" if d.content else "c" if d.tool_calls else "." for d in deltas)
    assert "...t.." in marks
    assert len({event["id"] for event in got}) == 1
    assert (message.role, message.content) == ("assistant", "Done.")
    assert message.tool_calls[0].function.arguments == "{}"


def test_a_responses_client_is_kept_waiting_by_events(serve, upstream):
    upstream.default = reading(2, 0.15, chunk("Do"), 0.3, *chat_stream("ne.").items)
    gateway = serve(deployments={"a": local(upstream)}, limits=BRIEF)

    with gateway.openai().responses.stream(model="a", input="Hello") as stream:
        got = list(stream)
        answer = stream.get_final_response()

    kinds = [event.type for event in got]
    assert kinds[:3] == ["response.created", "response.in_progress", "response.in_progress"]
    assert kinds.count("response.created") == 1
    assert "keepalive" in kinds
    assert [event.sequence_number for event in got] == list(range(len(got)))
    assert (answer.output_text, answer.model) == ("Done.", "scripted-model")


def test_claude_code_gets_more_than_pings_in_a_long_wait(serve, upstream):
    upstream.default = reading(1, 0.5, chunk("Do"), 0.5, *chat_stream("ne.").items)
    gateway = serve(deployments={"a": local(upstream)}, limits={"keep_alive": 0.01})

    def listen(**headers):
        question = ask(model="a", max_tokens=100, extra_headers=headers)
        with gateway.anthropic().messages.stream(**question) as stream:
            kinds = [event.type for event in stream]
            return kinds, stream.get_final_message()

    kinds, message = listen(**{"User-Agent": "claude-cli/2.1.358"})

    assert kinds[:2] == ["message_start", "message_delta"]
    assert (message.content[0].text, message.stop_reason) == ("Done.", "end_turn")
    assert listen()[0].count("message_delta") == 1


def test_a_providers_response_keeps_its_id_and_codex_still_gets_events(serve, upstream):
    upstream.default = Events([0.3])
    gateway = serve(deployments={"a": local(upstream, api="responses", timeout=0.2)}, limits=BRIEF)

    def kinds(agent):
        body = {"input": "Hello", "stream": True}
        reply = gateway.http.post("/v1/responses", json=body, headers={"user-agent": agent})
        return {event["type"] for event in events(reply)}

    assert kinds("codex_exec/0.177.3") == {"keepalive", "response.failed"}
    assert kinds("OpenAI/Python") == {"response.failed"}


@pytest.mark.parametrize("stated", [{}, {"served_context_window": 4096}])
@pytest.mark.parametrize("engine", ["llama.cpp", "generic"])
def test_a_model_that_is_loading_is_waited_for(serve, upstream, caplog, engine, stated):
    gateway = serve(deployments={"a": {"engine": engine, "base_url": upstream.url} | stated})
    load_for(upstream, 1)

    reply = gateway.chat(ask(stream=True))

    assert text_of(reply) == "Hello."
    assert caplog.text.count("a is loading its model. Waiting for it.") == 1
    assert len(gateway.records()[0].details.attempts) <= 2


def test_a_model_that_never_loads_is_given_up_on(serve, upstream):
    load_for(upstream, 60)
    gateway = serve(deployments={"a": local(upstream, idle_timeout=0.1)})

    reply = gateway.chat(ask())

    assert reply.status_code == 503
    assert "still loading after 0.5 seconds" in reply.text


def test_another_deployment_answers_only_until_the_model_has_loaded(serve, upstream):
    upstream.paths["/props"] = PROPS
    upstream.will(LOADING)
    with Scripted() as other:
        gateway = serve(deployments={"own": local(upstream), "other": local(other, "generic")})
        first = ask()
        gateway.chat(first, x_cabida_conversation="one")
        turns = [{"role": "assistant", "content": "Hello."}, {"role": "user", "content": "More"}]
        gateway.chat({"messages": first["messages"] + turns}, x_cabida_conversation="one")

    assert [record.deployment for record in gateway.records()] == ["other", "own"]


def test_the_library_waits_for_a_server_that_is_loading(upstream, tmp_path, caplog):
    load_for(upstream, 0.5)

    config = {"ledger": f"sqlite:///{tmp_path}/cabida.db"}
    with cabida.SyncCabida(config, upstream=upstream.url) as gate:
        assert gate.run("Hello").text == "Hello."

    assert "is loading its model" in caplog.text


@pytest.mark.parametrize(
    ("status", "message", "loading"),
    [
        (503, "Loading model", True),
        (500, "llm server loading model", True),
        (503, "Model org/name is currently loading", True),
        (503, "The server is starting up", True),
        (500, "error loading model: out of memory", False),
        (400, "Unknown field: loading model", False),
        (503, "Server busy", False),
    ],
)
def test_loading_is_told_from_other_failures(status, message, loading):
    assert classify(status, {}, json.dumps({"error": message}).encode()).loading is loading


def test_a_private_address_is_told_from_a_public_one():
    private = ["127.0.0.1", "[::1]", "192.168.1.9", "100.64.0.3", "gpu", "host.docker.internal"]
    assert all(is_private(f"http://{host}:8080/v1") for host in private)
    assert not any(is_private(f"https://{host}/v1") for host in ("8.8.8.8", "api.example.com"))
