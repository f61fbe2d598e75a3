"""One request's passage through the pipeline, and the record that it leaves."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import quote

from cabida.core.conversation import Request, ToolCall
from cabida.core.errors import (
    AccessDenied,
    CabidaError,
    InvalidRequest,
    LimitExceeded,
    RequestRejected,
    TemplateRefused,
    UnknownModel,
)
from cabida.core.growth import added_items, repeated_results
from cabida.core.lineage import Lineage, trace
from cabida.core.remedy import NAME_LENGTH
from cabida.core.routing import OVERFLOW_CAUSES
from cabida.pipeline.call import Call, offload
from cabida.pipeline.fleet import Fleet
from cabida.pipeline.planning import Candidate, Planned, Planner
from cabida.pipeline.receivers import Relay
from cabida.store.records import Record, label, new_id
from cabida.upstream.endpoint import UpstreamFailed
from cabida.wire import jsonio
from cabida.wire.codecs import CODECS, detect_api, parse_request

if TYPE_CHECKING:
    from cabida.contracts import Outcome

NEAR_LIMIT = 0.8
MAX_NAMED_TOOLS = 256
MAX_OUTPUT_CAP = 2**32
MAX_CHOICES = 128
_HEADER_SAFE = " !\"#$%&'()*+,/:;<=>?@[]^`{|}"


@dataclass(slots=True)
class Exchange:
    call: Call
    fleet: Fleet
    record: Record
    began: float
    deadline: float = 0
    """On the event loop's clock. Failover and repair share it."""
    size: int = 0
    known_messages: int = 0
    """How many of its messages the previous turn had."""
    request: Request = field(init=False)
    planner: Planner = field(init=False)
    candidate: Candidate | None = None
    """The one being tried, or that answered."""
    repairing: bool = False
    outcome: Outcome | None = None
    captured: bytes | None = None
    relay: Relay | None = None

    @classmethod
    def begin(cls, call: Call, fleet: Fleet) -> Exchange:
        now = time.time_ns() // 1000
        record = Record(
            id=new_id(now), at=now // 1000, purpose=call.purpose, api=call.api or "chat"
        )
        record.key_name = call.key.name if call.key else None
        record.conversation = label(call.conversation) if call.conversation else None
        record.details.trace_parent = label(call.headers.get("traceparent", ""), 55) or None
        return cls(call, fleet, record, time.monotonic())

    @property
    def captures(self) -> bool:
        return self.fleet.config.capture_days is not None

    async def read(self) -> Lineage:
        """Parse the body, within the stated limits."""
        body = self.call.body
        raw = body if isinstance(body, bytes) else jsonio.request_bytes(body)
        self.size = len(raw)
        check_size(self.size, self.fleet.config.limits.body_bytes)
        self.captured = raw if self.captures else None
        return await offload(self.size, self._parse, raw)

    def _parse(self, raw: bytes) -> Lineage:
        body, record, limit = jsonio.loads(raw), self.record, self.fleet.config.limits.messages
        listed = body.get("messages", body.get("input")) if isinstance(body, dict) else body
        if isinstance(listed, list) and len(listed) > limit:
            raise LimitExceeded(f"The request has {len(listed)} messages; the limit is {limit}.")
        if isinstance(body, dict | list):
            jsonio.check_depth(body)
        self.request = parse_request(self.call.api or detect_api(body), body)
        record.api, record.details.messages = (
            self.request.api,
            len(self.request.conversation.messages),
        )
        record.streamed = self.call.stream or self.request.conversation.stream
        cap, choices = self.request.conversation.output_cap or 0, self.request.conversation.choices
        if cap > MAX_OUTPUT_CAP or choices > MAX_CHOICES:
            raise LimitExceeded(
                f"The output cap may be {MAX_OUTPUT_CAP} at most, and `n` {MAX_CHOICES}."
            )
        return trace(self.request.conversation, record.key_name or "")

    def note_plan(self, planned: Planned) -> None:
        record, details = self.record, self.record.details
        details.candidates, details.changes = planned.plan.candidates, planned.changes
        record.planning_us = int((time.monotonic() - self.began) * 1e6)
        first = planned.candidates[0]
        record.verdict = "admitted" if first.verdict.admitted else "rejected"
        record.rerouted = first.verdict.admitted and _passed_over(planned, self.planner)
        self.note_candidate(first)
        if first.count is None:
            return
        request, count = first.request, first.count
        conversation = request.conversation
        if not planned.changes:
            # Translation and contracts add messages only at the front.
            new = details.messages - self.known_messages
            details.added = added_items(request, count, len(conversation.messages) - new)
        if count.components["tool_results"]:
            details.repeated = repeated_results(request, count)
        if conversation.tools:
            offered = zip(conversation.tools[:MAX_NAMED_TOOLS], count.tools, strict=False)
            details.tools = {tool.name[:NAME_LENGTH]: tokens for tool, tokens in offered}
            parts = (part for each in conversation.messages for part in each.parts)
            self.note_calls([part for part in parts if type(part) is ToolCall])

    def note_calls(self, calls: list[ToolCall]) -> None:
        details = self.record.details
        names = dict.fromkeys([*details.called, *(call.name[:NAME_LENGTH] for call in calls)])
        details.called = list(names)[:MAX_NAMED_TOOLS]

    def note_candidate(self, candidate: Candidate) -> None:
        self.candidate = candidate
        if self.repairing:
            return
        record, verdict, basis = self.record, candidate.verdict, candidate.basis
        record.deployment, record.setup = verdict.deployment, candidate.deployment.setup
        record.input_tokens, record.upper_bound = verdict.input_tokens, verdict.upper_bound
        record.exact, record.method = verdict.exact, verdict.method
        record.input_limit, record.margin = verdict.input_limit, verdict.margin
        record.reserved_output, record.output_cap = verdict.reserved_output, verdict.output_cap
        record.components = verdict.components
        if basis:
            record.local_tokens, record.local_bound = basis.total, basis.upper_bound

    def note_error(self, error: CabidaError) -> None:
        record = self.record
        error.request_id = record.id
        record.status, record.cause = "failed", error.code
        # An upstream's or a template's words may quote the prompt, and so may a parser's.
        own_words = isinstance(error, AccessDenied | UnknownModel) or not (
            record.details.attempts or isinstance(error, InvalidRequest | UpstreamFailed)
        )
        quoted = any(each.cause == "template" for each in record.details.candidates)
        if self.captures or (own_words and not quoted):
            record.details.message = label(error.message, 2000)
        if isinstance(error, RequestRejected) and self.candidate:
            verdict = self.candidate.verdict
            record.status = "rejected"
            overflowed = verdict.cause in (None, *OVERFLOW_CAUSES)
            record.cause = verdict.largest_component if overflowed else verdict.cause
        elif isinstance(error, UpstreamFailed):
            record.cause = error.failure.kind
        elif isinstance(error, AccessDenied):
            record.status = "denied"
        elif isinstance(error, InvalidRequest):
            record.status = "invalid"
            record.cause = "template" if isinstance(error, TemplateRefused) else error.code

    def in_band(self, error: CabidaError) -> bytes:
        """End a streamed reply with an error, in the caller's protocol."""
        if self.relay:
            return self.relay.writer.fail(error)
        writer = CODECS[self.request.api].writer(self.request.body, int(time.time()))
        return writer.fail(error)

    def headers(self) -> dict[str, str]:
        """What every reply says about itself."""
        headers = {"x-cabida-request-id": self.record.id}
        if self.candidate is None:
            return headers
        verdict = self.candidate.verdict
        headers["x-cabida-deployment"] = quote(verdict.deployment, _HEADER_SAFE)
        tokens, limit, warnings = verdict.input_tokens, verdict.input_limit, verdict.warnings
        if tokens is not None:
            headers["x-cabida-input-tokens"] = str(tokens)
        if limit is not None:
            headers["x-cabida-input-limit"] = str(limit)
        if verdict.output_cap is not None:
            headers["x-cabida-output-cap"] = str(verdict.output_cap)
        if changes := self.record.details.changes:
            headers["x-cabida-changes"] = "; ".join(changes)
        if outcome := self.outcome:
            headers["x-cabida-contract-status"] = outcome.status
            headers["x-cabida-attempts"] = str(outcome.attempts)
            stale = ("The contract's rules are stale: re-verify them.",) if outcome.stale else ()
            warnings = (*stale, *(each.message for each in outcome.warnings), *warnings)
        if verdict.admitted and tokens and limit and tokens > NEAR_LIMIT * limit:
            share, largest = tokens * 100 // limit, verdict.largest_component
            warnings = (f"{share}% of the input limit is used, most of it by {largest}.", *warnings)
        if warnings:
            headers["x-cabida-warning"] = quote(" ".join(warnings)[:1000], _HEADER_SAFE)
        return headers


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise LimitExceeded(
            f"The request body is larger than the limit of {limit} bytes (limits.body_bytes).",
            status=413,
        )


def _passed_over(planned: Planned, planner: Planner) -> bool:
    """Would the route have preferred a deployment that could not take this request?"""
    chosen, *others = planned.candidates
    order = [each.name for each in planner.route.deployments]

    def preference(candidate: Candidate) -> tuple[float, ...]:
        verdict, priority = candidate.verdict, candidate.deployment.settings.priority
        strategy = planner.route.settings.strategy
        score = {"cheapest": verdict.expected_nanos, "largest": -(verdict.window or 0)}.get(
            strategy, 0
        )
        unknown = float("inf")
        return (
            unknown if score is None else score,
            unknown if priority is None else priority,
            order.index(verdict.deployment),
        )

    blocked = (each for each in others if each.cooling or not each.verdict.admitted)
    return any(preference(each) < preference(chosen) for each in blocked)
