"""For one deployment: the request as it would be sent there, its count and its verdict."""

from functools import partial
from typing import TypeAlias

from msgspec.structs import replace

from cabida.background import offload
from cabida.clock import local_today
from cabida.core.admission import Envelope, admit
from cabida.core.conversation import Image, Request, ToolCall, has_media
from cabida.core.count import Count, apportion
from cabida.core.errors import ConfigError, TemplateRefused, Untranslatable
from cabida.core.failure import UpstreamFailed
from cabida.core.origins import derived
from cabida.core.verdict import Cause
from cabida.counting.drift import anchor, anchor_without
from cabida.counting.estimate_error import could_fit_after_all, least_size
from cabida.engines.generic import Counting
from cabida.engines.quirks.transforms import Target, edited
from cabida.fleet.deployment import Deployment
from cabida.fleet.snapshot import Snapshot
from cabida.pipeline.values import Candidate, Intake, uncounted
from cabida.store import signatures
from cabida.store.turns import Turn
from cabida.wire.codecs import CODECS, parse_request
from cabida.wire.translation import MOVED_SYSTEM, approximate_chat, carried, with_system_first

ALWAYS_COUNTED = 2**20
"""Tokens. Up to here the true size is worth its moment, since it says how much to cut."""
Counted: TypeAlias = dict[int, tuple[Request, Count]]
"""Each counter's latest count, so that deployments of one model are counted once between them."""


async def measure(
    intake: Intake, deployment: Deployment, request: Request, counted: Counted
) -> Candidate:
    anchored, changes = request is intake.request, intake.changes
    try:
        snapshot = await deployment.refreshed(offline=intake.call.offline, owner=intake.call.owner)
        if intake.call.probing:
            unlimited = Envelope(deployment=deployment.name, price=snapshot.envelope.price)
            snapshot = replace(snapshot, envelope=unlimited)
        api = deployment.api_for(request)
        caching = api != request.api and deployment.settings.prompt_cache == "auto"
        known = await _signatures(intake, request) if snapshot.profile.signs_calls else {}
        headers = deployment.headers_in_force(intake.call.headers)
        target = Target(api, snapshot.profile, headers, caching, known)
        if intake.instructions or api != request.api or deployment.engine.edits(target):
            prepare = partial(_prepared, intake, deployment, request, target)
            request, changes = await offload(intake.size, prepare, snapshot.structured_output)
        try:
            basis = await _count(intake, deployment, snapshot, request, counted)
        except TemplateRefused:
            if not (moved := with_system_first(request)):
                raise
            request, changes = derived(moved, request), (*changes, MOVED_SYSTEM)
            basis = await _count(intake, deployment, snapshot, request, counted)
        count = _adjusted(intake, deployment, snapshot, request, basis, anchored)
        if deployment.reconstruction and (
            intake.call.counting or could_fit_after_all(request, count, snapshot.envelope)
        ):
            count = await _reconstructed(intake, deployment, snapshot, request, count)
        if not (count.exact or deployment.engine.self_hosted or intake.call.offline):
            count = await _confirmed(intake, deployment, snapshot, request, count)
    except (Untranslatable, TemplateRefused, ConfigError, UpstreamFailed) as error:
        return uncounted(deployment, request, error)
    verdict = admit(request, count, snapshot.envelope)
    if lacking := _lacks(snapshot, request, count):
        reason = f"it takes no {lacking}"
        verdict = replace(verdict, cause=lacking, reason=reason, remedy=None, output_cap=None)
    return Candidate(deployment, snapshot, verdict, request, count, basis, None, changes, target)


def _prepared(
    intake: Intake, deployment: Deployment, request: Request, target: Target, enforces: bool
) -> tuple[Request, tuple[str, ...]]:
    """The request under its contract, in the deployment's protocol, and made right for it."""
    engine, addressed = deployment.engine, request
    if intake.instructions:
        text, structure = intake.instructions
        taken = (
            engine.structure_taken(structure, request, target) if structure and enforces else None
        )
        body = CODECS[request.api].instruct(request.body, text, taken)
        addressed = parse_request(request.api, body)
    try:
        addressed, lost = carried(addressed, target.api, takes_late_system=engine.takes_late_system)
        addressed, changed = edited(addressed, target, engine.edits(target))
    except Untranslatable:
        if not (intake.instructions and enforces):
            raise
        # The answer is checked anyway, so a schema that it cannot take is no reason to pass it by.
        return _prepared(intake, deployment, request, target, False)
    return derived(addressed, request), (*intake.changes, *lost, *changed)


