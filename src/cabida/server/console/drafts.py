"""The drafts page: its cards, what can be done to one, and the export."""

import asyncio
import re
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from cabida.clock import today
from cabida.contracts import Contract
from cabida.contracts.overview import fields, overview
from cabida.core.errors import CabidaError, InvalidRequest, LimitExceeded
from cabida.drafts.export import FORMATS, export
from cabida.drafts.fields import from_text
from cabida.drafts.images import require_decoders
from cabida.drafts.ownership import contract_names
from cabida.drafts.pieces import piece_of, with_markers
from cabida.drafts.writing import route_for
from cabida.server.console.cards import card
from cabida.server.console.rendering import fragment, page, render
from cabida.server.console.uploads import MAX_NOTES_CHARS, REDUCING, checked_notes, upload
from cabida.server.console.workbench import WORKER, chosen, working
from cabida.server.gateway import GATEWAY
from cabida.store.drafts import DraftStore

PAGE_SIZE = 30
MAX_FIELD_CHARS = 100_000
MODEL_CHECK_SECONDS = 2
T = TypeVar("T")


class Edit(msgspec.Struct):
    field: str
    text: str


class Again(msgspec.Struct):
    notes: str | None = None


class Review(msgspec.Struct):
    reviewed: bool


def add_routes(app: web.Application) -> None:
    app.cleanup_ctx.append(working)
    app[REDUCING] = asyncio.Lock()
    one = "/drafts/{id:[0-9a-f]{20}}"
    app.router.add_get("/drafts", _page)
    app.router.add_post("/drafts", upload)
    app.router.add_get("/drafts/changes", _changes)
    app.router.add_get("/drafts/export.{kind:csv|json}", _export)
    app.router.add_get(f"{one}/image", _image)
    app.router.add_post(one + "/{action:edit|review|again|cancel}", _act)
    app.router.add_delete(one, _remove)


@page
async def _page(request: web.Request) -> web.Response:
    config = request.app[GATEWAY].pipeline.config
    name, contract = await chosen(request)
    number = _page_number(request)
    board = await asyncio.to_thread(_board, request.app[WORKER].store, name, contract, number, "")
    return render(
        request,
        "drafts/page.html",
        name=name,
        names=contract_names(config),
        rules=overview(contract, today()),
        obstacle=await _obstacle(request),
        max_bytes=config.drafts.max_file_bytes,
        max_notes=MAX_NOTES_CHARS,
        board=board,
    )


async def _obstacle(request: web.Request) -> str | None:
    """Why nothing could be drafted, said before anyone waits on an upload."""
    try:
        require_decoders()
        async with asyncio.timeout(MODEL_CHECK_SECONDS):
            await route_for(request.app[GATEWAY].pipeline, None, images=True)
    except CabidaError as error:
        return error.message
    except TimeoutError:
        pass
    return None


async def _changes(request: web.Request) -> web.Response:
    """Polled, so that no open connection holds up a shutdown."""
    name, contract = await chosen(request)
    number, seen = _page_number(request), request.query.get("seen", "")
    store = request.app[WORKER].store
    return web.json_response(await asyncio.to_thread(_board, store, name, contract, number, seen))


def _board(
    store: DraftStore, name: str, contract: Contract, number: int, seen: str
) -> dict[str, Any]:
    """One page of cards. Those unchanged since `seen`, under the same rules, have no HTML."""
    mark = f"{contract.version}-{store.revision()}"
    if seen == mark:
        return {"seen": mark}
    same_rules = re.fullmatch(rf"{contract.version}-(\d{{1,18}})", seen)
    since = int(same_rules[1]) if same_rules else -1
    drafts = store.newest(name, skip=(number - 1) * PAGE_SIZE, limit=PAGE_SIZE)
    tally = store.tally(name)
    older = tally["pieces"] > number * PAGE_SIZE
    return {
        "seen": mark,
        "summary": fragment("drafts/summary.html", name=name, number=number, older=older, **tally),
        "cards": [
            {"id": each.id, "html": card(each, contract) if each.revision > since else None}
            for each in drafts
        ],
    }


async def _act(request: web.Request) -> web.Response:
    worker, draft_id = request.app[WORKER], request.match_info["id"]
    store = worker.store
    _, contract = await chosen(request, (await asyncio.to_thread(store.get, draft_id)).contract)
    match request.match_info["action"]:
        case "edit":
            await asyncio.to_thread(_edit, store, draft_id, contract, await _read(request, Edit))
        case "review":
            await asyncio.to_thread(store.review, draft_id, (await _read(request, Review)).reviewed)
        case "again":
            notes = (await _read(request, Again)).notes
            notes = notes and checked_notes(notes)
            await asyncio.to_thread(store.run_again, draft_id, notes)
            worker.wake()
        case _:
            await asyncio.to_thread(store.cancel, draft_id)
    return web.json_response(
        {"html": await asyncio.to_thread(lambda: card(store.get(draft_id), contract))}
    )


def _edit(store: DraftStore, draft_id: str, contract: Contract, edit: Edit) -> None:
    field = next((each for each in fields(contract) if each.name == edit.field), None)
    if field is None:
        raise InvalidRequest(f"The contract has no field {edit.field[:100]!r}.")
    if len(edit.text) > MAX_FIELD_CHARS:
        raise LimitExceeded(f"A field holds at most {MAX_FIELD_CHARS:,} characters.")
    changed = with_markers(contract, {field.name: from_text(field, edit.text)})
    # A value that cannot even be checked is refused before it is stored.
    contract.check(changed, today())
    store.edit(draft_id, lambda output: output | changed)


async def _remove(request: web.Request) -> web.Response:
    await asyncio.to_thread(request.app[WORKER].store.remove, request.match_info["id"])
    return web.json_response({})


async def _image(request: web.Request) -> web.Response:
    jpeg = await asyncio.to_thread(request.app[WORKER].store.image, request.match_info["id"])
    keep = {"cache-control": "private, max-age=86400, immutable"}
    return web.Response(body=jpeg, content_type="image/jpeg", headers=keep)


@page
async def _export(request: web.Request) -> web.Response:
    name, contract = await chosen(request)
    kind, store = request.match_info["kind"], request.app[WORKER].store

    def content() -> bytes:
        oldest_first = reversed(store.newest(name))
        return export(kind, contract, [piece_of(each, contract, today()) for each in oldest_first])

    file = f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)}-drafts-{today()}.{kind}"
    return web.Response(
        body=await asyncio.to_thread(content),
        content_type=FORMATS[kind],
        charset="utf-8",
        headers={"content-disposition": f'attachment; filename="{file}"'},
    )


async def _read(request: web.Request, kind: type[T]) -> T:
    stall = request.app[GATEWAY].pipeline.config.limits.client_timeout
    try:
        return msgspec.json.decode(await asyncio.wait_for(request.read(), stall), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidRequest(f"The change cannot be read: {error}.") from None
    except TimeoutError:
        raise InvalidRequest("The request stalled.", status=408) from None


def _page_number(request: web.Request) -> int:
    given = request.query.get("page", "")
    return int(given) if re.fullmatch(r"[1-9][0-9]{0,6}", given) else 1
