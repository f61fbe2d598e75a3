"""One draft: choose a model, ask it under the contract, and account for the tokens."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from cabida.contracts import Contract, Outcome
from cabida.contracts.rulebook import KINDS
from cabida.core.conversation import Json
from cabida.core.errors import CabidaError, ConfigError, InvalidRequest, UnknownModel, UpstreamError
from cabida.core.money import usd
from cabida.fleet.routes import Route
from cabida.listings import advice
from cabida.listings.blocks import insert_markers
from cabida.listings.briefing import build_body, describe_product
from cabida.listings.products import check_product, specialise
from cabida.listings.store.rows import Draft, DraftRun
from cabida.pipeline.call import Call
from cabida.pipeline.runner import Pipeline
from cabida.store.records import Record

GRACE_SECONDS = 2
NO_USAGE: Json = dict.fromkeys(
    ("request_id", "deployment", "input_tokens", "output_tokens", "cost_usd")
)


_RIGHTS_HELD = (
    "One exception, for this piece alone: the seller has declared that they hold the rights to "
    "it and to all that it shows. Do not stop over whose work, character, brand or logo it is."
)


async def choose_route(pipeline: Pipeline, model: str | None, *, images: bool) -> Route:
    """Choose the model named, else the default route, else the deployments that take images."""
    fleet = pipeline.fleet
    if named := model or fleet.config.drafts.model:
        return fleet.resolve(named)
    routes = []
    with suppress(UnknownModel):
        routes.append(fleet.resolve(None))
    if fleet.deployments:
        routes.append(Route("drafts", [*fleet.deployments.values()]))
    advice = "Name one with drafts.model in cabida.yaml, or with --model."
    if not routes:
        raise ConfigError(f"There is no model to draft with. {advice}")
    if not images:
        return routes[0]
    for deployment in fleet.deployments.values():
        with suppress(CabidaError):
            await deployment.refresh()
    # One that is known to take images comes before one of which nobody has said.
    for wanted in (True, None):
        for route in routes:
            if able := tuple(d for d in route.deployments if d.snapshot.images is wanted):
                return Route(route.name, able, route.settings)
    raise ConfigError(
        f"No model here takes images ({', '.join(fleet.deployments)}). Add one that does. {advice}"
    )


async def write_draft(
    pipeline: Pipeline,
    contract: Contract,
    draft: Draft,
    jpegs: Sequence[bytes],
    model: str | None = None,
) -> tuple[DraftRun, CabidaError | None]:
    """Ask a model for a draft, or its rewording. Gives the run, and any error that ended it."""
    contract = specialise(contract, draft.own)
    for mistake in check_product(contract, draft.own):
        return DraftRun(problem=mistake.message), InvalidRequest(mistake.message)
    body = build_body(contract, draft, jpegs)
    field = draft.rewording["field"] if draft.rewording else None
    rules = _narrow_to_field(contract, field) if field else contract
    if draft.rights and (stop_rules := rules.terms.stop_rules):
        # Among the rules and not the notes, so that no note can pass for a declaration.
        rules = replace(rules, terms=replace(rules.terms, stop_rules=(*stop_rules, _RIGHTS_HELD)))
    result, usage = await _ask(pipeline, rules, body, model, images=bool(jpegs))
    if isinstance(result, CabidaError):
        return DraftRun(usage=usage, problem=advice.explain_error(result)), result
    output = result.output and insert_markers(contract, result.output)
    told = {"rights": bool(draft.rights), "product": describe_product(contract, draft)}
    outcome = result.to_json() | {"output": output} | told
    if field is None:
        return DraftRun(outcome=outcome, usage=usage, problem=advice.explain_outcome(result)), None
    written = isinstance(output, dict) and output.get(field) is not None
    problem = advice.explain_rewording(result, field, written)
    return DraftRun(
        outcome=outcome if written else None, usage=usage, problem=problem, reworded=field
    ), None


def _narrow_to_field(contract: Contract, name: str) -> Contract:
    """Ask for one field alone, unless a schema or a rule ties it to the others."""
    terms = contract.terms
    if contract.structure or any(KINDS[rule.kind].refers_to for rule in terms.rules):
        return contract
    fields = tuple(field for field in terms.fields if field.name == name)
    # The piece was judged by the stop rules when it was drafted.
    return replace(contract, terms=replace(terms, fields=fields, stop_rules=()))


async def _ask(
    pipeline: Pipeline, contract: Contract, body: Json, model: str | None, *, images: bool
) -> tuple[Outcome | CabidaError, Json]:
    """Send the request. Gives its outcome or its error, and the usage of either."""
    seconds = pipeline.config.drafts.timeout
    usage = dict(NO_USAGE)
    task = asyncio.current_task()
    loop = asyncio.get_running_loop()
    cap = pipeline.config.drafts.max_output_tokens
    deadline = loop.time() + seconds

    def observe(record: Record) -> None:
        # Taken in passing, because the ledger may be down and a failure has no Result.
        if asyncio.current_task() is task:
            usage.update(_sum_usage(record))

    pipeline.observers.append(observe)
    try:
        # The pipeline's own deadline comes first, so a repair that is late keeps the first draft.
        async with asyncio.timeout_at(deadline + GRACE_SECONDS):
            route = await choose_route(pipeline, model, images=images)
            call = Call(
                body=body | ({"max_tokens": cap} if cap else {}),
                api="chat",
                model=route.name,
                route=route,
                contract=contract,
                purpose="draft",
                timeout=seconds,
            )
            outcome = (await pipeline.run(call)).outcome
        return outcome or UpstreamError("The model called a tool, but has none."), usage
    except (CabidaError, TimeoutError) as error:
        if isinstance(error, CabidaError) and loop.time() < deadline:
            return error, usage
        late = (
            f"Timed out: the model did not finish within {seconds:g} s. "
            "Run it again, or raise drafts.timeout."
        )
        return UpstreamError(late, code="timeout"), usage
    finally:
        pipeline.observers.remove(observe)


def _sum_usage(record: Record) -> Json:
    def total(name: str) -> int | None:
        counts = [getattr(attempt, name) for attempt in record.details.attempts]
        known = [count for count in counts if count is not None]
        return sum(known) if known else None

    return {
        "request_id": record.id,
        "deployment": record.deployment,
        "input_tokens": total("input_tokens"),
        "output_tokens": total("output_tokens"),
        "cost_usd": usd(record.cost_nanos),
    }
