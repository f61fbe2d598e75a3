"""A request once it has been read, and how far it has got."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from cabida.config.schema import Config
from cabida.core.change import Change
from cabida.core.conversation import Json, Native, OutputFormat, Request, ToolCall
from cabida.core.failure import Failure, UpstreamFailed
from cabida.core.offer import CheckTools
from cabida.core.reply import Reply
from cabida.core.verdict import Plan
from cabida.fleet.billing import Bill
from cabida.fleet.candidate import Candidate
from cabida.fleet.deployment import Deployment
from cabida.fleet.evidence import Evidence
from cabida.fleet.exchange import Exchange
from cabida.fleet.idle import IdleTimer
from cabida.fleet.leases import Quotas
from cabida.fleet.queue import Queue
from cabida.fleet.routes import Fleet, Route
from cabida.pipeline.call import Call
from cabida.store.limits import Scope
from cabida.store.prefixes import PrefixHashes
from cabida.store.provider_ids import ProviderIds
from cabida.store.reply_memory import ReplyMemory
from cabida.store.turns import Turn
from cabida.toolcalls.loops import Repeat
from cabida.wire.agents import Caller
from cabida.wire.provider_ids import ids_in_reply, may_hold_ids

if TYPE_CHECKING:
    from cabida.contracts import Contract, Outcome
    from cabida.toolcalls.constraint import Constraint

MAX_RECALLS = 3
"""Rounds of recall for one request. Past them the tool is withdrawn."""
FAULTS = (Exception, CancelledError)
"""All that can end a request early. Each is recorded before it is raised again."""


class Placement(Struct, frozen=True):
    """A request's place in its conversation."""

    conversation: str
    hashes: PrefixHashes
    parent_id: str | None = None
    stay_on: str | None = None
    """The deployment whose prompt cache holds it."""
    extends: Turn | None = None
    """The earlier request whose messages begin this one's."""
    held: Turn | None = None
    """The response that it continues, whose history the provider holds."""
    anchor: Turn | None = None
    """`extends`, where its reported usage says something of this request's size."""


class Checks(Struct, frozen=True, kw_only=True):
    """What a request's answer is held to, and what the model is told of that."""

    check_tools: CheckTools | None = False
    """As the route, the caller or a contract says. None leaves it to the deployment's engine."""
    text: bool = False
    """A contract shapes the text, so even a stream's answer is fetched whole."""
    contract: Contract | None = None
    instructions: str = ""
    structure: OutputFormat | None = None
    """For deployments that can enforce one."""
    beside_schema: tuple[str, OutputFormat] | None = None
    """The same two for a provider that shows its model the schema, so that it goes only once."""

    # `for_attempt` sets the rest.
    calls: bool = False
    """Calls are mended, checked and repaired."""
    lenient: bool = False
    recovers: bool = False
    """Calls are looked for in the text."""
    strict_calls: bool = False
    """Strict tools' calls are checked, since the provider is no longer held to their schemas."""
    schema: Json | None = None
    """The caller's own for the answer, which the provider is no longer held to."""
    repetition: bool = False
    """An answer that only repeats itself is cut off."""
    fitted: bool = False
    """The model has seen our notes, and may copy one into a call."""
    recall: bool = False
    """It has been offered `recall_context`."""

    def with_calls(self) -> Checks:
        """Check calls after all, for a fault of our own making, but refuse no more than before."""
        return self if self.calls else replace(self, calls=True, lenient=True)

    def for_attempt(
        self, request: Request, candidate: Candidate, changes: Iterable[Change]
    ) -> Checks:
        """Add what this deployment needs, and a check for each promise that we took away."""
        conversation, self_hosted = request.conversation, candidate.deployment.engine.self_hosted
        mode = self.check_tools
        if mode is None:
            mode = "lenient" if self_hosted or candidate.tools_in_prompt else False
        if conversation.choices > 1 or not (mode or changes):
            return self
        choice = conversation.tool_choice
        may_call = bool(conversation.tools) and not (choice and choice.mode == "none")
        calls = mode is True or (bool(mode) and may_call)
        kinds, wanted = {change.kind for change in changes}, conversation.output_format
        loosened = "loosened_tools" in kinds and not calls
        loosened_output = wanted and "loosened_output" in kinds and not self.text
        checks = replace(
            self,
            fitted=self.fitted or candidate.fit is not None,
            recall=self.recall or candidate.offers_recall,
            calls=self.calls or calls or loosened,
            lenient=self.lenient or (mode == "lenient" and not self.calls),
            recovers=self.recovers or (may_call and (calls or candidate.tools_in_prompt)),
            strict_calls=self.strict_calls or loosened,
            schema=wanted.schema if wanted and loosened_output else self.schema,
            repetition=bool(mode) and self_hosted,
        )
        # The model may call a tool whose parameters it was not shown.
        stubbed = candidate.fit and candidate.fit.stubbed_tools and may_call
        return replace(checks.with_calls(), strict_calls=False) if stubbed else checks


