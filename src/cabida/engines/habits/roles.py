"""The roles of a Chat request, and their order."""

from cabida.core.conversation import Json
from cabida.engines.habits.editing import Edited, Target, each_entry
from cabida.wire.chat.edits import system_first
from cabida.wire.translation import MOVED_SYSTEM


def no_developer(body: Json, target: Target) -> Edited:
    def message(entry: Json) -> Json:
        return entry | {"role": "system"} if entry["role"] == "developer" else entry

    return each_entry(body, message, "sent developer messages as system messages")


def system_only_first(body: Json, target: Target) -> Edited:
    return (moved, MOVED_SYSTEM) if (moved := system_first(body)) else None
