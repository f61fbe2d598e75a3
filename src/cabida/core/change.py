"""What was done to a request, as a value that its caller is shown."""

from typing import Literal, TypeAlias

from msgspec import Struct

ChangeKind: TypeAlias = Literal[
    "fit",  # the history was shortened
    "messages",  # their roles, order, ids or fields
    "reasoning",
    "tools",
    "loosened_tools",  # a strict tool's schema is no longer enforced in full
    "loosened_output",  # nor is the answer's
    "settings",
    "output_cap",
    "contract",
    "loop",  # the model was told that it repeats itself
    "reply",  # the answer's calls were recovered, mended or repaired, or its vectors rewritten
    "follow_up",  # messages were added for a request of our own, such as a repair
]


class Change(Struct, frozen=True):
    kind: ChangeKind
    detail: str
    """A phrase that completes "cabida ...", such as "left out the setting seed"."""


def list_names(noun: str, names: list[str], limit: int = 6) -> str:
    """Word a list at a bounded length: `tools a, b and 3 more`."""
    shown = ", ".join(name[:40] for name in names[:limit])
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return f"{noun}{'s' * (len(names) > 1)} {shown}{more}"
