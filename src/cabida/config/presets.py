"""What each kind of upstream needs and offers, so that a deployment need not say it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from cabida.core.conversation import Api

Habits = Literal["llama.cpp", "vllm", "transformers"]


@dataclass(frozen=True, kw_only=True)
class Preset:
    base_url: str | None = None
    key_env: str | None = None
    """Set for hosted providers, which refuse a request without a key."""
    key_header: str = "authorization"
    api: Api = "chat"
    speaks: tuple[Api, ...] = ("chat",)
    """What it may be sent untranslated."""
    cap_field: str = "max_tokens"
    habits: Habits = "transformers"
    """How it prepares a request for a chat template."""
    self_hosted: bool = False
    structured_output: bool = True
    truncates: bool = False
    """It may cut a long prompt and answer as if it had not."""
    rate_counts_output: bool = False
    """The output cap counts towards its tokens per minute."""


PRESETS = {
    "llama.cpp": Preset(base_url="http://127.0.0.1:8080/v1", habits="llama.cpp", self_hosted=True),
    "vllm": Preset(base_url="http://127.0.0.1:8000/v1", habits="vllm", self_hosted=True),
    "transformers": Preset(
        base_url="http://127.0.0.1:8000/v1", self_hosted=True, structured_output=False
    ),
    "ollama": Preset(base_url="http://127.0.0.1:11434/v1", self_hosted=True, truncates=True),
    "lmstudio": Preset(base_url="http://127.0.0.1:1234/v1", self_hosted=True, truncates=True),
    "sglang": Preset(base_url="http://127.0.0.1:30000/v1", self_hosted=True),
    "generic": Preset(structured_output=False),
    "openai": Preset(
        base_url="https://api.openai.com/v1",
        key_env="OPENAI_API_KEY",
        speaks=("chat", "responses"),
        cap_field="max_completion_tokens",
    ),
    "azure": Preset(
        key_env="AZURE_OPENAI_API_KEY",
        key_header="api-key",
        speaks=("chat", "responses"),
        cap_field="max_completion_tokens",
        rate_counts_output=True,
    ),
    "anthropic": Preset(
        base_url="https://api.anthropic.com/v1",
        key_env="ANTHROPIC_API_KEY",
        key_header="x-api-key",
        api="messages",
        speaks=("messages",),
        # Only its newer models take a schema, and the older ones refuse the request.
        structured_output=False,
    ),
    "gemini": Preset(
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_env="GEMINI_API_KEY",
    ),
    "deepseek": Preset(
        base_url="https://api.deepseek.com/v1", key_env="DEEPSEEK_API_KEY", structured_output=False
    ),
    "mistral": Preset(base_url="https://api.mistral.ai/v1", key_env="MISTRAL_API_KEY"),
    "groq": Preset(
        base_url="https://api.groq.com/openai/v1",
        key_env="GROQ_API_KEY",
        cap_field="max_completion_tokens",
        structured_output=False,
        rate_counts_output=True,
    ),
    "openrouter": Preset(base_url="https://openrouter.ai/api/v1", key_env="OPENROUTER_API_KEY"),
}
