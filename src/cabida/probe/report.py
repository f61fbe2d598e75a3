"""What a probe found, in words and as JSON."""

import datetime
from typing import Any

from msgspec import Struct, to_builtins

from cabida.probe.posterior import KEPT_SHARE
from cabida.probe.real_search import USABLE_ACCURACY, RealWindow
from cabida.probe.served_search import ServedWindow
from cabida.probe.wording_choice import WordingScore

EVIDENCE = {
    "refusal": "longer prompts are refused",
    "usage": "longer prompts are silently truncated, as their usage shows",
    "codes": "longer prompts lose their codes, as if silently truncated",
}


class ProbeReport(Struct, frozen=True, kw_only=True):
    deployment: str
    model: str | None
    date: datetime.date
    task: str
    """As it was measured."""
    wording: str
    eased: bool
    trials: tuple[WordingScore, ...]
    seed: int
    marketed: int | None
    served: ServedWindow
    real: RealWindow | None
    """None where only the served window was asked for."""
    budget: int
    tokens_spent: int
    calls: int
    cost_usd: float | None

    @property
    def served_in_words(self) -> str:
        served = self.served
        if served.evidence and served.tokens:
            return f"{served.tokens:,} tokens: {EVIDENCE[served.evidence]}"
        if served.high:
            return f"at least {served.low:,} tokens, and under {served.high:,}"
        return f"at least {served.low:,} tokens" if served.low else "inconclusive"

    @property
    def real_in_words(self) -> str:
        real = self.real
        if real is None:
            return "unmeasured"
        if real.status == "measured":
            return f"about {real.estimate:,} tokens (90% interval {real.low:,} to {real.high:,})"
        if real.status == "unable":
            return (
                f"this model cannot do the task at any length: {real.curve[0].accuracy:.0%} right "
                f"at {real.curve[0].tokens:,} tokens, where {USABLE_ACCURACY:.0%} is needed"
            )
        return f"at least {real.low:,} tokens" if real.low else "inconclusive"

    @property
    def bar(self) -> float | None:
        """The accuracy that the real window keeps."""
        return KEPT_SHARE * self.real.fitted[0][1] if self.real and self.real.fitted else None

    def to_json(self) -> dict[str, Any]:
        real = to_builtins(self.real)
        if real:
            del real["fitted"]
            real |= {
                "task": self.task,
                "wording": self.wording,
                "eased": self.eased,
                "trials": to_builtins(self.trials),
                "summary": self.real_in_words,
            }
        return {
            "deployment": self.deployment,
            "model": self.model,
            "date": self.date.isoformat(),
            "marketed_context_window": self.marketed,
            "served_context_window": self.served.tokens,
            "served": to_builtins(self.served),
            "real_context_window": real,
            "tokens_spent": self.tokens_spent,
            "budget": self.budget,
            "calls": self.calls,
            "cost_usd": self.cost_usd,
            "seed": self.seed,
        }
