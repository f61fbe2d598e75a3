"""What each stage returns. A fault is a value too, so that the record has what came before it."""

from __future__ import annotations

from asyncio import CancelledError
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from cabida.core.conversation import Json, OutputFormat, Request
from cabida.core.count import Count
from cabida.core.errors import CabidaError, TemplateRefused, Untranslatable
from cabida.core.failure import Failure, UpstreamFailed
from cabida.core.refusal import final_error
from cabida.core.reply import Reply, Usage
from cabida.core.verdict import Cause, Plan, Verdict
from cabida.engines.quirks.transforms import Target
from cabida.fleet.cooldown import Cooling
from cabida.fleet.deployment import Deployment
from cabida.fleet.evidence import Evidence
from cabida.fleet.routes import Fleet, Route
from cabida.fleet.snapshot import Snapshot
from cabida.pipeline.call import Call, Result
from cabida.store.prefixes import Lineage
from cabida.store.records import Fit, Record
from cabida.store.turns import Turn
from cabida.wire.agents import Caller

if TYPE_CHECKING:
    from aiohttp import ClientResponse

    from cabida.contracts import Contract, Outcome

FAULTS = (Exception, CancelledError)
"""All that a stage catches and returns. The runner raises it again once it is recorded."""


class Arrival(Struct, frozen=True):
    call: Call
    fleet: Fleet
    """The configuration in force when it came, which it keeps."""
    id: str
    at: int
    """Milliseconds since 1970."""
    began: float
    """On the monotonic clock."""

    @property
    def is_shared(self) -> bool:
        """It came with a key, and there are others."""
        return self.call.key is not None and len(self.fleet.config.keys) > 1


class Parsed(Struct, frozen=True):
    raw: bytes
    request: Request
    lineage: Lineage


class Thread(Struct, frozen=True):
    """A request's place in its conversation."""

    conversation: str
    parent_id: str | None = None
    stay_on: str | None = None
    """The deployment whose prompt cache holds it."""
    extends: Turn | None = None
    """The earlier request whose messages begin this one's."""
    held: Turn | None = None
    """The response that it continues, whose history the provider holds."""


class Intake(Struct, frozen=True, kw_only=True):
    id: str
    call: Call
    fleet: Fleet
    caller: Caller
    request: Request
    """Less any tools that its route does not send, as `changes` says."""
    changes: tuple[str, ...]
    size: int
    route: Route
    deadline: float
    """On the event loop's clock. Failover and repair share it."""
    thread: Thread | None
    anchor: Turn | None
    """The previous turn, where its reported usage says something of this request's size."""
    contract: Contract | None = None
    instructions: tuple[str, OutputFormat | None] | None = None
    """A contract's system prompt, and its structure for deployments that can enforce one."""
    whole: bool = False
    """A contract shapes its text, so even a stream's answer is fetched whole and checked."""
    checks_calls: bool = False


class Question(Struct, frozen=True):
    """What is to be planned and sent: the caller's request, or a repair of its answer."""

    request: Request
    stay_on: str | None = None
    appended: int = 0
    """How many messages at its end are a repair's. They stay, and so does what they ask about."""
    only: tuple[Deployment, ...] = ()
    changes: tuple[str, ...] = ()


class Candidate(Struct, frozen=True):
    deployment: Deployment
    snapshot: Snapshot
    verdict: Verdict
    request: Request
    """What would be sent, in the deployment's protocol."""
    count: Count | None = None
    basis: Count | None = None
    """The count before drift or anchoring, which reported usage is compared with."""
    error: CabidaError | None = None
    """Why it could not be counted."""
    changes: tuple[str, ...] = ()
    target: Target | None = None
    fit: Fit | None = None
    cooling: Cooling | None = None


def uncounted(deployment: Deployment, request: Request, error: CabidaError) -> Candidate:
    cause: Cause = "unavailable"
    if isinstance(error, Untranslatable | TemplateRefused):
        cause = "protocol" if isinstance(error, Untranslatable) else "template"
    verdict = Verdict(deployment=deployment.name, cause=cause, reason=error.message)
    if isinstance(error, UpstreamFailed):
        error = final_error([(deployment.name, error.failure)])
    return Candidate(deployment, deployment.snapshot, verdict, request, error=error)


class Planned(Struct, frozen=True):
    question: Question
    candidates: list[Candidate]
    """The choice first, then its stand-ins, then those ruled out."""
    passed_over: bool
    """The route would have preferred a deployment that cannot take this request."""
    whole: Candidate
    """The choice's measure of the request before anything was trimmed."""
    at: float

    @property
    def admitted(self) -> list[Candidate]:
        return [each for each in self.candidates if each.verdict.cause is None]

    @property
    def plan(self) -> Plan:
        verdicts = tuple([each.verdict for each in self.candidates])
        return Plan(candidates=verdicts, changes=self.candidates[0].changes)


class WindowFull(Exception):
    """Other requests fill a deployment's shared window."""


class Received(Struct, frozen=True):
    reply: Reply
    written: int = 0
    """Bytes of output seen, for an estimate where no usage is reported."""
    begun: bool = False
    """Part of it has reached the caller."""
    content: bytes = b""
    body: Json = {}
    begun_at: float = 0
    ambiguous: bool = False
    """A client could read other calls from its events than we did."""


class Receiver(Protocol):
    """Reads one attempt's reply."""

    streams: bool

    async def receive(self, candidate: Candidate, response: ClientResponse) -> None: ...

    def received(self) -> Received:
        """All that came, whether or not `receive` got to the end."""


class Attempt(Struct, frozen=True, kw_only=True):
    candidate: Candidate
    received: Received
    completed: bool
    """The upstream finished its reply, even if that then proved to be truncated."""
    failure: Failure | None
    fault: BaseException | None
    """What stopped it on our side, such as the caller's leaving."""
    evidence: Evidence
    reported: Usage | None
    billed: Usage | None
    cost_nanos: int | None
    duration_ms: int


class Answer(Struct, frozen=True):
    planned: Planned
    attempts: list[Attempt]
    fault: BaseException | None
    """With none, the last attempt is the answer."""
    corrected: Planned | None = None
    """The plan that rejected it, once refusals had corrected our figures."""

    @property
    def candidate(self) -> Candidate:
        """The one that answered, was tried last, or came nearest to fitting.

        Where the caller gets a refusal, it is the one whose words those are.
        """
        if isinstance(self.fault, UpstreamFailed) and self.fault.failure.kind == "caller":
            for attempt in self.attempts:
                if attempt.failure is self.fault.failure:
                    return attempt.candidate
        if self.attempts and not self.corrected:
            return self.attempts[-1].candidate
        return (self.corrected or self.planned).candidates[0]


class Checked(Struct, frozen=True):
    attempt: Attempt
    """The one whose answer the caller gets."""
    reply: Reply
    outcome: Outcome | None = None
    judgements: tuple[Outcome, ...] = ()
    """Of the first answer, and of the repair's."""
    repair: Answer | None = None
    fault: BaseException | None = None
    reworded: bool = False
    """Its calls are not as the upstream wrote them: they were withheld, or made strict JSON."""


class Report(Struct, frozen=True):
    record: Record
    headers: dict[str, str]
    result: Result | None
    """None after a fault, and where the answer went out as a stream."""
    error: CabidaError | None = None
    ending: bytes | None = None
    """For a stream: the event that ends it with `error`."""
    opened: bool = False
    """The stream is open, so no status can be sent."""
