"""The date and time, in UTC everywhere, so that a command and a gateway agree on what is stale."""

import time
from datetime import UTC, date, datetime


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def today() -> date:
    return datetime.now(UTC).date()


def local_today() -> date:
    """For a chat template alone, which its engine gives the date of its own machine."""
    return date.today()  # noqa: DTZ011
