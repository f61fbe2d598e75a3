"""Generate under a contract: check the answer, and repair it once with the exact failures."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace

from msgspec.structs import replace as replace_struct

from cabida.config.contract_files import load_contract, shipped_contracts
from cabida.config.schema import Config
from cabida.contracts import Contract, Finding, Outcome, generation
from cabida.core.conversation import Request, Text, ToolCall
from cabida.core.errors import CabidaError, InvalidRequest, suggest
from cabida.core.reply import Reply
from cabida.pipeline.deployment import today
from cabida.pipeline.exchange import Exchange
from cabida.pipeline.receivers import Whole
from cabida.store.records import Breach, label
from cabida.wire import jsonio
from cabida.wire.codecs import CODECS, parse_request

MAX_RECORDED_FINDINGS = 100


def contract_for(named: Contract | str, config: Config, *, trusted: bool) -> Contract:
    """Only the operator's own configuration may name a file; a caller's header may not."""
    if not isinstance(named, str):
        return named
    known = [*config.contracts, *shipped_contracts()]
    if not trusted and named not in known:
        raise InvalidRequest(
            f"No contract is named {named[:100]!r}.{suggest(named, known)} "
            f"The contracts are {', '.join(dict.fromkeys(known))}.",
            code="contract_not_found",
        )
    return load_contract(config.contracts.get(named, named))


def impose(exchange: Exchange, contract: Contract) -> None:
    if exchange.request.conversation.choices > 1:
        raise InvalidRequest("A contract checks one answer, so `n` must be 1.")
    exchange.planner.instructions = (
        generation.instructions(contract),
        generation.output_format(contract),
    )
    exchange.planner.measurer.previous = None
    exchange.record.contract = label(contract.name)
    exchange.record.contract_version = contract.version


async def checked(
    exchange: Exchange, contract: Contract, ask: Callable[[Request], Awaitable[Whole]]
) -> tuple[Whole, Outcome | None]:
    """The last answer and its outcome. A tool call is not yet the output, and has none."""
    request = exchange.request
    answer = await ask(request)
    if any(isinstance(part, ToolCall) for part in answer.reply.parts):
        return answer, None
    outcome = await _judged(exchange, contract, answer.reply, 1)
    # Cut off, empty or refused, the same request would only fail in the same way.
    if outcome.status == "invalid" and outcome.cause is None:
        first, exchange.repairing = exchange.candidate, True
        exchange.planner.stay_on = first.deployment.name if first else None
        body = CODECS[request.api].follow_up(
            request.body, answer.reply.text, generation.repair_prompt(outcome)
        )
        try:
            repaired = await ask(parse_request(request.api, body))
        except CabidaError as error:
            exchange.candidate = first
            outcome = _with_warning(outcome, f"The repair could not be made. {error.message}")
        else:
            second = await _judged(exchange, contract, repaired.reply, 2)
            if second.status == "invalid" and second.output is None and outcome.output is not None:
                exchange.candidate = first
                unread = f"The repair gave nothing to check. {second.errors[0].message}"
                outcome = _with_warning(replace(outcome, attempts=2), unread)
            else:
                answer, outcome = repaired, replace(second, first_errors=outcome.errors)
    if outcome.status != "valid":
        exchange.record.status = (
            "output_stopped" if outcome.status == "stopped" else "output_invalid"
        )
        exchange.record.cause = outcome.cause or "contract"
    return answer, outcome


def checked_reply(reply: Reply, outcome: Outcome | None) -> Reply:
    """Keep only what was checked: no reasoning, no prose around the JSON, no text after a stop."""
    if outcome is None:
        calls = tuple(part for part in reply.parts if not isinstance(part, Text))
        return replace_struct(reply, parts=calls)
    if outcome.output is not None:
        text = jsonio.dumps(outcome.output).decode()
    else:
        text = "" if outcome.status == "stopped" else reply.text
    return replace_struct(reply, parts=(Text(text),))


async def _judged(exchange: Exchange, contract: Contract, reply: Reply, attempt: int) -> Outcome:
    # Patterns and callers' own checks may be slow, whatever the size of the answer.
    outcome = await asyncio.to_thread(generation.judge, contract, reply, today())
    findings = (*outcome.errors, *outcome.warnings)[:MAX_RECORDED_FINDINGS]
    exchange.record.details.findings += [
        Breach(attempt, label(each.path), each.rule, each.severity) for each in findings
    ]
    return replace(outcome, attempts=attempt)


def _with_warning(outcome: Outcome, message: str) -> Outcome:
    finding = Finding(path="$", rule="repair", severity="warning", message=message)
    return replace(outcome, warnings=(*outcome.warnings, finding))
