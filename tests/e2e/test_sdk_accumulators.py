"""The official SDKs' own accumulators judge what the writers send."""

import json

import anthropic
import httpx2
import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from cabida.core.conversation import Reasoning, Text, ToolCall
from cabida.core.errors import RequestRejected
from cabida.core.events import (
    Ended,
    Finished,
    PartDelta,
    PartStarted,
    Started,
    UsageReported,
    reply_events,
)
from cabida.wire.codecs import CODECS
from tests.support.wire.samples import APIS, ARGUMENTS, CITIES, HI, REPLY, payloads, written

INTERLEAVED = [
    Started("r1", "m"),
    PartStarted(0, Reasoning("")),
    PartDelta(0, "Hmm."),
    PartStarted(1, Text("")),
    PartDelta(1, "Sí, "),
    PartStarted(2, ToolCall("a", "weather", "")),
    PartStarted(3, ToolCall("b", "weather", "")),
    PartDelta(3, ARGUMENTS["b"][:4]),
    PartDelta(2, ARGUMENTS["a"][:9]),
    PartDelta(1, "🌦."),
    PartDelta(3, ARGUMENTS["b"][4:]),
    PartDelta(2, ARGUMENTS["a"][9:]),
    Finished("tool_calls"),
    UsageReported(REPLY.usage),
    Ended(),
]


def accumulated(api, stream):
    """The text, calls and prompt size that the SDK makes of a stream."""
    headers = {"content-type": "text/event-stream"}
    transport = httpx2.MockTransport(
        lambda _: httpx2.Response(200, headers=headers, content=stream)
    )
    sdk = anthropic.Anthropic if api == "messages" else openai.OpenAI
    client = sdk(
        api_key="none", base_url="http://127.0.0.1", http_client=httpx2.Client(transport=transport)
    )
    if api == "chat":
        with client.chat.completions.stream(model="m", messages=HI) as events:
            final = events.get_final_completion()
        message = final.choices[0].message
        calls = {call.id: json.loads(call.function.arguments) for call in message.tool_calls}
        return message.content, calls, final.usage.prompt_tokens
    if api == "messages":
        with client.messages.stream(model="m", messages=HI, max_tokens=9) as events:
            final, text = events.get_final_message(), events.get_final_text()
        usage = final.usage
        size = (
            usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
        )
        return text, {b.id: b.input for b in final.content if b.type == "tool_use"}, size
    with client.responses.stream(model="m", input="hi") as events:
        list(events)
        final = events.get_final_response()
    calls = {i.call_id: json.loads(i.arguments) for i in final.output if i.type == "function_call"}
    return final.output_text, calls, final.usage.input_tokens


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "events", [reply_events(REPLY), INTERLEAVED], ids=["in order", "interleaved"]
)
def test_the_sdk_rebuilds_the_answer(api, events):
    calls = {key: {"city": city} for key, city in CITIES.items()}
    assert accumulated(api, written(api, events)) == ("Sí, 🌦.", calls, 900)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("before", ["nothing", "its own events", "another's events"])
def test_the_sdk_raises_our_error(api, before):
    writer = CODECS[api].writer({}, 1)
    if before == "its own events":
        sent = b"".join(map(writer.write, INTERLEAVED[:5]))
    else:
        sent = CODECS[api].keep_alive if before == "nothing" else written(api, INTERLEAVED[:5])
    with pytest.raises((openai.APIError, anthropic.APIError), match="no room"):
        accumulated(api, sent + writer.fail(RequestRejected("no room")))


def test_blocks_never_overlap_and_a_finished_call_holds_nothing_back():
    events = payloads(written("messages", INTERLEAVED[:-3]))
    indices = [event["index"] for event in events if "index" in event]
    assert indices == sorted(indices)
    assert events[-1]["delta"]["text"] == "🌦."


def test_what_we_write_passes_the_sdks_strict_models():
    openai.types.chat.ChatCompletion.model_validate(CODECS["chat"].encode_reply(REPLY, 1))
    anthropic.types.Message.model_validate(CODECS["messages"].encode_reply(REPLY, 1))
    Response.model_validate(CODECS["responses"].encode_reply(REPLY, 1))
    events = TypeAdapter(list[ResponseStreamEvent]).validate_python(
        payloads(written("responses", INTERLEAVED))
    )
    assert [event.sequence_number for event in events] == list(range(len(events)))
