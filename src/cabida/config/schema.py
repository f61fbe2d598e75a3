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


class FitSettings(Section):
    """The long form of `fit: true`."""

    target_tokens: Tokens | None = None
    """Also shorten any request above this size, whatever the window. A target that cannot be met is
    doubled until it can be.
    """
    recall: bool = True
    """Offer the model the tool `recall_context`, which returns what was cut."""


class ToolSettings(Section):
    """Which tool definitions are sent. A member of a namespace matches by its own name, the
    namespace's, or `NAMESPACE__NAME`. Calls in the history stay. A request that forces a tool which
    is left out gets a 400.
    """

    NEVER_BLANK = ("allow",)

    allow: ToolPatterns | None = None
    """Send only the tools that match one of these patterns."""
    deny: ToolPatterns = ()
    """Never send the tools that match one of these patterns."""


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
    """A group of deployments that callers name as their `model`."""

    NEVER_BLANK = ("contract",)

    deployments: Names = Field(min_length=1)
    """The names of the candidates."""
    strategy: Word[Strategy] = "cheapest"
    """How to rank the deployments that can take a request. `cheapest` goes by the cost of its input
    and output reserve, and an unknown price ranks last. `largest` goes by the input limit, and
    `priority` by the lowest number. Ties go to the lower `priority` and then to the order listed,
    but replicas of one model share the work.
    """
    lower_output_cap: Word[Literal["last", "first", "never"]] = "last"
    """When to lower an output cap that does not fit to the room that is left: `last` only if no
    candidate can honour it, `first` before trying another candidate, or `never`.
    """
    raise_output_cap: bool = False
    """Raise a cap that is at or above the deployment's reserve to the room that is free, up to
    32,000 and the model's own cap. A smaller cap is taken as meant. A hosted model whose own cap is
    unknown keeps the request's.
    """
    sticky: bool = True
    """Keep a conversation on the deployment that last answered it while it fits, so that the prompt
    cache stays useful. This lapses after an idle hour.
    """
    defaults: RequestSettings = {}
    """Request fields to set where the caller has not, such as `{reasoning_effort: low}`. Use Chat
    Completions' names. `max_tokens`, `reasoning_effort`, `temperature` and `top_p` reach every
    protocol. Any other field, such as `seed` or `chat_template_kwargs`, is sent as written in Chat
    Completions, and in the other two only if they have it. Mappings are merged with the caller's.
    Embeddings get none.
    """
    overrides: RequestSettings = {}
    """As `defaults`, but set whatever the caller says. `null` takes the caller's value away."""
    fit: Annotated[FitSettings | None, BeforeValidator(_switch)] = None
    """`true` shortens a conversation that no deployment of the route can take whole."""
    tools: ToolSettings | None = None
    """Which of the caller's tools are sent. By default all are."""
    timeout: Seconds | None = None
    """One deadline, in seconds, for counting, queueing, failover and repair. By default it is the
    sum of the deployments' if each states one, and otherwise there is none.
    """
    check_tools: Annotated[CheckTools | None, BeforeValidator(_read_check_tools)] = None
    """Whether to recover, mend, check and repair tool calls. A call that is still bad is a 422
    under `true`, and is passed on under `lenient`. By default it is `lenient` for self-hosted
    engines, and `false` for hosted providers and `generic`.
    """
    max_repeated_calls: Annotated[Positive, Field(gt=1)] = 25
    """End a conversation in which a call has given the same result this many times. On a route of
    hosted models it applies only if it is stated or calls are checked.
    """
    contract: Text | None = None
    """A contract that every answer must keep. A caller's header cannot replace it."""
    on_invalid: Word[Literal["error", "return"]] = "error"
    """What an answer that fails its check becomes: a 422 with `error`, or a 200 that is marked
    invalid with `return`.
    """

    @model_validator(mode="before")
    @classmethod
    def _refuse_remedies(cls, value: Any) -> Any:
        if isinstance(value, dict) and "remedies" in value:
            raise ValueError("has `remedies`, which is gone. Write `fit: true` in its place")
        return value


class LimitSettings(Section):
    """Past a limit comes a refusal that names it. Some limits cannot be set:

    - A request's JSON may nest 128 levels deep and hold 2,000,000 values.
    - A request's `model` may have 200 printable characters. Of a conversation's name, or an
      upstream's model or response id, 200 are kept, and of a tool's name or an error code, 80.
    - With a `tokenizer`, a prompt is counted only until it passes both a million tokens and twice
      its route's widest window. The counting routes, and routes with `fit`, count it all.
    - A chat template may write 64 million characters and take 10 million steps.
    - A command reads up to 64 MiB from a file or standard input. The requests of `count` and
      `route`, and a `tokenizer.json`, may have 256 MiB. The configuration and a `chat_template` may
      have 1 MiB.
    """

    body_bytes: Bytes = 64 * 2**20
    """The largest request body, after decompression. Lower it if huge requests hold others up."""
    messages: Positive = 50_000
    """The most messages in a request."""
    reply_bytes: Bytes = 64 * 2**20
    """The largest reply from an upstream. Unless this is stated, embeddings may take 128 KB for
    each input.
    """
    event_bytes: Bytes = 16 * 2**20
    """The largest event in an upstream's stream."""
    client_timeout: Seconds = 60
    """Seconds that a client may take to send a request, leave a connection idle, or leave a stream
    unread.
    """
    keep_alive: Seconds = 10
    """Seconds of silence on a stream before a keep-alive is sent."""
    drain_timeout: Seconds = 30
    """Seconds that requests have to finish after SIGTERM. Those that are left end with a 503 or an
    error event.
    """
    lease: Seconds = 30
    """Seconds for which a silent process is taken to be alive. After that, its requests in flight
    stop counting against limits, and its drafts start again.
    """
    queue: Whole = 1000
    """The most requests that may wait for a deployment, in each process. Past that, the key that
    has most of them gets `queue_full`.
    """
    ledger_buffer: Positive = 10_000
    """The most records that may wait in memory for the ledger. The rest wait only on disk."""


