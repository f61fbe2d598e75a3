"""One entry of LiteLLM's `model_list`, as a deployment and the defaults of its route."""

import re
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from ruamel.yaml import YAML

from cabida.clock import today
from cabida.config import catalogue
from cabida.config.deployment_settings import DeploymentSettings, normalise_url
from cabida.config.litellm.notes import Notes, as_mapping
from cabida.config.route_settings import RouteSettings
from cabida.config.values import read_number
from cabida.config.variables import respell
from cabida.core.conversation import Json
from cabida.engines import ENGINES, GENERIC, Engine, provider_at
from cabida.upstream.addresses import is_exposed
from cabida.wire.codecs import CODECS

_SETTINGS = {
    "rpm": "requests_per_minute",
    "tpm": "tokens_per_minute",
    "max_parallel_requests": "max_concurrent",
    # LiteLLM's limits a silence, where cabida's `timeout` would cut a long stream off.
    "timeout": "idle_timeout",
    "request_timeout": "idle_timeout",
    "order": "priority",
    "max_input_tokens": "max_input_tokens",
    "max_output_tokens": "max_output_tokens",
    "supports_vision": "images",
}
_PLACES = {
    "aws_region_name": "region",
    **dict.fromkeys(("vertex_location", "vertex_ai_location"), "region"),
    **dict.fromkeys(("vertex_project", "vertex_ai_project"), "project"),
}
_PRICES = {
    "input_cost_per_token": "input",
    "output_cost_per_token": "output",
    "cache_read_input_token_cost": "cached_input",
    "cache_creation_input_token_cost": "cache_write",
}
_REQUEST_FIELDS = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "max_tokens"),
    *("max_completion_tokens", "presence_penalty", "frequency_penalty", "repetition_penalty"),
    *("reasoning_effort", "thinking", "verbosity", "service_tier", "chat_template_kwargs"),
)
_SERVED_MODES = ("chat", "responses", "embedding")
_UNSERVED = re.compile(r"whisper|\btts\b|transcribe|dall-e|gpt-image|imagen|rerank|moderation")
_PLACEHOLDER = re.compile(
    r"(sk-)?(none|empty|n/?a|x+|local|test|anything|unused|(dummy|fake|placeholder)([-_]\D*)?"
    r"|no[-_]?key\D*|not[-_]?(needed|required|used))",
    re.I,
)
_SECRET_NAME = re.compile(r"(?<!cache_)key|token(?!s)|auth|secret|cookie|password|signature", re.I)


class Unconvertible(Exception):
    """Why a whole model is left out."""


class Wildcard(Unconvertible):
    """It stands for all of a provider's models."""


class _Provider(Struct, frozen=True, forbid_unknown_fields=True):
    engine: str = GENERIC.name
    for_claude: str | None = None
    key: str | None = None
    address: str | None = None
    is_protocol: bool = False
    """At another address, its name says only how the server is spoken to."""
    adds_v1: bool = False
    own_address_only: bool = False
    """LiteLLM speaks another API to it, so a proxy for that is of no use here."""
    remark: str | None = None


class Model(Struct):
    name: str
    where: str
    deployment: Json
    defaults: Json
    order: int


def convert_model(entry: Json, where: str, credentials: dict[str, Json], notes: Notes) -> Model:
    name = str(entry.pop("model_name", "")).strip()
    info = as_mapping(entry.pop("model_info", None), f"{where}.model_info")
    params = as_mapping(entry.pop("litellm_params", None), f"{where}.litellm_params")
    if shared := params.pop("litellm_credential_name", None):
        if str(shared) not in credentials:
            raise Unconvertible("its credential is not in `credential_list`")
        params = credentials[str(shared)] | params
    if not (name and params.get("model")):
        raise Unconvertible("it needs a `model_name`, and a `model` under `litellm_params`")
    # The same setting may stand in any of the three places.
    given = entry | {key: value for key, value in info.items() if key != "max_tokens"} | params
    provider, deployment = _locate(given)
    if "max_tokens" in info:
        notes.add(f"{where}.model_info.max_tokens", "it may mean the window or the output cap")
    engine = ENGINES[deployment["engine"]]
    if provider.remark:
        notes.add(f"{where}.model", provider.remark)
    _add_key(deployment, given.pop("api_key", None), provider, name, f"{where}.api_key", notes)
    places = {theirs: ours for theirs, ours in _PLACES.items() if ours in engine.placed_by}
    for theirs, ours in (_SETTINGS | places).items():
        if theirs in given:
            value = notes.validate(DeploymentSettings, ours, given.pop(theirs), f"{where}.{theirs}")
            deployment |= {} if value is None else {ours: value}
    _add_price(deployment, given, where, notes)
    if base_model := given.pop("base_model", None):
        _add_base_model(deployment, str(base_model), f"{where}.base_model", notes)
    _add_headers(deployment, given, where, notes)
    defaults = _take_defaults(given, where, notes)
    notes.add_rest(f"{where}.", given)
    order = deployment.pop("priority", 1)
    return Model(name, where, deployment, defaults, order if isinstance(order, int) else 1)


