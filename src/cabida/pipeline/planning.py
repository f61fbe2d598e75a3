"""Count a request for every candidate, judge it, and rank the candidates."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cabida.core.admission import Envelope, admit, admit_lowered, is_blanket
from cabida.core.conversation import Image, OutputFormat, Request, ToolResult
from cabida.core.count import Count
from cabida.core.errors import CabidaError, ConfigError, TemplateRefused, Untranslatable
from cabida.core.routing import OVERFLOW_CAUSES, Standing, rank
from cabida.core.verdict import Cause, Plan, Verdict
from cabida.pipeline.call import offload
from cabida.pipeline.deployment import Deployment
from cabida.pipeline.failures import final_error
from cabida.pipeline.fleet import Route
from cabida.pipeline.health import Cooling
from cabida.pipeline.measuring import Measurer
from cabida.pipeline.remedies import trim_to_fit
from cabida.upstream.endpoint import UpstreamFailed
from cabida.wire.codecs import CODECS, parse_request, translate


@dataclass(slots=True)
class Candidate:
    deployment: Deployment
    verdict: Verdict
    request: Request
    """What would be sent, in the deployment's protocol."""
    count: Count | None = None
    basis: Count | None = None
    error: CabidaError | None = None
    """Why it could not be counted."""
    cooling: Cooling | None = None


@dataclass(slots=True)
class Planned:
    candidates: list[Candidate]
    changes: tuple[str, ...] = ()

    @property
    def admitted(self) -> list[Candidate]:
        return [each for each in self.candidates if each.verdict.cause is None]

    @property
    def plan(self) -> Plan:
        verdicts = tuple(each.verdict for each in self.candidates)
        return Plan(candidates=verdicts, changes=self.changes)


