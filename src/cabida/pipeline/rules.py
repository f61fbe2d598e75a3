"""What a request's answer will be held to, and what the model is told of that."""

from __future__ import annotations

from msgspec.structs import replace

from cabida.clock import today
from cabida.core.errors import InvalidRequest
from cabida.pipeline.values import Intake
from cabida.store import repaired
from cabida.wire.calling import offer_of


async def with_rules(intake: Intake) -> Intake:
    call, settings = intake.call, intake.route.settings
    intake = replace(intake, checks_calls=call.check_tools or settings.check_tools)
    if call.contract is not None or settings.contract:
        intake = _with_contract(intake)
    said = intake.request.conversation
    if said.choices > 1 and (intake.whole or said.tools):
        raise InvalidRequest("Only one answer is checked, so `n` must be 1.")
    if intake.checks_calls and intake.request.api == "responses" and said.previous_response_id:
        state, seen = intake.fleet.services.state, said.previous_response_id
        if real := await repaired.recall(state, call.owner, seen):
            request = replace(
                intake.request, body=intake.request.body | {"previous_response_id": real}
            )
            changes = (*intake.changes, "continued from the repaired response")
            intake = replace(intake, request=request, changes=changes)
    return intake


def _with_contract(intake: Intake) -> Intake:
    from cabida.config.contract_files import find_contract
    from cabida.contracts import generation

    # A route's contract is the operator's rule, which a caller's header cannot replace.
    named, routes = intake.call.contract, intake.route.settings.contract
    if named is None or isinstance(named, str):
        named = routes or named or ""
    limited = intake.call.key is not None and intake.call.key.settings.routes is not None
    contract = find_contract(named, intake.fleet.config, trusted=named == routes, discreet=limited)
    ruled, tools = contract.terms.tool_rules, []
    if ruled:
        offered = offer_of(intake.request).tools
        names = {*offered, *(tool.name for tool in offered.values())}
        tools = [name for name in ruled if name in names]
    text = generation.instructions(contract, today(), tools)
    structure = generation.output_format(contract) if contract.constrains_text else None
    return replace(
        intake,
        contract=contract,
        instructions=(text, structure) if text else None,
        anchor=None if text else intake.anchor,
        whole=contract.constrains_text,
        checks_calls=intake.checks_calls or bool(ruled),
    )
