"""Chunks that are passed on, in the form that OpenAI's SDK can put together."""

from collections import defaultdict

from cabida.core.conversation import Json
from cabida.wire.jsonio import dumps, loads
from cabida.wire.sse import Frame, encode_frame


class Tidier:
    """That SDK joins a repeated role into one long word, and fails on a call with no index.

    Gemini does both, and OpenRouter the first. Any other chunk goes on byte for byte.
    """

    def __init__(self) -> None:
        self._introduced: set[str] = set()
        self._call_ids: defaultdict[str, list[object]] = defaultdict(list)

    def tidied(self, frame: Frame) -> bytes:
        """The frame has been read already, so it is known to be JSON."""
        data = frame.data or b""
        if not data.startswith(b"{") or (b'"role"' not in data and b'"tool_calls"' not in data):
            return frame.raw
        chunk, changed = loads(data), False
        choices = chunk.get("choices")
        for choice in choices if isinstance(choices, list) else ():
            if isinstance(choice, dict) and isinstance(delta := choice.get("delta"), dict):
                changed |= self._tidy(str(choice.get("index") or 0), delta)
        return encode_frame(dumps(chunk), frame.event) if changed else frame.raw

    def _tidy(self, choice: str, delta: Json) -> bool:
        changed = bool(delta.get("role")) and choice in self._introduced
        if changed:
            del delta["role"]
        elif delta.get("role"):
            self._introduced.add(choice)
        ids, calls = self._call_ids[choice], delta.get("tool_calls")
        for call in calls if isinstance(calls, list) else ():
            if isinstance(call, dict) and call.get("index") is None:
                if (call_id := call.get("id")) and call_id not in ids:
                    ids.append(call_id)
                call["index"], changed = (
                    ids.index(call_id) if call_id else max(0, len(ids) - 1),
                    True,
                )
        return changed
