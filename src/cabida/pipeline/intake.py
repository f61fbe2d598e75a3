"""Read a call, and find its route, its conversation and its checks."""

import asyncio
import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cabida.background import offload
from cabida.clock import today
from cabida.config.schema import Config, LimitSettings
from cabida.core.change import Change
from cabida.core.conversation import Request
from cabida.core.errors import CabidaError, ConfigError, InvalidRequest, LimitExceeded
from cabida.fairness import CURRENT_KEY
from cabida.fleet.leases import Quotas
from cabida.fleet.queue import Queue
from cabida.fleet.routes import Fleet, Route
from cabida.pipeline.call import Call
from cabida.pipeline.job import FAULTS, Checks, Job, Progress, Refusal
from cabida.pipeline.loops import notice_loops
from cabida.pipeline.placement import place
from cabida.store.limits import Scope
from cabida.store.provider_ids import ProviderIds
from cabida.store.records import new_id
from cabida.store.reply_memory import ReplyMemory
from cabida.store.spend import check_tags
from cabida.store.turns import Turns
from cabida.wire import bodies, embeddings, provider_ids, tools
from cabida.wire.agents import Caller, recognise
from cabida.wire.billing_header import drop_billing_header
from cabida.wire.codecs import CODECS, parse_request
from cabida.wire.derivation import derive
from cabida.wire.detection import detect_api
from cabida.wire.route_settings import set_portable

if TYPE_CHECKING:
    from cabida.contracts import Contract

MAX_OUTPUT_CAP = 2**32
MAX_CHOICES = 128
MAX_PROVIDER_IDS = 10_000
_CONTINUED = Change("settings", "continued from the repaired response")


