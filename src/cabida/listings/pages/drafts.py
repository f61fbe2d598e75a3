"""The drafts page: its cards, and what can be done to one."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from cabida.clock import today
from cabida.contracts import Contract
from cabida.contracts.overview import build_overview
from cabida.core.errors import CabidaError, InvalidRequest
from cabida.fleet.deployment import read_cooldowns
from cabida.listings import edits
from cabida.listings.contract_copies import contract_names
from cabida.listings.images import require_decoders
from cabida.listings.notes import MAX_NOTES_CHARS, clean_notes
from cabida.listings.pages.board import BoardView, render_board, render_pieces
from cabida.listings.pages.cards import render_versions
from cabida.listings.pages.uploads import REDUCER_LOCK, match_facts, upload
from cabida.listings.pages.workbench import TEMPLATES, WORKER, choose_contract, read_shop
from cabida.listings.products import AI_LINE
from cabida.listings.reducer import FORMATS
from cabida.listings.shop import Shop
from cabida.listings.store.rows import no_such_draft
from cabida.listings.writer import choose_route
from cabida.pipeline.runner import Pipeline
from cabida.server.bodies import BODY
from cabida.server.console.pages import page
from cabida.server.gateway import GATEWAY

MODEL_CHECK_SECONDS = 2
T = TypeVar("T")


class EditRequest(msgspec.Struct):
    field: str
    text: str
    part: edits.Part = "field"
    base: str | None = None
    overruling: bool = False


class RerunRequest(msgspec.Struct):
    notes: str | None = None


class ReviewRequest(msgspec.Struct):
    reviewed: bool
    seen: dict[str, str] = {}
    blocks: str | None = None


class RewordRequest(msgspec.Struct):
    field: str
    instruction: str


class RightsRequest(msgspec.Struct):
    held: bool


class RestoreRequest(msgspec.Struct):
    version: str


def add_routes(app: web.Application) -> None:
    app[REDUCER_LOCK] = asyncio.Lock()
    one = "/drafts/{id:[0-9a-f]{20}}"
    app.router.add_get("/drafts", _page)
    app.router.add_post("/drafts", upload)
    app.router.add_get("/drafts/changes", _changes)
    app.router.add_post("/drafts/facts", match_facts)
    app.router.add_post("/drafts/again", _run_failed_again)
    app.router.add_get(one + "/image/{position:[0-9]{1,2}}", _image)
    app.router.add_get(f"{one}/versions", _versions)
    app.router.add_get(f"{one}/image", _image)
    app.router.add_post(one + "/{action:edit|review|again|reword|cancel|rights|restore|mend}", _act)
    app.router.add_delete(one, _remove)


@page
async def _page(request: web.Request) -> web.Response:
    config = request.app[GATEWAY].pipeline.config
    name, contract = await choose_contract(request)
    view, board = await _read_board(request, name, contract)
    return TEMPLATES.render_page(
        request,
        "drafts/page.html",
        name=name,
        names=contract_names(config),
        rules=build_overview(contract, today()),
        obstacle=await _find_obstacle(request),
        max_bytes=config.drafts.max_file_bytes,
        max_notes=MAX_NOTES_CHARS,
        formats=FORMATS,
        profiles=list(contract.terms.profiles),
        declares_ai=any(constant.name == AI_LINE for constant in contract.terms.constants),
        view=view,
        board=board,
    )


async def _find_obstacle(request: web.Request) -> str | None:
    """Say why nothing could be drafted, so that nobody waits on an upload to find out."""
    try:
        require_decoders()
        async with asyncio.timeout(MODEL_CHECK_SECONDS):
            await choose_route(request.app[GATEWAY].pipeline, None, images=True)
    except CabidaError as error:
        return error.message
    except TimeoutError:
        pass
    return None


async def _changes(request: web.Request) -> web.Response:
    """Answer the page's poll. An open connection in its place would hold up a shutdown."""
    name, contract = await choose_contract(request)
    return web.json_response((await _read_board(request, name, contract))[1])


