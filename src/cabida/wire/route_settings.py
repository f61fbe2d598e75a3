"""Put a route's `defaults` and `overrides`, which have Chat Completions' names, in any protocol."""

from collections.abc import Sequence
from typing import Any

from cabida.core.change import Change, list_names
from cabida.core.conversation import Api, Json, Request
from cabida.core.errors import InvalidRequest
from cabida.wire.body_edits import without
from cabida.wire.codecs import CODECS
from cabida.wire.derivation import apply_edit, derive

PORTABLE = ("max_tokens", "reasoning_effort", "temperature", "top_p")
"""Every protocol has these, and they bear on where a request can go."""
_PATHS: dict[Api, dict[str, str]] = {
    "messages": {
        **{name: name for name in ("max_tokens", "temperature", "top_p", "top_k", "thinking")},
        **{name: name for name in ("output_config", "cache_control", "inference_geo", "speed")},
        "reasoning_effort": "output_config.effort",
        "stop": "stop_sequences",
    },
    "responses": {
        **{name: name for name in ("temperature", "top_p", "reasoning", "store", "metadata")},
        **{name: name for name in ("service_tier", "user", "safety_identifier", "truncation")},
        **{name: name for name in ("prompt_cache_key", "prompt_cache_retention")},
        "parallel_tool_calls": "parallel_tool_calls",
        "max_tokens": "max_output_tokens",
        "reasoning_effort": "reasoning.effort",
        "verbosity": "text.verbosity",
    },
}
"""Where each setting goes. Chat takes any, since every engine adds its own to it."""


def set_portable(request: Request, defaults: Json, overrides: Json) -> Request:
    """Set what every protocol has, in the caller's own request."""
    said = request.conversation
    spoken = {
        "max_tokens": said.output_cap is not None,
        "reasoning_effort": "thinking" in request.body,
    }
    defaults = {k: v for k, v in defaults.items() if k in PORTABLE and not spoken.get(k)}
    overrides = {k: v for k, v in overrides.items() if k in PORTABLE}
    if request.api == "chat" and request.body.get("max_completion_tokens") is not None:
        if "max_tokens" in overrides and "max_tokens" not in request.body:
            overrides["max_completion_tokens"] = overrides.pop("max_tokens")
        elif "max_tokens" in overrides:
            overrides["max_completion_tokens"] = None
    return _apply(request, defaults, overrides)


def set_remaining(request: Request, defaults: Json, overrides: Json) -> Request:
    """Set the rest once it is in its deployment's protocol, so that no translation loses them."""
    done = PORTABLE if request.conversation.tools else (*PORTABLE, "parallel_tool_calls")
    own = without(defaults, done), without(overrides, done)
    if request.api == "messages":
        # Its scales are shorter, and only a translation would have kept to them.
        said, stated = request.conversation, defaults | overrides
        if 1 < (said.temperature or 0) == stated.get("temperature"):
            own[1]["temperature"] = 1
        if (effort := said.reasoning_effort) in (
            "none",
            "minimal",
        ) and "reasoning_effort" in stated:
            own[1]["reasoning_effort"] = "low" if effort == "minimal" else None
    return _apply(request, *own)


def set_options(request: Request, settings: Json) -> Request:
    """Set what a Python caller gave as arguments, over what its body says."""
    if lacking := settings.keys() - _PATHS.get(request.api, settings):
        raise InvalidRequest(f"The protocol {request.api} has no setting {min(lacking)}.")
    return set_remaining(set_portable(request, {}, settings), {}, settings)


def _apply(request: Request, defaults: Json, overrides: Json) -> Request:
    body, paths = request.body, _PATHS.get(request.api)
    changes, unsent = [], []
    for noun, settings in (("default", without(defaults, overrides)), ("override", overrides)):
        applied = []
        for name, value in settings.items():
            if paths is not None and name not in paths:
                unsent += [name] if value is not None else []
                continue
            path = paths[name].split(".") if paths else [name]
            before, body = body, _put(body, path, value, wins=noun == "override")
            applied += [name] if body is not before else []
        if applied:
            changes.append(Change("settings", f"applied the route's {list_names(noun, applied)}"))
    if unsent:
        changes.append(Change("settings", f"left out the route's {list_names('setting', unsent)}"))
    if not changes:
        return request
    request = derive(request, body, changes)
    if cap := request.conversation.output_cap:
        return apply_edit(request, CODECS[request.api].fit_reasoning(request.body, cap))
    return request


def _put(node: Json, path: Sequence[str], value: Any, *, wins: bool) -> Json:
    """Give the same `node` if nothing changes. Mappings are merged, and None takes a field away."""
    key, old = path[0], node.get(path[0])
    if path[1:]:
        value = {path[1]: value}
    # A mapping with a type is one choice, whose fields make no sense beside another's.
    if isinstance(value, dict) and "type" not in value and isinstance(old, dict | None):
        merged = old or {}
        for name, inner in value.items():
            merged = _put(merged, [name], inner, wins=wins)
        value = merged or None
    elif old is not None and not wins:
        return node
    if value == old:
        return node
    return without(node, [key]) if value is None else node | {key: value}
