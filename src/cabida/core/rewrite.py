"""How one message of a history is to be shortened, in no protocol's terms."""

from msgspec import Struct

from cabida.core.conversation import Json


class Rewrite(Struct, frozen=True, kw_only=True):
    text: str | None = None
    """In place of its text, or of a result's."""
    media: int = 0
    """How many of its images and files stay beside the new text, counted from the last."""
    reasoning: bool = True
    """False leaves it out."""
    note: str = ""
    """What follows its text, about the messages that were left out just after it."""
    marker: Json = {}
    """Their cache marker, for the note's block."""