@dataclass(slots=True, kw_only=True)
class Planner:
    route: Route
    measurer: Measurer
    prepare: Callable[[Deployment], Awaitable[None]]
    cooling: Callable[[Sequence[Deployment]], Awaitable[list[Cooling | None]]]
    instructions: tuple[str, OutputFormat] | None = None
    """A contract's system prompt, and its structure for deployments that can enforce one."""
    stay_on: str | None = None
    probing: bool = False
    remedies: bool = True

    async def plan(self, request: Request, deployments: Sequence[Deployment] = ()) -> Planned:
        """Raises the cause where no candidate could so much as count the request."""
        deployments = deployments or self.route.deployments
        candidates = await self._judged(request, deployments, None)
        if all(each.error for each in candidates):
            raise _most_telling([each.error for each in candidates if each.error])
        planned = Planned(candidates)
        overflows = any(each.verdict.cause in OVERFLOW_CAUSES for each in candidates)
        if overflows and self.remedies and not planned.admitted:
            planned = await self._remedied(request, deployments) or planned
        return Planned(await self._ranked(planned.candidates), planned.changes)

    async def _remedied(
        self, request: Request, deployments: Sequence[Deployment]
    ) -> Planned | None:
        remedies = self.route.settings.remedies

        async def fitting(trimmed: Request) -> list[Candidate] | None:
            # A trimmed request no longer extends the previous turn.
            self.measurer.previous = self.measurer.previous if trimmed is request else None
            candidates = await self._judged(trimmed, deployments, remedies.lower_output_to)
            return candidates if any(each.verdict.admitted for each in candidates) else None

        found = await fitting(request) if remedies.lower_output_to else None
        fitted = (found, []) if found else await trim_to_fit(request, remedies, fitting)
        if fitted is None:
            return None
        candidates, changes = fitted
        cap = max((each.verdict.output_cap or 0 for each in candidates), default=0)
        if remedies.lower_output_to and cap:
            changes.insert(0, "lowered the output cap")
        return Planned(candidates, tuple(changes))

    async def _judged(
        self, request: Request, deployments: Sequence[Deployment], floor: int | None
    ) -> list[Candidate]:
        if len(deployments) > 1 and any(each.settings.tokenizer is None for each in deployments):
            # These may each wait on an upstream, so they wait together.
            found = await asyncio.gather(*(self._candidate(d, request) for d in deployments))
        else:
            found = [await self._candidate(each, request) for each in deployments]
        policy = self.route.settings.lower_output_cap
        has_cap = request.conversation.output_cap is not None
        honoured = any(each.verdict.cause is None for each in found)
        lower = has_cap and (policy == "first" or (policy == "last" and not honoured))
        for candidate in found if lower or floor else ():
            if candidate.count and candidate.verdict.cause not in (None, "tools", "images"):
                envelope = self._envelope(candidate.deployment)
                lowered = admit_lowered(candidate.request, candidate.count, envelope, floor)
                if lowered.admitted or is_blanket(request.conversation.output_cap, envelope):
                    candidate.verdict = lowered
        return found

    async def _candidate(self, deployment: Deployment, request: Request) -> Candidate:
        try:
            await self.prepare(deployment)
            if self.instructions or deployment.api_for(request) != request.api:
                request = await offload(self.measurer.size, self._addressed, deployment, request)
            held = self.measurer.held
            if held and held.deployment and self._elsewhere(held.deployment, deployment):
                raise Untranslatable(f"The previous response is held by {held.deployment}.")
            count, basis = await self.measurer.measure(deployment, request)
        except (Untranslatable, TemplateRefused, ConfigError, UpstreamFailed) as error:
            return _uncounted(deployment, request, error)
        verdict = admit(request, count, self._envelope(deployment))
        if lacking := _lacks(deployment, request, count):
            reason = f"it takes no {lacking}"
            verdict = replace(verdict, cause=lacking, reason=reason, remedy=None, output_cap=None)
        return Candidate(deployment, verdict, request, count, basis)

    def _elsewhere(self, holder: str, deployment: Deployment) -> bool:
        names = [each.name for each in self.route.deployments]
        return holder in names and deployment.name != holder

    def _addressed(self, deployment: Deployment, request: Request) -> Request:
        if self.instructions:
            text, structure = self.instructions
            enforced = structure if deployment.structured_output else None
            body = CODECS[request.api].instruct(request.body, text, enforced)
            request = parse_request(request.api, body)
        return translate(request, deployment.api_for(request))

    def _envelope(self, deployment: Deployment) -> Envelope:
        if self.probing:
            return Envelope(deployment=deployment.name, price=deployment.price)
        return deployment.envelope

    async def _ranked(self, candidates: list[Candidate]) -> list[Candidate]:
        coolings = await self.cooling([each.deployment for each in candidates])
        for candidate, cooling in zip(candidates, coolings, strict=True):
            candidate.cooling = cooling
        if len(candidates) == 1:
            return candidates
        standings = [
            Standing(
                each.deployment.settings.priority,
                _handicap(each),
                each.deployment.name == self.stay_on,
            )
            for each in candidates
        ]
        verdicts = [each.verdict for each in candidates]
        ranked = []
        for index, verdict in rank(verdicts, standings, self.route.settings.strategy):
            candidates[index].verdict = verdict
            ranked.append(candidates[index])
        return ranked


def _handicap(candidate: Candidate) -> str | None:
    if candidate.cooling:
        return str(candidate.cooling)
    count = candidate.count
    dropped = count and candidate.request.conversation.tools and not count.components["tools"]
    return "its template drops the tools" if dropped else None


def _lacks(deployment: Deployment, request: Request, count: Count) -> Cause | None:
    conversation = request.conversation
    if conversation.tools and deployment.supports("tools") is False:
        return "tools"
    if count.components["images"] and deployment.supports("images") is False:
        parts = [part for message in conversation.messages for part in message.parts]
        nested = [each for part in parts if isinstance(part, ToolResult) for each in part.parts]
        return "images" if any(isinstance(each, Image) for each in (*parts, *nested)) else None
    return None


def _uncounted(deployment: Deployment, request: Request, error: CabidaError) -> Candidate:
    cause: Cause = "unavailable"
    if isinstance(error, Untranslatable | TemplateRefused):
        cause = "protocol" if isinstance(error, Untranslatable) else "template"
    verdict = Verdict(deployment=deployment.name, cause=cause, reason=error.message)
    if isinstance(error, UpstreamFailed):
        error = final_error([(deployment.name, error.failure)])
    return Candidate(deployment, verdict, request, error=error)


def _most_telling(errors: list[CabidaError]) -> CabidaError:
    """An outage outranks a refusal, since the deployment that is down might have served."""
    return max(errors, key=lambda error: error.status)
