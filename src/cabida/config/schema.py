"""The keys of `cabida.yaml`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    field_validator,
    model_validator,
)

from cabida.config.access import AlertSettings, KeySettings, TeamSettings
from cabida.config.deployment_settings import DeploymentSettings
from cabida.config.route_settings import RouteSettings
from cabida.config.section import NOTHING, Section, Word
from cabida.config.values import (
    FLAGS,
    Bytes,
    Days,
    Hosts,
    Origins,
    Pattern,
    Positive,
    Seconds,
    Text,
    Tokens,
    Whole,
    read_number,
)
from cabida.config.variables import conceal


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
