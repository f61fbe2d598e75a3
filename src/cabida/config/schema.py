"""The keys of `cabida.yaml`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cabida.config.access import AlertSettings, KeySettings, TeamSettings
from cabida.config.request_settings import RequestSettings
from cabida.config.section import NOTHING, Section, Word
from cabida.config.values import (
    FLAGS,
    Bytes,
    Days,
    DollarsPerMillion,
    Hosts,
    Integer,
    Names,
    Origins,
    Pattern,
    Positive,
    Seconds,
    Text,
    Tokens,
    ToolPatterns,
    VariableName,
    Whole,
    read_number,
)
from cabida.config.variables import conceal
from cabida.core.conversation import Api
from cabida.core.errors import ConfigError
from cabida.core.offer import CheckTools
from cabida.core.routing import Strategy
from cabida.engines import ENGINES, GENERIC, find_engine
from cabida.engines.generic import PLACE_NAMES

_HEADERS_OF_HTTP = ("host", "connection", "content-length", "transfer-encoding")
MEASURED = "cabida probe"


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


def _read_tools_mode(value: Any) -> Any:
    words = FLAGS | {"1": True, "0": False, "prompt": "prompt"}
    if value is not None and (value := words.get(str(value).strip().lower())) is None:
        raise ValueError("must be true, false or prompt")
    return value


def _read_cache_mode(value: Any) -> Any:
    flag = FLAGS.get(str(value).lower())
    return value if flag is None else "auto" if flag else "off"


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

    @property
    def is_measured(self) -> bool:
        return self.source == MEASURED


class RealWindowSetting(WindowSetting):
    at_least: bool = False
    """Accuracy held this far and no end was found, so the figure limits nothing."""

    @model_validator(mode="before")
    @classmethod
    def _open_interval_means_at_least(cls, value: Any) -> Any:
        # That is all that marked such a figure when 0.1.0 saved it.
        match value:
            case {"source": "cabida probe", "tokens": tokens, "interval": [low, None | ""]}:
                return {"at_least": tokens == low} | value
        return value


def _tokens_alone(value: Any) -> Any:
    return value if isinstance(value, dict | WindowSetting) else {"tokens": value}


Window = Annotated[WindowSetting, BeforeValidator(_tokens_alone)]


class PriceSetting(Section):
    input: DollarsPerMillion
    output: DollarsPerMillion
    cached_input: DollarsPerMillion | None = None
    cache_write: DollarsPerMillion | None = None


class DeploymentSettings(Section):
    NEVER_BLANK = (
        *("max_input_tokens", "max_output_tokens"),
        *("max_concurrent", "requests_per_minute", "tokens_per_minute"),
    )

    engine: str = GENERIC.name
    base_url: Text | None = None
    model: Text | None = None
    api: Word[Api] | None = None
    api_key_env: VariableName | None = None
    api_key_command: Annotated[tuple[str, ...], BeforeValidator(_command)] = Field(
        default=(), repr=False
    )
    headers: Annotated[dict[str, str], BeforeValidator(_headers)] = Field(default={}, repr=False)
    region: str | None = None
    project: str | None = None
    tokenizer: Text | None = None
    chat_template: Text | None = None
    marketed_context_window: Window | None = None
    served_context_window: Window | None = None
    real_context_window: Annotated[RealWindowSetting, BeforeValidator(_tokens_alone)] | None = None
    shared_window: bool | None = None
    max_input_tokens: Tokens | None = None
    max_output_tokens: Tokens | None = None
    max_concurrent: Positive | None = None
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None
    reserved_output: int | str | None = None
    margin: Whole = 256
    image_tokens: Tokens | None = None
    timeout: Seconds = 600
    """Unless it is stated, it limits only a hosted provider's silence."""
    idle_timeout: Seconds | None = None
    price: PriceSetting | None = None
    priority: Integer | None = None
    tools: Annotated[bool | Literal["prompt"] | None, BeforeValidator(_read_tools_mode)] = None
    images: bool | None = None
    structured_output: bool | None = None
    prompt_cache: Annotated[Word[Literal["auto", "off"]], BeforeValidator(_read_cache_mode)] = (
        "auto"
    )
    output_cap_field: Word[Literal["max_tokens", "max_completion_tokens"]] | None = None

    @property
    def stated_timeout(self) -> float | None:
        return self.timeout if "timeout" in self.model_fields_set else None

    @field_validator("engine")
    @classmethod
    def _known_engine(cls, value: str) -> str:
        try:
            return find_engine(value).name
        except ConfigError as error:
            raise ValueError(error.message) from None

    @field_validator("base_url")
    @classmethod
    def _http_address(cls, value: str | None, info: ValidationInfo) -> str | None:
        engine = ENGINES[info.data.get("engine", GENERIC.name)]
        return value and normalise_url(value, engine.domains, engine.bare_path)

    @field_validator("region", "project")
    @classmethod
    def _part_of_an_address(cls, value: str | None, info: ValidationInfo) -> str | None:
        pattern, example = PLACE_NAMES[str(info.field_name)]
        if value and not re.fullmatch(pattern, value):
            raise ValueError(f"must be a name such as {example}")
        return value

    @field_validator("reserved_output", mode="before")
    @classmethod
    def _tokens_or_share(cls, value: Any) -> int | str | None:
        if value is None:
            return None
        text = re.sub(r"\s", "", str(value))
        if text.endswith("%"):
            text = text.replace(",", ".")
        elif text[:1].isdigit():
            text = str(read_number(value))
        if not re.fullmatch(r"\d{1,9}|\d{1,4}(\.\d+)?%", text):
            raise ValueError("must be a number of tokens, or a share of the input such as 20%")
        return text if text.endswith("%") else int(text)


