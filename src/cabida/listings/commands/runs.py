"""The three things that `cabida draft` does: draft, reword, and take what is stored."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from cabida.cli.common import err, note, read_input, warn
from cabida.clock import today
from cabida.contracts import Contract
from cabida.core.errors import CabidaError, InvalidRequest
from cabida.insights.phrases import join_names
from cabida.listings.commands.printing import format_cost, print_piece
from cabida.listings.contract_copies import find_stored_name
from cabida.listings.entries import FolderEntry
from cabida.listings.folder import FolderJob, Result
from cabida.listings.notes import MAX_SHEET_BYTES
from cabida.listings.pacing import PacedWriter
from cabida.listings.pieces import Piece
from cabida.listings.shop import Shops
from cabida.listings.store.rows import Draft, Rewording
from cabida.listings.stored_facts import apply_sheet
from cabida.listings.writer import choose_route
from cabida.pipeline.runner import Pipeline


class CommandRun:
    def __init__(
        self,
        contract: Contract,
        name: str,
        entries: Sequence[FolderEntry],
        model: str | None,
        *,
        as_json: bool,
    ) -> None:
        self.name = name
        self._contract = contract
        self._entries = entries
        self._model = model
        self._as_json = as_json
        self._on_the_page = False
        self._has_prompt = False
        self._results: dict[int, Result] = {}

    @property
    def pieces(self) -> list[Piece]:
        """A stored set comes once, however many of its pictures led to it."""
        found = (self._results[number][0] for number in sorted(self._results))
        return list({id(piece): piece for piece in found}.values())

    @property
    def exit_status(self) -> int:
        return max((status for _, status in self._results.values()), default=1)

    def make_job(self, pipeline: Pipeline, prompt: str | None) -> FolderJob:
        self.name, self._on_the_page = find_stored_name(pipeline.config, self._contract, self.name)
        self._has_prompt = bool(prompt)
        writer = PacedWriter(pipeline, self._model, note)
        return FolderJob(pipeline, self._contract, self.name, prompt, writer)

    async def draft(self, pipeline: Pipeline, job: FolderJob) -> None:
        entries = self._entries
        await choose_route(pipeline, self._model, images=bool(entries))
        try:
            await self._run_all([partial(job.draft_entry, e) for e in entries or [FolderEntry()]])
        finally:
            if entries:
                self._print_summary(job)
        if entries and not (job.unstored or self._as_json):
            naming = f"add `{self.name}: {self._contract.path}` under `contracts:`, "
            needs = "" if self._on_the_page else naming
            note(f"To review them, {needs}run `cabida serve` and open /drafts?contract={self.name}")

    async def reword(self, pipeline: Pipeline, job: FolderJob, rewording: Rewording) -> None:
        cards = await self._find_cards(job)
        if not cards:
            raise InvalidRequest("There is nothing to reword. Draft it first, without --reword.")
        await choose_route(pipeline, self._model, images=True)
        await self._run_all([partial(job.reword, card, rewording) for card in cards])

    async def take_stored(self, job: FolderJob, sheet: Path | None, *, reviewed: bool) -> None:
        if self._entries:
            found = [job.build_result(card, resumed=True) for card in await self._find_cards(job)]
        else:
            found = await asyncio.to_thread(self._take_shop, job, sheet)
        for piece, status in found:
            if reviewed and not piece.reviewed:
                warn(f"{piece.name} is left out. It is not ticked as reviewed.")
            else:
                self._results[len(self._results)] = piece, status
                print_piece(piece, self._contract, self._as_json)
        if not self._results:
            what = "ticked as reviewed on the page" if reviewed else "stored"
            warn(f"none of these is {what}, so nothing is exported.")
        elif reviewed:
            note(f"{len(self._results)} of {len(found)} reviewed.")

    def _take_shop(self, job: FolderJob, sheet: Path | None) -> list[Result]:
        if sheet:
            content = read_input(sheet, MAX_SHEET_BYTES)
            applied = apply_sheet(job.store, self.name, self._contract, sheet.name, content)
            warn(
                *applied.remarks,
                *(f"the set {s.set_name} is not drafted." for s in applied.new_sets),
            )
        pieces = Shops(job.store).read(self.name, self._contract, today()).list_pieces()
        return [(replace(piece, resumed=True), int(piece.status != "valid")) for piece in pieces]

    async def _find_cards(self, job: FolderJob) -> list[Draft]:
        cards: dict[str, Draft] = {}
        for entry in self._entries:
            why = "It is not stored, or its picture has changed since it was drafted."
            try:
                found = await job.find_stored(entry)
            except CabidaError as error:
                found = []
                why = error.message
            cards |= {card.id: card for card in found}
            if not found:
                warn(f"{', '.join(map(str, entry.files))} is left out. {why}")
        return list(cards.values())

    async def _run_all(self, jobs: Sequence[Callable[[], Coroutine[Any, Any, Result]]]) -> None:
        """Run the jobs concurrently, and show each one's piece in their order."""
        spent = TextColumn("{task.description}", markup=False)
        columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), spent)
        progress = Progress(
            *columns,
            console=err,
            transient=True,
            redirect_stdout=False,
            disable=not err.is_terminal,
        )
        bar = progress.add_task("", total=len(jobs))

        async def one(number: int) -> None:
            self._results[number] = await jobs[number]()
            progress.update(bar, advance=1, description=f"{format_cost(self.pieces)} so far")

        tasks = [asyncio.create_task(one(number)) for number in range(len(jobs))]
        printed: set[int] = set()
        try:
            for number, task in enumerate(tasks):
                with progress:
                    await task
                piece = self._results[number][0]
                if id(piece) not in printed:
                    print_piece(piece, self._contract, self._as_json)
                printed.add(id(piece))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _print_summary(self, job: FolderJob) -> None:
        pieces = self.pieces
        total = len(pieces) + len(self._entries) - len(self._results)
        cost = format_cost(pieces)
        done = sum(piece.status != "failed" for piece in pieces)
        resumed = sum(piece.resumed for piece in pieces)
        note(f"{done} of {total} drafted, {resumed} of them earlier. This run: {cost}.")
        # No request was made for these, and none would be.
        unusable = [piece.name for piece in pieces if piece.status == "failed" and not piece.usage]
        if unusable:
            note(f"These cannot be used as they are: {join_names(unusable)}.")
        if job.unstored:
            warn(f"not all were kept for the page or for --resume. {job.unstored}")
        elif left := total - done - len(unusable):
            # A piece that was never reached has no stored notes.
            same = " and the same --prompt" * (self._has_prompt and len(pieces) < total)
            note(f"A run with --resume{same} drafts the {left} left, and pays for none twice.")
