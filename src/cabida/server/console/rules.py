"""The rules page: make a contract your own, see each limit's source, and re-verify it."""

import asyncio
from hashlib import sha256
from urllib.parse import urlencode

from aiohttp import web

from cabida.app import Cabida
from cabida.clock import today
from cabida.config.contract_files import is_shipped
from cabida.contracts import Contract
from cabida.contracts.overview import overview
from cabida.core.errors import CabidaError, ConfigError
from cabida.drafts.ownership import config_file, contract_names, copy_path, save_blocks
from cabida.drafts.writing import route_for
from cabida.pipeline.runner import Pipeline
from cabida.reverify import Proposal, apply_proposal, proposal_path, propose
from cabida.server.console.rendering import page, render
from cabida.server.console.workbench import chosen
from cabida.server.gateway import GATEWAY

_DONE = {
    "saved": "Saved. Every draft now carries your text.",
    "copied": "These rules are now your own file.",
    "applied": "The changes were written, and apply from the next draft.",
}


class _OnPipeline(Cabida):
    """The library's face on the gateway's own pipeline."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._upstream = pipeline, None


def add_routes(app: web.Application) -> None:
    app.router.add_get("/rules", _page)
    app.router.add_post("/rules/own", _own)
    app.router.add_post("/rules/reverify", _reverify)
    app.router.add_post("/rules/apply", _apply)


@page
async def _page(request: web.Request) -> web.Response:
    return _shown(request, *await chosen(request))


def _shown(
    request: web.Request,
    name: str,
    contract: Contract,
    typed: dict[str, str] | None = None,
    problem: CabidaError | None = None,
) -> web.Response:
    fleet = request.app[GATEWAY].pipeline.fleet
    config = fleet.config
    models = [config.drafts.model, *(route.name for route in fleet.offered())]
    return render(
        request,
        "rules/page.html",
        status=problem.status if problem else 200,
        name=name,
        names=contract_names(config),
        rules=overview(contract, today()),
        shipped=is_shipped(contract),
        destination=copy_path(config, name),
        config_file=config_file(config),
        models=list(dict.fromkeys(filter(None, models))),
        done=_DONE.get(request.query.get("done", "")),
        typed=typed or {},
        problem=problem and problem.message,
    )


@page
async def _own(request: web.Request) -> web.Response:
    pipeline = request.app[GATEWAY].pipeline
    name, contract = await chosen(request)
    typed = await _form(request)
    try:
        await asyncio.to_thread(save_blocks, pipeline.config, name, typed)
    except CabidaError as error:
        return _shown(request, name, contract, typed, error)
    if is_shipped(contract):
        # In force at once, even where there was no configuration file to watch.
        contracts = pipeline.config.contracts | {name: str(copy_path(pipeline.config, name))}
        config = pipeline.config.model_copy(update={"contracts": contracts})
        pipeline.adopt(pipeline.fleet_for(config))
    raise _back(name, "copied" if is_shipped(contract) else "saved")


@page
async def _reverify(request: web.Request) -> web.Response:
    pipeline = request.app[GATEWAY].pipeline
    name, contract = await chosen(request)
    model = (await _form(request)).get("model")
    model = model or (await route_for(pipeline, None, images=False)).name
    proposal = await propose(_OnPipeline(pipeline), contract, model=model)
    shipped = is_shipped(contract)
    if proposal.diff and not shipped:
        await asyncio.to_thread(proposal.save, proposal_path(contract))
    values = {"name": name, "proposal": proposal, "shipped": shipped, "seal": _seal(proposal)}
    return render(request, "rules/proposal.html", status=200, **values)


@page
async def _apply(request: web.Request) -> web.Response:
    name, contract = await chosen(request)
    seal = (await _form(request)).get("seal")

    def apply() -> None:
        saved = proposal_path(contract)
        proposal = Proposal.load(saved) if saved.exists() else None
        if proposal is None or _seal(proposal) != seal:
            raise ConfigError(
                "The proposal that you read has been applied or replaced since. Re-verify again.",
                status=409,
            )
        apply_proposal(proposal, contract)
        saved.unlink(missing_ok=True)

    await asyncio.to_thread(apply)
    raise _back(name, "applied")


def _seal(proposal: Proposal) -> str:
    """Ties a confirmation to the very diff that was shown."""
    return sha256(proposal.revised.encode()).hexdigest()


async def _form(request: web.Request) -> dict[str, str]:
    return {key: value for key, value in (await request.post()).items() if isinstance(value, str)}


def _back(name: str, done: str) -> web.HTTPSeeOther:
    return web.HTTPSeeOther(f"/rules?{urlencode({'contract': name, 'done': done})}")
