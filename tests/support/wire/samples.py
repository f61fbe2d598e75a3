"""One conversation and one answer, as each protocol spells them."""

import json

from msgspec.structs import replace

from cabida.core.conversation import Reasoning, Text, ToolCall
from cabida.core.events import CallPending, PartEnded, PartStarted
from cabida.core.reply import Reply, Usage
from cabida.wire.codecs import CODECS
from cabida.wire.sse import FrameSplitter

APIS = list(CODECS)
PNG = "data:image/png;base64,AAAA"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "Look it up.", "parameters": SCHEMA}
HI = [{"role": "user", "content": "hi"}]
CITIES = {"a": "León", "b": "東京"}
ARGUMENTS = {key: f'{{"city":"{city}"}}' for key, city in CITIES.items()}
IMAGE_BLOCK = {
    "type": "image",
    "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
}

REQUESTS = {
    "chat": {
        "model": "m",
        "max_tokens": 50,
        "messages": [
            {"role": "system", "content": "Be brief."},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Where?"},
                    {"type": "image_url", "image_url": {"url": PNG, "detail": "auto"}},
                ],
            },
            {
                "role": "assistant",
                "content": "Checking.",
                "tool_calls": [
                    {
                        "id": key,
                        "type": "function",
                        "function": {"name": "weather", "arguments": text},
                    }
                    for key, text in ARGUMENTS.items()
                ],
            },
            {"role": "tool", "tool_call_id": "a", "content": "sun"},
            {"role": "tool", "tool_call_id": "b", "content": "rain"},
            {"role": "user", "content": "So?"},
        ],
        "tools": [{"type": "function", "function": {**FUNCTION, "strict": True}}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "parallel_tool_calls": False,
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "output", "schema": SCHEMA},
        },
        "reasoning_effort": "low",
    },
    "messages": {
        "model": "m",
        "max_tokens": 50,
        "system": "Be brief.",
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Where?"}, IMAGE_BLOCK]},
            {
                "role": "assistant",
                "content": [
                    {"type": "text", "text": "Checking."},
                    *(
                        {"type": "tool_use", "id": key, "name": "weather", "input": {"city": city}}
                        for key, city in CITIES.items()
                    ),
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "a", "content": "sun"},
                    {"type": "tool_result", "tool_use_id": "b", "content": "rain"},
                    {"type": "text", "text": "So?"},
                ],
            },
        ],
        "tools": [
            {
                "name": "weather",
                "description": "Look it up.",
                "input_schema": SCHEMA,
                "strict": True,
            }
        ],
        "tool_choice": {"type": "tool", "name": "weather", "disable_parallel_tool_use": True},
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}, "effort": "low"},
    },
    "responses": {
        "model": "m",
        "max_output_tokens": 50,
        "instructions": "Be brief.",
        "input": [
            {
                "role": "user",
                "content": [
                    {"type": "input_text", "text": "Where?"},
                    {"type": "input_image", "image_url": PNG, "detail": "auto"},
                ],
            },
            {"role": "assistant", "content": "Checking."},
            *(
                {"type": "function_call", "call_id": key, "name": "weather", "arguments": text}
                for key, text in ARGUMENTS.items()
            ),
            {"type": "function_call_output", "call_id": "a", "output": "sun"},
            {"type": "function_call_output", "call_id": "b", "output": "rain"},
            {"role": "user", "content": "So?"},
        ],
        "tools": [{"type": "function", **FUNCTION, "strict": True}],
        "tool_choice": {"type": "function", "name": "weather"},
        "parallel_tool_calls": False,
        "text": {"format": {"type": "json_schema", "name": "output", "schema": SCHEMA}},
        "reasoning": {"effort": "low"},
    },
}

REPLY = Reply(
    id="r1",
    model="m",
    parts=(
        Reasoning("Hmm."),
        Text("Sí, 🌦."),
        *(ToolCall(key, "weather", text) for key, text in ARGUMENTS.items()),
    ),
    stop_reason="tool_calls",
    usage=Usage(900, 20, cached_tokens=800, cache_write_tokens=30, reasoning_tokens=5),
)
WITH_USAGE = {"stream_options": {"include_usage": True}}


def written(api, events, body=WITH_USAGE):
    writer = CODECS[api].writer(body, 1)
    return CODECS[api].keep_alive + b"".join(writer.write(event) for event in events)


def frames(*chunks):
    splitter = FrameSplitter(1 << 22)
    return [frame for chunk in chunks for frame in splitter.feed(chunk)] + splitter.close()


def read(api, *chunks):
    reader = CODECS[api].reader(False, None)
    return [event for frame in frames(*chunks) for event in reader.read(frame)]


def neutral(value):
    """A reply, part or event without what only its own protocol understands."""
    fields = {"native": None} if hasattr(value, "native") else {}
    fields |= {"part": neutral(value.part)} if hasattr(value, "part") else {}
    fields |= {"parts": tuple(map(neutral, value.parts))} if hasattr(value, "parts") else {}
    return replace(value, **fields)


def meaning(events):
    """What a stream says as it goes: where each call starts, and each piece of content."""
    shown = []
    for event in map(neutral, events):
        if isinstance(event, PartStarted) and isinstance(event.part, ToolCall):
            shown.append(PartStarted(event.index, replace(event.part, arguments="")))
        elif not isinstance(event, PartStarted | PartEnded | CallPending):
            shown += [event] if getattr(event, "text", True) else []
    return shown


def payloads(stream):
    return [json.loads(f.data) for f in frames(stream) if f.data not in (None, b"[DONE]")]


def sse(*events):
    return b"".join(b"data: " + json.dumps(event).encode() + b"\n\n" for event in events)
