"""What the ledger keeps of one request. No prompt text, and never a key."""

from __future__ import annotations

import random
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, TypeAlias

from msgspec import Struct, field, json, to_builtins
from msgspec.structs import asdict

from cabida.core.count import COMPONENTS, Component
from cabida.core.money import usd
from cabida.core.verdict import Item, Suggestion, Verdict
from cabida.store.outline import Outline

Status: TypeAlias = Literal[
    "answered",
    "rejected",  # no deployment could take it
    "failed",  # every upstream that was tried failed
    "cancelled",  # the caller left
    "invalid",  # the request was malformed, or named an unknown model
    "denied",  # its key was over a rate or budget, or not allowed the route
    "output_invalid",
    "output_stopped",
]
CALL_FIXES = ("recovered", "mended", "repaired")
"""The ways in which a tool call is put right. Each is a field of `Details`."""
INTERRUPTED = "interrupted"
"""The cause of a request whose process ended before it did."""


class AttemptRecord(Struct, kw_only=True, omit_defaults=True):
    """One call to an upstream."""

    deployment: str
    outcome: str
    """`answered`, `truncated`, `cancelled`, or the kind of failure."""
    repair: bool = False
    purpose: str | None = None
    """`recall` or `summary`, for a follow-up other than a repair."""
    status: int | None = None
    code: str | None = None
    message: str | None = None
    """Only our own words, unless bodies are captured: an upstream's may quote the prompt."""
    duration_ms: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost_nanos: int | None = None

    @property
    def failed(self) -> bool:
        return self.outcome not in ("answered", "cancelled")


class Breach(Struct, frozen=True):
    """A contract finding, without the text that it quoted."""

    attempt: int
    path: str
    rule: str
    severity: str
    limit: int | float | None = None
    measure: int | float | None = None
    """Only a length or a count, and never a value of the answer."""