async def take_in(
    call: Call, fleet: Fleet, turns: Turns, quotas: Quotas, queue: Queue
) -> Job | Refusal:
    call = replace(call, id=new_id(time.time_ns() // 1000), began=time.monotonic())
    CURRENT_KEY.set(call.key_name)
    config, request = fleet.config, None
    try:
        await quotas.count_request(call.key, call.id)
        check_tags(call.tags)
        raw = call.content(config.limits.body_bytes)
        request = await offload(len(raw), read_request, call, raw, config.limits)
        route = call.route or fleet.resolve(call.model or request.conversation.model, call.key)
        deadline = asyncio.get_running_loop().time() + (call.timeout or route.timeout)
        caller = recognise(call.headers, request.conversation)
        scope = Scope(call.key_name, "embeddings" if call.embeddings else "generation")
        scope = replace(scope, kind="probe") if call.purpose == "probe" else scope
        ids = ProviderIds(fleet.services.state, fleet.services.ledger.database, call.key_name)
        if call.key and provider_ids.may_hold_ids(request):
            await _refuse_foreign_ids(call, request, len(raw), ids)
        if not any(deployment.reads_billing_header(request) for deployment in route.deployments):
            # Before it is hashed, so that its turns are known to extend one another.
            request = drop_billing_header(request)
        stated = route.settings.defaults, route.settings.overrides
        if any(stated) and not call.embeddings:
            request = await offload(len(raw), set_portable, request, *stated)
        placement = None
        if scope.kind == "generation" and not call.offline:
            placement = await place(call, request, len(raw), caller, turns)
        if request.conversation.tools:
            request = await offload(len(raw), _offer_tools, request, route)
        checks = _find_checks(call, config, route, request, caller)
        loop = None
        if request.conversation.tools and _notices_loops(route, checks):
            request, loop = await offload(len(raw), notice_loops, request)
        memory = ReplyMemory(fleet.services.state, call.key_name)
        if placement and (seen := request.conversation.previous_response_id):
            held = placement.held
            if held is None and _may_check(route, checks):
                # This raises while the ledger is down, since the id may be a repaired stream's.
                held = await turns.by_response(call.key_name or None, seen)
            if held and held.repaired_id:
                body = CODECS[request.api].continue_from(request.body, held.repaired_id)
                request = derive(request, body, [_CONTINUED])
    except FAULTS as fault:
        return Refusal(call, config, request, fault)
    return Job(
        call=call,
        config=config,
        request=request,
        raw=raw,
        caller=caller,
        scope=scope,
        fleet=fleet,
        route=route,
        deadline=deadline,
        placement=placement,
        checks=checks,
        loop=loop,
        memory=memory,
        provider_ids=ids,
        quotas=quotas,
        queue=queue,
        progress=Progress(),
    )


def reroute(job: Job, route: Route) -> Job:
    """Make the job that the same request would be, had it named another route."""
    request = job.request.original or job.request
    if any(stated := (route.settings.defaults, route.settings.overrides)):
        request = set_portable(request, *stated)
    request = _offer_tools(request, route)
    checks = _find_checks(job.call, job.config, route, request, job.caller)
    return replace(job, request=request, route=route, checks=checks)


def read_request(call: Call, raw: bytes, limits: LimitSettings) -> Request:
    """Parse a body, within the stated limits."""
    body = bodies.read(raw, call.key_name)
    if call.embeddings:
        return embeddings.parse_request(body)
    listed = body.get("messages", body.get("input")) if isinstance(body, dict) else body
    if isinstance(listed, list) and len(listed) > limits.messages:
        raise LimitExceeded(
            f"The request has {len(listed)} messages; the limit is {limits.messages}."
        )
    request = parse_request(call.api or detect_api(body), body)
    conversation = request.conversation
    if (conversation.output_cap or 0) > MAX_OUTPUT_CAP or conversation.choices > MAX_CHOICES:
        raise LimitExceeded(
            f"The output cap may be {MAX_OUTPUT_CAP} at most, and `n` {MAX_CHOICES}."
        )
    return request


async def _refuse_foreign_ids(call: Call, request: Request, size: int, ids: ProviderIds) -> None:
    referred, carried = await offload(size, provider_ids.ids_in_request, request)
    if len(referred) > MAX_PROVIDER_IDS:
        raise LimitExceeded(f"A request may refer to {MAX_PROVIDER_IDS} stored things at most.")
    if not call.has_other_keys:
        # They stay this key's when others are added.
        await ids.grant(referred)
        return
    try:
        foreign = await ids.find_foreign(referred, carried)
    except ConfigError as error:
        unknown = "Whose ids this request names cannot be checked while the ledger is down."
        raise CabidaError(unknown, status=503, code=error.code, retry_after=2) from None
    if foreign == request.conversation.previous_response_id is not None:
        missing = f"Previous response with id {foreign!r} not found."
        raise InvalidRequest(missing, status=404, code="previous_response_not_found")
    if foreign:
        raise InvalidRequest(f"Item with id {foreign!r} not found.", status=404, code="not_found")


def _offer_tools(request: Request, route: Route) -> Request:
    if wanted := route.settings.tools:
        request = tools.filter_tools(request, wanted.allow, wanted.deny)
    hosted = any(tools.is_hosted(tool.native) for tool in request.conversation.tools)
    if hosted and not any(deployment.has_hosted_tools(request) for deployment in route.deployments):
        return tools.drop_hosted_tools(request)
    return request


def _find_checks(
    call: Call, config: Config, route: Route, request: Request, caller: Caller
) -> Checks:
    if call.embeddings or call.purpose == "probe":
        return Checks()
    has_contract = call.contract is not None or route.settings.contract
    checks = _load_contract(call, config, route, request) if has_contract else Checks()
    mode = route.settings.check_tools
    if call.check_tools is not None and mode is not True:
        mode = call.check_tools
    if caller.kind == "compaction" and mode is not True:
        mode = False  # A summary may well quote a call.
    has_rules = bool(checks.contract and checks.contract.terms.tool_rules)
    mode = mode or has_rules or mode
    strict = (mode is True or has_rules) and request.conversation.tools
    if request.conversation.choices > 1 and (checks.text or strict):
        raise InvalidRequest("Only one answer is checked, so `n` must be 1.")
    return replace(checks, check_tools=mode)


def _may_check(route: Route, checks: Checks) -> bool:
    if checks.check_tools is None:
        return any(deployment.engine.self_hosted for deployment in route.deployments)
    return bool(checks.check_tools)


def _notices_loops(route: Route, checks: Checks) -> bool:
    stated = "max_repeated_calls" in route.settings.model_fields_set
    return _may_check(route, checks) or (stated and checks.check_tools is None)


def choose_contract(call: Call, config: Config, route: Route) -> "Contract":
    from cabida.config.contract_files import find_contract

    # A route's contract is the operator's rule, which a caller's header cannot replace.
    named, routes_own = call.contract, route.settings.contract
    if named is None or isinstance(named, str):
        named = routes_own or named or ""
    limited = bool(call.key and call.key.route_lists)
    return find_contract(named, config, trusted=named == routes_own, discreet=limited)


def _load_contract(call: Call, config: Config, route: Route, request: Request) -> Checks:
    from cabida.contracts import generation

    contract = choose_contract(call, config, route)
    offered = CODECS[request.api].offered_tools(request).tools if contract.terms.tool_rules else {}
    names = {*offered, *(tool.name for tool in offered.values())}
    ruled = [name for name in contract.terms.tool_rules if name in names]
    beside_schema = None
    if contract.structure and any(
        deployment.engine.shows_schema for deployment in route.deployments
    ):
        brief = generation.instructions(contract, today(), ruled, schema=False)
        beside_schema = brief, generation.output_format(contract, described=True)
    return Checks(
        beside_schema=beside_schema,
        text=contract.constrains_text,
        contract=contract,
        instructions=generation.instructions(contract, today(), ruled),
        structure=generation.output_format(contract) if contract.constrains_text else None,
    )
