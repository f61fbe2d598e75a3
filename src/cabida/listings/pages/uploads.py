"""Take one print file: stream it to disk, reduce it, and queue what is left."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from typing import IO

import msgspec
from aiohttp import BodyPartReader, web
from aiohttp.http_exceptions import HttpProcessingError

from cabida.config.schema import Config
from cabida.core.errors import InvalidRequest, LimitExceeded
from cabida.listings import images
from cabida.listings.notes import MAX_NOTES_CHARS, clean_notes, read_facts
from cabida.listings.pages.workbench import WORKER, choose_contract, read_form, read_sheet
from cabida.listings.store.drafts import notes_digest
from cabida.listings.store.rows import Draft
from cabida.server.bodies import BODY, MAX_ORDINARY_BYTES
from cabida.server.gateway import GATEWAY

CHUNK_BYTES = 2**18
REDUCER_LOCK = web.AppKey("reducing", asyncio.Lock)
_FIELDS = ("name", "size", "notes", "facts", "file")


async def upload(request: web.Request) -> web.Response:
    """Take one file and queue it. One that cannot be used still gets a card, which says why."""
    config = request.app[GATEWAY].pipeline.config
    worker = request.app[WORKER]
    contract, _ = await choose_contract(request)
    images.require_decoders()
    # The file goes to disk, so only its buffers and the form's texts need room.
    await request[BODY].reserve(MAX_ORDINARY_BYTES)
    form: dict[str, str] = {}
    image = original = picture = problem = None
    try:
        # It has no name on disk, so even after kill -9 nothing of the original is left.
        with tempfile.TemporaryFile() as file:
            await _receive(request, config, form, file)
            async with request.app[REDUCER_LOCK]:
                reduced = await images.reduce(file, config.drafts)
            picture = await asyncio.to_thread(images.digest, file)
        image = reduced.jpeg
        original = reduced.original
    except InvalidRequest as error:
        if "name" not in form:
            raise
        problem = error.message
    except ConnectionError:
        raise
    except OSError as error:
        problem = f"The gateway could not store the file: {error.strerror}."
    notes = form.get("notes", "")
    draft = Draft(
        contract=contract,
        file=form.get("name", "untitled")[:255],
        notes=notes,
        facts=_parse_facts(form.get("facts", "{}")),
        original=original,
        problem=problem,
        picture=picture,
        asked=notes_digest(notes),
    )
    draft_id = await asyncio.to_thread(worker.store.add, draft, image)
    worker.wake()
    return web.json_response({"id": draft_id})


async def match_facts(request: web.Request) -> web.Response:
    """Match a sheet's rows to the files that wait for upload, whose `names` come one a line."""
    _, contract = await choose_contract(request)
    name, content = await read_sheet(request)
    files = (await read_form(request)).get("names", "").splitlines()
    found, remarks = await asyncio.to_thread(read_facts, content, name, contract, files)
    return web.json_response({"facts": msgspec.to_builtins(found), "remarks": remarks})


def _parse_facts(given: str) -> dict[str, str]:
    try:
        return msgspec.json.decode(given, type=dict[str, str])
    except msgspec.DecodeError as error:
        raise InvalidRequest(f"`facts` must be a JSON object of texts: {error}.") from None


async def _receive(
    request: web.Request, config: Config, form: dict[str, str], file: IO[bytes]
) -> None:
    expected = set(_FIELDS)
    stall = config.limits.client_timeout
    if request.content_type != "multipart/form-data":
        raise InvalidRequest("Send multipart/form-data, with `file` and optional `notes`.")
    try:
        parts = await request.multipart()
        while part := await asyncio.wait_for(parts.next(), stall):
            if not isinstance(part, BodyPartReader) or part.name not in expected:
                raise InvalidRequest(f"The form takes {', '.join(_FIELDS)}, once each.")
            expected.remove(part.name)
            if part.name != "file":
                form[part.name] = await _read_text(part, stall)
                # The page states the size first, and then leaves out a file that is too large.
                if part.name == "size":
                    images.refuse_oversized(int(form["size"]), config.drafts)
                continue
            form.setdefault("name", part.filename or "untitled")
            async for chunk in _read_chunks(part, stall):
                images.refuse_oversized(file.tell() + len(chunk), config.drafts)
                await asyncio.to_thread(file.write, chunk)
    except TimeoutError:
        raise InvalidRequest(f"The upload stalled for {stall:g} s. Add the file again.") from None
    except (ValueError, AssertionError, HttpProcessingError):
        raise InvalidRequest("The upload was incomplete. Add the file again.") from None
    if "file" in expected:
        raise InvalidRequest("The form has no `file`.")
    form["notes"] = clean_notes(form.get("notes", ""))
    await asyncio.to_thread(file.flush)


async def _read_chunks(part: BodyPartReader, stall: float) -> AsyncIterator[bytes]:
    while not part.at_eof():
        yield await asyncio.wait_for(part.read_chunk(CHUNK_BYTES), stall)


async def _read_text(part: BodyPartReader, stall: float) -> str:
    content = b""
    async for chunk in _read_chunks(part, stall):
        content += chunk
        if len(content) > 4 * MAX_NOTES_CHARS:
            raise LimitExceeded(f"`{part.name}` is over {MAX_NOTES_CHARS:,} characters.")
    return content.decode(errors="replace")
