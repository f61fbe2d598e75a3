"""Scripted replies in each protocol, written from the providers' formats and not by our codecs."""

import json
from dataclasses import dataclass

from tests.support.upstream import Events, chunk, completion

RULES = 'verified_date: "2026-01-01"\ntitle:\n  max_chars: 10\n'
APIS = ("chat", "messages", "responses")
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
CITIES = ("Logroño", "東京 🗼")
FORECAST = "Sol en Logroño, 雨 in 東京 ☔."
INPUT_TOKENS, OUTPUT_TOKENS = 120, 9


@dataclass
class Said:
    text: str = ""
    cities: tuple = ()
    """One call of the weather tool for each."""
    id: str = "1"
    input_tokens: int = INPUT_TOKENS

    @property
    def calls(self):
        arguments = (json.dumps({"city": city}, ensure_ascii=False) for city in self.cities)
        return [(f"call_{n}", each) for n, each in enumerate(arguments)]


def api_of(seen):
    return next(
        api for api, path in PATHS.items() if seen.path.partition("?")[0].endswith(path[3:])
    )


def deployment(upstream, api, window=4000, **settings):
    defaults = {"served_context_window": window, "reserved_output": 100, "margin": 0}
    return {"base_url": upstream.url, "model": "scripted", "api": api, **defaults, **settings}


def saying(*arguments, **options):
    """Answer in the protocol that was asked, whole or streamed."""
    said = Said(*arguments, **options)

    def answer(seen):
        api = api_of(seen)
        return shredded(streamed(api, said)) if seen.body.get("stream") else whole(api, said)

    return answer


def forecaster(seen):
    """Calls the weather tool for two cities at once, and then gives its forecast."""
    return saying(FORECAST) if results_in(seen) else saying("Checking.", CITIES)


def results_in(seen):
    """The text of each tool result that follows its call, by the city that was asked for."""
    asked, results = {}, {}
    for item in seen.body.get("messages") or seen.body["input"]:
        if isinstance(item, str):
            break
        blocks = item["content"] if isinstance(item.get("content"), list) else []
        for node in (item, *blocks, *(item.get("tool_calls") or ())):
            match node:
                case {"type": "function", "id": id, "function": {"arguments": arguments}}:
                    asked[id] = json.loads(arguments)["city"]
                case {"type": "function_call", "call_id": id, "arguments": arguments}:
                    asked[id] = json.loads(arguments)["city"]
                case {"type": "tool_use", "id": id, "input": {"city": city}}:
                    asked[id] = city
                case (
                    {"tool_call_id": id, "content": result}
                    | {"tool_use_id": id, "content": result}
                    | {"call_id": id, "output": result}
                ):
                    results[asked[id]] = result if isinstance(result, str) else result[0]["text"]
    return results


def encoded(events):
    def frame(event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()

    return b"".join(each if isinstance(each, bytes) else frame(each) for each in events)


def shredded(events):
    """Cut every 61 bytes and inside each wide character, pausing so that the cuts arrive."""
    data = encoded(events)
    cuts = [n for n, byte in enumerate(data) if n % 61 == 0 or byte & 0xC0 == 0x80]
    pieces = (data[start:end] for start, end in zip(cuts, [*cuts[1:], None], strict=True))
    return Events([item for piece in pieces for item in (piece, 0.0002)])


def whole(api, said):
    return {"chat": _completion, "messages": _message, "responses": _response}[api](said)


def streamed(api, said):
    events = {"chat": _chunks, "messages": _message_events, "responses": _response_events}[api]
    return list(events(said))


def opening(api, text):
    """A stream as far as the end of its text, with nothing closed."""
    events = streamed(api, Said(text))
    last = max(n for n, each in enumerate(events) if _is_delta(each))
    return events[: last + 1]


def _is_delta(event):
    match event:
        case {"type": "content_block_delta" | "response.output_text.delta"}:
            return True
        case {"choices": [{"delta": {"content": _}}]}:
            return True
    return False


def overloaded(api):
    """An error inside a stream."""
    error = {"type": "overloaded_error", "code": "server_error", "message": "Overloaded"}
    failed = _response(Said()) | {"status": "failed", "error": error}
    return {
        "chat": {"error": error},
        "messages": {"type": "error", "error": error},
        "responses": {"type": "response.failed", "response": failed},
    }[api]


def _pieces(text):
    return [text[n : n + 5] for n in range(0, len(text), 5)]


def _completion(said):
    finish = "tool_calls" if said.calls else "stop"
    reply = completion(
        said.text, prompt_tokens=said.input_tokens, completion_tokens=OUTPUT_TOKENS, finish=finish
    )
    if said.calls:
        reply["choices"][0]["message"]["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": "weather", "arguments": arguments}}
            for id, arguments in said.calls
        ]
    return reply


