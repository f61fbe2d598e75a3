"""Summarise a run in a few lines, from the ledger."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from cabida.core.count import Component
from cabida.core.money import usd
from cabida.insights.phrases import describe_fixes, item_phrase, outcome, plural, words
from cabida.store.ledger import Ledger
from cabida.store.records import Record
from cabida.store.tables import requests

MAX_RECORDS = 20_000
_FIXED = ("template", "system", "tools")
"""Their shares of an estimate waver from turn to turn, which is not growth."""
_OTHER_CALLS = {
    "compaction": "compaction",
    "subagent": "subagent turn",
    "title": "title",
    "side": "side call",
}


def summarise(ledger: Ledger, conversation: str) -> list[str]:
    records = ledger.newest(requests.c.conversation == conversation, limit=MAX_RECORDS)[::-1]
    if not records:
        return ["The agent sent no request."]
    answered = [record for record in records if _was_answered(record)]
    turns = [record for record in answered if record.details.kind == "main"]
    fixes = describe_fixes(*answered)
    lines = [
        " ".join(
            filter(
                None, [_describe_calls(answered), _describe_peak(answered), _describe_cost(records)]
            )
        ),
        _describe_growth(turns),
        _describe_fit(answered),
        fixes and f"{fixes}.",
        _describe_passed_on(answered),
        _describe_refusals(records),
        f"More: cabida why {conversation}",
    ]
    return [line for line in lines if line]


def _was_answered(record: Record) -> bool:
    return record.status == "answered" or record.details.passed_on


def _describe_calls(answered: Sequence[Record]) -> str:
    kinds = Counter(record.details.kind for record in answered)
    others = [plural(kinds[kind], noun) for kind, noun in _OTHER_CALLS.items() if kinds[kind]]
    return f"{', '.join([plural(kinds['main'], 'turn'), *others])}."


def _describe_peak(answered: Sequence[Record]) -> str | None:
    peak = max(answered, key=lambda record: record.input_tokens or 0, default=None)
    if peak is None or not peak.input_tokens:
        return None
    size = peak.input_tokens
    limit = peak.input_limit
    if not limit:
        return f"Peak {size:,} tokens."
    return f"Peak {size:,} of {limit:,} tokens ({size / limit:.0%})."


def _describe_cost(records: Sequence[Record]) -> str:
    total = usd(sum(record.cost_nanos or 0 for record in records)) or 0
    amount = f"${total:,.2f}" if total >= 1 or not total else f"${total:.4f}"
    if any(record.cost_nanos is None and record.status == "answered" for record in records):
        return f"Cost at least {amount}: a price is unknown." if total else "Cost unknown."
    return f"Cost {amount}."


def _describe_growth(turns: Sequence[Record]) -> str | None:
    rises: Counter[Component] = Counter()
    for before, after in pairwise(map(_get_growing_components, turns)):
        rises += after - before
    if not rises:
        return None
    ((component, tokens),) = rises.most_common(1)
    said = f"Grew most: {words(component)}, by {tokens:,} tokens."
    added = (item for turn in turns[1:] for item in turn.details.added)
    if largest := max(added, key=lambda item: item.tokens, default=None):
        return f"{said} The largest addition was {item_phrase(largest)}, {largest.tokens:,}."
    return said


def _get_growing_components(record: Record) -> Counter[Component]:
    components = (record.details.fit or record).components
    return Counter({name: size for name, size in components.items() if name not in _FIXED})


def _describe_fit(answered: Sequence[Record]) -> str | None:
    sizes = [record.details.fit.history_tokens for record in answered if record.details.fit]
    if not sizes:
        return None
    return f"Shortened to fit: {plural(len(sizes), 'request')}, of up to {max(sizes):,} tokens."


def _describe_passed_on(answered: Sequence[Record]) -> str | None:
    faulty = sum(record.details.passed_on for record in answered)
    return f"Passed on with a fault: {plural(faulty, 'answer')}." if faulty else None


def _describe_refusals(records: Sequence[Record]) -> str | None:
    refused = _find_unanswered(records)
    if not refused:
        return None
    return f"Not answered: {plural(len(refused), 'request')}. The last: {outcome(refused[-1])}"


def _find_unanswered(records: Sequence[Record]) -> list[Record]:
    """Find the requests that failed, less those for which the agent's next try was answered."""
    unanswered = []
    answered: set[tuple[str | None, ...]] = set()
    for record in reversed(records):
        kind = record.details.kind
        # Another try has the same messages, or follows the same turn, or adds to the failed one.
        same = {(record.tip, record.frame, kind), (record.parent_id, kind)}
        same = {key for key in same if key[0]}
        if _was_answered(record) or answered & {*same, (record.id, kind)}:
            answered |= same
        elif record.status != "cancelled":
            unanswered.append(record)
    return unanswered[::-1]
