"""Ask a server what it is, what it serves and how much it takes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from cabida.core.conversation import Json
from cabida.upstream.endpoint import Endpoint, UpstreamFailed, unreachable

MODEL_LOAD_SECONDS = 300


@dataclass(frozen=True, kw_only=True)
class EngineFacts:
    model: str | None = None
    served_window: int | None = None
    trained_window: int | None = None
    template: str | None = None
    special_tokens: dict[str, str] = field(default_factory=dict)
    slots: int = 1
    tools: bool | None = None
    images: bool | None = None
    revision: str | None = None
    """Changes when the weights behind the same name change."""


async def identify(endpoint: Endpoint) -> tuple[str, list[str]]:
    """Name the engine at an address, and the chat models that it serves."""
    try:
        listing = await _listing(endpoint)
    except UpstreamFailed as error:
        if error.failure.kind != "not_found":
            raise
        listing = []
    models = [entry["id"] for entry in listing if "embed" not in entry["id"].lower()]
    owners = {str(entry.get("owned_by")) for entry in listing}
    for owner, engine in (("llamacpp", "llama.cpp"), ("vllm", "vllm"), ("sglang", "sglang")):
        if owner in owners:
            return engine, models
    for path, key, engine in (
        ("../props", "default_generation_settings", "llama.cpp"),
        ("../api/version", "version", "ollama"),
        ("../api/v1/models", "models", "lmstudio"),
    ):
        with suppress(UpstreamFailed):
            if key in await endpoint.ask(path):
                return engine, models
    return "generic", models


async def learn(engine: str, endpoint: Endpoint, model: str | None) -> EngineFacts:
    try:
        return await _LEARNERS.get(engine, _from_listing)(endpoint, model)
    except (AttributeError, KeyError, TypeError):
        raise unreachable(f"{endpoint.address} does not answer as {engine} does") from None


async def _listing(endpoint: Endpoint) -> list[Json]:
    data = (await endpoint.ask("/models")).get("data")
    entries = data if isinstance(data, list) else []
    return [each for each in entries if isinstance(each, dict) and isinstance(each.get("id"), str)]


async def _entry(endpoint: Endpoint, model: str | None) -> Json:
    listing = await _listing(endpoint)
    named = [entry for entry in listing if entry["id"] == model]
    return (named or (listing if model is None or len(listing) == 1 else []) or [{}])[0]


def _tokens(value: Any) -> int | None:
    return value if type(value) is int and value > 0 else None


async def _from_listing(endpoint: Endpoint, model: str | None) -> EngineFacts:
    entry = await _entry(endpoint, model)
    names = ("max_model_len", "context_length", "max_context_length", "context_window")
    window = next(filter(None, (_tokens(entry.get(name)) for name in names)), None)
    return EngineFacts(model=entry.get("id"), served_window=window)


async def _llama_cpp(endpoint: Endpoint, model: str | None) -> EngineFacts:
    props = await endpoint.ask("../props")
    entry: Json = {}
    with suppress(UpstreamFailed):
        entry = await _entry(endpoint, model)
    return EngineFacts(
        model=entry.get("id") or props.get("model_alias"),
        served_window=_tokens(props["default_generation_settings"].get("n_ctx")),
        trained_window=_tokens((entry.get("meta") or {}).get("n_ctx_train")),
        template=props.get("chat_template") or None,
        special_tokens={name: props[name] for name in ("bos_token", "eos_token") if name in props},
        slots=_tokens(props.get("total_slots")) or 1,
        images=props.get("modalities", {}).get("vision"),
    )


async def _ollama(endpoint: Endpoint, model: str | None) -> EngineFacts:
    model = model or (await _entry(endpoint, None))["id"]
    shown = await endpoint.ask("../api/show", {"model": model})
    # Only a loaded model shows its window, and this loads it as a Chat request would.
    await endpoint.ask("../api/generate", {"model": model}, timeout=MODEL_LOAD_SECONDS)
    names = (model.lower(), f"{model.lower()}:latest")
    running = (await endpoint.ask("../api/ps"))["models"]
    loaded: Json = next((each for each in running if each["name"].lower() in names), {})
    info, capabilities = shown.get("model_info") or {}, shown.get("capabilities")
    return EngineFacts(
        model=model,
        served_window=_tokens(loaded.get("context_length")),
        trained_window=_tokens(info.get(f"{info.get('general.architecture')}.context_length")),
        tools=capabilities and "tools" in capabilities,
        images=capabilities and "vision" in capabilities,
        revision=loaded.get("digest"),
    )


async def _lm_studio(endpoint: Endpoint, model: str | None) -> EngineFacts:
    for entry in (await endpoint.ask("../api/v1/models"))["models"]:
        for instance in entry.get("loaded_instances") or ():
            if model in (None, entry.get("key"), instance.get("id")):
                return EngineFacts(
                    model=instance.get("id") or entry.get("key"),
                    served_window=_tokens(instance["config"].get("context_length")),
                    trained_window=_tokens(entry.get("max_context_length")),
                )
    return EngineFacts(model=model)


_LEARNERS: dict[str, Callable[[Endpoint, str | None], Awaitable[EngineFacts]]] = {
    "llama.cpp": _llama_cpp,
    "ollama": _ollama,
    "lmstudio": _lm_studio,
}
