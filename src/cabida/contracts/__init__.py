"""Rules for a model's output, kept as data. No I/O."""

from cabida.contracts.contract import Contract
from cabida.contracts.outcome import Finding, Outcome

__all__ = ["Contract", "Finding", "Outcome"]
