"""A deployment's three windows, and where each figure came from."""

from __future__ import annotations

from datetime import date

from msgspec import Struct

KINDS = ("marketed", "served", "real")


class Figure(Struct, frozen=True):
    tokens: int
    source: str
    verified_date: date | None = None
    measured_on: str | None = None
    """The model that the endpoint was serving at the time."""

    def staleness(self, today: date, after_days: int, serving: str | None) -> str | None:
        """Say why this figure is no longer to be trusted, if it is not."""
        if self.measured_on and serving and self.measured_on != serving:
            return f"was measured on {self.measured_on}, and the endpoint now serves {serving}"
        if self.verified_date and (age := (today - self.verified_date).days) > after_days:
            return f"was verified {age} days ago"
        return None


class Windows(Struct, frozen=True):
    marketed: Figure | None = None
    served: Figure | None = None
    real: Figure | None = None

    @property
    def known(self) -> dict[str, Figure]:
        return {kind: figure for kind in KINDS if (figure := getattr(self, kind))}

    @property
    def in_force(self) -> int | None:
        return min((figure.tokens for figure in self.known.values()), default=None)

    @property
    def usable_share(self) -> float | None:
        window = self.in_force
        return window / self.marketed.tokens if self.marketed and window else None
