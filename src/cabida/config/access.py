"""The settings of keys, of teams, and of alerts about their budgets."""

from typing import ClassVar

from pydantic import Field

from cabida.config.section import Section, Word
from cabida.config.values import Dollars, Patterns, Percentages, Positive, Text, Url, VariableName
from cabida.core.budget import Budget, Holder, PeriodName
from cabida.core.money import NANOS_PER_USD


class TeamSettings(Section):
    """What binds a team's keys together. Each key may state the same for itself."""

    NEVER_BLANK: ClassVar[tuple[str, ...]] = ("routes", "budget_usd")

    routes: Patterns | None = None
    budget_usd: Dollars | None = None
    budget_period: Word[PeriodName] = "total"

    def budgets(self, kind: Holder, name: str) -> tuple[Budget, ...]:
        """Its budget, or none."""
        if self.budget_usd is None:
            return ()
        return (Budget(kind, name, self.budget_period, round(self.budget_usd * NANOS_PER_USD)),)


class KeyLimits(TeamSettings):
    """All that a key has but its secret, whether it is in the file or in the ledger."""

    NEVER_BLANK = (*TeamSettings.NEVER_BLANK, "requests_per_minute", "tokens_per_minute", "team")

    admin: bool = False
    team: Text | None = None
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None


class KeySettings(KeyLimits):
    key_env: VariableName


class AlertSettings(Section):
    webhook: Url = Field(repr=False)
    budget_at: Percentages = (80, 100)
