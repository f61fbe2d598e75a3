"""The settings of a request that may add a hidden prompt to it."""

from collections.abc import Iterator
from typing import Any

from cabida.core.conversation import Json, Request
from cabida.counting.hosted.framing import ProtocolFraming

INERT = frozenset(
    """
    model messages input system instructions tools functions tool_choice function_call
    parallel_tool_calls response_format previous_response_id conversation
    max_tokens max_completion_tokens max_output_tokens max_tool_calls n stop stop_sequences
    temperature top_p top_k min_p typical_p seed random_seed logit_bias logprobs top_logprobs
    frequency_penalty presence_penalty repeat_penalty repetition_penalty
    stream stream_options include store background truncation context_management usage
    user metadata client_metadata safety_identifier moderation service_tier speed inference_geo
    cache_control cache_prompt prompt_cache_key prompt_cache_options prompt_cache_retention
    provider session_id keep_alive verbosity modalities reasoning_format anthropic_version
    """.split()  # noqa: SIM905 - sixty names read better as prose than one to a line
)
"""These are counted as part of the conversation, or add nothing."""
_UNDERSTOOD: dict[str, frozenset[str]] = {
    "thinking": frozenset({"type", "budget_tokens", "display", "clear_thinking"}),
    "reasoning": frozenset(
        {"effort", "summary", "generate_summary", "context", "enabled", "exclude", "max_tokens"}
    ),
    "output_config": frozenset({"effort", "format", "task_budget"}),
    "text": frozenset({"format", "verbosity"}),
}
_KINDS_OF_THINKING = (None, "enabled", "disabled", "adaptive")
BRING_TOOLS = ("mcp_servers", "container", "web_search_options", "plugins")
"""With these the provider adds tools of its own."""


def find_unknown(body: Json) -> Iterator[tuple[str, Any]]:
    """Yield each setting whose cost we do not know, with its value."""
    for name, value in body.items():
        if name in INERT or name == "reasoning_effort" or _is_off(value):
            continue
        if name not in _UNDERSTOOD or not isinstance(value, dict):
            yield name, value
            continue
        for key, inner in value.items():
            new_kind = (name, key) == ("thinking", "type") and inner not in _KINDS_OF_THINKING
            if new_kind or (key not in _UNDERSTOOD[name] and inner is not None):
                yield f"{name}.{key}", inner


def _is_off(setting: Any) -> bool:
    match setting:
        case None | False | {"enabled": False}:
            return True
    return isinstance(setting, list) and all(map(_is_off, setting))


def asks_for_thinking(request: Request, framing: ProtocolFraming) -> bool:
    conversation = request.conversation
    if not framing.effort_starts_thinking:
        return bool(conversation.reasoning_budget)
    match request.body.get("reasoning"):  # OpenRouter's own setting.
        case {"enabled": False} | {"effort": "none"}:
            return False
        case setting:
            return bool(setting) or conversation.reasoning_effort not in (None, "none")
