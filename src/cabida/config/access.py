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
    """The names that may be given as `model`, where `*` matches anything. By default any may be."""
    budget_usd: Dollars | None = None
    """The most that may be spent in a period, in US dollars."""
    budget_period: Word[PeriodName] = "total"
    """When the budget starts again. Periods are in UTC, and a week begins on Monday."""

    def budgets(self, kind: Holder, name: str) -> tuple[Budget, ...]:
        """Its budget, or none."""
        if self.budget_usd is None:
            return ()
        return (Budget(kind, name, self.budget_period, round(self.budget_usd * NANOS_PER_USD)),)


class KeyLimits(TeamSettings):
    """All that a key has but its secret, whether it is in the file or in the ledger."""

    NEVER_BLANK = (*TeamSettings.NEVER_BLANK, "requests_per_minute", "tokens_per_minute", "team")

    admin: bool = False
    """Whether it may use the console and `/metrics`. A browser gives the key as its password."""
    team: Text | None = None
    """One of `teams`, whose limits apply beside the key's own. If the team is removed, the key is
    refused.
    """
    requests_per_minute: Positive | None = None
    """The most requests in a sliding minute."""
    tokens_per_minute: Positive | None = None
    """The most input and output tokens in a sliding minute."""


class KeySettings(KeyLimits):
    """A key for callers of the gateway."""

    key_env: VariableName
    """The environment variable that holds its secret. If that is not set, the gateway does not
    start. On a reload, only that key is disabled.
    """


class AlertSettings(Section):
    """Alerts about budgets."""

    webhook: Url = Field(repr=False)
    """Gets one POST when a budget reaches each percentage, in each period, however many gateways
    there are. The JSON has the fields of a balance, `threshold`, an `id`, and a sentence as `text`,
    which Slack shows. An alert that gets no 2xx is sent again for about a day. Only that, or a
    gateway killed in mid-call, can repeat an `id`.
    """
    budget_at: Percentages = (80, 100)
    """The percentages. A changed budget starts afresh. Since calls are reserved, a budget seldom
    reaches its last cent, so it counts as 100% once it is half spent and refuses a request that
    could cost more than is left.
    """
