"""The messages of a Chat request: their roles, their order and their fields."""

from cabida.core.conversation import Json
from cabida.engines.quirks.transforms import Edited, Target, each_entry, without
from cabida.wire.chat.edits import system_first
from cabida.wire.translation import MOVED_SYSTEM


def no_developer(body: Json, target: Target) -> Edited:
    def message(entry: Json) -> Json:
        return entry | {"role": "system"} if entry["role"] == "developer" else entry

    return each_entry(body, message, "sent developer messages as system messages")


def no_echoed_fields(body: Json, target: Target) -> Edited:
    """An SDK sends back all that its reply had, and its stream helper adds more."""

    def message(entry: Json) -> Json:
        if entry["role"] != "assistant":
            return entry
        nulls = [key for key, value in entry.items() if value is None and key != "content"]
        return without(entry, (*nulls, "refusal", "annotations", "audio", "parsed", "channel"))

    return each_entry(body, message, "left out unknown fields")


def system_only_first(body: Json, target: Target) -> Edited:
    return (moved, MOVED_SYSTEM) if (moved := system_first(body)) else None
