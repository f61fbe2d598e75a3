"""The messages of a Chat request: their roles, their order and their fields."""

from cabida.core.change import Change
from cabida.core.conversation import Json
from cabida.engines.quirks.transforms import Target
from cabida.wire.body_edits import Edit, map_entries, without
from cabida.wire.chat.edits import move_system_first


def developer_to_system(body: Json, target: Target) -> Edit | None:
    def message(entry: Json) -> Json:
        return entry | {"role": "system"} if entry["role"] == "developer" else entry

    return map_entries(
        body, message, Change("messages", "sent developer messages as system messages")
    )


def drop_echoed_fields(body: Json, target: Target) -> Edit | None:
    """An SDK sends back all that its reply had, and its stream helper adds more."""

    def message(entry: Json) -> Json:
        if entry["role"] != "assistant":
            return entry
        nulls = [key for key, value in entry.items() if value is None and key != "content"]
        return without(entry, (*nulls, "refusal", "annotations", "audio", "parsed", "channel"))

    return map_entries(body, message, Change("messages", "left out unknown fields"))


def system_only_first(body: Json, target: Target) -> Edit | None:
    return move_system_first(body)
