"""What a model publishes about its prompts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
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
    repeats_bos: bool = False
    """The engine adds those even to a prompt that has them."""
    tokenizer_class: str | None = None
    """The transformers class named in the configuration, which may rebuild the tokenizer."""
    caveat: str | None = None
    """Why this tokenizer may differ from the engine's. Counts from it are then never exact."""
    as_gguf: Callable[[], ModelFiles] | None = None
    """Gives the model as llama.cpp holds it. That blocks, the first time."""

    def input_size(self, text: str) -> tuple[int, int]:
        """The tokens of a text that is embedded with no template, and their upper bound."""
        opens = self.adds_bos or self.tokenizer.opens_with_token
        closes = self.adds_eos or self.tokenizer.closes_with_token
        tokens, margin = self.tokenizer.count_with_margin(text)
        tokens += opens + closes
        return tokens, tokens + margin + (tokens // 10 + 2 if self.caveat else 0)
