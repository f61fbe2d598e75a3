"""Takes one piece's print files: streams them to disk, reduces them, and queues what is left."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import IO

import msgspec
from aiohttp import BodyPartReader, web
from aiohttp.http_exceptions import HttpProcessingError

from cabida.config.schema import Config
from cabida.core.errors import InvalidRequest, LimitExceeded
from cabida.listings import images
from cabida.listings.names import choose_stems, split_path
from cabida.listings.notes import MAX_NOTES_CHARS, MAX_SET_PICTURES, clean_notes
from cabida.listings.pages.workbench import WORKER, choose_contract, read_form, read_sheet
from cabida.listings.products import PROFILE, SET
from cabida.listings.store.drafts import notes_digest
from cabida.listings.store.rows import Draft, Picture
from cabida.listings.stored_facts import apply_sheet, queue_set
from cabida.listings.worker import DraftWorker
from cabida.server.bodies import BODY, MAX_ORDINARY_BYTES
from cabida.server.gateway import GATEWAY
from cabida.store.records import label

CHUNK_BYTES = 2**18
REDUCER_LOCK = web.AppKey("reducing", asyncio.Lock)
_ONCE = ("notes", "facts", "details", "sheet", "namesakes")
_FOR_EACH = ("name", "size", "file")


@dataclass
class _Form:
    texts: dict[str, str] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    files: list[IO[bytes]] = field(default_factory=list)


async def upload(request: web.Request) -> web.Response:
    """Queue one file, or those of a set. One that cannot be used gets a card, which says why."""
    config = request.app[GATEWAY].pipeline.config
    contract, _ = await choose_contract(request)
    images.require_decoders()
    # The files go to disk, so only their buffers and the form's texts need room.
    await request[BODY].reserve(MAX_ORDINARY_BYTES)
    form = _Form()
    reduced = []
    digests = []
    problem = None
    try:
        with ExitStack() as files:
            await _receive(request, config, form, files)
            for name, file in zip(form.names, form.files, strict=True):
                async with request.app[REDUCER_LOCK]:
                    with images.name_member(name, len(form.files)):
                        reduced.append(await images.reduce(file, config.drafts))
                digests.append(await asyncio.to_thread(images.digest, file))
    except InvalidRequest as error:
        if not form.names:
            raise
        problem = error.message
    except ConnectionError:
        raise
    except OSError as error:
        problem = f"The gateway could not store the file: {error.strerror}."
    notes = form.texts.get("notes", "")
    draft = Draft(
        contract=contract,
        file=form.names[0] if form.names else "untitled",
        notes=notes,
        facts=_parse_texts(form, "facts"),
        details=_parse_texts(form, "details"),
        sheet=form.texts.get("sheet") or None,
        problem=problem,
        asked=notes_digest(notes),
    )
    if not problem:
        stems = choose_stems([*form.names, *form.texts.get("namesakes", "").splitlines()])
        draft = draft.with_pictures(
            [
                Picture(file=name, stem=stems[name], digest=digest, original=image.original)
                for name, digest, image in zip(form.names, digests, reduced, strict=True)
            ]
        )
    if draft.members and not draft.set_name:
        draft = replace(draft, facts=(draft.facts or {}) | {SET: f"{draft.stem} set"})
    jpegs = [] if problem else [image.jpeg for image in reduced]
    worker = request.app[WORKER]
    # Under the lock, so that two tabs cannot both find that a file is new.
    async with request.app[REDUCER_LOCK]:
        draft_id, known = await asyncio.to_thread(_add_once, worker, draft, jpegs)
    worker.wake()
    return web.json_response({"id": draft_id, "known": known})


def _add_once(worker: DraftWorker, draft: Draft, jpegs: list[bytes]) -> tuple[str, bool]:
    """Add a piece, unless the same file is here already as the same product, with these notes."""
    for card in worker.store.newest(draft.contract) if jpegs else ():
        if card.picture != draft.picture or not card.original or not _is_same_file(card, draft):
            continue
        same_notes = not draft.notes or draft.asked in (card.asked, notes_digest(card.notes))
        if same_notes and draft.own.get(PROFILE) in (None, card.own.get(PROFILE)):
            given = replace(draft, file=card.file, members=None, facts=draft.facts or None)
            worker.store.sync_file_data(card.id, given)
            if (details := (card.details or {}) | (draft.details or {})) != (card.details or {}):
                with worker.store.edit(card.id) as editor:
                    editor.set(details=details, reviewed=False)
            if card.outcome is None:
                worker.queue.run_again([card.id])
            return card.id, True
    return worker.store.add(draft, jpegs), False


def _is_same_file(one: Draft, other: Draft) -> bool:
    """Whether two paths end alike. One may have been given without some of its folders."""
    pairs = zip(split_path(one.file)[::-1], split_path(other.file)[::-1], strict=False)
    return all(ours == theirs for ours, theirs in pairs)


async def match_facts(request: web.Request) -> web.Response:
    """Match a sheet's rows to stored pieces, and to the waiting files in `names`, one a line."""
    name, contract = await choose_contract(request)
    worker = request.app[WORKER]
    sheet = await read_sheet(request)
    files = (await read_form(request)).get("names", "").splitlines()
    applied = await asyncio.to_thread(apply_sheet, worker.store, name, contract, *sheet, files)
    for draft in applied.new_sets:
        await asyncio.to_thread(queue_set, worker.store, draft)
    worker.wake()
    new_sets = [draft.set_name for draft in applied.new_sets]
    return web.json_response(msgspec.to_builtins(vars(applied) | {"new_sets": new_sets}))


