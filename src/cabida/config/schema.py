"""The keys of `cabida.yaml`."""

from __future__ import annotations

import re
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cabida.core.conversation import Api
from cabida.core.errors import ConfigError
from cabida.core.routing import Strategy
from cabida.engines import ENGINES, GENERIC, find_engine
from cabida.engines.generic import PLACE_NAMES

_HEADERS_OF_HTTP = ("host", "connection", "content-length", "transfer-encoding")


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    if isinstance(value, str):
        if re.fullmatch(r"\d{1,3}(,\d{3})+", value):
            return int(value.replace(",", ""))
        if re.fullmatch(r"[\d.]+ ?[kKmM]", value):
            raise ValueError(f"is {value}, which could count in 1000s or 1024s; write it in full")
    return value


def _variable_name(value: str) -> str:
    # The value is not echoed, because the usual mistake is to paste the key itself.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", value) or re.match(r"gsk_|AIza", value):
        raise ValueError("must name an environment variable, not hold the key itself")
    return value


def is_header_value(text: str) -> bool:
    return bool(re.fullmatch(r"[ -~]+", text))


def _headers(given: Any) -> dict[str, str]:
    # Nothing is echoed until it is known to be a name, and so no secret.
    if not isinstance(given, dict):
        raise ValueError("must be a mapping of header names to values")
    headers: dict[str, str] = {}
    for spelled, value in given.items():
        if not re.fullmatch(r"[a-z0-9_.-]+", name := str(spelled).lower()):
            raise ValueError("has a name with more than letters, digits and hyphens in it")
        if name in _HEADERS_OF_HTTP or name in headers:
            raise ValueError(f"cannot set {name}{' twice' if name in headers else ''}")
        if type(value) not in (str, int, date) or not is_header_value(str(value)):
            raise ValueError("must have one line of ASCII text as each value")
        headers[name] = str(value)
    return headers


def _command(given: Any) -> Any:
    words = given if isinstance(given, list | tuple) else ()
    if not (words and words[0]) or any("\0" in str(word) for word in words):
        raise ValueError("must be a list, such as [vault, read, secret/llm]; no shell is used")
    return given


Whole = Annotated[int, BeforeValidator(_number), Field(ge=0, le=2**40)]
Positive = Annotated[int, BeforeValidator(_number), Field(gt=0, le=2**40)]
Tokens = Annotated[int, BeforeValidator(_number), Field(gt=0, le=2**30)]
Seconds = Annotated[float, BeforeValidator(_number), Field(gt=0, allow_inf_nan=False)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, value: Any) -> Any:
        if value is None:
            return {}
        if isinstance(value, dict):
            return {k: v for k, v in value.items() if v is not None or k not in cls.model_fields}
        return value


class WindowSetting(Section):
    tokens: Tokens
    verified_date: date | None = None
    source: str | None = None
    model: str | None = None
    """What the endpoint was serving when this was measured."""
    task: str | None = None
    method: str | None = None
    interval: tuple[int, int | None] | None = None
    curve: tuple[tuple[int, float], ...] = ()
    """Accuracy at each input length."""


class RealWindowSetting(WindowSetting):
    at_least: bool = False
    """Accuracy held this far and no end was found, so the figure limits nothing."""

    @model_validator(mode="before")
    @classmethod
    def _open_interval_means_at_least(cls, value: Any) -> Any:
        # That is all that marked such a figure when 0.1.0 saved it.
        match value:
            case {"source": "cabida probe", "tokens": tokens, "interval": [low, None]}:
                return {"at_least": tokens == low} | value
        return value


def _tokens_alone(value: Any) -> Any:
    return value if isinstance(value, dict | WindowSetting) else {"tokens": value}


Window = Annotated[WindowSetting, BeforeValidator(_tokens_alone)]


class PriceSetting(Section):
    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    cache_write: Dollars | None = None


