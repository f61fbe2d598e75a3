"""For one deployment: the request as it would be sent there, its count and its verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from cabida.background import offload
from cabida.core.admission import admit
from cabida.core.change import Change
from cabida.core.conversation import Image, OutputFormat, Request, ToolCall, has_media
from cabida.core.count import Count
from cabida.core.errors import ConfigError, FileNotRead, TemplateRefused, Untranslatable
from cabida.core.failure import UpstreamFailed
from cabida.core.verdict import Cause
from cabida.engines import Engine
from cabida.engines.quirks.transforms import Target
from cabida.fleet.candidate import Candidate, rule_out
from cabida.fleet.counting_policy import CountingOptions, Counts, RequestCounter
from cabida.fleet.deployment import Deployment
from cabida.fleet.snapshot import Snapshot
from cabida.pipeline.job import Checks, Job
from cabida.wire.aliases import restore_conversation
from cabida.wire.billing_header import drop_billing_header
from cabida.wire.codecs import CODECS
from cabida.wire.derivation import derive
from cabida.wire.failures import WRONG_ORDER
from cabida.wire.follow_ups import constrain_answer, join_follow_up
from cabida.wire.history_edits import add_instructions, fold_system_into_user
from cabida.wire.route_settings import set_remaining
from cabida.wire.tools import TOOL_PROBE, can_prompt_tools, uses_tools
from cabida.wire.translation import is_chat, move_system_first, translate

if TYPE_CHECKING:
    from cabida.toolcalls.constraint import Constraint

ALWAYS_COUNTED = 2**20
"""Tokens. Up to here the true size is worth its moment, since it says how much to cut."""
_NOT_STRICT = Change(
    "contract", "sent the contract's schema without strict mode, which cannot hold it"
)
Counted: TypeAlias = dict[int, tuple[Request, Count]]


class _Form(Struct, frozen=True):
    """A request as it would be sent, counted."""

    request: Request
    counts: Counts
    tools_in_prompt: bool = False
    constrained: bool = False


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
    try:
        snapshot = await deployment.refresh(scope, offline=call.offline)
        if held and held.deployment != deployment.name and held.deployment in job.route.names:
            raise Untranslatable(f"The previous response is held by {held.deployment}.")
        if len(job.route.deployments) > 1 and not deployment.reads_billing_header(request):
            request = drop_billing_header(request)
        target = await _find_target(job, deployment, snapshot, request)
        options = CountingOptions(
            size=len(job.raw),
            headers=call.headers,
            offline=call.offline,
            asks=asks,
            closest=closest,
            recounts=job.recounts,
            ceiling=None if closest else _find_ceiling(job),
            previous=placement.anchor if placement and comparable else None,
            held=held,
            counted=counted,
        )
        if snapshot.prompts_tools and not can_prompt_tools(request):
            snapshot = replace(snapshot, tools=False, prompts_tools=False)
        counter = RequestCounter(deployment, snapshot, request, options)
        form = await _choose_form(job, counter, target, constraint)
    except (Untranslatable, TemplateRefused, ConfigError, FileNotRead, UpstreamFailed) as error:
        misordered = isinstance(error, TemplateRefused) and WRONG_ORDER.search(error.message)
        if misordered and deployment not in job.progress.want_order:
            job.progress.want_order.add(deployment)
            return await measure(job, deployment, request, counted, closest, asks, constraint)
        if constraint and isinstance(error, TemplateRefused):
            return await measure(job, deployment, request, counted, closest, asks)
        return rule_out(deployment, scope, request, error)
    request, counts = restore_conversation(form.request), form.counts
    verdict = admit(request, counts.count, snapshot.envelope)
    if lacking := _find_lack(snapshot, request, counts.count):
        reason = f"it takes no {lacking}"
        verdict = replace(verdict, cause=lacking, reason=reason, output_cap=None)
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
        tools_in_prompt=form.tools_in_prompt,
        constrained=form.constrained,
    )


async def _choose_form(
    job: Job, counter: RequestCounter, target: Target, constraint: Constraint | None
) -> _Form:
    """Send tools as they are, unless the model would not see them."""
    request, prompts = counter.request, counter.snapshot.prompts_tools
    if prompts is False or not (uses_tools(request.conversation) and can_prompt_tools(request)):
        return await _count_native(job, counter, target, constraint)
    if prompts is None:
        try:
            form = await _count_native(job, counter, target, constraint)
            unseen = request.conversation.tools and not form.counts.basis.components["tools"]
            if not (unseen and await _drops_tools(counter)):
                return form
        except TemplateRefused:
            if not await _drops_tools(counter):
                raise
    return await _count_prompted(job, counter, target, constraint)


async def _drops_tools(counter: RequestCounter) -> bool:
    options = replace(counter.options, previous=None, held=None, counted={})
    try:
        counts = await replace(counter, request=TOOL_PROBE, options=options).count()
    except TemplateRefused:
        return False
    return not counts.basis.components["tools"]


async def _count_native(
    job: Job, counter: RequestCounter, target: Target, constraint: Constraint | None
) -> _Form:
    deployment, enforces = counter.deployment, counter.snapshot.structured_output
    request = await offload(
        len(job.raw), _prepare, job, deployment, counter.request, target, enforces
    )
    held = _constrain(request, counter, constraint)
    sent, counts = await _count(replace(counter, request=join_follow_up(held, "user")))
    return _Form(sent, counts, constrained=held is not request)


async def _count_prompted(
    job: Job, counter: RequestCounter, target: Target, constraint: Constraint | None
) -> _Form:
    from cabida.wire.prompted_tools import PromptedTools

    engine, request, checks = counter.deployment.engine, counter.request, job.checks
    if checks.instructions:
        request = add_instructions(request, checks.instructions, None)
    prompted = await offload(len(job.raw), PromptedTools, request)
    plain = await offload(len(job.raw), _adapt, job, engine, prompted.plain, target)
    held = _constrain(plain, counter, constraint)
    options = counter.options
    if options.previous and prompted.offers_tools:
        # Otherwise the request would seem to have shed the tools of the turn before.
        options = replace(options, previous=replace(options.previous, tools=0))
    sent, counts = await _count(replace(counter, request=held, options=options))
    count, basis = prompted.attribute(sent, counts.count), prompted.attribute(sent, counts.basis)
    counts = replace(counts, count=count, basis=basis)
    return _Form(prompted.describe(sent), counts, prompted.offers_tools, held is not plain)


def _constrain(request: Request, counter: RequestCounter, constraint: Constraint | None) -> Request:
    has_grammar = counter.deployment.engine.self_hosted and counter.snapshot.structured_output
    if not (constraint and has_grammar and is_chat(request)):
        return request
    return constrain_answer(request, constraint.schema, constraint.instruction)


async def _count(counter: RequestCounter) -> tuple[Request, Counts]:
    """Count a request, moving its system text until the template takes and shows all of it."""
    request = counter.request
    moves = iter((join_follow_up, move_system_first, fold_system_into_user))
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
    ordered, signatures = deployment in job.progress.want_order, {}
    if snapshot.profile.signs_calls and not CODECS[request.api].ids_carry_signatures:
        parts = (part for message in conversation.messages for part in message.parts)
        unsigned = [part.id for part in parts if type(part) is ToolCall and not part.signature]
        if unsigned and not job.call.offline:
            signatures = await job.memory.recall_signatures(unsigned)
    return Target(
        api=api,
        profile=replace(snapshot.profile, turns="alternating") if ordered else snapshot.profile,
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
        prepared = _add_contract(checks, deployment, request, target, structure)
    try:
        return _adapt(job, engine, prepared, target)
    except Untranslatable:
        if structure is None:
            raise
        # The answer is checked anyway, so a schema that it cannot take is no reason to pass it by.
        return _prepare(job, deployment, request, target, False)


def _add_contract(
    checks: Checks,
    deployment: Deployment,
    request: Request,
    target: Target,
    structure: OutputFormat | None,
) -> Request:
    from cabida.contracts.grammar import make_strict

    engine, instructions = deployment.engine, checks.instructions
    # A grammar of an engine's own, or Claude's, holds optional keys as they are.
    has_strict_mode = not (engine.self_hosted or target.profile.claude)
    if structure and has_strict_mode:
        # Another server may answer at the provider's address, with a model of its own.
        is_own = deployment.snapshot.catalogued or not deployment.settings.base_url
        if checks.beside_schema and engine.shows_schema and is_own:
            instructions, structure = checks.beside_schema
        structure = make_strict(structure)
    taken = structure and engine.adapt_structure(structure, request, target)
    prepared = add_instructions(request, instructions, taken)
    is_loose = taken and has_strict_mode and not taken.strict
    return derive(prepared, prepared.body, [_NOT_STRICT]) if is_loose else prepared


def _adapt(job: Job, engine: Engine, request: Request, target: Target) -> Request:
    request = translate(
        request,
        target.api,
        takes_late_system=engine.takes_late_system,
        wants_reasoning=target.profile.wants_reasoning,
    )
    if (settings := job.route.settings).defaults or settings.overrides:
        request = set_remaining(request, settings.defaults, settings.overrides)
    return engine.prepare(request, target)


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
