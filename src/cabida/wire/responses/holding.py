"""Finds the calls in a Responses stream, and ends one with other calls in their place."""

from collections.abc import Iterator, Sequence

from cabida.core.conversation import Json, ToolCall
from cabida.wire.jsonio import dumps
from cabida.wire.responses.request import CALLS
from cabida.wire.responses.tools import read_call
from cabida.wire.sse import encode_frame

CALL_MARKS = tuple(f'"{kind}"'.encode() for kind in CALLS)
_ARGUMENTS = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}


def _items(events: Sequence[Json], stage: str) -> list[Json]:
    kind = f"response.output_item.{stage}"
    return [each["item"] for each in events if each.get("type") == kind and each.get("item")]


def _listed(event: Json) -> list[Json]:
    match event:
        case {"response": {"output": list(items)}}:
            return [item for item in items if isinstance(item, dict)]
    return []


def begins_call(event: Json) -> bool:
    items = (*_items([event], "added"), *_items([event], "done"), *_listed(event))
    return any(item.get("type") in CALLS for item in items)


def calls_in(held: Sequence[Json], announced: Sequence[ToolCall]) -> list[ToolCall]:
    """Clients run a finished item, or those of the last event, and not the sum of the deltas."""
    items = (*_items(held, "done"), *(item for event in held for item in _listed(event)))
    calls = dict.fromkeys(read_call(item, "item") for item in items if item.get("type") in CALLS)
    return list(calls) or list(announced)


def ending(sent: Sequence[Json], held: Sequence[Json], reply: Json, request: Json) -> bytes:
    begun = _items(sent, "added")
    ids = [item.get("id") for item in begun]
    events = [e for e in held if (e.get("item_id") or (e.get("item") or {}).get("id") or 0) in ids]
    finished, output = _items([*sent, *events], "done"), reply["output"]
    if opening := next((each["response"] for each in sent if "response" in each), None):
        # The official SDK refuses a stream whose id changes.
        reply = opening | {key: reply.get(key) for key in ("status", "incomplete_details", "usage")}
    else:
        opening = reply | {"status": "in_progress", "output": [], "usage": None}
        events += [
            {"type": f"response.{kind}", "response": opening} for kind in ("created", "in_progress")
        ]
    if any(item.get("type") == "message" for item in begun) and any(
        item["type"] in CALLS for item in output
    ):
        output = [item for item in output if item["type"] != "message"]
    # Some upstreams repeat their ids, and ours are numbered from nought in each reply.
    output = [
        item | {"id": f"{item['id']}r"} if item.get("id", 0) in ids else item for item in output
    ]
    for index, item in enumerate(output, len(begun)):
        events += [event | {"output_index": index} for event in _events(item)]
    status = "completed" if reply.get("status") == "completed" else "incomplete"
    events.append(
        {"type": f"response.{status}", "response": reply | {"output": [*finished, *output]}}
    )
    last = sent[-1].get("sequence_number") if sent else None
    numbered = enumerate(events, last + 1 if isinstance(last, int) else len(sent))
    return b"".join(encode_frame(dumps(e | {"sequence_number": n}), e["type"]) for n, e in numbered)


def _events(item: Json) -> Iterator[Json]:
    def event(kind: str, **fields: object) -> Json:
        return {"type": f"response.{kind}", "item_id": item.get("id"), **fields}

    empty: Json = {}
    inside: list[Json] = []
    if item["type"] in _ARGUMENTS:
        key, kind = _ARGUMENTS[item["type"]]
        empty, whole = {key: "", "status": "in_progress"}, item.get(key) or ""
        inside = [
            event(f"{kind}.delta", delta=whole),
            event(f"{kind}.done", name=item["name"], **{key: whole}),
        ]
    elif item["type"] == "message" and isinstance(item.get("content"), list):
        empty = {"content": [], "status": "in_progress"}
        for at, part in enumerate(item["content"]):
            text, place = part.get("text"), {"content_index": at}
            inside.append(
                event("content_part.added", part=part | {"text": ""} if text else part, **place)
            )
            if text:
                inside.append(event("output_text.delta", delta=text, logprobs=[], **place))
                inside.append(event("output_text.done", text=text, logprobs=[], **place))
            inside.append(event("content_part.done", part=part, **place))
    yield {"type": "response.output_item.added", "item": item | empty}
    yield from inside
    yield {"type": "response.output_item.done", "item": item}
