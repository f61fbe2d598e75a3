"""The tools that a model may call in answer to one request."""

from typing import Literal, TypeAlias

from msgspec import Struct

from cabida.core.conversation import Json

RECALL = "recall_context"
"""The tool that `fit` adds, which the caller never sees."""
CheckTools: TypeAlias = bool | Literal["lenient"]
"""Whether calls are checked. `lenient` passes on one that a repair could not put right."""


class OfferedTool(Struct, frozen=True):
    name: str
    """Its own, without any namespace."""
    parameters: Json | None = None
    """None where only its provider knows them."""
    free_form: bool = False
    """It takes one text, which a call has as its argument `input`."""
    built_in: bool = False
    """The provider defines it, as it does a `shell` tool."""


class Offer(Struct, frozen=True):
    tools: dict[str, OfferedTool]
    """By each name that a call may use."""
    complete: bool = True
    """False where the provider may hold further tools, which we cannot see."""
