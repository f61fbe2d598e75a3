"""The exports, and the page where a bulk tool's template is given and mapped."""

import asyncio
import re
from collections.abc import Callable, Mapping

import msgspec
from aiohttp import web

from cabida.clock import today
from cabida.contracts import Contract
from cabida.core.errors import InvalidRequest
from cabida.listings import bulk
from cabida.listings.bulk import BulkColumn, BulkTemplate
from cabida.listings.edits import EditConflict, fingerprint
from cabida.listings.export import FORMATS, export
from cabida.listings.pages.workbench import (
    TEMPLATES,
    WORKER,
    choose_contract,
    read_form,
    read_sheet,
    redirect_to,
)
from cabida.listings.pieces import Piece, build_piece, build_pieces
from cabida.listings.store.drafts import DraftStore
from cabida.server.console.pages import page


def add_routes(app: web.Application) -> None:
    app.router.add_get("/drafts/export.{kind:csv|xlsx|json}", _export)
    app.router.add_get("/drafts/filled.{kind:csv|xlsx}", _export_filled)
    app.router.add_get("/drafts/template", _page)
    app.router.add_post("/drafts/template", _save_template)
    app.router.add_post("/drafts/template/columns", _save_columns)


@page
async def _export(request: web.Request) -> web.Response:
    name, contract = await choose_contract(request)
    return await _download(request, name, contract, "drafts", lambda k, p: export(k, contract, p))


@page
async def _export_filled(request: web.Request) -> web.Response:
    name, contract = await choose_contract(request)
    template = await _require_template(request, name)
    return await _download(
        request,
        name,
        contract,
        "upload",
        lambda kind, pieces: bulk.fill_template(kind, template, pieces),
    )


async def _download(
    request: web.Request,
    name: str,
    contract: Contract,
    what: str,
    write: Callable[[str, list[Piece]], bytes],
) -> web.Response:
    kind = request.match_info["kind"]
    store = request.app[WORKER].store
    only = request.query.get("reviewed", "0").lower()
    if only not in ("0", "1", "false", "true"):
        raise InvalidRequest("`reviewed` is 1, for only the reviewed pieces, or 0.")

    def content() -> bytes:
        pieces = build_pieces(store.newest(name)[::-1], contract, today())
        return write(kind, [piece for piece in pieces if piece.reviewed or only in ("0", "false")])

    file = f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)}-{what}-{today()}.{kind}"
    return web.Response(
        body=await asyncio.to_thread(content),
        headers={
            "content-type": FORMATS[kind],
            "content-disposition": f'attachment; filename="{file}"',
        },
    )


@page
async def _page(request: web.Request) -> web.Response:
    return await _render_page(request)


async def _render_page(
    request: web.Request,
    typed: list[BulkColumn] | None = None,
    problem: InvalidRequest | None = None,
) -> web.Response:
    name, contract = await choose_contract(request)
    store = request.app[WORKER].store
    template = await asyncio.to_thread(bulk.load_template, store, name)
    columns = typed or (template.columns if template else [])
    drafts = await asyncio.to_thread(store.newest, name)
    pieces = (build_piece(draft, contract, today()) for draft in drafts)
    return TEMPLATES.render_page(
        request,
        "drafts/template.html",
        status=problem.status if problem else 200,
        name=name,
        template=template,
        columns=columns,
        warning=template and await asyncio.to_thread(bulk.check_size_column, columns, pieces),
        headings=template and fingerprint([column.heading for column in template.columns]),
        was=template and _fingerprint_template(template),
        echoed=bool(typed),
        known=await asyncio.to_thread(_list_names, store, name, contract),
        rows=bulk.ROWS,
        done=request.query.get("done"),
        problem=problem and problem.message,
    )


@page
async def _save_template(request: web.Request) -> web.Response:
    name, contract = await choose_contract(request)
    store = request.app[WORKER].store

    def take(file: str, content: bytes) -> None:
        template = bulk.read_template(content, file, contract, bulk.load_template(store, name))
        store.save_template(name, msgspec.to_builtins(template))

    try:
        await asyncio.to_thread(take, *await read_sheet(request))
    except InvalidRequest as error:
        return await _render_page(request, problem=error)
    raise redirect_to("/drafts/template", name, "read")


@page
async def _save_columns(request: web.Request) -> web.Response:
    name, contract = await choose_contract(request)
    store = request.app[WORKER].store
    form = await read_form(request)
    template = await _require_template(request, name)
    columns = [_read_column(numbered, form) for numbered in enumerate(template.columns)]
    try:
        if form.get("headings") not in (None, fingerprint([column.heading for column in columns])):
            columns = []
            raise EditConflict("Another template has been given since. These are its columns.")
        if form.get("was") not in (None, _fingerprint_template(template)):
            raise EditConflict("The columns were changed elsewhere. Save again to replace that.")
        bulk.refuse_mistakes(columns, await asyncio.to_thread(_list_names, store, name, contract))
    except InvalidRequest as error:
        return await _render_page(request, columns, error)
    mapped = msgspec.to_builtins(msgspec.structs.replace(template, columns=columns))
    await asyncio.to_thread(store.save_template, name, mapped)
    raise redirect_to("/drafts/template", name, "saved")


def _read_column(numbered: tuple[int, BulkColumn], form: Mapping[str, str]) -> BulkColumn:
    number, column = numbered
    rows = next(
        (choice for choice in bulk.ROWS if choice == form.get(f"rows:{number}")), column.rows
    )
    return BulkColumn(column.heading, form.get(f"pattern:{number}", column.pattern).strip(), rows)


def _fingerprint_template(template: BulkTemplate) -> str:
    return fingerprint(msgspec.to_builtins(template))


def _list_names(store: DraftStore, name: str, contract: Contract) -> list[str]:
    facts = {fact for draft in store.newest(name) for fact in draft.facts or ()}
    return list(dict.fromkeys([*bulk.known_names(contract), *sorted(facts)]))


async def _require_template(request: web.Request, name: str) -> BulkTemplate:
    template = await asyncio.to_thread(bulk.load_template, request.app[WORKER].store, name)
    if template is None:
        raise InvalidRequest("Give your tool's template first, at /drafts/template.", status=404)
    return template
