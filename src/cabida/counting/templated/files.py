"""What a model publishes about its prompts."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cabida.counting.templated.tokenizer import Tokenizer


@dataclass(frozen=True, kw_only=True)
class ModelFiles:
    tokenizer: Tokenizer
    templates: Mapping[str, str] = field(default_factory=dict)
    """Chat templates by name: `default`, and perhaps `tool_use` and others."""
    special_tokens: Mapping[str, str] = field(default_factory=dict)
    """`bos_token`, `eos_token` and the like."""
    adds_bos: bool = False
    """The vocabulary asks for a BOS token before every prompt."""
    adds_eos: bool = False
    tokenizer_class: str | None = None
    """The transformers class named in the configuration, which may rebuild the tokenizer."""
    doubt: str | None = None
    """Why this tokenizer may differ from the engine's. Counts from it are then never exact."""