class FitSettings(Section):
    target_tokens: Tokens | None = None
    recall: bool = True


class ToolSettings(Section):
    NEVER_BLANK = ("allow",)

    allow: ToolPatterns | None = None
    deny: ToolPatterns = ()


def _switch(value: Any) -> Any:
    if (flag := FLAGS.get(str(value).lower())) is not None:
        return {} if flag else None
    if not isinstance(value, dict | FitSettings | None):
        raise ValueError("must be true, false or a mapping such as {target_tokens: 24000}")
    return value


def _read_check_tools(value: Any) -> Any:
    words = FLAGS | {"1": True, "0": False, "lenient": "lenient"}
    if value is not None and (value := words.get(str(value).strip().lower())) is None:
        raise ValueError("must be true, false or lenient")
    return value


class RouteSettings(Section):
    NEVER_BLANK = ("contract",)

    deployments: Names = Field(min_length=1)
    strategy: Word[Strategy] = "cheapest"
    lower_output_cap: Word[Literal["last", "first", "never"]] = "last"
    raise_output_cap: bool = False
    sticky: bool = True
    defaults: RequestSettings = {}
    overrides: RequestSettings = {}
    fit: Annotated[FitSettings | None, BeforeValidator(_switch)] = None
    tools: ToolSettings | None = None
    timeout: Seconds | None = None
    check_tools: Annotated[CheckTools | None, BeforeValidator(_read_check_tools)] = None
    """None leaves it to each deployment's engine."""
    max_repeated_calls: Annotated[Positive, Field(gt=1)] = 25
    contract: Text | None = None
    on_invalid: Word[Literal["error", "return"]] = "error"

    @model_validator(mode="before")
    @classmethod
    def _refuse_remedies(cls, value: Any) -> Any:
        if isinstance(value, dict) and "remedies" in value:
            raise ValueError("has `remedies`, which is gone. Write `fit: true` in its place")
        return value


class LimitSettings(Section):
    body_bytes: Bytes = 64 * 2**20
    messages: Positive = 50_000
    reply_bytes: Bytes = 64 * 2**20
    event_bytes: Bytes = 16 * 2**20
    client_timeout: Seconds = 60
    keep_alive: Seconds = 10
    drain_timeout: Seconds = 30
    lease: Seconds = 30
    queue: Whole = 1000
    ledger_buffer: Positive = 10_000


class DraftSettings(Section):
    model: Text | None = None
    concurrency: Positive = 1
    timeout: Seconds = 600
    max_output_tokens: Tokens | None = None
    max_file_bytes: Bytes = 2 * 2**30
    max_pixels: Positive = 1_000_000_000
    image_size: Annotated[Positive, Field(ge=64, le=8192)] = 1568


