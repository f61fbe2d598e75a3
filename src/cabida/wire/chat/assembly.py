"""Join a stream's chunks into the reply that would have come whole."""

from collections.abc import Iterable

from cabida.core.conversation import Json
from cabida.jsonio import loads
from cabida.wire.body_edits import without
from cabida.wire.sse import Frame

_REPEATED = ("role", "id", "type", "finish_reason")


def assemble(frames: Iterable[Frame]) -> Json:
    """The frames have been through a reader, so they are well formed."""
    body: Json = {}
    choices: dict[int, Json] = {}
    for frame in frames:
        if frame.data and frame.data.startswith(b"{"):
            chunk = loads(frame.data)
            body |= {name: value for name, value in chunk.items() if value is not None}
            for choice in chunk.get("choices") or ():
                _merge(choices.setdefault(choice.get("index") or 0, {}), choice)
    body = without(body, ["prompt_progress"]) | {"object": "chat.completion"}
    return body | {"choices": [_finish(choice) for _, choice in sorted(choices.items())]}


def _merge(whole: Json, piece: Json) -> None:
    for name, value in piece.items():
        known = whole.get(name)
        if isinstance(value, dict) and isinstance(known, dict):
            _merge(known, value)
        elif isinstance(value, list) and isinstance(known, list):
            known += value
        elif isinstance(value, str) and isinstance(known, str) and name not in _REPEATED:
            whole[name] = known if name == "name" and value == known else known + value
        elif value or known is None:
            whole[name] = value


def _finish(choice: Json) -> Json:
    message: Json = {"role": "assistant", "content": None} | (choice.get("delta") or {})
    calls: list[Json] = []
    slots: dict[object, Json] = {}
    for piece in message.pop("tool_calls", None) or ():
        call = slots.get(piece.get("index"))
        if call is None or (piece.get("id") and call.get("id") not in (None, "", piece["id"])):
            call = slots[piece.get("index")] = {"type": "function"}
            calls.append(call)
        _merge(call, without(piece, ["index"]))
    message |= {"tool_calls": calls} if calls else {"content": message["content"] or ""}
    return without(choice, ["delta"]) | {"message": message}
