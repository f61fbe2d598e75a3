"""The limits that a deployment's refusals have taught, and what unteaches them."""

import time
from collections.abc import Iterable

from msgspec import Struct

from cabida.core.admission import Envelope
from cabida.core.verdict import Verdict
from cabida.fleet.evidence import (
    FIRST_SECONDS,
    SMALLEST_LIMIT,
    Evidence,
    footprint,
    inferred_window,
    lapses,
    stated_limit,
)
from cabida.store.ledger import Lesson


class Learned(Struct, frozen=True, kw_only=True):
    """One thing that changes how a deployment is judged, and where it came from."""

    kind: str
    """`window`, `input`, `rate` or `drift`."""
    tokens: int
    share: float = 0
    key: str | None = None
    request_id: str | None
    at: float
    until: float | None = None


class Lessons:
    def __init__(self) -> None:
        self.stated: dict[str, Lesson] = {}
        """By kind. One that has lapsed stays, so that a second refusal can confirm it."""
        self.inferred: dict[str, Lesson] = {}
        """By key. A request can hold what we do not count, so a guess binds only its own key."""
        self._largest, self._largest_at = 0, 0.0
        self._doubted: str | None = None

    def limits(self, owner: str) -> dict[str, int]:
        limits: dict[str, int] = {}
        for each in in_force([*self.stated.values(), self.inferred.get(owner)]):
            limits[each.kind] = min(each.tokens, limits.get(each.kind, each.tokens))
        return limits

    def recall(self, lessons: Iterable[Lesson]) -> None:
        """0.1.0 believed any figure, and its lessons name no request."""
        sound = (each for each in lessons if each.request_id or each.tokens >= SMALLEST_LIMIT)
        self.stated |= {each.kind: each for each in sound}

    def answered(self, tokens: int, verdict: Verdict) -> list[Lesson]:
        """Note that a prompt of this size was answered, and give the lessons that it disproves."""
        now = time.monotonic()
        if tokens >= self._largest or now - self._largest_at > FIRST_SECONDS:
            self._largest, self._largest_at, self._doubted = tokens, now, None
        if not (self.stated or self.inferred):
            return []
        needed = footprint(verdict) if tokens else 0
        return [
            held.pop(name)
            for held, shown in ((self.stated, tokens), (self.inferred, needed))
            for name, each in list(held.items())
            if shown > each.tokens
        ]

    def refused(self, evidence: Evidence, envelope: Envelope) -> Lesson | None:
        """What this refusal teaches, if anything."""
        at, request_id = int(time.time() * 1000), evidence.request_id
        if stated := stated_limit(evidence, envelope):
            if self._is_doubted(*stated):
                return None
            kind, tokens = stated
            # An upstream may quote what it decoded or fetched, which we cannot see in the request.
            if evidence.owner and evidence.verdict.components["images"]:
                lesson = self.inferred[evidence.owner] = Lesson(kind, tokens, at, request_id)
                return lesson
            before = self.stated.get(kind)
            times = (before.confirmations or 0) + 1 if before and before.tokens == tokens else 0
            lesson = self.stated[kind] = Lesson(kind, tokens, at, request_id, times)
            return lesson
        window = inferred_window(evidence, envelope)
        if window is None or self._is_doubted("window", evidence.verdict.upper_bound or 0):
            return None
        lesson = self.inferred[evidence.owner] = Lesson("window", window, at, request_id)
        return lesson

    def _is_doubted(self, kind: str, tokens: int) -> bool:
        """Where more was answered a moment ago, it takes a second refusal."""
        recent = time.monotonic() - self._largest_at < FIRST_SECONDS
        if not recent or self._largest <= tokens:
            return False
        seconded, self._doubted = self._doubted == kind, kind
        if seconded:
            self._largest = 0
        return not seconded


def in_force(lessons: Iterable[Lesson | None]) -> list[Lesson]:
    now = time.time()
    return [each for each in lessons if each and lapses(each) > now]