@dataclass(frozen=True)
class Retired:
    """What each name last had in the configurations that a running gateway has replaced."""

    keys: dict[str, KeySettings] = field(default_factory=dict)
    teams: dict[str, TeamSettings] = field(default_factory=dict)
    routes: dict[str, RouteSettings] = field(default_factory=dict)
    deployments: dict[str, DeploymentSettings] = field(default_factory=dict)
    text: str = ""
    """The longer file, if the present one is only its start."""


@dataclass(frozen=True)
class Source:
    """Where a configuration came from."""

    path: Path | None = None
    text: str = field(default="", compare=False, repr=False)
    variables: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    """The values that were filled in from the environment."""
    retired: Retired = field(default_factory=Retired, compare=False, repr=False)

    def conceal(self, text: str) -> str:
        return conceal(text, self.variables)


class Config(Section):
    version: Annotated[Literal[1], BeforeValidator(lambda value: read_number(value))] = 1
    ledger: Text = "sqlite:///cabida.db"
    ledger_days: Days | None = None
    capture_days: Days | None = None
    redis: Text | None = None
    stale_after_days: Days = 90
    allowed_hosts: Hosts = ()
    allowed_origins: Origins = ()
    log_format: Word[Literal["text", "json"]] = "text"
    tracing: bool = False
    deployments: dict[str, DeploymentSettings] = {}
    routes: dict[str, RouteSettings] = {}
    aliases: dict[Pattern, str] = {}
    catalogue: bool = True
    contracts: dict[str, Text] = {}
    keys: dict[str, KeySettings] = {}
    teams: dict[str, TeamSettings] = {}
    alerts: AlertSettings | None = None
    limits: LimitSettings = LimitSettings()
    drafts: DraftSettings = DraftSettings()

    _source: Source = PrivateAttr(default=Source())

    @model_validator(mode="before")
    @classmethod
    def _refuse_null_ledger(cls, given: Any) -> Any:
        unwanted = isinstance(given, dict) and given.get("ledger", "") is None
        return given | {"ledger": "null"} if unwanted else given

    @field_validator("ledger", mode="before")
    @classmethod
    def _database_address(cls, value: Any) -> Any:
        name = str(value).lower().removeprefix("sqlite:///")
        if name in (*FLAGS, *NOTHING, "0", "disabled", "memory", ":memory:", "sqlite://", ""):
            raise ValueError("cannot be turned on or off, since budgets rest on it; name its file")
        if re.match(r"(?!postgres(ql)?(\+\w+)?://|sqlite\+\w+:///)([\w+]+://|sqlite:|file:)", name):
            raise ValueError("must be sqlite:///FILE or postgresql://USER@HOST/DATABASE")
        return value

    @field_validator("redis", mode="before")
    @classmethod
    def _redis_address(cls, value: Any) -> Any:
        if value is None or FLAGS.get(str(value).lower()) is False:
            return None
        if re.fullmatch(r"[\w.-]+:\d+(/\d+)?", str(value)):
            return f"redis://{value}"
        if not re.match(r"(rediss?|unix)://", str(value)):
            raise ValueError("must be an address such as redis://HOST:6379/0")
        return value

    @property
    def source(self) -> Source:
        return self._source

    @property
    def path(self) -> Path | None:
        """The file that this was read from."""
        return self._source.path

    def read_from(self, source: Source) -> Self:
        self._source = source
        return self


def normalise_url(value: str, secure_domains: tuple[str, ...] = (), bare_path: str = "/v1") -> str:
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
    if parts.scheme not in ("http", "https") or not re.fullmatch(
        r"[\w.:%-]+", parts.hostname or ""
    ):
        raise ValueError("must be an http or https address")
    if parts.hostname in (*FLAGS, "http", "https") or re.search(r"\s", value.strip()):
        raise ValueError("must be an http or https address")
    if parts.username or parts.password:
        raise ValueError("must not hold credentials; name the key with api_key_env")
    path = re.sub(
        r"/(chat/completions|messages|responses|embeddings|models)$", "", parts.path.rstrip("/")
    )
    return parts._replace(path=path or bare_path, fragment="").geturl()
