"""Summarise in pieces a history that its agent wants summarised, so that none goes unread."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeAlias

from cabida.background import run_in_thread
from cabida.core.change import Change
from cabida.core.errors import RequestRejected, UpstreamError
from cabida.core.reply import written_text
from cabida.core.routing import OVERFLOW_CAUSES
from cabida.fitting.transcript import Transcript, split_off, write_transcript
from cabida.pipeline.failover import wait_for_models
from cabida.pipeline.job import Attempt, Job, Round
from cabida.pipeline.plan import judge_candidates, plan_round
from cabida.wire.history_edits import replace_history

MAX_PIECES = 64
MIN_PIECE_CHARS = 500
_PIECE = Change("follow_up", "sent one piece of the history")

Send: TypeAlias = Callable[[Round], Awaitable[Attempt]]


async def prepare_compaction(job: Job, send: Send) -> Round:
    """Give the round to send: the caller's own, if that fits whole once its tools are left out."""
    own = job.first_round()
    ranking = await wait_for_models(job, own, partial(plan_round, job, own))
    best, whole = ranking.candidates[0], ranking.unfitted
    too_long = best.verdict.cause in OVERFLOW_CAUSES or (best.fit and best.fit.cuts_history)
    limit = max(c.snapshot.envelope.usable_input() or 0 for c in ranking.candidates)
    if not (too_long and whole.count) or job.request.conversation.held_history:
        return own
    transcript = await run_in_thread(write_transcript, job.request.conversation, limit)
    if transcript is None or not await _fits(job, transcript.ask_about("x" * MIN_PIECE_CHARS)):
        return own
    parts = whole.count.components
    history = max(1, whole.count.upper_bound - parts["system"] - parts["tools"])
    room = limit - parts["system"] - len(transcript.opening + transcript.closing) // 3
    size = max(MIN_PIECE_CHARS, int(0.9 * room * min(5, len(transcript.text) / history)))
    if len(transcript.text) > size * MAX_PIECES * 0.75:
        raise _refuse()
    return await _summarise(job, transcript, size, send)


async def _summarise(job: Job, transcript: Transcript, size: int, send: Send) -> Round:
    """Summarise from the start until the rest fits as it is, and then the summaries if need be."""
    summaries: list[str] = []
    rest = read = transcript.text
    for sent in range(MAX_PIECES + 1):
        if len(rest) <= size and await _fits(job, text := transcript.ask_with(summaries, rest)):
            pieces = f"{sent} piece{'s' * (sent != 1)}"
            change = Change("fit", f"had the model summarise the history first, in {pieces}")
            return await _make_round(job, text, change, "answer")
        if not rest:
            rest, summaries = "\n\n".join(summaries), []
            if len(rest) > len(read) / 2:
                break
            read = rest
        piece, after = split_off(rest, size)
        while len(piece) > MIN_PIECE_CHARS and not await _fits(job, transcript.ask_about(piece)):
            piece, after = split_off(rest, len(piece) * 2 // 3)
        if sent < MAX_PIECES:
            summaries.append(await _summarise_piece(job, transcript.ask_about(piece), send))
            rest = after
    raise _refuse()


async def _summarise_piece(job: Job, question: str, send: Send) -> str:
    """An empty answer gets one retry. A model that only thought about the piece has read it."""
    for _ in range(2):
        reply = (await send(await _make_round(job, question, _PIECE))).exchange.received.reply
        words = reply.text.rpartition("</think>")[2].strip()
        if summary := words or "".join(map(written_text, reply.parts)).strip():
            return summary
    raise UpstreamError("The model gave no summary of a piece of the history.", retry_after=1)


async def _make_round(job: Job, text: str, change: Change, purpose: str = "summary") -> Round:
    round = job.first_round()
    round.request = await run_in_thread(replace_history, job.request, text, change)
    round.purpose = purpose
    return round


async def _fits(job: Job, text: str) -> bool:
    round = await _make_round(job, text, _PIECE)
    return any(c.verdict.admitted for c in await judge_candidates(job, round, round.request))


def _refuse() -> RequestRejected:
    return RequestRejected(
        "prompt is too long. The history could not be summarised to fit the context window, in "
        f"{MAX_PIECES} pieces at most. Start a new conversation, or use a larger window."
    )