def _chunks(said):
    def delta(**fields):
        return chunk(choices=[{"index": 0, "delta": fields, "finish_reason": None}])

    reply = _completion(said)
    yield delta(role="assistant")
    yield from map(chunk, _pieces(said.text))
    for n, (id, arguments) in enumerate(said.calls):
        function = {"name": "weather", "arguments": ""}
        yield delta(tool_calls=[{"index": n, "id": id, "type": "function", "function": function}])
        for piece in _pieces(arguments):
            yield delta(tool_calls=[{"index": n, "function": {"arguments": piece}}])
    yield chunk(finish=reply["choices"][0]["finish_reason"])
    yield chunk(choices=[], usage=reply["usage"])
    yield b"data: [DONE]\n\n"


def _message(said):
    uses = [
        {"type": "tool_use", "id": id, "name": "weather", "input": json.loads(arguments)}
        for id, arguments in said.calls
    ]
    return {
        "id": f"msg_{said.id}",
        "type": "message",
        "role": "assistant",
        "model": "scripted-model",
        "content": [{"type": "text", "text": said.text}, *uses],
        "stop_reason": "tool_use" if uses else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": said.input_tokens, "output_tokens": OUTPUT_TOKENS},
    }


def _message_events(said):
    reply = _message(said)
    usage = reply["usage"] | {"output_tokens": 1}
    empty = reply | {"content": [], "stop_reason": None, "usage": usage}
    yield {"type": "message_start", "message": empty}
    texts = [said.text, *(arguments for _, arguments in said.calls)]
    for index, (block, text) in enumerate(zip(reply["content"], texts, strict=True)):
        blank = {"input": {}} if index else {"text": ""}
        kind, key = ("input_json_delta", "partial_json") if index else ("text_delta", "text")
        yield {"type": "content_block_start", "index": index, "content_block": block | blank}
        for piece in _pieces(text):
            delta = {"type": kind, key: piece}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield {"type": "message_stop"}


def _response(said):
    text = {"type": "output_text", "text": said.text, "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}
    calls = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id}
        | {"name": "weather", "arguments": arguments}
        for id, arguments in said.calls
    ]
    return {
        "id": f"resp_{said.id}",
        "object": "response",
        "created_at": 1,
        "model": "scripted-model",
        "status": "completed",
        "output": [item | {"status": "completed"} for item in (message, *calls)],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": said.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": said.input_tokens + OUTPUT_TOKENS,
        },
    }


def _response_events(said):
    reply = _response(said)
    empty = reply | {"status": "in_progress", "output": [], "usage": None}
    events = [("created", {"response": empty})]
    for index, item in enumerate(reply["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        blank = {"arguments": ""} if index else {"content": []}
        events.append(("output_item.added", {"output_index": index, "item": item | blank}))
        if index:
            pieces = _pieces(item["arguments"])
            events += [("function_call_arguments.delta", at | {"delta": each}) for each in pieces]
        else:
            at["content_index"] = 0
            events.append(("content_part.added", at | {"part": item["content"][0] | {"text": ""}}))
            at["logprobs"] = []
            events += [("output_text.delta", at | {"delta": each}) for each in _pieces(said.text)]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": reply}))
    for number, (name, fields) in enumerate(events):
        yield {"type": f"response.{name}", "sequence_number": number, **fields}
