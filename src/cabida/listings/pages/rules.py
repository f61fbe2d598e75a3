"""The rules page: make a contract your own, see each limit's source, and re-verify it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from hashlib import sha256

from aiohttp import web
from aiohttp.typedefs import Handler

from cabida.client.async_client import Cabida
from cabida.clock import today
from cabida.config.contract_files import is_shipped
from cabida.contracts import Contract
from cabida.contracts.overview import build_overview
from cabida.core.errors import CabidaError, ConfigError, InvalidRequest
from cabida.listings.contract_copies import config_file, contract_names, copy_path, rewrite
from cabida.listings.edits import date_ticks
from cabida.listings.pages.workbench import (
    RULES_CHANGED,
    TEMPLATES,
    WORKER,
    choose_contract,
    read_form,
    redirect_to,
)
from cabida.listings.products import find_profile
from cabida.listings.rule_edits import (
    add_profile,
    confirm_rules,
    drop_untouched,
    mark_text,
    set_own_text,
)
from cabida.listings.writer import choose_route
from cabida.pipeline.runner import Pipeline
from cabida.reverify.confirmation import limit_text, rule_key
from cabida.reverify.proposal import Proposal, proposal_path, require_own
from cabida.reverify.review import propose
from cabida.reverify.shipped import count_additions, propose_update
from cabida.server.console.pages import page
from cabida.server.gateway import GATEWAY

_DONE = {
    "saved": "Saved. Every draft now carries your text.",
    "copied": "These rules are now your own file.",
    "confirmed": "The rules that you ticked or corrected are dated today.",
    "added": "The profile is added. Give it its own words and prices below.",
    "discarded": "The rules are as they were.",
    "applied": "The changes were written, and apply from the next draft.",
}


class _GatewayClient(Cabida):
    """A `Cabida` that uses the gateway's own pipeline."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    async def _ready(self) -> Pipeline:
        return self._pipeline


def add_routes(app: web.Application) -> None:
    app.router.add_get("/rules", _page)
    app.router.add_post("/rules/own", _save_own_text)
    app.router.add_post("/rules/confirm", _confirm)
    app.router.add_post("/rules/reverify", _reverify)
    app.router.add_post("/rules/profile", _add_profile)
    app.router.add_post("/rules/compare", _compare)
    app.router.add_post("/rules/apply", _apply)
    app.router.add_post("/rules/discard", _discard)


def _keep_form_on_error(handler: Handler) -> Handler:
    """Show a failure on the Rules page itself, even where the contract no longer loads."""

    @page
    async def handle(request: web.Request) -> web.StreamResponse:
        typed = await read_form(request)
        try:
            return await handler(request)
        except CabidaError as error:
            try:
                return _render_page(request, *await choose_contract(request), typed, error)
            except ConfigError as broken:
                values = {"typed": typed, "problem": broken.message, "action": request.path_qs}
                return TEMPLATES.render_page(
                    request, "rules/broken.html", status=broken.status, **values
                )

    return handle


@page
async def _page(request: web.Request) -> web.Response:
    return _render_page(request, *await choose_contract(request))


def _render_page(
    request: web.Request,
    name: str,
    contract: Contract,
    typed: dict[str, str] | None = None,
    problem: CabidaError | None = None,
) -> web.Response:
    fleet = request.app[GATEWAY].pipeline.fleet
    config = fleet.config
    profile = find_profile(contract, request.query.get("profile", ""))
    models = [config.drafts.model, *(route.name for route in fleet.offered())]
    return TEMPLATES.render_page(
        request,
        "rules/page.html",
        status=problem.status if problem else 200,
        name=name,
        names=contract_names(config),
        rules=build_overview(contract, today()),
        shipped=is_shipped(contract),
        destination=copy_path(config, name),
        config_file=config_file(config),
        models=list(dict.fromkeys(filter(None, models))),
        done=_DONE.get(request.query.get("done", "")),
        typed=drop_untouched(typed or {}),
        posted=request.path.rpartition("/")[2],
        profile=profile,
        own=contract.terms.for_profile(profile) if profile else contract.terms,
        additions=count_additions(contract, name),
        mark=mark_text,
        rule_key=rule_key,
        limit_text=limit_text,
        problem=problem and problem.message,
    )


