"""How a deployment is doing, judged from its attempts and not from where requests ended."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import or_, select

from cabida.clock import now_ms
from cabida.core.conversation import Json
from cabida.insights.phrases import ago, attempt_phrase, plural
from cabida.insights.traffic import traffic
from cabida.store.ledger import Ledger
from cabida.store.records import AttemptRecord, Record
from cabida.store.tables import requests, setbacks

RECENT = 20
SOUGHT = 1000
SOME_FAILURES = 0.05
_ABOUT_THE_REQUEST = ("overflow", "too_large_for_rate", "caller", "truncated")
"""A deployment that says one of these is up."""


class Health(Struct, frozen=True, kw_only=True):
    state: str
    requests: int
    rejected: int
    attempts: int
    failures: int
    """All four in the span that was asked about."""
    last_error: tuple[Record, AttemptRecord] | None
    last_answer_ms: int | None

    @property
    def tone(self) -> str:
        tones = {"failing": "bad", "never reached": "bad", "cooling down": "bad"}
        return (
            tones | {"some failures": "warn", "no answer yet": "warn", "answering": "good"}
        ).get(self.state, "plain")

    @property
    def error(self) -> str | None:
        if self.last_error is None:
            return None
        record, attempt = self.last_error
        return f"{attempt_phrase(attempt)}, {ago(record.at / 1000)}"

    def to_json(self) -> dict[str, Any]:
        record, attempt = self.last_error or (None, None)
        return {
            "state": self.state,
            "attempts": self.attempts,
            "failures": self.failures,
            "last_error": record
            and attempt
            and {
                "request_id": record.id,
                "time": record.time.isoformat(timespec="seconds"),
                "outcome": attempt.outcome,
                "status": attempt.status,
            },
        }


def add_health(ledger: Ledger, described: Sequence[Json]) -> tuple[int, list[Json]]:
    """Return the start of the last hour, and each description with its health in that hour."""
    now = now_ms()
    hour = traffic(ledger, "1h", now) if ledger.database.exists else None
    cards = []
    for facts in described:
        sums = hour.deployments.get(facts["deployment"], Counter()) if hour else Counter()
        card = facts | {"health": read_health(ledger, facts, sums)}
        if embeds(ledger, facts["deployment"]):
            card |= {"embeds": True, "input_limit": facts["embedding_limit"]}
        cards.append(card)
    return hour.since_ms if hour else now, cards


def describe_age(source: Json) -> str:
    if source["read_at"]:
        return f"read {ago(datetime.fromisoformat(source['read_at']).timestamp())}"
    days = source["age_days"]
    return "undated" if days is None else f"{plural(days, 'day')} old" if days else "from today"


def read_health(ledger: Ledger, facts: Mapping[str, Any], sums: Mapping[str, int]) -> Health:
    """Judge a deployment's health, from its description (`facts`) and its totals (`sums`)."""
    name = facts["deployment"]
    every = _read_latest_attempts(ledger, name)
    # A caller that leaves before any answer tells nothing of the deployment.
    tried = [(r, a) for r, a in every if a.outcome != "cancelled" or r.first_content_ms is not None]
    failed = [pair for pair in tried if pair[1].failed]
    answered = [record.at for record, attempt in tried if attempt.outcome == "answered"]
    attempts = sums.get("attempts", 0)
    failures = sums.get("failures", 0)
    down = [attempt.failed and attempt.outcome not in _ABOUT_THE_REQUEST for _, attempt in tried]
    if facts["unreachable"] or (down and down[-1]):
        silent = all(attempt.outcome == "unreachable" for _, attempt in tried)
        reached = not silent or facts["heard_at"] or _has_ever_answered(ledger, name)
        state = "failing" if reached else "never reached"
    elif facts["cooling"]:
        state = "cooling down"
    elif failures > SOME_FAILURES * attempts:
        state = "some failures"
    elif not tried:
        state = "no answer yet" if every else "not called yet"
    else:
        state = "answering" if attempts else "idle"
    return Health(
        state=state,
        requests=sums.get("requests", 0),
        rejected=sums.get("rejected", 0),
        attempts=attempts,
        failures=failures,
        last_error=failed[-1] if failed else None,
        last_answer_ms=answered[-1] if answered else None,
    )


def _read_latest_attempts(ledger: Ledger, name: str) -> list[tuple[Record, AttemptRecord]]:
    """Read a deployment's latest attempts, oldest first, without those that a probe made fail."""
    column = requests.c
    set_back = select(setbacks.c.id).where(setbacks.c.deployment == name)
    own = select(column.id).where(column.deployment == name).order_by(column.id.desc())
    records = [
        *ledger.newest(
            column.id.in_(set_back.order_by(setbacks.c.id.desc()).limit(RECENT)), limit=RECENT
        ),
        *ledger.newest(
            column.id.in_(own.limit(SOUGHT)),
            or_(column.verdict == "admitted", column.status == "failed"),
            limit=RECENT,
        ),
    ]
    return [
        (record, attempt)
        for _, record in sorted({found.id: found for found in records}.items())
        for attempt in record.details.attempts or _list_failed_counts(record)
        if attempt.deployment == name and not (attempt.failed and record.purpose == "probe")
    ]


def _list_failed_counts(record: Record) -> list[AttemptRecord]:
    """A request that its deployment failed before it was counted has no attempt of its own."""
    if record.verdict == "invalid" and record.deployment and record.cause:
        return [AttemptRecord(deployment=record.deployment, outcome=record.cause)]
    return []


def _has_ever_answered(ledger: Ledger, name: str) -> bool:
    """Look for an answer among a deployment's first requests, in case it has long been down."""
    column = requests.c
    first = select(column.id, column.status).where(column.deployment == name).order_by(column.id)
    found = first.limit(SOUGHT).subquery().c
    answered = select(found.id).where(found.status == "answered").limit(1)
    return bool(ledger.newest(column.id.in_(answered), limit=1))


def embeds(ledger: Ledger, name: str) -> bool:
    """Say whether a deployment's latest request was for embeddings, whatever its model."""
    latest = ledger.newest(requests.c.deployment == name, limit=1)
    return bool(latest) and latest[0].api == "embeddings"
