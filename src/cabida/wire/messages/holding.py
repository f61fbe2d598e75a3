"""Finds the calls in a Messages stream, and ends one with other calls in their place."""

from collections.abc import Iterator, Sequence

from cabida.core.conversation import Json, ToolCall
from cabida.wire.body_edits import THINKING
from cabida.wire.jsonio import dumps
from cabida.wire.sse import encode_frame

CALL_MARKS = (b'"tool_use"',)


def _opened(events: Sequence[Json]) -> list[Json]:
    return [each for each in events if each.get("type") == "content_block_start"]


def _in_opening(event: Json) -> list[Json]:
    """A call made by code that the provider runs comes whole, in the stream's first event."""
    match event:
        case {"type": "message_start", "message": {"content": list(blocks)}}:
            return [b for b in blocks if isinstance(b, dict) and b.get("type") == "tool_use"]
    return []


def begins_call(event: Json) -> bool:
    opens = any(each["content_block"].get("type") == "tool_use" for each in _opened([event]))
    return opens or bool(_in_opening(event))


def calls_in(held: Sequence[Json], announced: Sequence[ToolCall]) -> list[ToolCall]:
    whole = [
        ToolCall(str(block.get("id")), str(block.get("name")), dumps(block.get("input")).decode())
        for event in held
        for block in _in_opening(event)
    ]
    return [*whole, *announced]


def ending(sent: Sequence[Json], held: Sequence[Json], reply: Json, request: Json) -> bytes:
    begun = {each.get("index"): each["content_block"].get("type") for each in _opened(sent)}
    events = [each for each in held if "index" in each and each["index"] in begun]
    blocks, stop = (
        reply["content"],
        {key: reply.get(key) for key in ("stop_reason", "stop_sequence")},
    )
    if sent:
        repeats = "text" in begun.values() and any(each["type"] == "tool_use" for each in blocks)
        # A turn has one model run's thoughts, and the caller has the first run's already.
        blocks = [b for b in blocks if b["type"] not in (*THINKING, *["text"] * repeats)]
    else:
        opening: Json = reply | dict.fromkeys(stop) | {"content": []}
        events.append({"type": "message_start", "message": opening})
    for index, block in enumerate(blocks, len(begun)):
        events += [event | {"index": index} for event in _events(block)]
    events.append({"type": "message_delta", "delta": stop, "usage": reply.get("usage") or {}})
    events.append({"type": "message_stop"})
    return b"".join(encode_frame(dumps(each), each["type"]) for each in events)


def _events(block: Json) -> Iterator[Json]:
    """Clients take a block's content from its deltas, whatever it opens with."""
    empty: Json = {}
    deltas: list[Json] = []
    for key in ("text", "thinking", "signature"):
        if key in block:
            empty[key] = ""
            deltas.append({"type": f"{key}_delta", key: block[key]})
    if "input" in block:
        empty["input"] = {}
        deltas.append({"type": "input_json_delta", "partial_json": dumps(block["input"]).decode()})
    yield {"type": "content_block_start", "content_block": block | empty}
    yield from ({"type": "content_block_delta", "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop"}