def _locate(given: Json) -> tuple[_Provider, Json]:
    """Find a model's engine, its address and its name there."""
    model, mode = respell(str(given.pop("model")).strip()), given.pop("mode", None)
    base_url = given.pop("api_base", None) or given.pop("base_url", None)
    if "*" in model:
        raise Wildcard("it is a wildcard. `catalogue: true` serves providers' models by name")
    if (mode not in _SERVED_MODES) if mode else _UNSERVED.search(model.lower()):
        raise Unconvertible("audio, images, completions and reranking are not served")
    provider, model = _find_provider(model, given.pop("custom_llm_provider", None), bool(base_url))
    engine = ENGINES[("claude" in model and provider.for_claude) or provider.engine]
    if base_url and provider.own_address_only:
        raise Unconvertible("its `api_base` is for an API that cabida does not speak")
    path, model = re.findall(r"^(?:(responses|converse|invoke|\w+_series)/)?(.*)", model)[0]
    base_url = _read_address(str(base_url), provider, engine) if base_url else provider.address
    if base_url and (provider.is_protocol or engine is GENERIC):
        is_own = provider.is_protocol and catalogue.find_provider(model) == (engine.name, model)
        hosted = None if "${" in base_url else provider_at(base_url)
        engine = hosted if hosted and hosted.api == GENERIC.api else engine if is_own else GENERIC
    if engine is GENERIC and not base_url:
        raise Unconvertible("it needs an `api_base`")
    api = next((api for api in CODECS if api in (mode, path) and api != GENERIC.api), None)
    located = {"engine": engine.name, "base_url": base_url, "model": model, "api": api}
    return provider, {key: value for key, value in located.items() if value}


def _find_provider(model: str, stated: Any, has_address: bool) -> tuple[_Provider, str]:
    providers = _load_providers()
    prefix, slash, rest = model.partition("/")
    if stated:
        prefix, rest = str(stated), model.removeprefix(f"{stated}/")
    elif not slash:
        if listed := catalogue.find_provider(model):
            return providers.get(listed[0], _Provider(listed[0])), model
        if has_address:
            return _Provider(), model
        raise Unconvertible("its provider is unknown. Write the model as PROVIDER/MODEL")
    if prefix not in providers or not rest:
        raise Unconvertible(
            f"cabida has no engine for {prefix[:40]!r}. "
            f"If it speaks Chat Completions, add it with `engine: {GENERIC.name}`"
        )
    return providers[prefix], rest


def _read_address(text: str, provider: _Provider, engine: Engine) -> str:
    if "@" in text or re.search(r"\?(?!api-version=[\w-]+$)", text):
        raise Unconvertible("its `api_base` may hold a secret")
    if "${" in (text := respell(text.strip())):
        return text
    try:
        url = normalise_url(text.partition("?")[0], engine.domains)
    except ValueError as error:
        raise Unconvertible(f"its `api_base` {error}") from None
    if engine.domains and engine.is_own(url):
        return urlsplit(url)._replace(path="").geturl()
    return f"{url}/v1" if provider.adds_v1 and not url.endswith("/v1") else url


def _add_key(
    deployment: Json, key: Any, provider: _Provider, name: str, where: str, notes: Notes
) -> None:
    engine = ENGINES[deployment["engine"]]
    names_engine = re.sub(r"\W", "", str(key).lower()) in ENGINES
    if key is None:
        if provider.key and provider.key != engine.key_env:
            deployment["api_key_env"] = provider.key
    # A hosted engine with no key would send its usual one, to whatever address this is.
    elif not engine.hosted and (names_engine or _PLACEHOLDER.fullmatch(str(key))):
        notes.add(where, "it looks like a placeholder, so no key is sent")
    else:
        deployment["api_key_env"] = notes.name_secret(key, name, where)


