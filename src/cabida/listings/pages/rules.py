"""The rules page: make a contract your own, see each limit's source, and re-verify it."""

import asyncio
from collections.abc import Callable
from functools import partial
from hashlib import sha256

from aiohttp import web
from aiohttp.typedefs import Handler

from cabida.client.async_client import Cabida
from cabida.clock import today
from cabida.config.contract_files import is_shipped
from cabida.contracts import Contract
from cabida.contracts.overview import build_overview
from cabida.core.errors import CabidaError, ConfigError
from cabida.listings.contract_copies import config_file, contract_names, copy_path, rewrite
from cabida.listings.edits import EditConflict, fingerprint
from cabida.listings.pages.workbench import TEMPLATES, choose_contract, read_form, redirect_to
from cabida.listings.rule_edits import set_own_text
from cabida.listings.writer import choose_route
from cabida.pipeline.runner import Pipeline
from cabida.reverify.confirmation import confirm, limit_text, rule_key
from cabida.reverify.proposal import Proposal, proposal_path
from cabida.reverify.review import propose
from cabida.server.console.pages import page
from cabida.server.gateway import GATEWAY

_DONE = {
    "saved": "Saved. Every draft now carries your text.",
    "copied": "These rules are now your own file.",
    "confirmed": "The rules that you ticked or corrected are dated today.",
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
    app.router.add_post("/rules/apply", _apply)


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
        typed=typed or {},
        posted=request.path.rpartition("/")[2],
        constants=contract.terms.constants,
        mark=fingerprint,
        rule_key=rule_key,
        limit_text=limit_text,
        problem=problem and problem.message,
    )


@_keep_form_on_error
async def _save_own_text(request: web.Request) -> web.Response:
    typed = await read_form(request)
    name, copied = await _rewrite(request, partial(set_own_text, typed=typed, today=today()))
    raise redirect_to("/rules", name, "copied" if copied else "saved")


@_keep_form_on_error
async def _confirm(request: web.Request) -> web.Response:
    """Date today the rules that were ticked or corrected."""
    typed = await read_form(request)

    def change(text: str, contract: Contract) -> str:
        limits: dict[str, str | None] = {}
        for rule in contract.terms.rules:
            key = rule_key(rule)
            held = limit_text(rule)
            limit = typed.get(key, held).replace("\r\n", "\n")
            was = typed.get(f"was:{key}", fingerprint(held))
            if f"tick:{key}" in typed or (key in typed and fingerprint(limit) != was):
                if was != fingerprint(held) and limit != held:
                    raise EditConflict(f"{rule.path} {rule.name} is now {held}. Check it again.")
                limits[key] = None if limit == held else limit
        return confirm(text, contract, limits, today())

    name, _ = await _rewrite(request, change)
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
    return name, is_shipped(contract)


@_keep_form_on_error
async def _reverify(request: web.Request) -> web.Response:
    pipeline = request.app[GATEWAY].pipeline
    name, contract = await choose_contract(request)
    model = (await read_form(request)).get("model")
    model = model or (await choose_route(pipeline, None, images=False)).name
    proposal = await propose(_GatewayClient(pipeline), contract, model=model)
    shipped = is_shipped(contract)
    if proposal.diff and not shipped:
        await asyncio.to_thread(proposal.save, proposal_path(contract))
    values = {
        "name": name,
        "proposal": proposal,
        "shipped": shipped,
        "seal": _digest_proposal(proposal),
    }
    return TEMPLATES.render_page(request, "rules/proposal.html", status=200, **values)


@_keep_form_on_error
async def _apply(request: web.Request) -> web.Response:
    name, contract = await choose_contract(request)
    seal = (await read_form(request)).get("seal")

    def apply() -> None:
        saved = proposal_path(contract)
        proposal = Proposal.load(saved) if saved.exists() else None
        if proposal is None or _digest_proposal(proposal) != seal:
            raise ConfigError(
                "The proposal that you read has been applied or replaced since. Re-verify again.",
                status=409,
            )
        proposal.apply(contract)
        saved.unlink(missing_ok=True)

    await asyncio.to_thread(apply)
    raise redirect_to("/rules", name, "applied")


def _digest_proposal(proposal: Proposal) -> str:
    """Digest a proposal, so that a confirmation applies only the diff that was shown."""
    return sha256(proposal.revised.encode()).hexdigest()
