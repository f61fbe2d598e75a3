"""Decides, in code, whether a source bears out what a model says of it."""

import json
import re
from collections.abc import Sequence
from typing import Any

from cabida.contracts.terms import Rule
from cabida.contracts.text import fold_text
from cabida.reverify.proposal import Review

_MIN_QUOTATION_CHARS = 10
_NUMBER = re.compile(r"(?<![\w-])-\d+(?:\.\d+)?|\d{1,3}(?:,\d{3})+(?!\d)|\d+(?:\.\d+)?")
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_MAX_NUMBER_CHARS = 20


def normalise_text(text: str) -> str:
    """Remove what copying changes: case, spacing, curly quotes and JSON's backslashes."""
    return fold_text(re.sub("[“”]", '"', text.replace("\\n", " ").replace("\\", "")))


def review_claim(rule: Rule, quotation: str, limit: Any, location: str, source: str) -> Review:
    """Check that a quotation is in the source and states the limit. `source` is normalised."""
    limit = _coerce_limit(rule.limit, limit)
    same = _is_same(rule.limit, limit)
    quoted = normalise_text(quotation)
    start = source.find(quoted)
    doubt = None
    if start < 0:
        doubt = "its quotation is not in the source"
    elif len(quoted) < _MIN_QUOTATION_CHARS:
        doubt = "its quotation is too short to show anything"
    elif not _states_limit(source, start, start + len(quoted), rule.limit, limit):
        doubt = "its quotation does not contain that limit"
    if doubt:
        return mark_unverified(rule, f"the model gave {_format_limit(limit)}, but {doubt}", limit)
    return Review(
        path=rule.path,
        rule=rule.name,
        verdict="confirmed" if same else "changed",
        limit=rule.limit,
        proposed=None if same else limit,
        quotation=quotation,
        source=location,
        detail=f"still {_format_limit(limit)}"
        if same
        else f"{_format_limit(rule.limit)} -> {_format_limit(limit)}",
    )


def mark_unverified(rule: Rule, why: str, proposed: Any = None) -> Review:
    return Review(
        path=rule.path,
        rule=rule.name,
        verdict="unverified",
        limit=rule.limit,
        proposed=proposed,
        detail=why,
    )


def combine_reviews(rule: Rule, reviews: Sequence[Review]) -> Review:
    """Reduce a rule's reviews to one. Sources that disagree leave it unverified."""
    backed = [review for review in reviews if review.verdict != "unverified"]
    if any(review.proposed != backed[0].proposed for review in backed):
        sides = "; ".join(f"{review.source}: {review.detail}" for review in backed)
        return mark_unverified(rule, f"the sources disagree ({sides})")
    return next(iter([*backed, *reviews]), None) or mark_unverified(
        rule, "no source was found to say so"
    )


def _format_limit(limit: Any) -> str:
    return json.dumps(limit, ensure_ascii=False)


def _coerce_limit(current: Any, limit: Any) -> Any:
    """Convert a limit to the current one's type, since a model may write 140 as "140" or 140.0."""
    if isinstance(limit, str) and not isinstance(current, str | tuple):
        try:
            limit = json.loads(limit)
        except ValueError:
            return limit
    return int(limit) if isinstance(limit, float) and limit.is_integer() else limit


def _is_same(current: Any, limit: Any) -> bool:
    if isinstance(current, tuple):
        return isinstance(limit, list) and set(current) == set(limit)
    return bool(current == limit and isinstance(current, bool) == isinstance(limit, bool))


def _states_limit(source: str, start: int, end: int, current: Any, limit: Any) -> bool:
    """Whether the quotation holds the number, or whatever a list or a pattern gains."""
    quoted = source[start:end]
    if isinstance(limit, bool):
        return isinstance(current, bool)
    if isinstance(limit, int | float):
        # Read with their surroundings, so that a quotation cut short cannot make 14 of 140.
        around = _NUMBER.finditer(
            source, max(0, start - _MAX_NUMBER_CHARS), end + _MAX_NUMBER_CHARS
        )
        inside = (found[0] for found in around if start <= found.start() and found.end() <= end)
        spelt = (n for n, word in enumerate(_NUMBER_WORDS.split()) if word in quoted.split())
        return limit in {*(float(number.replace(",", "")) for number in inside), *spelt}
    held = current if isinstance(current, tuple) else (current,)
    entries = limit if isinstance(limit, list) else [limit]
    return all(entry in held or normalise_text(str(entry)) in quoted for entry in entries)
