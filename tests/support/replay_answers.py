"""Read a reply in any of the three protocols, with none of cabida's code.

The same readers say what a recording holds and what a caller received.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, replace

CHAT_STOPS = {
    "stop": "finished",
    "tool_calls": "tool call",
    "length": "out of room",
    "content_filter": "refused",
}
MESSAGES_STOPS = {
    "end_turn": "finished",
    "stop_sequence": "finished",
    "tool_use": "tool call",
    "max_tokens": "out of room",
    "refusal": "refused",
}
INCOMPLETE_STOPS = {"max_output_tokens": "out of room", "content_filter": "refused"}


@dataclass(frozen=True, kw_only=True)
class Call:
    id: str
    name: str
    arguments: object


@dataclass(frozen=True, kw_only=True)
class Answer:
    text: str
    reasoning: str
    calls: tuple[Call, ...]
    stop: str | None
    input_tokens: int
    """With those that were read from a cache or written to one."""
    output_tokens: int
    cached_tokens: int


def frames(stream):
    return [frame for frame in stream.split("\n\n") if frame]


def event_in(frame):
    """The frame's JSON, or None for a comment and for `[DONE]`."""
    lines = [line[5:].strip() for line in frame.split("\n") if line.startswith("data:")]
    return json.loads("\n".join(lines)) if lines and lines != ["[DONE]"] else None


def events_in(stream):
    return [event for event in map(event_in, frames(stream)) if event]


def read_reply(api, reply):
    readers = {"chat": _read_chat, "messages": _read_messages, "responses": _read_responses}
    return readers[api](reply)


def assemble(api, stream):
    """The whole reply that a stream stands for."""
    events = events_in(stream)
    if api == "responses":
        return events[-1]["response"]
    return _assemble_chat(events) if api == "chat" else _assemble_messages(events)


def read_stream(api, stream):
    """What a caller has who reads a stream as it comes."""
    answer = read_reply(api, assemble(api, stream))
    if api != "responses":
        return answer
    # Its last event repeats everything, and would hide a delta that was lost.
    deltas = defaultdict(str)
    arguments = defaultdict(str)
    started = {}
    for event in events_in(stream):
        kind = event["type"].removeprefix("response.")
        if kind == "output_item.added" and event["item"]["type"] == "function_call":
            started[event["output_index"]] = event["item"]
        elif kind == "function_call_arguments.delta":
            arguments[event["output_index"]] += event["delta"]
        elif kind == "reasoning_summary_part.added" and event["summary_index"]:
            deltas["reasoning"] += "\n\n"
        elif kind.endswith("text.delta"):
            deltas["reasoning" if kind.startswith("reasoning") else "text"] += event["delta"]
    calls = tuple(
        _call(item["call_id"], item["name"], arguments[index]) for index, item in started.items()
    )
    return replace(answer, text=deltas["text"], reasoning=deltas["reasoning"], calls=calls)


def _call(call_id, name, arguments):
    return Call(id=call_id, name=name, arguments=json.loads(arguments or "{}"))


def _texts(parts, kind, field="text"):
    return "".join(part.get(field) or "" for part in parts or () if part["type"] == kind)


def _chat_words(message):
    """The text and the reasoning of a message or a delta."""
    content = message.get("content") or ""
    if isinstance(content, list):  # Mistral's form
        thoughts = [part["thinking"] for part in content if part["type"] == "thinking"]
        return _texts(content, "text"), "".join(_texts(parts, "text") for parts in thoughts)
    details = _texts(message.get("reasoning_details"), "reasoning.text")
    return content, message.get("reasoning_content") or message.get("reasoning") or details


