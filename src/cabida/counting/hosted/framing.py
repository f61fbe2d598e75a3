"""The ways in which the protocol that a request is sent in changes what a provider counts."""

from typing import NamedTuple


class ProtocolFraming(NamedTuple):
    """The defaults are those of a plain list of messages. `wire/framing.py` gives the others."""

    itemised: bool = False
    """Each call, result and text is an item of its own, and tools come apart from the messages."""
    native_schema: bool = False
    """An output schema reaches Claude as one, and no reseller can turn it into a forced tool."""
    effort_starts_thinking: bool = True
    """Where false, only a budget for thinking adds to the prompt."""
