"""The settings of one deployment: where it is, its windows and its price."""

from __future__ import annotations

import re
from datetime import date
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cabida.config.section import Section, Word
from cabida.config.values import (
    FLAGS,
    DollarsPerMillion,
    Integer,
    Positive,
    Seconds,
    Text,
    Tokens,
    VariableName,
    Whole,
    read_number,
)
from cabida.core.conversation import Api
from cabida.core.errors import ConfigError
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
    """A window with its date and source. The three kinds of window take this form or a bare
    number.
    """

    tokens: Tokens
    """Its size."""
    verified_date: date | None = None
    """When it was measured or read."""
    source: str | None = None
    """Where the figure came from."""
    model: str | None = None
    """What the endpoint was serving when this was measured."""
    task: str | None = None
    """The task with which a probe measured it."""
    method: str | None = None
    """How a probe found it."""
    interval: tuple[int, int | None] | None = None
    """The lower and upper ends of a probe's estimate."""
    curve: tuple[tuple[int, float], ...] = ()
    """Accuracy at each input length."""

    @property
    def is_measured(self) -> bool:
        return self.source == MEASURED


class RealWindowSetting(WindowSetting):
    """A real window takes the keys of any dated window, and one more."""

    at_least: bool = False
    """Accuracy held this far and no end was found, so the figure limits nothing. A probe's figure
    with `interval: [N, null]` is read in the same way, unless this is `false`.
    """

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
    """Prices in US dollars for a million tokens. One below 0.001 is refused as a price for one
    token, unless it is 0.
    """

    input: DollarsPerMillion
    """The price of input."""
    output: DollarsPerMillion
    """The price of output."""
    cached_input: DollarsPerMillion | None = None
    """The price of input that is read from the prompt cache."""
    cache_write: DollarsPerMillion | None = None
    """The price of input that is written to the prompt cache."""