async def _signatures(intake: Intake, request: Request) -> dict[str, str]:
    """Chat has a field for a call's signature, and many clients do not return it."""
    parts = (part for each in request.conversation.messages for part in each.parts)
    unsigned = [part.id for part in parts if type(part) is ToolCall and not part.signature]
    if request.api != "chat" or not unsigned or intake.call.offline:
        return {}
    return await signatures.recall(intake.fleet.services.state, intake.call.owner, unsigned)


async def _count(
    intake: Intake, deployment: Deployment, snapshot: Snapshot, request: Request, counted: Counted
) -> Count:
    """Our own count or, where that is not exact, a self-hosted engine's."""
    held, engine = intake.thread and intake.thread.held, deployment.engine
    if held and held.deployment != deployment.name and held.deployment in intake.route.names:
        raise Untranslatable(f"The previous response is held by {held.deployment}.")
    counter = await deployment.counter(snapshot, offline=intake.call.offline)
    shown = request
    if deployment.has_template and request.api != "chat":
        shown = await offload(intake.size, approximate_chat, request)
    known = counted.get(id(counter))
    if known is None or known[0] is not shown:
        ceiling = _ceiling(intake) if intake.size > ALWAYS_COUNTED else None
        known = shown, await offload(intake.size, counter.count, shown, local_today(), ceiling)
        if known[1].unread:
            from cabida.attachments import read_files

            await read_files(known[1].unread)
            known = shown, await offload(intake.size, counter.count, shown, local_today())
        counted[id(counter)] = known
    count = known[1]
    if count.at_least:
        return replace(count, upper_bound=count.total)
    if deployment.has_template and not (shown is request and engine.renders_as_we_do):
        count = _loosened(count, request)
    # An engine that takes no tools will not count them either.
    refused = request.conversation.tools and snapshot.tools is False
    if count.exact or intake.call.offline or refused or not engine.self_hosted:
        return count
    try:
        counting = _counting(intake, deployment, snapshot, request)
        if rendered := await engine.count_prompt(counting):
            if request.api == "chat":
                return rendered
            count = _loosened(rendered, request)
        # Engines count an image's placeholder, not the image.
        return (
            count if has_media(request.conversation) else await _total(deployment, counting, count)
        )
    except UpstreamFailed as error:
        if error.failure.kind == "caller" and request.api == "chat":
            raise TemplateRefused(f"The engine refuses this request: {error.message}") from None
        return _noted(count, f"The engine gave no count ({error.failure.kind.replace('_', ' ')}).")
    except ConfigError as error:
        return _noted(count, f"The engine gave no count. {error.message}")


def _ceiling(intake: Intake) -> int | None:
    """Past this a request is refused whatever its true size, unless that is what is wanted."""
    windows = [each.snapshot.envelope.window for each in intake.route.deployments]
    if intake.call.counting or intake.call.probing or intake.route.settings.fit or None in windows:
        return None
    return max(ALWAYS_COUNTED, *(2 * (each or 0) for each in windows))


def _adjusted(
    intake: Intake,
    deployment: Deployment,
    snapshot: Snapshot,
    request: Request,
    basis: Count,
    anchored: bool,
) -> Count:
    """Apply what reported usage has shown, of this deployment and of this conversation."""
    if basis.at_least:
        return basis
    drift = snapshot.engine_drift if basis.method == "engine" else snapshot.local_drift
    count, previous = drift.widen(basis) if drift else basis, intake.anchor
    if request.conversation.held_history:
        return _with_held_history(count, intake.thread.held if intake.thread else None)
    if basis.exact or basis.method == "engine" or not (anchored and previous):
        return count
    if previous.setup != deployment.setup or not (sample := previous.sample):
        return count
    sample = replace(sample, bound=sample.bound + drift.of(sample.bound)) if drift else sample
    if previous.tools and not request.conversation.tools:
        return anchor_without(count, sample, previous.tools)
    doubt, doubt_before = count.upper_bound - count.total, sample.bound - sample.counted
    if doubt < doubt_before and basis.method in ("tiktoken", "vocabulary"):
        return count  # That turn was only estimated, as it is before a vocabulary has come.
    return anchor(count, sample)


