"""The limits that one deployment's refusals have shown. Each binds only the scope that met it.

Words of an error that also stand in the request show nothing, since an upstream may be quoting the
caller. A limit ends early when a larger request is answered, or the server lists another window.
"""

import time
from collections.abc import Iterable

from cabida.clock import now_ms
from cabida.core.admission import Envelope
from cabida.fleet.evidence import Evidence
from cabida.store.limits import LearnedLimit, Scope

FIRST_SECONDS = 600
"""How long one refusal is believed. Then a larger request is let through, to put it to the test."""
CONFIRMED_TIMES = 6
MAX_SECONDS = 7 * 24 * 3600
MIN_TOKENS = {"generation": 256, "embeddings": 32}
"""No model takes less, so a lower figure is some other number in the error."""
MAX_LIMITS_PER_KEY = 32
"""Callers choose their beta headers, and so could make any number of scopes."""


class LearnedLimits:
    def __init__(self) -> None:
        self._limits: dict[tuple[Scope, str], LearnedLimit] = {}
        """One that has lapsed stays, so that a second refusal can confirm it."""

    def add(self, limits: Iterable[LearnedLimit]) -> None:
        self._limits |= {(limit.scope, limit.kind): limit for limit in limits}

    def remove(self, limits: Iterable[LearnedLimit]) -> None:
        for limit in limits:
            self._limits.pop((limit.scope, limit.kind), None)

    def in_force(self, listed_window: int | None) -> list[LearnedLimit]:
        now = time.time()
        return [
            limit
            for limit in self._limits.values()
            if lapses_at(limit) > now and listed_window in (None, limit.listed_window)
        ]

    def learn(
        self, evidence: Evidence, envelope: Envelope, listed_window: int | None
    ) -> LearnedLimit | None:
        """Add the limit that a refusal shows, if it shows one."""
        if not (shown := _read_limit(evidence, envelope)):
            return None
        kind, tokens = shown
        before = self._limits.get((evidence.scope, kind))
        times = before.confirmations + 1 if before and before.tokens == tokens else 0
        at = now_ms()
        limit = LearnedLimit(
            evidence.scope, kind, tokens, at, evidence.request_id, times, listed_window
        )
        self.add([limit])
        return limit

    def outdated_by(self, evidence: Evidence) -> list[LearnedLimit]:
        """Find the limits that an answer disproves, and a key's oldest if it has too many."""
        own = [x for x in self._limits.values() if x.scope.key_name == evidence.scope.key_name]
        if evidence.failure or not evidence.tested:
            return sorted(own, key=lambda limit: limit.at)[:-MAX_LIMITS_PER_KEY]
        # The lesser figure, so that neither a wild report nor a high estimate disproves much.
        size = min(evidence.tested.total, evidence.reported or evidence.tested.total)
        return [limit for limit in own if limit.scope == evidence.scope and limit.tokens < size]


def lapses_at(limit: LearnedLimit) -> float:
    """In seconds since 1970."""
    seconds: int = FIRST_SECONDS * CONFIRMED_TIMES ** min(limit.confirmations, 10)
    return limit.at / 1000 + min(seconds, MAX_SECONDS)


def _read_limit(evidence: Evidence, envelope: Envelope) -> tuple[str, int] | None:
    """Find a limit that is lower than ours and explains the refusal: its kind and its tokens."""
    failure, verdict = evidence.failure, evidence.verdict
    if failure is None or failure.quoted or failure.code == "truncated":
        return None
    if failure.kind == "too_large_for_rate":
        kind, known = "rate", envelope.tokens_per_minute
    elif failure.kind == "overflow" and failure.limit_is_input:
        kind, known = "input", envelope.input_limit(-envelope.margin)[0]
    elif failure.kind == "overflow":
        kind, known = "window", envelope.window
    else:
        return None
    size, smallest = verdict.upper_bound or 0, MIN_TOKENS[evidence.scope.kind]
    if tokens := failure.limit:
        # Twice our count allows for its being wrong, and for a rate that counts the output.
        explains = not evidence.tested or tokens < 2 * size + evidence.output_cap
    else:
        # With no figure named, all that we know is that this much was too much.
        tokens = size + (verdict.output_cap or verdict.reserved_output) + verdict.margin - 1
        guessable = kind == "window" and not failure.input_tokens and size >= smallest
        explains = guessable and evidence.tested is not None
    return (kind, tokens) if explains and smallest <= tokens < (known or tokens + 1) else None