class DraftSettings(Section):
    """Settings for drafting listings."""

    model: Text | None = None
    """A route, deployment or model. By default it is the default route, or else the deployments
    that take images.
    """
    concurrency: Positive = 1
    """Drafts at a time, over all workers and gateways. Each `cabida draft` takes as many again."""
    timeout: Seconds = 600
    """Seconds for a draft, with its retry."""
    max_output_tokens: Tokens | None = None
    """A cap on each answer, for a small model that may ramble to the end of its window."""
    max_file_bytes: Bytes = 2 * 2**30
    """The largest picture. `limits.body_bytes` does not apply to uploads."""
    max_pixels: Positive = 1_000_000_000
    """The most pixels in a picture. They are read from its header, before it is decoded."""
    image_size: Annotated[Positive, Field(ge=64, le=8192)] = 1568
    """The longer side, in pixels, of the copy that the model gets. It may be from 64 to 8,192."""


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
    """The top level of the file."""

    version: Annotated[Literal[1], BeforeValidator(lambda value: read_number(value))] = 1
    """The format of this file."""
    ledger: Text = "sqlite:///cabida.db"
    """The database that records every request: `sqlite:///FILE` or
    `postgresql://USER@HOST/DATABASE`, which needs the `postgres` extra. With no configuration file
    it is `cabida.db` in the working folder if that exists, and otherwise in
    `$XDG_STATE_HOME/cabida` (`~/.local/state/cabida`). A change needs a restart.
    """
    ledger_days: Days | None = None
    """Delete records, with their bodies, after this many days. By default they are kept for ever.
    The gateway prunes when it starts and then hourly. The totals behind budgets and each month's
    spend are kept, with their users' and tags' names.
    """
    capture_days: Days | None = None
    """Store each request's whole body for this many days, so that `cabida replay` can send it
    again. Bodies are compressed but not encrypted, and headers are not stored. A body expires on
    time whatever a later configuration says. To delete them all now, run `DELETE FROM captures` on
    the ledger.
    """
    redis: Text | None = None
    """The address of Valkey or Redis, through which several gateways share limits, cooldowns and
    conversations. For a cluster, name any node. It needs the `redis` extra, and a change needs a
    restart.
    """
    stale_after_days: Days = 90
    """The age at which a dated window starts to give a warning."""
    allowed_hosts: Hosts = ()
    """Names besides loopback that a request's `Host` may have, such as that of a TLS proxy. The
    gateway must have keys.
    """
    allowed_origins: Origins = ()
    """Origins whose pages may call the API from a browser, such as `https://app.example.com` or
    `http://localhost:*`. They cannot use the console. With a `*` in a host, the gateway must have
    keys.
    """
    log_format: Word[Literal["text", "json"]] = "text"
    """With `json`, each line of the gateway's log is an object with `time`, `level`, `logger` and
    `message`. A decision also has `request`, its record, and a fault has `exception`. A change
    needs a restart.
    """
    tracing: bool = False
    """Send OpenTelemetry spans. It needs the `otel` extra, and a change needs a restart."""
    deployments: dict[str, DeploymentSettings] = {}
    """The models that can be called, by name."""
    routes: dict[str, RouteSettings] = {}
    """Named groups of deployments, among which cabida chooses for each request."""
    aliases: dict[Pattern, str] = {}
    """Sends other model names to a route or deployment. Each key is a pattern such as `claude-*`,
    and they are tried from the top.
    """
    catalogue: bool = True
    """Whether a request may name any hosted model that cabida knows, such as `gpt-4o` or
    `together/Qwen/Qwen3.5-9B`. By default it may, except on a gateway that has deployments.
    """
    contracts: dict[str, Text] = {}
    """Names for contract files."""
    keys: dict[str, KeySettings] = {}
    """The gateway's own API keys, by name. `cabida keys` keeps more in the ledger."""
    teams: dict[str, TeamSettings] = {}
    """Groups of keys that share a budget, by name."""
    alerts: AlertSettings | None = None
    """Where to report that a budget is running out."""
    limits: LimitSettings = LimitSettings()
    """Limits on what the gateway accepts and holds."""
    drafts: DraftSettings = DraftSettings()
    """Settings for `cabida draft` and the Drafts page."""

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
