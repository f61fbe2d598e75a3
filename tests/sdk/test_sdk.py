"""`http_client=`: the pipeline inside the official SDKs, with no server."""

import asyncio
import json
import subprocess
import sys
import threading
from contextlib import ExitStack

import anthropic
import httpx2
import openai
import pytest

import cabida
from cabida.client.async_client import open_ledger
from cabida.client.loop_thread import LoopThread
from cabida.config.loader import parse_config
from cabida.engines import ENGINES, provider_at
from tests.support.callers import API_ERRORS, BAD_REQUEST, CALLERS, question, resource, sdk_client
from tests.support.gateway import write_config
from tests.support.processes import eventually
from tests.support.replies import (
    FORECAST,
    PATHS,
    RULES,
    Said,
    deployment,
    forecaster,
    opening,
    overloaded,
    saying,
    streamed,
)
from tests.support.requests import words
from tests.support.upstream import Events, failure

OWN_KEY, CONFIGURED_KEY = "the-clients-own-key", "the-configured-key"


@pytest.fixture
def config(tmp_path, second_upstream, monkeypatch):
    """`auto` is served by `second_upstream`, while the clients point at `upstream`."""
    monkeypatch.setenv("CONFIGURED_KEY", CONFIGURED_KEY)
    (tmp_path / "rules.yaml").write_text(RULES)
    local = deployment(second_upstream, "chat", 1000, api_key_env="CONFIGURED_KEY")
    return {
        "ledger": f"sqlite:///{tmp_path}/cabida.db",
        "deployments": {"local": local},
        "routes": {"auto": {"deployments": ["local"]}},
        "contracts": {"short": str(tmp_path / "rules.yaml")},
    }


@pytest.fixture
def attached(config, upstream):
    upstream.default = saying("Hello.")
    with ExitStack() as stack:
        yield lambda api, url=upstream.url, **options: stack.enter_context(
            sdk_client(api, url, OWN_KEY, http_client=cabida.http_client(config), **options)
        )


@pytest.fixture
def attached_async(config, upstream):
    upstream.default = saying("Hello.")
    return lambda api: sdk_client(
        api, upstream.url, OWN_KEY, asynchronous=True, http_client=cabida.async_http_client(config)
    )


def records(config):
    ledger = open_ledger(parse_config(config, None))
    try:
        return ledger.newest(limit=100)[::-1]
    finally:
        ledger.database.close()


def test_a_configured_name_never_gets_the_clients_key(
    attached, api, stream, config, upstream, second_upstream
):
    second_upstream.default = forecaster
    sdk = attached(api, default_headers={"x-proxy-token": OWN_KEY}, default_query={"k": OWN_KEY})
    client = CALLERS[api](sdk, stream=stream, tools=True)

    answered = client.run_tools(client.say("Weather?"))

    assert answered.text == FORECAST
    assert upstream.calls == upstream.other_calls == []
    assert second_upstream.calls[0].headers["authorization"] == f"Bearer {CONFIGURED_KEY}"
    assert OWN_KEY not in repr([*second_upstream.calls, *second_upstream.other_calls])
    assert [(each.route, each.status) for each in records(config)] == [("auto", "answered")] * 2


def test_any_other_model_goes_where_the_client_would_have_sent_it(attached, api, upstream):
    options = {"default_headers": {"x-team": "a"}, "default_query": {"api-version": "1"}}
    with sdk_client(api, upstream.url, OWN_KEY, **options) as plain:
        clients = [plain, attached(api, **options)]
        for extra in ({"x-once": "first"}, {}):
            for client in clients:
                create = resource(api, client).with_raw_response.create
                reply = create(**question(api, model="unheard-of"), extra_headers=extra)

    for direct, through in (upstream.calls[:2], upstream.calls[2:]):
        for seen in (direct, through):
            for name in ("connection", "accept-encoding", "content-length"):
                seen.headers.pop(name, None)
        assert through == direct
    assert reply.headers["x-cabida-deployment"] == "unheard-of"
    assert int(reply.headers["x-cabida-input-tokens"]) > 0
    assert "No window is known" in reply.headers["x-cabida-warning"]


def test_an_unknown_server_gets_the_cap_in_the_field_that_the_client_chose(attached, upstream):
    client, said = attached("chat"), question("chat")["messages"]

    for cap in ({"max_completion_tokens": 7}, {"max_tokens": 8}):
        client.chat.completions.create(model="m", messages=said, **cap)

        assert upstream.calls[-1].body == {"model": "m", "messages": said, **cap}


def test_a_base_url_without_v1_is_kept(attached, upstream):
    client = attached("chat", upstream.url.removesuffix("/v1"))

    client.chat.completions.create(**question("chat", model="unheard-of"))

    assert upstream.calls[0].path == "/chat/completions"