class Ranking(Struct, frozen=True):
    candidates: list[Candidate]
    """The choice first, then its stand-ins, then those ruled out."""
    passed_over: bool
    """The route would have preferred a deployment that cannot take this request."""
    unfitted: Candidate
    """The choice's measure of the request before `fit`."""
    at: float
    replicas: frozenset[str] = frozenset()
    """The others that share work with the choice."""

    @property
    def admitted(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.verdict.cause is None]

    def to_plan(self) -> Plan:
        verdicts = tuple([candidate.verdict for candidate in self.candidates])
        changes = self.candidates[0].apply_output_cap()[2]
        details = tuple([change.detail for change in changes])
        cap = self.unfitted.request.conversation.output_cap
        return Plan(candidates=verdicts, changes=details, output_cap=cap)


class Attempt(Struct, frozen=True):
    """One call to one deployment."""

    exchange: Exchange
    changes: tuple[Change, ...]
    evidence: Evidence
    bill: Bill | None
    fault: BaseException | None
    """What stopped it on our side, such as the caller's leaving."""

    @property
    def candidate(self) -> Candidate:
        return self.exchange.candidate

    @property
    def failure(self) -> Failure | None:
        return self.evidence.failure


class Round(Struct):
    """One request to be planned and sent: the caller's own, or a follow-up of ours."""

    request: Request
    deployments: tuple[Deployment, ...]
    stay_on: str | None = None
    purpose: str = "answer"
    """Or `repair`, `recall`, or `summary` for a piece of a long history."""
    rankings: list[Ranking] = []
    """Its plan and, if refusals then corrected our figures, the plan that rejected it."""
    attempts: list[Attempt] = []
    loading: dict[Deployment, Failure] = {}
    """Those whose model was loading when they were last asked."""
    full: dict[str, str] = {}
    """Why each deployment that had no room for it had none."""
    cut_off_at: int | None = None
    """The output cap that cut off the answer which it repairs."""
    constraint: Constraint | None = None
    """What its answer is held to, on a deployment whose engine can do that."""
    shorter: Round | None = None
    """What to send in its place if it fits nowhere."""

    def subject(self, fault: BaseException | None) -> tuple[Candidate, tuple[Change, ...]]:
        """What the caller hears of: the refusal that it gets, the last try or the nearest fit."""
        if isinstance(fault, UpstreamFailed) and fault.failure.kind == "caller":
            for attempt in self.attempts:
                if attempt.failure is fault.failure:
                    return attempt.candidate, attempt.changes
        if self.attempts and len(self.rankings) == 1:
            return self.attempts[-1].candidate, self.attempts[-1].changes
        nearest = self.rankings[-1].candidates[0]
        return nearest, nearest.request.changes


class CallEdits(Struct, frozen=True):
    """What was done to a reply before it was judged."""

    recovered: int = 0
    mended: int = 0
    changes: tuple[Change, ...] = ()
    fault: str | None = None
    """The rule that it breaks, where the model tried to call and no call can be made of that."""
    unknown_name: str = ""
    with_notes: tuple[str, ...] = ()
    """The tools whose calls hold one of `fit`'s notes."""


