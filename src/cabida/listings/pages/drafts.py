"""The drafts page: its cards, and what can be done to one."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from cabida.clock import today
from cabida.contracts import Contract
from cabida.contracts.overview import build_overview
from cabida.core.errors import CabidaError, InvalidRequest
from cabida.listings import edits
from cabida.listings.contract_copies import contract_names
from cabida.listings.images import require_decoders
from cabida.listings.notes import MAX_NOTES_CHARS, clean_notes
from cabida.listings.pages.cards import render_cards, render_versions
from cabida.listings.pages.uploads import REDUCER_LOCK, match_facts, upload
from cabida.listings.pages.workbench import TEMPLATES, WORKER, choose_contract
from cabida.listings.pieces import lacks_a_price
from cabida.listings.store.drafts import ACTIVE, DraftStore
from cabida.listings.writer import choose_route
from cabida.server.bodies import BODY
from cabida.server.console.pages import page
from cabida.server.gateway import GATEWAY

PAGE_SIZE = 30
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
    app.router.add_get(f"{one}/versions", _versions)
    app.router.add_get(f"{one}/image", _image)
    app.router.add_post(one + "/{action:edit|review|again|cancel|rights|restore|mend}", _act)
    app.router.add_delete(one, _remove)


@page
async def _page(request: web.Request) -> web.Response:
    config = request.app[GATEWAY].pipeline.config
    name, contract = await choose_contract(request)
    number = _page_number(request)
    board = await asyncio.to_thread(
        _render_board, request.app[WORKER].store, name, contract, number, ""
    )
    return TEMPLATES.render_page(
        request,
        "drafts/page.html",
        name=name,
        names=contract_names(config),
        rules=build_overview(contract, today()),
        obstacle=await _find_obstacle(request),
        max_bytes=config.drafts.max_file_bytes,
        max_notes=MAX_NOTES_CHARS,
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
    number = _page_number(request)
    seen = request.query.get("seen", "")
    store = request.app[WORKER].store
    return web.json_response(
        await asyncio.to_thread(_render_board, store, name, contract, number, seen)
    )


def _render_board(
    store: DraftStore, name: str, contract: Contract, number: int, seen: str
) -> dict[str, Any]:
    """Render one page of cards and the summary, unless nothing has changed since `seen`."""
    mark = f"{contract.version}-{store.revision()}"
    if seen == mark:
        return {"seen": mark}
    shop = store.newest(name)
    shown = shop[(number - 1) * PAGE_SIZE :][:PAGE_SIZE]
    template = store.template(name)
    summary = TEMPLATES.render_fragment(
        "drafts/summary.html",
        name=name,
        number=number,
        older=len(shop) > number * PAGE_SIZE,
        pieces=len(shop),
        active=sum(draft.state in ACTIVE for draft in shop),
        reviewed=sum(draft.reviewed for draft in shop),
        template=template and template["name"],
        unpriced=template and sum(map(partial(lacks_a_price, contract=contract), shop)),
    )
    drawn = render_cards(store, shown, shop, contract)
    return {
        "seen": mark,
        "summary": summary,
        "cards": [{"id": draft.id, "html": drawn[draft.id]} for draft in shown],
    }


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
            review = await _read_json(request, ReviewRequest)
            change = partial(edits.review, store, draft_id, review.reviewed, review.seen)
        case "again":
            notes = (await _read_json(request, RerunRequest)).notes
            change = partial(store.run_again, draft_id, notes and clean_notes(notes))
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
            change = partial(store.cancel, draft_id)

    def apply_and_render() -> str:
        change()
        return render_cards(store, [store.get(draft_id)], store.newest(name), contract)[draft_id]

    html = await asyncio.to_thread(apply_and_render)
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
    jpeg = await asyncio.to_thread(request.app[WORKER].store.image, request.match_info["id"])
    keep = {"cache-control": "private, max-age=86400, immutable"}
    return web.Response(body=jpeg, content_type="image/jpeg", headers=keep)


async def _read_json(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request[BODY].read(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidRequest(f"The change cannot be read: {error}.") from None


def _page_number(request: web.Request) -> int:
    given = request.query.get("page", "")
    return int(given) if re.fullmatch(r"[1-9][0-9]{0,6}", given) else 1