def test_clients_that_share_an_attachment_keep_their_own_keys_and_limits(attached, upstream):
    first = attached("chat", max_retries=0)
    upstream.will(failure(429, "Slow down.", headers={"retry-after": "600"}))

    with pytest.raises(openai.RateLimitError):
        first.chat.completions.create(**question("chat", model="m"))
    first.with_options(api_key="another").chat.completions.create(**question("chat", model="m"))

    sent = [each.headers["authorization"] for each in upstream.calls]
    assert sent == [f"Bearer {OWN_KEY}", "Bearer another"]


@pytest.mark.parametrize(
    ("url", "provider"),
    [
        ("https://api.openai.com/v1", "openai"),
        ("https://api.anthropic.com/v1?beta=true", "anthropic"),
        ("https://api.deepseek.com/", "deepseek"),
        ("https://mine.openai.azure.com/openai/deployments/x", "azure"),
        ("https://api.openai.com.example/v1", None),
        ("http://127.0.0.1:8080/v1", None),
    ],
)
def test_a_hosted_provider_is_known_by_its_address(url, provider):
    assert provider_at(url) is ENGINES.get(provider)


def test_a_catalogue_model_is_held_to_its_listed_window(attached, upstream, config):
    with pytest.raises(openai.BadRequestError, match="prompt is too long") as raised:
        attached("chat").chat.completions.create(**question("chat", words(9000), "gpt-4"))

    assert raised.value.body["cabida"]["input_limit"] == 8192 - 50 - 256
    assert upstream.calls == []


def test_a_rejection_is_a_400_that_is_not_retried(attached, api, stream, config, second_upstream):
    with pytest.raises(BAD_REQUEST, match="prompt is too long") as raised:
        CALLERS[api](attached(api), stream=stream).say(words(2000))

    (record,) = records(config)
    assert (record.status, record.cause) == ("rejected", "instruction")
    assert raised.value.response.headers["x-cabida-request-id"] == record.id
    assert second_upstream.calls == []


@pytest.mark.parametrize("status", [401, 403, 404])
def test_the_clients_own_upstream_keeps_its_status(attached, api, status, upstream):
    upstream.default = failure(status, f"Not for {OWN_KEY}.")

    with pytest.raises(API_ERRORS, match=r"Not for \[key\]") as raised:
        resource(api, attached(api)).create(**question(api, model="m"))

    assert (raised.value.status_code, len(upstream.calls)) == (status, 1)


def test_a_refused_configured_key_is_not_the_clients_401(attached, second_upstream):
    second_upstream.default = failure(401, "Wrong key.")

    with pytest.raises(openai.InternalServerError, match="authentication"):
        attached("chat").chat.completions.create(**question("chat"))


def test_other_endpoints_pass_through(attached, upstream, config):
    upstream.paths |= {
        "/v1/embeddings": {"data": [{"embedding": [0.5]}]},
        "/v1/models": {"data": [{"id": "theirs"}]},
        "/v1/responses/input_tokens": {"input_tokens": 77},
        "/v1/messages/count_tokens": {"input_tokens": 88},
    }
    gpt, claude = attached("chat"), attached("messages")
    said = question("messages")["messages"]

    assert gpt.embeddings.create(model="auto", input="x").data[0].embedding == [0.5]
    assert [each.id for each in gpt.models.list()] == ["theirs"]
    assert gpt.responses.input_tokens.count(model="theirs", input="x").input_tokens == 77
    assert claude.messages.count_tokens(model="theirs", messages=said).input_tokens == 88
    with pytest.raises(openai.NotFoundError):
        gpt.files.retrieve("file-1")
    assert [OWN_KEY in repr(each.headers) for each in upstream.other_calls] == [True] * 5
    assert records(config) == []


def test_a_redirect_does_not_take_the_key_elsewhere(attached, api, upstream, second_upstream):
    elsewhere = {"location": f"{second_upstream.url}/models"}
    upstream.default = upstream.paths["/v1/models"] = failure(307, headers=elsewhere)
    second_upstream.paths["/v1/models"] = {"data": []}
    client = attached(api, max_retries=0)

    assert client.models.list().data == []
    with pytest.raises(API_ERRORS, match="redirects elsewhere"):
        resource(api, client).create(**question(api, model="m"))

    (followed,) = second_upstream.other_calls
    assert OWN_KEY not in repr(followed)


def test_a_configured_name_is_counted_here(attached, upstream):
    said = question("messages", words(2000))["messages"]

    by_messages = attached("messages").messages.count_tokens(model="auto", messages=said)
    by_responses = attached("responses").responses.input_tokens.count(model="auto", input=said)

    assert by_messages.input_tokens == by_responses.input_tokens > 1500
    assert upstream.other_calls == []


def test_a_contract_and_a_conversation_are_named_by_header(attached, api, stream, upstream, config):
    upstream.will(saying('{"title": "Far too long a title"}'), saying('{"title": "Bees"}'))
    named = {"x-cabida-contract": "short", "x-cabida-conversation": "hive"}

    client = CALLERS[api](attached(api, default_headers=named), stream=stream, model="m")

    assert json.loads(client.say("A title?").text) == {"title": "Bees"}
    assert "x-cabida" not in repr(upstream.calls)
    assert [(each.contract, each.conversation) for each in records(config)] == [("rules", "hive")]