@_keep_form_on_error
async def _save_own_text(request: web.Request) -> web.Response:
    typed = await read_form(request)
    name, contract = await choose_contract(request)
    profile = find_profile(contract, request.query.get("profile", ""))
    if request.query.get("profile") and not profile:
        raise InvalidRequest("That profile is no longer in your rules, so nothing was saved.")
    # A ledger that is down need not keep the rules from being saved.
    with suppress(ConfigError):
        await asyncio.to_thread(date_ticks, request.app[WORKER].store, name, contract)
    change = partial(set_own_text, typed=typed, today=today(), profile=profile)
    _, copied = await _rewrite(request, change)
    raise redirect_to("/rules", name, "copied" if copied else "saved", profile=profile)


@_keep_form_on_error
async def _add_profile(request: web.Request) -> web.Response:
    profile = (await read_form(request)).get("new_profile", "").strip()
    name, _ = await _rewrite(request, partial(add_profile, name=profile))
    raise redirect_to("/rules", name, "added", profile=profile)


@_keep_form_on_error
async def _confirm(request: web.Request) -> web.Response:
    typed = await read_form(request)
    name, _ = await _rewrite(request, partial(confirm_rules, typed=typed, today=today()))
    raise redirect_to("/rules", name, "confirmed")


async def _rewrite(
    request: web.Request, change: Callable[[str, Contract], str]
) -> tuple[str, bool]:
    """Change the contract's file. Gives its name, and whether the user's copy was just made."""
    pipeline = request.app[GATEWAY].pipeline
    name, contract = await choose_contract(request)
    await asyncio.to_thread(rewrite, pipeline.config, name, change)
    if is_shipped(contract):
        # In force at once, even where there was no configuration file to watch.
        contracts = pipeline.config.contracts | {name: str(copy_path(pipeline.config, name))}
        config = pipeline.config.model_copy(update={"contracts": contracts})
        pipeline.adopt(pipeline.fleet_for(config))
    request.app[RULES_CHANGED].set()
    return name, is_shipped(contract)


@_keep_form_on_error
async def _reverify(request: web.Request) -> web.Response:
    pipeline = request.app[GATEWAY].pipeline
    name, contract = await choose_contract(request)
    require_own(contract)
    model = (await read_form(request)).get("model")
    model = model or (await choose_route(pipeline, None, images=False)).name
    proposal = await propose(_GatewayClient(pipeline), contract, model=model)
    return await _show_proposal(request, name, contract, proposal)


@_keep_form_on_error
async def _compare(request: web.Request) -> web.Response:
    name, contract = await choose_contract(request)
    proposal = await asyncio.to_thread(propose_update, contract, name)
    return await _show_proposal(request, name, contract, proposal)


async def _show_proposal(
    request: web.Request, name: str, contract: Contract, proposal: Proposal
) -> web.Response:
    if proposal.diff:
        await asyncio.to_thread(proposal.save, proposal_path(contract))
    revised = await asyncio.to_thread(Contract.parse, proposal.revised)
    return TEMPLATES.render_page(
        request,
        "rules/proposal.html",
        name=name,
        proposal=proposal,
        seal=_digest_proposal(proposal),
        still_stale=[status for status in build_overview(revised, today()).rules if status.stale],
        rule_key=rule_key,
    )


@_keep_form_on_error
async def _apply(request: web.Request) -> web.Response:
    name, contract = await choose_contract(request)
    typed = await read_form(request)
    proposal = await asyncio.to_thread(_take_proposal, contract, typed.get("seal"))
    if proposal is None:
        raise ConfigError(
            "The proposal that you read has been applied or replaced since. Ask for it again.",
            status=409,
        )
    await asyncio.to_thread(proposal.apply, contract)
    request.app[RULES_CHANGED].set()
    if any(key.startswith("tick:") for key in typed):
        await _rewrite(request, partial(confirm_rules, typed=typed, today=today()))
    raise redirect_to("/rules", name, "applied")


@_keep_form_on_error
async def _discard(request: web.Request) -> web.Response:
    name, contract = await choose_contract(request)
    await asyncio.to_thread(_take_proposal, contract, (await read_form(request)).get("seal"))
    raise redirect_to("/rules", name, "discarded")


def _take_proposal(contract: Contract, seal: str | None) -> Proposal | None:
    """Load the saved proposal and delete its file, if it is the one that was shown."""
    saved = proposal_path(contract)
    proposal = Proposal.load(saved) if saved.exists() else None
    if proposal is None or _digest_proposal(proposal) != seal:
        return None
    saved.unlink(missing_ok=True)
    return proposal


def _digest_proposal(proposal: Proposal) -> str:
    """Digest a proposal, so that a confirmation applies only the diff that was shown."""
    return sha256(proposal.revised.encode()).hexdigest()
