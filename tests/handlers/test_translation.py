"""What a request and a reply keep on their way through another protocol."""

import json

from tests.support.callers import CITY, caller, question, resource, sdk_client, weather
from tests.support.replies import CITIES, FORECAST, Said, results_in, streamed, whole
from tests.support.upstream import Events, chunk

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
URL = f"data:image/png;base64,{PIXEL}"
IMAGES = {
    "chat": {"type": "image_url", "image_url": {"url": URL, "detail": "auto"}},
    "messages": {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": PIXEL},
    },
    "responses": {"type": "input_image", "image_url": URL, "detail": "auto"},
}
NAMED_CHOICES = {
    "chat": {"type": "function", "function": {"name": "weather"}},
    "messages": {"type": "tool", "name": "weather"},
    "responses": {"type": "function", "name": "weather"},
}
SCHEMA = {"name": "place", "schema": CITY}
FORMATS = {
    "chat": {"response_format": {"type": "json_schema", "json_schema": SCHEMA}},
    "messages": {"output_config": {"format": {"type": "json_schema", "schema": CITY}}},
    "responses": {"text": {"format": {"type": "json_schema", **SCHEMA}}},
}


def test_an_image_and_a_named_tool_choice_are_carried(hub, api, spoken):
    client = caller(api, hub.gateway, model=spoken, stream=False, tools=True)

    client.say([IMAGES[api]], tool_choice=NAMED_CHOICES[api])

    sent = hub.upstream.calls[0].body
    (image,) = sent.get("messages", sent.get("input"))[-1]["content"]
    assert image["type"] == IMAGES[spoken]["type"] and PIXEL in json.dumps(image)
    assert sent["tool_choice"] == NAMED_CHOICES[spoken]
    assert hub.gateway.records(1)[0].components["images"] > 0


def test_structured_output_is_carried(hub, api, spoken):
    client = sdk_client(api, f"{hub.gateway.url}/v1")

    resource(api, client).create(**question(api, model=spoken), **FORMATS[api])

    (field,) = FORMATS[spoken]
    assert f'"schema": {json.dumps(CITY)}' in json.dumps(hub.upstream.calls[0].body[field])


def test_a_reply_cut_short_says_so_and_cached_tokens_are_counted_once(hub, api):
    cut = whole("messages", Said("Once upon")) | {"stop_reason": "max_tokens"}
    cut["usage"] |= {"input_tokens": 100, "cache_read_input_tokens": 20}
    hub.upstream.will(cut)

    heard = caller(api, hub.gateway, model="messages", stream=False).say("A story?")

    assert heard.stop == {"chat": "length", "messages": "max_tokens"}.get(api, "incomplete")
    assert heard.usage[0] == 120


def test_an_open_models_reasoning_comes_back_to_it_in_a_tool_loop(hub, api, stream):
    said, thought = Said("Checking.", CITIES), {"reasoning_content": "Two cities, two calls."}
    reply, (first, *rest) = whole("chat", said), streamed("chat", said)
    reply["choices"][0]["message"] |= thought
    thinking = chunk(choices=[{"index": 0, "delta": thought}])
    hub.upstream.will(Events([first, thinking, *rest]) if stream else reply)
    client = caller(api, hub.gateway, model="chat", stream=stream, tools=True)

    answered = client.run_tools(client.say("Weather?"))

    second = hub.upstream.calls[1]
    assert answered.text == FORECAST
    assert results_in(second) == {city: weather(city) for city in CITIES}
    assert second.body["messages"][2].items() >= thought.items()
