"""What one model refuses or needs, beyond what its provider does."""

from typing import Literal

from msgspec import Struct


class Profile(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The defaults are those of a model of which nothing is known: it is sent what was asked."""

    efforts: tuple[str, ...] | None = None
    """The reasoning efforts that it takes."""
    reasons_unasked: bool = False
    sampling: Literal["any", "one", "unless_reasoning", "none"] = "any"
    """`one` is temperature or top_p, not both."""
    chat: Literal["always", "unless_effort", "unless_reasoning", "without_tools", "never"] = (
        "always"
    )
    """When it can be called through Chat. The first three conditions are on a call with tools."""
    forced_tools: bool = True
    stop_sequences: bool = True
    schemas: bool | None = None
    """It can be held to a JSON Schema."""
    schema_bounds: bool = True
    """That schema may have item counts and formats."""
    late_system: bool = True
    thinking: Literal["any", "budget", "adaptive", "always"] = "any"
    binds_thinking: bool = False
    """It refuses a thought whose earlier text has changed."""
    signs_calls: bool = False
    """It wants its signature back with each step's first call."""
    wants_reasoning: bool = False
    """It wants its reasoning back with each turn that made a call."""
    seals_reasoning: bool = False
    """It refuses a Responses item with reasoning in plain text, which it never writes."""
    claude: bool = False
    tools: Literal["claude", "gpt", "grok", "google", "gemma", "tekken"] | None = None
    """Whose rules its tools' names and schemas must keep, beside the engine's own."""
    turns: Literal["any", "answer_after_results", "alternating"] = "any"
    """The order of roles that it takes. Under either rule a call's id has nine characters."""