async def _reconstructed(
    intake: Intake, deployment: Deployment, snapshot: Snapshot, request: Request, count: Count
) -> Count:
    """The closer count. The estimate stays the basis, so that turns are compared like with like."""
    assert deployment.reconstruction is not None
    if (closer := await deployment.reconstruction.count(request, intake.size)) is None:
        return _noted(count, "ctok could not count this text, so it is estimated.")
    closer = _adjusted(intake, deployment, snapshot, request, closer, anchored=False)
    # Reported usage knows what no count of the text can, such as the size of sealed reasoning.
    reported_is_closer = count.method == "anchored" and (
        count.upper_bound < closer.upper_bound or closer.upper_bound < least_size(count)
    )
    return count if reported_is_closer else closer


async def _confirmed(
    intake: Intake, deployment: Deployment, snapshot: Snapshot, request: Request, count: Count
) -> Count:
    """Ask a provider for its count, where ours is too unsure to decide on."""
    unknown = request.conversation.held_history and not (intake.thread and intake.thread.held)
    if not (unknown or _could_change_verdict(count, request, snapshot.envelope)):
        return count
    try:
        return await _total(deployment, _counting(intake, deployment, snapshot, request), count)
    except (UpstreamFailed, ConfigError):
        return _noted(count, "The provider gave no count, so the upper bound decides.")


def _counting(
    intake: Intake, deployment: Deployment, snapshot: Snapshot, request: Request
) -> Counting:
    endpoint = deployment.endpoint
    headers, served = endpoint.passed_on(intake.call.headers), (snapshot.model, snapshot.serving)
    return Counting(request, endpoint, headers, *served, intake.size, deployment.image_tokens)


async def _total(deployment: Deployment, counting: Counting, count: Count) -> Count:
    """Put the upstream's own total in place of ours, where it offers one."""
    engine, request = deployment.engine, counting.request
    total = await engine.count_total(counting)
    if total is None or total <= 0:
        return count
    unsure = engine.total_falls_short(request)
    return replace(
        count,
        total=total,
        upper_bound=max(total, count.upper_bound) if unsure else total,
        exact=(engine.self_hosted and not unsure) or request.api == "responses",
        method="engine" if engine.self_hosted else "provider",
        components=apportion(count.components, total),
    )


def _could_change_verdict(count: Count, request: Request, envelope: Envelope) -> bool:
    reserved = envelope.own_reserve(count.total)
    # The bound is not a certainty, so the range reaches a little past it.
    spread = (count.upper_bound - count.total) * 5 // 4
    reserves = (reserved, request.conversation.output_cap or reserved)
    limits = (envelope.input_limit(each)[0] for each in reserves)
    return any(limit is not None and abs(limit - count.total) <= spread for limit in limits)


def _loosened(count: Count, request: Request) -> Count:
    """Allow for an engine that may prepare this request in its own way.

    Sizes by message or tool are dropped where a Chat rendition has regrouped them.
    """
    messages, tools = len(request.conversation.messages), len(request.conversation.tools)
    return replace(
        count,
        exact=False,
        upper_bound=count.upper_bound + 48 + 2 * messages + count.total // 100,
        messages=count.messages if len(count.messages) == messages else (0,) * messages,
        tools=count.tools if len(count.tools) == tools else (0,) * tools,
    )


def _noted(count: Count, warning: str) -> Count:
    return replace(count, warnings=(*count.warnings, warning))


def _with_held_history(count: Count, held: Turn | None) -> Count:
    others = tuple(each for each in count.warnings if "holds" not in each)
    if held is None or held.history is None:
        unknown = "The provider holds earlier turns of unknown size, which this count leaves out."
        return replace(count, exact=False, warnings=(*others, unknown))
    return replace(
        count,
        total=count.total + held.history,
        upper_bound=count.upper_bound + held.history,
        exact=False,
        method="anchored",
        components=count.components | {"history": count.components["history"] + held.history},
        warnings=others,
    )


def _lacks(snapshot: Snapshot, request: Request, count: Count) -> Cause | None:
    if snapshot.tools is False and request.conversation.tools:
        return "tools"
    if snapshot.images is False and has_media(request.conversation, (Image,)):
        return "images" if count.components["images"] else None
    return None