async def _read_board(
    request: web.Request, name: str, contract: Contract
) -> tuple[BoardView, dict[str, Any]]:
    """Render the board, unless nothing has changed since the query's `seen`."""
    pipeline = request.app[GATEWAY].pipeline
    query = request.query
    shop = await read_shop(request.app, name, contract)
    view = BoardView.from_query(name, query).at_page(shop, query.get("page", ""))
    until = await _find_end_of_wait(pipeline, shop)
    board = {"seen": f"{contract.version}-{shop.revision}-{until}"}
    if board["seen"] != query.get("seen"):
        keep = set(query.get("keep", "").split(","))
        render = partial(render_board, request.app[WORKER].store, shop, view, keep)
        board |= await asyncio.to_thread(
            render, until=until, timeout=pipeline.config.drafts.timeout
        )
    return view, board


async def _find_end_of_wait(pipeline: Pipeline, shop: Shop) -> int | None:
    """Find until when a provider has asked the queue to wait, or a draft that is under way."""
    if not shop.counts["waiting"]:
        return None
    ends: list[float] = [e.draft.not_before or 0 for e in shop.find("waiting") if e.draft.waits]
    with suppress(CabidaError, TimeoutError):
        async with asyncio.timeout(MODEL_CHECK_SECONDS):
            route = await choose_route(pipeline, None, images=True)
            cooldowns = await read_cooldowns(route.deployments)
            ends.append(min(each.until if each and each.binding else 0 for each in cooldowns))
    end = max(ends, default=0)
    return math.ceil(end) if end > time.time() else None


async def _run_failed_again(request: web.Request) -> web.Response:
    worker = request.app[WORKER]
    shop = await read_shop(request.app, *await choose_contract(request))
    failed = [entry.draft.id for entry in shop.find("failed") if entry.draft.original]
    await asyncio.to_thread(worker.queue.run_again, failed)
    worker.wake()
    return web.json_response({"queued": len(failed)})


async def _act(request: web.Request) -> web.Response:
    worker = request.app[WORKER]
    draft_id = request.match_info["id"]
    store = worker.store
    name, contract = await choose_contract(
        request, (await asyncio.to_thread(store.get, draft_id)).contract
    )
    change: Callable[[], None]
    match request.match_info["action"]:
        case "edit":
            edit = msgspec.structs.asdict(await _read_json(request, EditRequest))
            change = partial(edits.edit, store, draft_id, contract, today(), **edit)
        case "review":
            review = msgspec.structs.asdict(await _read_json(request, ReviewRequest))
            change = partial(edits.review, store, draft_id, contract, **review)
        case "reword":
            asked = await _read_json(request, RewordRequest)
            rewording = edits.parse_rewording(contract, asked.field, asked.instruction)
            change = partial(worker.queue.reword, draft_id, rewording)
        case "again":
            notes = (await _read_json(request, RerunRequest)).notes
            change = partial(worker.queue.run_again, [draft_id], notes and clean_notes(notes))
        case "rights":
            day = today() if (await _read_json(request, RightsRequest)).held else None
            change = partial(edits.declare_rights, store, draft_id, day)
        case "restore":
            change = partial(
                store.restore, draft_id, (await _read_json(request, RestoreRequest)).version
            )
        case "mend":
            change = partial(edits.restore_blocks, store, draft_id, contract)
        case _:
            change = partial(worker.queue.cancel, draft_id)

    await asyncio.to_thread(change)
    entry = (await read_shop(request.app, name, contract)).by_id.get(draft_id)
    if entry is None:
        raise no_such_draft()
    view = BoardView.from_query(name, request.query)
    timeout = request.app[GATEWAY].pipeline.config.drafts.timeout
    (html,) = await asyncio.to_thread(render_pieces, store, [entry], view, timeout)
    worker.wake()
    return web.json_response({"html": html})


async def _versions(request: web.Request) -> web.Response:
    store = request.app[WORKER].store
    draft = await asyncio.to_thread(store.get, request.match_info["id"])
    _, contract = await choose_contract(request, draft.contract)
    html = await asyncio.to_thread(render_versions, store, draft, contract)
    return web.json_response({"html": html})


async def _remove(request: web.Request) -> web.Response:
    await asyncio.to_thread(request.app[WORKER].store.remove, request.match_info["id"])
    return web.json_response({})


async def _image(request: web.Request) -> web.Response:
    place = request.match_info["id"], int(request.match_info.get("position", 0))
    jpeg = await asyncio.to_thread(request.app[WORKER].store.image, *place)
    keep = {"cache-control": "private, max-age=86400, immutable"}
    return web.Response(body=jpeg, content_type="image/jpeg", headers=keep)


async def _read_json(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request[BODY].read(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidRequest(f"The change cannot be read: {error}.") from None
