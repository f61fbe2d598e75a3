"""Prints an outcome for a person."""

from rich.text import Text

from cabida.cli.common import out, plain
from cabida.contracts import Outcome

_STYLES = {"valid": "green", "invalid": "red", "stopped": "red", "error": "red"}


def say(*parts: str | tuple[str, str]) -> None:
    """One line of text and (text, style) pairs, none of which can steer the terminal."""
    safe = (plain(p) if isinstance(p, str) else (plain(p[0]), p[1]) for p in parts)
    out.print(Text.assemble(*safe), soft_wrap=True)


def print_outcome(outcome: Outcome, label: str) -> None:
    reason = f": {outcome.stop_reason}" if outcome.stop_reason else ""
    say((label, "bold"), ": ", (outcome.status, _STYLES[outcome.status]), reason)
    for finding in (*outcome.errors, *outcome.warnings):
        say(
            (f"  {finding.severity:<8}", _STYLES.get(finding.severity, "yellow")),
            (finding.path, "bold"),
            f"  {finding.message} ",
            (f"[{finding.rule}]", "dim"),
        )