class DeploymentSettings(Section):
    """One model at one address. A value stated here outranks the catalogue. A deployment that
    states its tokenizer and window can be counted while its server is down.
    """

    NEVER_BLANK = (
        *("max_input_tokens", "max_output_tokens"),
        *("max_concurrent", "requests_per_minute", "tokens_per_minute"),
    )

    engine: str = GENERIC.name
    """The kind of server or provider. `generic` is any Chat Completions server."""
    base_url: Text | None = None
    """The server's address, with or without `/v1`. By default it comes from the engine's
    environment variable, or is the engine's usual address.
    """
    model: Text | None = None
    """The model's name as it is sent upstream. By default it is what the server lists, or else the
    deployment's name. A `generic` server is not asked if you state `served_context_window` by hand.
    """
    api: Word[Api] | None = None
    """The protocol that the deployment is sent. By default that is `messages` for Anthropic and for
    Claude in a cloud, and otherwise `chat`. If it is left out, OpenAI and Azure are sent a
    Responses request as it is (with a `base_url`, only one that translation would damage), and a
    model that needs Responses is sent that.
    """
    api_key_env: VariableName | None = None
    """The environment variable that holds its API key. By default it is the provider's usual one. A
    key itself never goes in the file.
    """
    api_key_command: Annotated[tuple[str, ...], BeforeValidator(_command)] = Field(
        default=(), repr=False
    )
    """A program that prints the key, as a list such as `[vault, read, secret/llm]`. It runs in the
    configuration's folder with no shell and no input, for at most 20 seconds and 16 KiB of output.
    While there are requests it runs again every five minutes. If it fails, the error gives its exit
    status and nothing that it printed.
    """
    headers: Annotated[dict[str, str], BeforeValidator(_headers)] = Field(default={}, repr=False)
    """Headers to send with every call. Each value is treated as a secret, and a caller cannot
    replace one. A caller's own `anthropic-workspace-id` is never forwarded. Stating
    `anthropic-beta` shuts out callers' betas. Stating `authorization`, or the engine's key header,
    takes the place of signing in.
    """
    region: str | None = None
    """The region, for Bedrock and Vertex. By default it comes from the cloud's usual variables."""
    project: str | None = None
    """The Google Cloud project, for Vertex. By default it comes from the cloud's usual
    variables.
    """
    tokenizer: Text | None = None
    """What to count with: a Hugging Face model name, a folder, a GGUF file, `o200k_base` or
    `cl100k_base`. A folder or repository needs `tokenizer.json` or, for llama.cpp,
    `tokenizer.model`. A copy in the hub's cache is used with no request. Of a GGUF file only the
    header is read.
    """
    chat_template: Text | None = None
    """A Jinja file, which needs `tokenizer`. By default the engine's template is used, or else the
    tokenizer's: `chat_template.jinja` with `additional_chat_templates/`, then `chat_template.json`,
    then `tokenizer_config.json`. One named `tool_use` serves requests with tools.
    """
    marketed_context_window: Window | None = None
    """The window that the vendor states, in tokens or as a dated window."""
    served_context_window: Window | None = None
    """The window that this endpoint accepts, in tokens or as a dated window. If the engine says
    that it serves less, the engine's figure is used.
    """
    real_context_window: Annotated[RealWindowSetting, BeforeValidator(_tokens_alone)] | None = None
    """The window within which answers are still good, in tokens or as a dated window. `cabida probe
    --save` writes it.
    """
    shared_window: bool | None = None
    """Whether the requests in flight share one window, so that cabida must make some wait. By
    default a llama.cpp server with several slots is taken to share, since it does not say. Set
    `false` if you started it with `--parallel N`, which divides the window. Each request holds its
    input and its output cap, but a cap over 4,096 counts only as the reserve. On a route that
    raises caps, a request takes at most half of the free room.
    """
    max_input_tokens: Tokens | None = None
    """A cap on input, apart from the window. By default it is the catalogue's."""
    max_output_tokens: Tokens | None = None
    """The longest answer that the model gives. By default it is the catalogue's."""
    max_concurrent: Positive | None = None
    """The most requests in flight. A stream counts until it ends. Further requests go to another
    deployment, or wait.
    """
    requests_per_minute: Positive | None = None
    """The most requests to send in any minute."""
    tokens_per_minute: Positive | None = None
    """The most input and output in any minute. A request holds its whole output cap until its usage
    is known, but may start once a quarter of the limit is free for that, so one long answer can
    pass the limit. A request larger than the limit is ruled out.
    """
    reserved_output: int | str | None = None
    """The room kept for the answer when a request has no output cap: tokens, or a share of the
    input such as `20%`. By default it is 4,096, or a quarter of a smaller window.
    """
    margin: Whole = 256
    """Tokens kept free besides the reserve."""
    image_tokens: Tokens | None = None
    """What to count for an image, file or audio part of unknown cost. By default it is 1,024 on
    open models, and depends on the family for hosted ones.
    """
    timeout: Seconds = 600
    """Seconds for one call, a whole stream included. By default there is no such limit. If it is
    stated alone, it replaces the default `idle_timeout`.
    """
    idle_timeout: Seconds | None = None
    """The most seconds that a call may go without progress. By default it is 600 for a hosted
    provider and 900 for a self-hosted engine.

    Before its first progress, a self-hosted engine also gets 0.5 s for each token of the prompt.
    With this key stated, it gets the same time again for each 1,000 tokens, up to 0.5 s a token.
    llama.cpp then gets no more, since it reports after each batch of 2,048 tokens, so allow longer
    than a batch takes. `generic` counts as self-hosted if its address is loopback or private, has
    no dot, or ends in a name such as `.local` or `.internal`.
    """
    price: PriceSetting | None = None
    """What it costs. By default it is the catalogue's price, and a self-hosted engine is free."""
    priority: Integer | None = None
    """Its rank under `strategy: priority`, and in a tie. The lower number wins."""
    tools: Annotated[bool | Literal["prompt"] | None, BeforeValidator(_read_tools_mode)] = None
    """`true` sends tools as they are, `false` rules the deployment out for requests that have them,
    and `prompt` always describes them in the prompt. By default they go in the prompt only if the
    template drops them or the engine says that it has none, and the deployment is then tried after
    those that have their own.
    """
    images: bool | None = None
    """`false` rules it out for requests with images. By default the engine or the catalogue
    says.
    """
    structured_output: bool | None = None
    """Whether it is sent a JSON Schema for a contract's structure, and a grammar for the repair of
    a tool call. By default this depends on the engine.
    """
    prompt_cache: Annotated[Word[Literal["auto", "off"]], BeforeValidator(_read_cache_mode)] = (
        "auto"
    )
    """With `auto`, a request that is translated for Claude gets cache markers once its conversation
    has an answer in it: after the system prompt, at the end of the previous request, and at its own
    end. A lone question gets none, since a cache write costs more than plain input. A Messages
    caller's own markers are left alone.
    """
    output_cap_field: Word[Literal["max_tokens", "max_completion_tokens"]] | None = None
    """Whether Chat Completions requests carry the output cap as `max_tokens` or
    `max_completion_tokens`. By default it depends on the engine, and `generic` keeps the caller's.
    """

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