class DeploymentSettings(Section):
    engine: str = GENERIC.name
    base_url: str | None = None
    model: str | None = None
    api: Api | None = None
    api_key_env: VariableName | None = None
    api_key_command: Annotated[tuple[str, ...], BeforeValidator(_command)] = Field(
        default=(), repr=False
    )
    headers: Annotated[dict[str, str], BeforeValidator(_headers)] = Field(default={}, repr=False)
    region: str | None = None
    project: str | None = None
    tokenizer: str | None = None
    chat_template: str | None = None
    marketed_context_window: Window | None = None
    served_context_window: Window | None = None
    real_context_window: Annotated[RealWindowSetting, BeforeValidator(_tokens_alone)] | None = None
    shared_window: bool | None = None
    max_input_tokens: Tokens | None = None
    max_output_tokens: Tokens | None = None
    tokens_per_minute: Positive | None = None
    reserved_output: int | str | None = None
    margin: Whole = 256
    image_tokens: Tokens | None = None
    timeout: Seconds = 600
    price: PriceSetting | None = None
    priority: int | None = None
    tools: bool | None = None
    images: bool | None = None
    structured_output: bool | None = None
    prompt_cache: Annotated[
        Literal["auto", "off"], BeforeValidator(lambda v: "off" if v is False else v)
    ] = "auto"
    output_cap_field: Literal["max_tokens", "max_completion_tokens"] | None = None

    @field_validator("engine")
    @classmethod
    def _known_engine(cls, value: str) -> str:
        try:
            return find_engine(value).name
        except ConfigError as error:
            raise ValueError(error.message) from None

    @field_validator("base_url")
    @classmethod
    def _http_address(cls, value: str, info: ValidationInfo) -> str:
        return normalise_url(value, ENGINES[info.data.get("engine", GENERIC.name)].domains)

    @field_validator("region", "project")
    @classmethod
    def _part_of_an_address(cls, value: str, info: ValidationInfo) -> str:
        pattern, example = PLACE_NAMES[str(info.field_name)]
        if not re.fullmatch(pattern, value):
            raise ValueError(f"must be a name such as {example}")
        return value

    @field_validator("reserved_output", mode="before")
    @classmethod
    def _tokens_or_share(cls, value: Any) -> int | str:
        text = str(_number(value)).replace(" ", "")
        if not re.fullmatch(r"\d{1,9}|\d{1,4}(\.\d+)?%", text):
            raise ValueError("must be a number of tokens, or a share of the input such as 20%")
        return text if text.endswith("%") else int(text)


class FitSettings(Section):
    target_tokens: Tokens | None = None


class ToolSettings(Section):
    allow: Names | None = None
    deny: Names = ()


def _switch(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else None
    if not isinstance(value, dict | FitSettings):
        raise ValueError("must be true, false or a mapping such as {target_tokens: 24000}")
    return value


class RouteSettings(Section):
    deployments: Names = Field(min_length=1)
    strategy: Strategy = "cheapest"
    lower_output_cap: Literal["last", "first", "never"] = "last"
    sticky: bool = True
    fit: Annotated[FitSettings | None, BeforeValidator(_switch)] = None
    tools: ToolSettings | None = None
    timeout: Seconds | None = None
    check_tools: bool = False
    contract: str | None = None
    on_invalid: Literal["error", "return"] = "error"

    @model_validator(mode="before")
    @classmethod
    def _refuse_remedies(cls, value: Any) -> Any:
        if isinstance(value, dict) and "remedies" in value:
            raise ValueError("has `remedies`, which is gone. Write `fit: true` in its place")
        return value


class KeySettings(Section):
    key_env: VariableName
    admin: bool = False
    routes: Names | None = None
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None
    budget_usd: Dollars | None = None
    budget_period: Literal["total", "month", "day"] = "total"


class LimitSettings(Section):
    body_bytes: Positive = 64 * 2**20
    messages: Positive = 50_000
    reply_bytes: Positive = 64 * 2**20
    event_bytes: Positive = 16 * 2**20
    client_timeout: Seconds = 60
    keep_alive: Seconds = 10
    drain_timeout: Seconds = 30
    lease: Seconds = 30
    ledger_buffer: Positive = 10_000


class DraftSettings(Section):
    model: str | None = None
    concurrency: Positive = 1
    timeout: Seconds = 600
    max_output_tokens: Tokens | None = None
    max_file_bytes: Positive = 2 * 2**30
    max_pixels: Positive = 1_000_000_000
    image_size: Annotated[Positive, Field(ge=64, le=8192)] = 1568


class Config(Section):
    version: Literal[1] = 1
    ledger: str = "sqlite:///cabida.db"
    ledger_days: Positive | None = None
    capture_days: Positive | None = None
    redis: str | None = None
    stale_after_days: Positive = 90
    allowed_hosts: Names = ()
    log_format: Literal["text", "json"] = "text"
    tracing: bool = False
    deployments: dict[str, DeploymentSettings] = {}
    routes: dict[str, RouteSettings] = {}
    aliases: dict[str, str] = {}
    catalogue: bool = True
    contracts: dict[str, str] = {}
    keys: dict[str, KeySettings] = {}
    limits: LimitSettings = LimitSettings()
    drafts: DraftSettings = DraftSettings()

    _path: Path | None = PrivateAttr(default=None)

    @property
    def path(self) -> Path | None:
        """The file that this was read from."""
        return self._path

    def read_from(self, path: Path | None) -> Self:
        self._path = path
        return self


def normalise_url(value: str, secure_domains: tuple[str, ...] = ()) -> str:
    """Accept a server's address with or without its scheme, `/v1` or an endpoint's path."""
    parts = urlsplit(value.strip() if "://" in value else f"http://{value.strip()}")
    if "://" not in value and (parts.hostname or "").endswith(secure_domains):
        parts = parts._replace(scheme="https")
    try:
        port = parts.port
    except ValueError:
        port = 0
    if port == 0:
        raise ValueError("must have a port between 1 and 65535")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must be an http or https address")
    if parts.username or parts.password:
        raise ValueError("must not hold credentials; name the key with api_key_env")
    path = re.sub(r"/(chat/completions|messages|responses|models)$", "", parts.path.rstrip("/"))
    return parts._replace(path=path or "/v1", fragment="").geturl()