def _add_price(deployment: Json, given: Json, where: str, notes: Notes) -> None:
    stated = {ours: given.pop(theirs) for theirs, ours in _PRICES.items() if theirs in given}
    setting = f"{where}.input_cost_per_token"
    try:
        price = {name: round(read_number(str(usd)) * 1e6, 9) for name, usd in stated.items()}
    except ValueError:
        notes.add(setting, "a price must be a number")
        return
    if price and "embed" in deployment["model"]:
        price.setdefault("output", 0)
    if price and (valid := notes.validate(DeploymentSettings, "price", price, setting)):
        deployment["price"] = valid


def _add_base_model(deployment: Json, base_model: str, where: str, notes: Notes) -> None:
    """State what the catalogue would know, if a cloud's deployment had its model's name."""
    engine = deployment["engine"]
    facts = catalogue.lookup(base_model.rpartition("/")[2], engine, today())
    if facts is None:
        notes.add(where, "it is not in the catalogue, so state the deployment's window and `price`")
        return
    if facts == catalogue.lookup(deployment["model"], engine, today()):
        return
    known: Json = {
        "marketed_context_window": facts.context_window,
        "max_input_tokens": facts.max_input_tokens,
        "max_output_tokens": facts.max_output_tokens,
    }
    # A stated price has no tiers, and the first alone would undercharge a long prompt.
    if facts.price and not facts.price.tiers:
        rates = ((name, getattr(facts.price.rates, name)) for name in _PRICES.values())
        known["price"] = {name: usd for name, usd in rates if usd is not None}
    deployment |= {key: value for key, value in known.items() if value and key not in deployment}
    price = "Check its `price`" if "price" in deployment else "State its `price`"
    notes.add(where, f"today's figures for {facts.name} are written in its place. {price}")


def _add_headers(deployment: Json, given: Json, where: str, notes: Notes) -> None:
    for setting in ("extra_headers", "headers"):
        for header, value in as_mapping(given.pop(setting, None), f"{where}.{setting}").items():
            here, base_url = f"{where}.{setting}.{header}", deployment.get("base_url", "")
            if "://" in base_url and "${" not in base_url and is_exposed(base_url):
                notes.add(here, "headers are not sent over plain http to another machine")
            elif header.lower() == ENGINES[deployment["engine"]].key_header and (
                "api_key_env" in deployment
            ):
                notes.add(here, "that header carries the key")
            elif notes.validate(DeploymentSettings, "headers", {header: value}, here):
                hidden = _hide_secrets(header, str(value), here, notes)
                deployment.setdefault("headers", {})[header] = hidden


def _take_defaults(given: Json, where: str, notes: Notes) -> Json:
    fields = {name: given.pop(name) for name in _REQUEST_FIELDS if name in given}
    fields |= as_mapping(given.pop("extra_body", None), f"{where}.extra_body")
    defaults: Json = {}
    for name, value in fields.items():
        here = f"{where}.{name}"
        value = _hide_secrets(name, value, here, notes)
        if "${" in str(value):
            defaults[name] = value
        else:
            defaults |= notes.validate(RouteSettings, "defaults", {name: value}, here) or {}
    return defaults


def _hide_secrets(name: str, value: Any, where: str, notes: Notes) -> Any:
    """Write variables in cabida's way, and put one in place of what is named like a secret."""
    if isinstance(value, dict):
        return {key: _hide_secrets(key, inner, where, notes) for key, inner in value.items()}
    if isinstance(value, list):
        return [_hide_secrets(name, inner, where, notes) for inner in value]
    if not isinstance(value, str):
        return value
    if "${" in (text := respell(value)) or not _SECRET_NAME.search(name):
        return text
    return f"${{{notes.name_secret(text, name, where)}}}"


@cache
def _load_providers() -> dict[str, _Provider]:
    text = (files("cabida") / "data" / "litellm.yaml").read_text(encoding="utf-8")
    return msgspec.convert(YAML(typ="safe").load(text), dict[str, _Provider])
