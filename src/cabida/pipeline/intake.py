"""Read a request, and find its route, its conversation and its contract."""

import asyncio
import time

from cabida.background import offload
from cabida.core.conversation import Request
from cabida.core.errors import CabidaError, ConfigError, InvalidRequest, LimitExceeded
from cabida.fitting import tools
from cabida.fleet.routes import Fleet, Route
from cabida.pipeline.call import Call
from cabida.pipeline.rules import with_rules
from cabida.pipeline.values import Arrival, Intake, Parsed, Thread
from cabida.store.prefixes import trace
from cabida.store.records import label, new_id
from cabida.store.turns import Turn, Turns
from cabida.wire import bodies, embeddings
from cabida.wire.agents import recognise
from cabida.wire.codecs import detect_api, parse_request
from cabida.wire.offering import is_hosted

MAX_OUTPUT_CAP = 2**32
MAX_CHOICES = 128
CACHE_LIFETIME_MS = 3600 * 1000
"""After this long no prompt cache is left to stay for."""


def arrive(call: Call, fleet: Fleet) -> Arrival:
    now = time.time_ns() // 1000
    return Arrival(call, fleet, new_id(now), now // 1000, time.monotonic())


async def read(arrival: Arrival) -> Parsed:
    """Parse the body, within the stated limits."""
    call, limits = arrival.call, arrival.fleet.config.limits
    raw = call.content(limits.body_bytes)
    return await offload(len(raw), _parse, call, raw, limits.messages)


def _parse(call: Call, raw: bytes, most_messages: int) -> Parsed:
    body = bodies.read(raw, call.owner)
    if call.embeds:
        request = embeddings.parse_request(body)
        return Parsed(raw, request, trace(request.conversation, call.owner))
    listed = body.get("messages", body.get("input")) if isinstance(body, dict) else body
    if isinstance(listed, list) and len(listed) > most_messages:
        raise LimitExceeded(
            f"The request has {len(listed)} messages; the limit is {most_messages}."
        )
    request = parse_request(call.api or detect_api(body), body)
    said = request.conversation
    if (said.output_cap or 0) > MAX_OUTPUT_CAP or said.choices > MAX_CHOICES:
        raise LimitExceeded(
            f"The output cap may be {MAX_OUTPUT_CAP} at most, and `n` {MAX_CHOICES}."
        )
    return Parsed(raw, request, trace(said, call.owner))


async def take_in(arrival: Arrival, parsed: Parsed, turns: Turns) -> Intake:
    call, fleet, said = arrival.call, arrival.fleet, parsed.request.conversation
    route = call.route or fleet.resolve(call.model or said.model, call.key)
    deadline = asyncio.get_running_loop().time() + (call.timeout or route.timeout)
    caller, thread = recognise(call.headers, said), None
    if not (call.probing or call.offline or call.embeds):
        thread = await _place(arrival, call.conversation or caller.session, parsed, turns)
    request, changes = (
        await offload(len(parsed.raw), _offered, parsed.request, route)
        if said.tools
        else (parsed.request, ())
    )
    extends = thread.extends if thread else None
    intake = Intake(
        id=arrival.id,
        call=call,
        fleet=fleet,
        caller=caller,
        request=request,
        changes=changes,
        size=len(parsed.raw),
        route=route,
        deadline=deadline,
        thread=thread,
        anchor=extends if extends and _comparable(extends, parsed) else None,
    )
    ruled = route.settings.contract or route.settings.check_tools or call.check_tools
    return (
        await with_rules(intake)
        if (ruled or call.contract is not None) and not call.embeds
        else intake
    )


def _comparable(previous: Turn, parsed: Parsed) -> bool:
    """All but its messages is as before, or it has shed its tools, as a call for a summary does."""
    said = parsed.request.conversation
    shed = previous.tools and not (said.tools or said.output_format)
    return bool(shed) or previous.frame == parsed.lineage.frame


def _offered(request: Request, route: Route) -> tuple[Request, tuple[str, ...]]:
    changes: tuple[str, ...] = ()
    if wanted := route.settings.tools:
        request, changes = tools.filtered(request, wanted.allow, wanted.deny)
    hosted = any(is_hosted(tool.native) for tool in request.conversation.tools)
    if hosted and not any(each.has_hosted_tools(request) for each in route.deployments):
        request, further = tools.unhosted(request)
        changes += further
    return request, changes


async def _place(arrival: Arrival, name: str | None, parsed: Parsed, turns: Turns) -> Thread:
    said, lineage, held = parsed.request.conversation, parsed.lineage, None
    key_name = arrival.call.key.name if arrival.call.key else None
    name = label(name) if name else None
    if lineage.ancestors or name:
        await turns.recall()
    previous = extends = await turns.extended(lineage) if lineage.ancestors else None
    if previous is None and name is None and lineage.ancestors:
        previous = await turns.reworded(lineage)
    if said.previous_response_id:
        held = await _held(arrival, key_name, said.previous_response_id, turns)
        previous = previous or held
    if name and key_name and arrival.is_shared and not (previous and previous.conversation == name):
        name = await turns.own_name(key_name, name)
    if previous is None and name:
        previous = await turns.last_named(key_name, name)
    if previous is None or name not in (None, previous.conversation):
        return Thread(name or arrival.id, None, None, extends, held)
    warm = arrival.at - previous.at < CACHE_LIFETIME_MS
    stay_on = previous.deployment if warm else None
    return Thread(previous.conversation, previous.request_id, stay_on, extends, held)


async def _held(arrival: Arrival, key_name: str | None, response: str, turns: Turns) -> Turn | None:
    """Every key reaches a provider under one account, so only we can keep them apart."""
    try:
        turn = await turns.by_response(key_name, response)
    except ConfigError as error:
        if not arrival.is_shared:
            return None
        unknown = "Whose previous response this is cannot be checked while the ledger is down."
        raise CabidaError(unknown, status=503, code=error.code, retry_after=2) from None
    if turn and key_name and turn.key_name not in (None, key_name):
        missing = f"Previous response with id {response[:200]!r} not found."
        raise InvalidRequest(missing, status=404, code="previous_response_not_found")
    return turn
