"""The exports, and the page where a bulk tool's template is given and mapped."""

import asyncio
import re
from collections.abc import Mapping
from urllib.parse import quote

import msgspec
from aiohttp import web

from cabida.clock import today
from cabida.contracts import Contract
from cabida.core.errors import InvalidRequest
from cabida.insights.phrases import join_names
from cabida.listings import bulk
from cabida.listings.bulk import BulkTemplate
from cabida.listings.columns import ROWS, BulkColumn
from cabida.listings.edits import EditConflict, fingerprint
from cabida.listings.export import FORMATS, export
from cabida.listings.pages.workbench import (
    TEMPLATES,
    WORKER,
    choose_contract,
    read_form,
    read_sheet,
    read_shop,
    redirect_to,
)
from cabida.listings.pieces import Piece
from cabida.listings.upload import plan_upload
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
    pieces = await _choose_pieces(request, name, contract)
    kind = request.match_info["kind"]
    return _download(
        await asyncio.to_thread(export, kind, contract, pieces), f"{name}-drafts-{today()}", kind
    )


@page
async def _export_filled(request: web.Request) -> web.Response:
    name, contract = await choose_contract(request)
    template = await _require_template(request, name, contract)
    pieces = await _choose_pieces(request, name, contract)
    upload = await asyncio.to_thread(plan_upload, template, pieces)
    kind = request.match_info["kind"]
    # The file's own columns have no place to say so.
    lacking = f"-{len(upload.left_out)}-left-out" * bool(upload.left_out)
    content = await asyncio.to_thread(upload.write, kind)
    response = _download(content, f"{name}-upload-{today()}{lacking}", kind)
    if upload.left_out:
        names = join_names([piece.name[-80:] for piece, _ in upload.left_out])
        response.headers["x-cabida-left-out"] = quote(names, safe="/, ", errors="replace")
    return response


async def _choose_pieces(request: web.Request, name: str, contract: Contract) -> list[Piece]:
    only = request.query.get("reviewed", "0").lower()
    if only not in ("0", "1", "false", "true"):
        raise InvalidRequest("`reviewed` is 1, for only the reviewed pieces, or 0.")
    return (await read_shop(request.app, name, contract)).list_pieces(
        reviewed=only in ("1", "true")
    )


def _download(content: bytes, name: str, kind: str) -> web.Response:
    file = f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)}.{kind}"
    headers = {
        "content-type": FORMATS[kind],
        "content-disposition": f'attachment; filename="{file}"',
    }
    return web.Response(body=content, headers=headers)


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
    template = await asyncio.to_thread(bulk.load_template, store, name, contract)
    columns = typed or (template.columns if template else [])
    return TEMPLATES.render_page(
        request,
        "drafts/template.html",
        status=problem.status if problem else 200,
        name=name,
        template=template,
        columns=columns,
        upload=(await read_shop(request.app, name, contract)).upload,
        headings=template and fingerprint([column.heading for column in template.columns]),
        was=template and _fingerprint_template(template),
        echoed=bool(typed),
        known=await asyncio.to_thread(bulk.list_names, store, name, contract),
        rows=ROWS,
        done=request.query.get("done"),
        problem=problem and problem.message,
    )


@page
async def _save_template(request: web.Request) -> web.Response:
    name, contract = await choose_contract(request)
    store = request.app[WORKER].store

    def take(file: str, content: bytes) -> None:
        earlier = bulk.load_template(store, name, contract)
        bulk.save_template(store, name, bulk.read_template(content, file, contract, earlier))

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
    template = await _require_template(request, name, contract)
    columns = [_read_column(numbered, form) for numbered in enumerate(template.columns)]
    try:
        if form.get("headings") not in (None, fingerprint([column.heading for column in columns])):
            columns = []
            raise EditConflict("Another template has been given since. These are its columns.")
        if form.get("was") not in (None, _fingerprint_template(template)):
            raise EditConflict("The columns were changed elsewhere. Save again to replace that.")
        bulk.refuse_mistakes(
            columns, await asyncio.to_thread(bulk.list_names, store, name, contract)
        )
    except InvalidRequest as error:
        return await _render_page(request, columns, error)
    mapped = msgspec.structs.replace(template, columns=columns)
    await asyncio.to_thread(bulk.save_template, store, name, mapped)
    raise redirect_to("/drafts/template", name, "saved")


def _read_column(numbered: tuple[int, BulkColumn], form: Mapping[str, str]) -> BulkColumn:
    number, column = numbered
    rows = next((choice for choice in ROWS if choice == form.get(f"rows:{number}")), column.rows)
    return BulkColumn(column.heading, form.get(f"pattern:{number}", column.pattern).strip(), rows)


def _fingerprint_template(template: BulkTemplate) -> str:
    return fingerprint(msgspec.to_builtins(template))


async def _require_template(request: web.Request, name: str, contract: Contract) -> BulkTemplate:
    template = await asyncio.to_thread(
        bulk.load_template, request.app[WORKER].store, name, contract
    )
    if template is None:
        raise InvalidRequest("Give your tool's template first, at /drafts/template.", status=404)
    return template