def _read_chat(reply):
    (choice,) = reply["choices"]
    usage = reply.get("usage") or {}
    text, reasoning = _chat_words(choice["message"])
    calls = tuple(
        _call(call["id"], call["function"]["name"], call["function"].get("arguments"))
        for call in choice["message"].get("tool_calls") or ()
    )
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    return Answer(
        text=text,
        reasoning=reasoning,
        calls=calls,
        stop=CHAT_STOPS.get(choice.get("finish_reason")),
        input_tokens=usage.get("prompt_tokens", 0),
        output_tokens=usage.get("completion_tokens", 0),
        cached_tokens=cached or usage.get("num_cached_tokens") or usage.get("cached_tokens") or 0,
    )


def _read_messages(reply):
    blocks = reply["content"]
    usage = reply["usage"]
    cached = usage.get("cache_read_input_tokens") or 0
    written = usage.get("cache_creation_input_tokens") or 0
    return Answer(
        text=_texts(blocks, "text"),
        reasoning=_texts(blocks, "thinking", "thinking"),
        calls=tuple(
            Call(id=block["id"], name=block["name"], arguments=block["input"])
            for block in blocks
            if block["type"] == "tool_use"
        ),
        stop=MESSAGES_STOPS.get(reply["stop_reason"]),
        input_tokens=usage["input_tokens"] + cached + written,
        output_tokens=usage["output_tokens"],
        cached_tokens=cached,
    )


def _read_responses(reply):
    items = reply["output"]
    usage = reply.get("usage") or {}
    calls = tuple(
        _call(item["call_id"], item["name"], item["arguments"])
        for item in items
        if item["type"] == "function_call"
    )
    if reply["status"] == "completed":
        stop = "tool call" if calls else "finished"
    else:
        stop = INCOMPLETE_STOPS.get((reply.get("incomplete_details") or {}).get("reason"))
    return Answer(
        text="".join(
            _texts(item["content"], "output_text") for item in items if item["type"] == "message"
        ),
        reasoning="".join(
            # Each part of a summary is a paragraph.
            "\n\n".join(part["text"] for part in item.get("summary") or ())
            + _texts(item.get("content"), "reasoning_text")
            for item in items
            if item["type"] == "reasoning"
        ),
        calls=calls,
        stop=stop,
        input_tokens=usage.get("input_tokens", 0),
        output_tokens=usage.get("output_tokens", 0),
        cached_tokens=(usage.get("input_tokens_details") or {}).get("cached_tokens") or 0,
    )


def _assemble_chat(chunks):
    message = {"content": "", "reasoning_content": ""}
    calls = defaultdict(lambda: {"id": "", "function": {"name": "", "arguments": ""}})
    finish_reason = None
    usage = None
    for chunk in chunks:
        usage = chunk.get("usage") or usage
        for choice in chunk.get("choices") or ():
            finish_reason = choice.get("finish_reason") or finish_reason
            text, reasoning = _chat_words(choice["delta"])
            message["content"] += text
            message["reasoning_content"] += reasoning
            for piece in choice["delta"].get("tool_calls") or ():
                call = calls[piece["index"]]
                function = call["function"]
                call["id"] = call["id"] or piece.get("id")
                function["name"] = function["name"] or piece["function"].get("name")
                function["arguments"] += piece["function"].get("arguments") or ""
    message["tool_calls"] = list(calls.values())
    return {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}


def _assemble_messages(events):
    message = {}
    inputs = defaultdict(str)
    for event in events:
        delta = event.get("delta")
        if event["type"] == "message_start":
            message = event["message"]
        elif event["type"] == "content_block_start":
            message["content"].append(event["content_block"])
        elif event["type"] == "message_delta":
            message |= delta
            usage = event["usage"]
            message["usage"] |= {name: usage[name] for name in usage if usage[name] is not None}
        elif event["type"] == "content_block_delta":
            block = message["content"][event["index"]]
            field = delta["type"].removesuffix("_delta")
            if field == "input_json":
                inputs[event["index"]] += delta["partial_json"]
            elif field == "citations":
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            else:
                block[field] = block.get(field, "") + delta[field]
    for index, text in inputs.items():
        message["content"][index]["input"] = json.loads(text or "{}")
    return message
