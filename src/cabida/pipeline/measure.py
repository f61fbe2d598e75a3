"""For one deployment: the request as it would be sent there, its count and its verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from msgspec.structs import replace

from cabida.background import offload
from cabida.core.admission import admit
from cabida.core.conversation import Image, Request, ToolCall, has_media
from cabida.core.count import Count
from cabida.core.errors import ConfigError, FileNotRead, TemplateRefused, Untranslatable
from cabida.core.failure import UpstreamFailed
from cabida.core.verdict import Cause
from cabida.engines.quirks.transforms import Target, apply_transforms
from cabida.fleet.candidate import Candidate, rule_out
from cabida.fleet.counting_policy import CountOptions, Counts, RequestCounter
from cabida.fleet.deployment import Deployment
from cabida.fleet.snapshot import Snapshot
from cabida.pipeline.job import Job
from cabida.wire.codecs import CODECS
from cabida.wire.follow_ups import constrain_answer, join_follow_up
from cabida.wire.history_edits import add_instructions, fold_system_into_user
from cabida.wire.translation import is_chat, move_system_first, translate

if TYPE_CHECKING:
    from cabida.toolcalls.constraint import Constraint

ALWAYS_COUNTED = 2**20
"""Tokens. Up to here the true size is worth its moment, since it says how much to cut."""
Counted: TypeAlias = dict[int, tuple[Request, Count]]


async def measure(
    job: Job,
    deployment: Deployment,
    request: Request,
    counted: Counted,
    closest: bool,
    asks: bool,
    constraint: Constraint | None = None,
) -> Candidate:
    """`closest` wants the best count that can be had. `asks` lets the upstream see the prompt."""
    call, placement = job.call, job.placement
    scope = deployment.scope_for(job.scope, request, call.headers)
    # Reported usage says nothing of a request that we have shortened or added to.
    comparable = placement and request is job.request and not job.checks.instructions
    held = placement.held if placement else None
    given, constrained = request, False
    try:
        snapshot = await deployment.refresh(scope, offline=call.offline)
        if held and held.deployment != deployment.name and held.deployment in job.route.names:
            raise Untranslatable(f"The previous response is held by {held.deployment}.")
        target = await _find_target(job, deployment, snapshot, request)
        enforces = snapshot.structured_output
        request = await offload(len(job.raw), _prepare, job, deployment, request, target, enforces)
        if constraint and enforces and deployment.engine.self_hosted and is_chat(request):
            constrained = True
            request = constrain_answer(request, constraint.schema, constraint.instruction)
        request = join_follow_up(request, "user")
        options = CountOptions(
            size=len(job.raw),
            headers=call.headers,
            offline=call.offline,
            asks=asks,
            closest=closest,
            ceiling=None if closest else _find_ceiling(job),
            previous=placement.anchor if placement and comparable else None,
            held=held,
            counted=counted,
        )
        request, counts = await _count(RequestCounter(deployment, snapshot, request, options))
    except (Untranslatable, TemplateRefused, ConfigError, FileNotRead, UpstreamFailed) as error:
        if constrained and isinstance(error, TemplateRefused):
            return await measure(job, deployment, given, counted, closest, asks)
        return rule_out(deployment, scope, request, error)
    verdict = admit(request, counts.count, snapshot.envelope)
    if lacking := _find_lack(snapshot, request, counts.count):
        reason = f"it takes no {lacking}"
        verdict = replace(verdict, cause=lacking, reason=reason, remedy=None, output_cap=None)
    return Candidate(
        deployment=deployment,
        scope=scope,
        snapshot=snapshot,
        verdict=verdict,
        request=request,
        count=counts.count,
        basis=counts.basis,
        target=target,
        unconfirmed=counts.unconfirmed,
        constrained=constrained,
    )


async def _count(counter: RequestCounter) -> tuple[Request, Counts]:
    """Count a request, moving its system text until the template takes and shows all of it."""
    request, moves = (
        counter.request,
        iter((join_follow_up, move_system_first, fold_system_into_user)),
    )
    while True:
        refusal = None
        try:
            counts = await replace(counter, request=request).count()
            if not counts.basis.drops_system:
                return request, counts
        except TemplateRefused as error:
            refusal = error
        attempts = (move(request) for move in moves)
        moved = next((attempt for attempt in attempts if attempt is not request), None)
        if moved is None and refusal:
            raise refusal
        if moved is None:
            return request, counts
        request = moved


async def _find_target(
    job: Job, deployment: Deployment, snapshot: Snapshot, request: Request
) -> Target:
    api, conversation = deployment.api_for(request), request.conversation
    signatures = {}
    if snapshot.profile.signs_calls and not CODECS[request.api].ids_carry_signatures:
        parts = (part for message in conversation.messages for part in message.parts)
        unsigned = [part.id for part in parts if type(part) is ToolCall and not part.signature]
        if unsigned and not job.call.offline:
            signatures = await job.memory.recall_signatures(unsigned)
    return Target(
        api=api,
        profile=snapshot.profile,
        headers=deployment.headers_in_force(job.call.headers),
        places_cache_markers=api != request.api and deployment.settings.prompt_cache == "auto",
        signatures=signatures,
        cut_before_thoughts=conversation.signed and any(c.kind == "fit" for c in request.changes),
    )


def _prepare(
    job: Job, deployment: Deployment, request: Request, target: Target, enforces: bool
) -> Request:
    """Put a request under its contract, in the deployment's protocol, and through its quirks."""
    engine, checks, prepared = deployment.engine, job.checks, request
    structure = checks.structure if enforces else None
    if checks.instructions:
        taken = structure and engine.adapt_structure(structure, request, target)
        prepared = add_instructions(request, checks.instructions, taken)
    try:
        prepared = translate(prepared, target.api, takes_late_system=engine.takes_late_system)
        return apply_transforms(prepared, target, engine.transforms(target))
    except Untranslatable:
        if structure is None:
            raise
        # The answer is checked anyway, so a schema that it cannot take is no reason to pass it by.
        return _prepare(job, deployment, request, target, False)


def _find_ceiling(job: Job) -> int | None:
    """Past this a request is refused whatever its true size, so counting may stop."""
    if len(job.raw) <= ALWAYS_COUNTED or job.route.settings.fit:
        return None
    snapshots = (d.observations.snapshot(job.scope) for d in job.route.deployments)
    windows = [snapshot.envelope.window or 0 for snapshot in snapshots]
    return max(ALWAYS_COUNTED, 2 * max(windows)) if all(windows) else None


def _find_lack(snapshot: Snapshot, request: Request, count: Count) -> Cause | None:
    if snapshot.tools is False and request.conversation.tools:
        return "tools"
    if snapshot.images is False and has_media(request.conversation, (Image,)):
        return "images" if count.components["images"] else None
    return None