def _parse_texts(form: _Form, name: str) -> dict[str, str]:
    try:
        return msgspec.json.decode(form.texts.get(name, "{}"), type=dict[str, str])
    except msgspec.DecodeError as error:
        raise InvalidRequest(f"`{name}` must be a JSON object of texts: {error}.") from None


async def _receive(request: web.Request, config: Config, form: _Form, files: ExitStack) -> None:
    left = dict.fromkeys(_ONCE, 1) | dict.fromkeys(_FOR_EACH, MAX_SET_PICTURES)
    stall = config.limits.client_timeout
    if request.content_type != "multipart/form-data":
        raise InvalidRequest("Send multipart/form-data, with `file` and optional `notes`.")
    try:
        parts = await request.multipart()
        while part := await asyncio.wait_for(parts.next(), stall):
            if not (isinstance(part, BodyPartReader) and part.name and left.get(part.name)):
                raise InvalidRequest(
                    f"The form takes {', '.join(_ONCE)} once, and {', '.join(_FOR_EACH)} for each "
                    f"of at most {MAX_SET_PICTURES} pictures."
                )
            left[part.name] -= 1
            if part.name == "name":
                at = MAX_SET_PICTURES - left["name"] - 1
                form.names[at : at + 1] = [label(await _read_text(part, stall), 1000)]
            elif part.name == "size":
                # The page states the size first, and then leaves out a file that is too large.
                images.refuse_oversized(int(await _read_text(part, stall)), config.drafts)
            elif part.name != "file":
                form.texts[part.name] = label(await _read_text(part, stall), 4 * MAX_NOTES_CHARS)
            else:
                if len(form.names) == len(form.files):
                    form.names.append(label(part.filename or "untitled", 1000))
                # It has no name on disk, so even after kill -9 nothing of the original is left.
                form.files.append(file := files.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
                async for chunk in _read_chunks(part, stall):
                    images.refuse_oversized(file.tell() + len(chunk), config.drafts)
                    await asyncio.to_thread(file.write, chunk)
                await asyncio.to_thread(file.flush)
    except TimeoutError:
        raise InvalidRequest(f"The upload stalled for {stall:g} s. Add the file again.") from None
    except (ValueError, AssertionError, HttpProcessingError):
        raise InvalidRequest("The upload was incomplete. Add the file again.") from None
    if len(form.files) < max(1, len(form.names)):
        raise InvalidRequest("The form has no `file`.")
    form.texts["notes"] = clean_notes(form.texts.get("notes", ""))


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
