"""What one attempt shows about a deployment, and how much of that is to be believed."""

from collections.abc import Iterator

from msgspec import Struct

from cabida.core.admission import Envelope
from cabida.core.conversation import Conversation
from cabida.core.count import Count
from cabida.core.drift import Sample, falls_short
from cabida.core.failure import Failure
from cabida.core.reply import Usage
from cabida.core.verdict import Verdict

STATED_LIMIT_SECONDS = 7 * 24 * 3600
INFERRED_LIMIT_SECONDS = 600
MAX_REPORTED_TOKENS = 2**31


class Evidence(Struct, frozen=True):
    verdict: Verdict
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


class Lesson(Struct, frozen=True):
    """A limit learned from a refusal. It lapses, in case the provider raises it."""

    kind: str
    tokens: int
    until: float
    stated: bool = True
    """The upstream named the figure, so it is worth keeping across a restart."""


def credible(usage: Usage | None) -> Usage | None:
    if usage is None:
        return None
    given, written = usage.input_tokens or 0, usage.output_tokens or 0
    figures = (given, written, usage.cached_tokens, usage.cache_write_tokens)
    return usage if min(figures) >= 0 and max(figures) < MAX_REPORTED_TOKENS else None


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


def lessons_in(evidence: Evidence, envelope: Envelope, now: float) -> Iterator[Lesson]:
    failure, verdict = evidence.failure, evidence.verdict
    if failure is None or failure.code == "truncated":
        return
    if failure.kind == "too_large_for_rate":
        kind, known = "rate", envelope.tokens_per_minute
    elif failure.kind != "overflow":
        return
    elif failure.limit_is_input:
        kind, known = "input", envelope.input_limit(-envelope.margin)[0]
    else:
        kind, known = "window", envelope.window
    if failure.limit and failure.limit < (known or failure.limit + 1):
        yield Lesson(kind, failure.limit, now + STATED_LIMIT_SECONDS)
    if kind == "window" and evidence.tested and not (failure.limit or failure.input_tokens):
        # All we know is that this much was too much. An error may mislead, so it is soon forgotten.
        asked = (verdict.upper_bound or 0) + (verdict.output_cap or verdict.reserved_output)
        ceiling = asked + verdict.margin - 1
        if ceiling < (known or ceiling + 1):
            yield Lesson(kind, ceiling, now + INFERRED_LIMIT_SECONDS, stated=False)
