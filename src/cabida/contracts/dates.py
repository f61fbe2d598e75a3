"""Dates and times, which an output writes as ISO 8601 text."""

import re
from contextlib import suppress
from datetime import date, datetime, time
from typing import NamedTuple, TypeAlias

Moment: TypeAlias = date | datetime | time

TODAY = "today"
WORDS = {
    "date": "a date, written YYYY-MM-DD",
    "datetime": "a date and time, written YYYY-MM-DDThh:mm:ss",
    "time": "a time, written hh:mm",
}
_DAY = r"\d{4}-\d\d-\d\d"
_HOUR = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?"
_FORMS: dict[type[Moment], str] = {date: _DAY, datetime: f"{_DAY}[T ]{_HOUR}", time: _HOUR}
_SHIFT = re.compile(r"([+-]) ?(\d{1,5}) ?days?\Z")


def parse_moment(value: object) -> Moment | None:
    for kind, form in _FORMS.items():
        if isinstance(value, str) and re.fullmatch(form, value):
            with suppress(ValueError):
                return kind.fromisoformat(value)
    return None


def is_written_as(form: str, value: object) -> bool:
    return type(parse_moment(value)).__name__ == form


class Anchor(NamedTuple):
    """A limit such as `check_in + 30 days`."""

    start: str
    """A date or time, `today`, or a field."""
    days: int

    @property
    def field(self) -> str | None:
        return None if self.start == TODAY or self.start[:1].isdigit() else self.start


def parse_anchor(limit: str) -> Anchor:
    shift = _SHIFT.search(limit)
    if shift is None:
        return Anchor(limit, 0)
    return Anchor(limit[: shift.start()].strip(), int(shift[1] + shift[2]))


def make_comparable(one: Moment, other: Moment) -> tuple[Moment, Moment] | None:
    """Reduce two moments to what both state: a date has no hour, and a local time no zone."""
    kinds = {type(one), type(other)}
    if kinds == {date, time}:
        return None
    zoned = all(getattr(moment, "tzinfo", None) for moment in (one, other))

    def reduce_moment(moment: Moment) -> Moment:
        if isinstance(moment, datetime) and len(kinds) > 1:
            moment = moment.date() if date in kinds else moment.timetz()
        if isinstance(moment, datetime | time) and not zoned:
            return moment.replace(tzinfo=None)
        return moment

    return reduce_moment(one), reduce_moment(other)
