"""What one attempt shows about a deployment, and how much of that is to be believed."""

from typing import Literal

from msgspec import Struct

from cabida.core.admission import Envelope
from cabida.core.conversation import Conversation
from cabida.core.count import Count
from cabida.core.failure import Failure
from cabida.core.verdict import Verdict
from cabida.counting.drift import Sample, falls_short
from cabida.store.ledger import Lesson

FIRST_SECONDS = 600
"""How long one refusal is believed. Then a larger request is let through, to put it to the test."""
CONFIRMED_TIMES = 6
LONGEST_SECONDS = 7 * 24 * 3600
SMALLEST_LIMIT, SMALLEST_FOR_EMBEDDINGS = 256, 32
Limit = Literal["window", "input", "rate"]


class Evidence(Struct, frozen=True):
    request_id: str
    owner: str
    """The key that made the request."""
    verdict: Verdict
    output: int
    """The cap that was sent, or 0."""
    tested: Count | None
    """Our count, where the upstream's own is a fair test of it."""
    reported: int | None
    """The prompt's size by the upstream's account."""
    failure: Failure | None
    was_cooling: bool

    @property
    def sample(self) -> Sample | None:
        tested, reported = self.tested, self.reported
        return Sample(tested.total, tested.upper_bound, reported) if tested and reported else None


def is_fair_test(conversation: Conversation, count: Count) -> bool:
    """Media, server-side tools and held history cost what no count of ours could know."""
    return conversation.is_plain and not (conversation.held_history or count.components["images"])


def truncation(verdict: Verdict, reported: int, *, sure: bool) -> Failure | None:
    """A shortfall is silent truncation only where we are `sure` of our count, or of the engine."""
    # An image's allowance is a guess, and so no evidence.
    counted = (verdict.input_tokens or 0) - verdict.components["images"]
    # An estimate can be well above the truth, so only its lower end is evidence.
    least = counted * 7 // 10 if verdict.method == "estimate" else counted
    if not (sure and falls_short(least, reported)):
        return None
    message = f"the upstream silently truncated the prompt: it read {reported} of {counted} tokens"
    return Failure(kind="overflow", code="truncated", message=message)


def lapses(lesson: Lesson) -> float:
    """When, in seconds since 1970. Those of 0.1.0 last as long as they did then."""
    if lesson.confirmations is None:
        return lesson.at / 1000 + LONGEST_SECONDS
    seconds: int = FIRST_SECONDS * CONFIRMED_TIMES ** min(lesson.confirmations, 10)
    return lesson.at / 1000 + min(seconds, LONGEST_SECONDS)


def stated_limit(evidence: Evidence, envelope: Envelope) -> tuple[Limit, int] | None:
    """A lower limit than ours, in the upstream's own words, which explains this refusal."""
    failure, kind = evidence.failure, _limit_at_issue(evidence)
    if not (failure and kind and failure.limit):
        return None
    known = {
        "rate": envelope.tokens_per_minute,
        "input": envelope.input_limit(-envelope.margin)[0],
        "window": envelope.window,
    }[kind]
    # Twice our count allows for its being wrong, and for a rate that counts an output by default.
    asked = 2 * (evidence.verdict.upper_bound or 0) + evidence.output
    explains = not evidence.tested or failure.limit < asked
    item = evidence.verdict.largest_item
    smallest = SMALLEST_FOR_EMBEDDINGS if item and item.kind == "input" else SMALLEST_LIMIT
    lower = smallest <= failure.limit < (known or failure.limit + 1)
    return (kind, failure.limit) if explains and lower else None


def footprint(verdict: Verdict) -> int:
    """The window that admission takes a request to need."""
    output = verdict.output_cap or verdict.reserved_output
    return (verdict.upper_bound or 0) + output + verdict.margin


def inferred_window(evidence: Evidence, envelope: Envelope) -> int | None:
    """With no figure named, all that we know is that this much was too much."""
    failure, verdict = evidence.failure, evidence.verdict
    if not (failure and evidence.tested and _limit_at_issue(evidence) == "window"):
        return None
    size, ceiling = verdict.upper_bound or 0, footprint(verdict) - 1
    named = failure.limit or failure.input_tokens
    lower = ceiling < (envelope.window or ceiling + 1)
    return ceiling if lower and size >= SMALLEST_LIMIT and not named else None


def _limit_at_issue(evidence: Evidence) -> Limit | None:
    failure = evidence.failure
    if failure is None or failure.quoted or failure.code == "truncated":
        return None
    if failure.kind == "overflow":
        return "input" if failure.limit_is_input else "window"
    return "rate" if failure.kind == "too_large_for_rate" else None
