"""Finds the calls in a Chat stream, and ends one with other calls in their place."""

from collections.abc import Iterator, Sequence

from cabida.core.conversation import Json, ToolCall
from cabida.wire.jsonio import dumps, loads
from cabida.wire.sse import Frame, encode_frame

CALL_MARKS = (b'"tool_calls"', b'"function_call"')
_CALL_KEYS = ("tool_calls", "function_call")


def _deltas(chunks: Sequence[Json]) -> Iterator[Json]:
    for chunk in chunks:
        yield from (choice.get("delta") or {} for choice in chunk.get("choices") or ())


def begins_call(chunk: Json) -> bool:
    return any(delta.get(key) for delta in _deltas([chunk]) for key in _CALL_KEYS)


def parted(frame: Frame) -> tuple[Frame, Frame]:
    """A chunk with text and a call, as one chunk for each."""
    chunk = loads(frame.data or b"")
    choice = chunk["choices"][0]
    delta = choice.get("delta") or {}
    calls = {key: delta.pop(key) for key in _CALL_KEYS if key in delta}
    first = dumps(chunk | {"choices": [choice | {"finish_reason": None}], "usage": None})
    second = dumps(chunk | {"choices": [choice | {"delta": calls}]})
    return Frame(encode_frame(first), None, first), Frame(encode_frame(second), None, second)


def free_form_call(call: Json) -> ToolCall:
    given = call["custom"] if isinstance(call.get("custom"), dict) else {}
    arguments = dumps({"input": given.get("input") or ""}).decode()
    return ToolCall(str(call.get("id") or ""), str(given.get("name") or ""), arguments)


def calls_in(held: Sequence[Json], announced: Sequence[ToolCall]) -> list[ToolCall]:
    """A reader announces neither a free-form call nor one that never gets a name."""
    free: dict[str, Json] = {}
    named: dict[str, bool] = {}
    for delta in _deltas(held):
        for call in delta.get("tool_calls") or ():
            slot = str(call.get("index"))
            given = call.get("custom") or call.get("function") or {}
            if not isinstance(given, dict):
                given = {}
            named[slot] = named.get(slot) or bool(given.get("name"))
            if call.get("custom"):
                joined = free.setdefault(slot, {"name": "", "input": ""})
                joined |= {key: joined[key] + str(given.get(key) or "") for key in joined}
    nameless = [ToolCall("", "", "") for has_name in named.values() if not has_name]
    return [*announced, *(free_form_call({"custom": each}) for each in free.values()), *nameless]


def is_ambiguous(held: Sequence[Json], announced: Sequence[ToolCall]) -> bool:
    """Clients join whatever shares an index, where our reader tells calls apart by their ids."""
    joined: dict[str, tuple[str, str]] = {}
    for call in (each for delta in _deltas(held) for each in delta.get("tool_calls") or ()):
        if function := call.get("function"):
            name, arguments = joined.get(slot := str(call.get("index")), ("", ""))
            more = function.get("name") or "", function.get("arguments") or ""
            joined[slot] = f"{name}{more[0]}", f"{arguments}{more[1]}"
    ours = sorted((each.name, each.arguments) for each in announced)
    return bool(joined) and sorted(joined.values()) != ours


def ending(sent: Sequence[Json], held: Sequence[Json], reply: Json, request: Json) -> bytes:
    opening = next((chunk for chunk in sent if chunk.get("id")), reply)
    head = {key: opening.get(key) for key in ("id", "created", "model")}
    choice = reply["choices"][0]
    message = {key: value for key, value in choice["message"].items() if value}
    calls = {key: message.pop(key) for key in _CALL_KEYS if key in message}
    if "tool_calls" in calls:
        calls["tool_calls"] = [call | {"index": n} for n, call in enumerate(calls["tool_calls"])]
    deltas = [{"role": "assistant"} | message]
    if sent:
        deltas = [{"content": each["content"]} for each in _deltas(held) if each.get("content")]
        spoke = deltas or any(each.get("content") for each in _deltas(sent))
        text = message.get("content") or message.get("refusal")
        if text and not (spoke and calls):
            deltas.append({"content": f"\n\n{text}" if spoke and isinstance(text, str) else text})
    choices = [{"delta": delta, "finish_reason": None} for delta in (*deltas, calls) if delta]
    choices.append({"delta": {}, "finish_reason": choice.get("finish_reason")})
    chunks: list[Json] = [{"choices": [{"index": 0} | each]} for each in choices]
    options = request.get("stream_options")
    if isinstance(options, dict) and options.get("include_usage") and reply.get("usage"):
        chunks.append({"choices": [], "usage": reply["usage"]})
    head["object"] = "chat.completion.chunk"
    return b"".join(map(encode_frame, [*(dumps(head | each) for each in chunks), b"[DONE]"]))