class Answer(Struct, frozen=True):
    attempt: Attempt
    reply: Reply
    """What the caller is to get. It is the attempt's own reply unless a check changed that."""
    checks: Checks = Checks()
    edits: CallEdits = CallEdits()
    outcome: Outcome | None = None
    judgements: tuple[Outcome, ...] = ()
    """Of every reply so far, fit for the ledger."""
    follow_up: Round | None = None
    """What must be asked before this can be the answer."""
    good_calls: tuple[ToolCall | None, ...] = ()
    """While a repair is asked for: its calls, with None for each that failed."""
    replaces: Answer | None = None
    """The answer whose follow-up this one is."""

    @property
    def first(self) -> Answer:
        """The answer to the caller's own request, whose beginning a stream may have shown."""
        return self.replaces.first if self.replaces else self

    @property
    def is_repair(self) -> bool:
        asked = self.replaces.follow_up if self.replaces else None
        return asked is not None and asked.purpose == "repair"

    @property
    def withheld(self) -> bool:
        return self.outcome is not None and not (self.outcome.usable or self.outcome.passed_on)


class Sending(Struct, frozen=True):
    """An attempt that is under way."""

    candidate: Candidate
    streams: bool
    timer: IdleTimer


class Progress(Struct):
    """How far a request has got. The stages add to it, so a fault loses nothing before it."""

    rounds: list[Round] = []
    answer: Answer | None = None
    fault: BaseException | None = None
    waiting: tuple[Literal["queued", "loading"], str] | None = None
    """Why it is not being sent yet, and to which deployment."""
    queued_seconds: float = 0
    sending: Sending | None = None
    recalls: int = 0
    """How many answers have asked for something back."""
    want_order: set[Deployment] = set()
    """Those whose template or server has refused the order of its turns."""

    @property
    def main(self) -> Round | None:
        """The round of the caller's own request or, if it got no further, the first before it."""
        own = (round for round in self.rounds if round.purpose == "answer")
        return next(own, self.rounds[0] if self.rounds else None)


class Job(Struct, frozen=True, kw_only=True):
    """A call that has been read and accepted."""

    call: Call
    config: Config
    """The one in force when it came, which it keeps."""
    request: Request
    raw: bytes
    caller: Caller
    scope: Scope
    fleet: Fleet
    route: Route
    deadline: float
    """On the event loop's clock, or infinite. Failover and follow-ups share it."""
    placement: Placement | None
    checks: Checks
    loop: Repeat | None
    """The call that the model has been repeating, if it still is."""
    memory: ReplyMemory
    provider_ids: ProviderIds
    quotas: Quotas
    queue: Queue
    progress: Progress
    recounts: bool = True
    """An estimate that is in doubt may be counted again with ctok."""

    async def note_ids(self, candidate: Candidate, natives: Iterable[Native | None]) -> None:
        """Make the ids in some of a reply this key's, before it or any other can learn them."""
        if (
            self.call.key
            and candidate.request.api == self.request.api
            and may_hold_ids(self.request)
        ):
            await self.provider_ids.grant(id for native in natives for id in ids_in_reply(native))

    def follow(self, attempt: Attempt, request: Request, purpose: str) -> Round:
        """Make a follow-up to an attempt. A stream that one model began is finished by no other."""
        main, deployment = self.progress.main, attempt.candidate.deployment
        begun = main is not None and main.attempts[-1].exchange.received.begun_at is not None
        deployments = (deployment,) if begun else self.route.deployments
        return Round(request, deployments, deployment.name, purpose)

    def first_round(self) -> Round:
        stay_on = self.placement.stay_on if self.placement and self.route.settings.sticky else None
        return Round(self.request, self.route.deployments, stay_on)


class Refusal(Struct):
    """A call that ended before it became a job."""

    call: Call
    config: Config
    request: Request | None
    """None if it could not be read."""
    fault: BaseException