def test_a_stream_arrives_as_it_comes_and_closing_it_cancels_the_call(
    attached, api, upstream, config
):
    upstream.will(Events([*opening(api, "First"), 600]))

    with resource(api, attached(api)).create(**question(api, model="m"), stream=True) as events:
        assert any("First" in each.to_json() for each in events)

    assert upstream.abandoned.wait(30)
    assert eventually(lambda: records(config))[0].status == "cancelled"


def test_a_fault_in_mid_stream_is_raised(attached, api, upstream):
    upstream.will(Events([*opening(api, "First"), 0.05, overloaded(api)]))

    with pytest.raises(API_ERRORS, match="Overloaded"):
        CALLERS[api](attached(api), stream=True, model="m").say("Hello")

    assert len(upstream.calls) == 1


@pytest.mark.slow
def test_the_clients_timeout_holds(attached, upstream):
    client = attached("chat", max_retries=0)
    client.chat.completions.create(**question("chat", model="m"))
    upstream.will(Events([600]))

    with pytest.raises(openai.APITimeoutError):
        client.chat.completions.create(**question("chat", model="m"), stream=True, timeout=1)

    assert client.timeout.read == 600
    assert upstream.abandoned.wait(30)


def test_closing_the_client_ends_its_streams_and_its_thread(attached, upstream, config):
    before, client = set(threading.enumerate()), attached("chat")
    upstream.will(Events([*opening("chat", "First"), 600]))
    events = client.chat.completions.create(**question("chat", model="m"), stream=True)
    (thread,) = [each for each in set(threading.enumerate()) - before if each.name == "cabida"]

    client.close()

    assert upstream.abandoned.wait(30) and not thread.is_alive()
    assert records(config)[0].id == events.response.headers["x-cabida-request-id"]


async def test_the_async_clients(attached_async, api, upstream, second_upstream, config):
    upstream.will(Events(streamed(api, Said("Whole"))), Events([*opening(api, "First"), 600]))
    async with attached_async(api) as client:
        create, own = resource(api, client).create, question(api, model="m") | {"stream": True}

        replies = await asyncio.gather(*(create(**question(api)) for _ in range(5)))
        heard = [each.to_json() async for each in await create(**own)]
        async with await create(**own) as events:
            await anext(events)
        with pytest.raises(BAD_REQUEST, match="prompt is too long"):
            await create(**question(api, words(2000)))
        with pytest.raises((openai.NotFoundError, anthropic.NotFoundError)):
            await client.models.retrieve("m")

        assert await asyncio.to_thread(upstream.abandoned.wait, 30)
    assert all("Hello." in each.to_json() for each in replies) and "Whole" in "".join(heard)
    assert [each.status for each in records(config)] == ["answered"] * 6 + ["cancelled", "rejected"]


async def test_cancelling_a_task_cancels_its_call(attached_async, upstream):
    upstream.will(lambda seen: asyncio.sleep(600))
    async with attached_async("chat") as client:
        asking = asyncio.create_task(client.chat.completions.create(**question("chat", model="m")))
        await asyncio.to_thread(eventually, lambda: upstream.calls)

        asking.cancel()

        assert await asyncio.to_thread(upstream.abandoned.wait, 30)


@pytest.mark.slow
def test_a_script_that_never_closes_its_clients_ends_cleanly(config, tmp_path):
    write_config(tmp_path, **config)
    script = f"""
import asyncio, sys, cabida
assert cabida.http_client and "httpx2" not in sys.modules
import openai
options = dict(base_url="http://127.0.0.1:1/v1", api_key="unused")
asked = {question("chat")}
next(openai.OpenAI(http_client=cabida.http_client(), **options).chat.completions.create(**asked, stream=True))
client = openai.AsyncOpenAI(http_client=cabida.async_http_client(), **options)
for _ in range(2):
    print(asyncio.run(client.chat.completions.create(**asked)).choices[0].message.content)
"""  # noqa: E501

    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)

    assert (done.stdout.split(), done.stderr) == ([b"Hello."] * 2, b"")
    assert len(records(config)) == 3


def test_collecting_a_client_does_not_hold_up_the_thread_that_happens_to_do_it():
    """That may be the ledger's own thread, which the closing waits for."""
    collected, closed = threading.Event(), threading.Event()

    async def closing():
        if await asyncio.to_thread(collected.wait, 5):
            closed.set()

    LoopThread(closing).wait(asyncio.sleep(0))
    collected.set()

    assert closed.wait(10)


def test_a_body_that_names_no_model_is_left_to_the_upstream(config, upstream):
    upstream.will({"theirs": True})

    with cabida.http_client(config) as client:
        reply = client.post(httpx2.URL(upstream.url).join(PATHS["responses"]), json={"input": "x"})

    assert reply.json() == {"theirs": True}


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "httpx2", None)

    with pytest.raises(cabida.ConfigError, match=r"cabida\[sdk\]"):
        cabida.http_client()
