"""How one message of a history is to be shortened, in no protocol's terms."""

from msgspec import Struct


class Rewrite(Struct, frozen=True, kw_only=True):
    text: str | None = None
    """In place of its text, or of a result's."""
    media: int = 0
    """How many of its images and files stay beside the new text, counted from the last."""
    arguments: tuple[str | None, ...] = ()
    """In place of each call's, in order."""
    reasoning: bool = True
    """False leaves it out."""
    preface: str = ""
    """A note before it, about the messages that were left out just before."""
