"""How long an upstream asks us to wait, in each of the ways that one says so."""

from __future__ import annotations

import re
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_AMOUNT = r"\d{1,12}(?:\.\d{1,12})?"
_SPAN = re.compile(
    rf"({_AMOUNT}) ?(ms|milliseconds?|s|sec(?:ond)?s?|m|min(?:ute)?s?|h|hours?)(?![a-z])"
)
ADVICE = re.compile(rf"(?:try again|retry) (?:in|after) ((?:{_SPAN.pattern})+)")


def duration(text: str) -> float | None:
    """Read `20`, `4.77s`, `6m0s` or `3 seconds` as seconds."""
    text = text.strip()
    if re.fullmatch(_AMOUNT, text):
        return float(text)
    if not text or _SPAN.sub("", text):
        return None
    return sum(
        float(amount) * _SECONDS["ms" if unit.startswith(("ms", "milli")) else unit[0]]
        for amount, unit in _SPAN.findall(text)
    )


def from_headers(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := duration(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    value = headers.get("retry-after")
    if value is None:
        return None
    if (seconds := duration(value)) is not None:
        return seconds
    try:
        # The reply's own date is on the same clock as its deadline.
        wait = parsedate_to_datetime(value) - parsedate_to_datetime(headers.get("date", ""))
    except (ValueError, TypeError, OverflowError):
        return None
    return max(0.0, wait.total_seconds())


def from_reset(headers: Mapping[str, str]) -> float | None:
    """The time until the exhausted allowance is whole again: the longest useful wait."""
    spent = "requests" if headers.get("x-ratelimit-remaining-requests") == "0" else "tokens"
    return duration(headers.get(f"x-ratelimit-reset-{spent}", ""))