class Fit(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What `fit` did. The record's own figures are those of what was sent."""

    history_tokens: int
    """The request as it came."""
    components: dict[Component, int]
    """Of the request as it came."""
    step: int
    """Turns that are cut in the same places have the same step, and share a prompt cache."""
    dropped: int = 0
    """Messages that were left out whole."""
    shortened: int = 0
    """Older messages that were shortened to a note."""
    clipped: int = 0
    """Messages of the latest exchange that kept only their ends."""
    stubbed_tools: int = 0
    """Tools that were cut to a name and a sentence."""
    dropped_tools: int = 0
    """Tools that were left out of a request for a summary."""

    @property
    def cuts_history(self) -> bool:
        return bool(self.dropped or self.shortened or self.clipped)

    @property
    def summary(self) -> str:
        """Such as "left out 4 messages, shortened 1 message"."""
        done = (
            ("left out", self.dropped, "message"),
            ("shortened", self.shortened, "message"),
            ("cut the middle of", self.clipped, "message"),
            ("left out", self.dropped_tools, "tool"),
            ("shortened", self.stubbed_tools, "tool"),
        )
        return ", ".join(f"{verb} {n:,} {noun}{'s' * (n > 1)}" for verb, n, noun in done if n)


class Details(Struct, kw_only=True, omit_defaults=True):
    message: str | None = None
    candidates: tuple[Verdict, ...] = ()
    attempts: list[AttemptRecord] = []
    changes: tuple[str, ...] = ()
    findings: list[Breach] = []
    messages: int = 0
    added: list[Item] = []
    """The largest messages that the previous turn did not have."""
    repeated: list[Item] = []
    """Tool results that repeat an earlier one word for word."""
    tools: dict[str, int] = {}
    """What each tool on offer costs."""
    called: list[str] = []
    """Tools called in the history or the reply."""
    stop_reason: str | None = None
    tags: tuple[str, ...] = ()
    trace_parent: str | None = None
    agent: str | None = None
    """The coding agent that sent it, where one was recognised."""
    kind: str = "main"
    """Its part in the conversation: `main`, `subagent`, `title`, `compaction` or `side`."""
    may_fit: bool = False
    """Its route had `fit`, whether or not that acted."""
    fit: Fit | None = None
    outline: Outline | None = None
    cache_discount: float | None = None
    """What its deployment takes off a million tokens that are read from the cache, in USD."""
    recovered: int = 0
    mended: int = 0
    repaired: int = 0
    """How many of the answer's tool calls were found in text, mended, and made by a repair."""
    passed_on: bool = False
    """The answer failed its check, and the caller got it even so."""
    queued_ms: int = 0
    queued_for: dict[str, str] = {}
    """How long it waited in the queue, and why each deployment had no room."""
    stood_in: bool = False
    """It was answered while another model loaded, so its conversation is not moved by that."""
    repaired_id: str | None = None
    """A repaired stream keeps its first id, but the provider has its calls under this one."""

    @property
    def suggestions(self) -> tuple[Suggestion, ...]:
        return self.candidates[0].suggestions if self.candidates else ()

    @property
    def call_fixes(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in CALL_FIXES}


class Record(Struct, kw_only=True):
    """Each field is a column of the ledger, so a new one needs a migration."""

    id: str
    at: int
    purpose: str = "request"
    """`request`, `draft`, `probe`, `reverify` or `replay`."""
    api: str = "chat"
    route: str | None = None
    key_name: str | None = None
    team: str | None = None
    user: str | None = None
    conversation: str | None = None
    parent_id: str | None = None
    tip: str | None = None
    frame: str | None = None
    response_id: str | None = None
    streamed: bool = False
    verdict: Literal["admitted", "rejected", "invalid"] = "invalid"
    status: Status = "invalid"
    cause: str | None = None
    """For an overflow, the largest component. Otherwise the limit, failure or error code."""
    rerouted: bool = False
    """It was served by another deployment than its route would have preferred."""
    deployment: str | None = None
    setup: str | None = None
    """A hash of what the deployment was, so that nothing learned outlives a change to it."""
    served_model: str | None = None
    input_tokens: int | None = None
    upper_bound: int | None = None
    exact: bool = False
    method: str | None = None
    input_limit: int | None = None
    reserved_output: int | None = None
    margin: int | None = None
    output_cap: int | None = None
    components: dict[Component, int] = {}
    local_tokens: int | None = None
    local_bound: int | None = None
    """The count before anchoring, drift or an upstream's own figure."""
    calibrates: bool = False
    """Its reported usage is a fair test of our count."""
    truncated: bool = False
    reported_input: int | None = None
    reported_output: int | None = None
    reported_cached: int | None = None
    cost_nanos: int | None = None
    """Over every attempt."""
    planning_us: int = 0
    first_content_ms: int | None = None
    duration_ms: int = 0
    contract: str | None = None
    contract_version: str | None = None
    marks: str | None = None
    """Apart from the details, so that a long conversation's can be read quickly."""
    details: Details = field(default_factory=Details)

    @property
    def time(self) -> datetime:
        return datetime.fromtimestamp(self.at / 1000, UTC)

    def figures_only(self) -> Record:
        """What budgets and totals need, with nothing in it that came from outside."""
        return Record(
            id=self.id,
            at=self.at,
            key_name=self.key_name and label(self.key_name),
            team=self.team and label(self.team),
            deployment=self.deployment and label(self.deployment),
            verdict=self.verdict,
            status=self.status,
            cost_nanos=self.cost_nanos,
            duration_ms=self.duration_ms,
            details=Details(message="The database refused the rest of this record."),
        )

    def to_row(self) -> dict[str, Any]:
        row = asdict(self)
        components = row.pop("components")
        for name, column in _COMPONENT_COLUMNS:
            row[column] = components.get(name, 0)
        row["details"] = _encode(self.details).decode()
        return row

    @classmethod
    def from_row(cls, row: Any) -> Record:
        values = dict(row._mapping)
        values["components"] = {name: values.pop(column) for name, column in _COMPONENT_COLUMNS}
        values["details"] = _decode_details(values["details"])
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        """The form that `log --json`, `why --json` and the decision log give."""
        hidden = ("at", "tip", "frame", "setup", "cost_nanos", "marks", "details", "calibrates")
        values = {name: value for name, value in asdict(self).items() if name not in hidden}
        details = self.details
        attempts = [asdict(attempt) for attempt in details.attempts]
        for attempt in attempts:
            attempt["cost_usd"] = usd(attempt.pop("cost_nanos"))
        return {
            "id": self.id,
            "time": self.time.isoformat(timespec="milliseconds"),
            **values,
            "excess": details.candidates[0].excess if details.candidates else 0,
            "cost_usd": usd(self.cost_nanos),
            "message": details.message,
            "remedy": details.candidates[0].remedy if details.candidates else None,
            "suggestions": [suggestion.to_json() for suggestion in details.suggestions],
            "candidates": [verdict.to_json() for verdict in details.candidates],
            "attempts": attempts,
            "changes": list(details.changes),
            "tags": list(details.tags),
            "agent": details.agent,
            "kind": details.kind,
            "fit": details.fit and asdict(details.fit),
            "findings": to_builtins(details.findings),
            **details.call_fixes,
            "passed_on": details.passed_on,
            "queued_ms": details.queued_ms,
            "queued_for": details.queued_for,
        }


class Reserve(NamedTuple):
    """The most that a budgeted request under way can cost, over all its attempts so far."""

    id: str
    key_name: str
    deployment: str
    lease: str
    """Its latest attempt's lease on the budget's pool."""
    cost_nanos: int
    expires: int
    """Its process is taken to have died if it has not renewed it by then."""
    team: str | None = None

    def to_record(self) -> Record:
        return Record(
            id=self.id,
            at=milliseconds_of(self.id),
            key_name=self.key_name,
            team=self.team,
            deployment=self.deployment,
            verdict="admitted",
            status="failed",
            cause=INTERRUPTED,
            cost_nanos=self.cost_nanos,
            details=Details(message="Its process ended first, so it is charged its reserve."),
        )


_COMPONENT_COLUMNS = [(name, f"{name}_tokens") for name in COMPONENTS]
_encode = json.Encoder().encode
_decode_details = json.Decoder(Details).decode
_random = random.Random()


def new_id(at_microseconds: int) -> str:
    return f"{at_microseconds:013x}{_random.getrandbits(28):07x}"


def milliseconds_of(request_id: str) -> int:
    """Read when a request came, in milliseconds since 1970."""
    return int(request_id[:13], 16) // 1000


def time_of(request_id: str) -> float:
    """The same in seconds."""
    return milliseconds_of(request_id) / 1000


def first_id_at(at_ms: int) -> str:
    """Every request from this moment on has an id at or above this."""
    return f"{max(0, at_ms) * 1000:013x}"


def label(text: str, length: int = 200) -> str:
    """Make a name from outside fit to store: bounded, and with nothing a database refuses."""
    return text[:length].replace("\0", "").encode(errors="replace").decode()
