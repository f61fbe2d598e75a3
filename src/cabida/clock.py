"""Today's date. It is UTC's everywhere, so that a command and a gateway agree on what is stale."""

from datetime import UTC, date, datetime


def today() -> date:
    return datetime.now(UTC).date()


def local_today() -> date:
    """For a chat template alone, which its engine gives the date of its own machine."""
    return date.today()  # noqa: DTZ011
