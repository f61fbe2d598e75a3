"""What a check found. One finding serves the retry prompt, the red mark and the ledger."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from cabida.core.conversation import Json

Severity: TypeAlias = Literal["error", "warning"]
Status: TypeAlias = Literal["valid", "unchecked", "invalid", "stopped"]
Cause: TypeAlias = Literal["cut_off", "reasoning_exhausted", "empty", "refused", "repetition"]

ROOT_PATH = "$"
"""The path of a finding about the output itself."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One broken rule. An error makes the output unusable; a warning is only shown."""

    path: str
    """`title`, `tags[4]`, `size.width`, or `$` for the output itself."""
    rule: str
    """The name of the rule, or of your own check."""
    message: str
    """What is wrong, for a person or a model."""
    severity: Severity = "error"
    """`error` or `warning`."""
    limit: Any = None
    """The rule's limit."""
    measure: int | float | None = None
    """What was found, where the rule counts something."""
    of_tool_rules: bool = False
    """It comes from `tool_rules`, or kept them from being applied."""

    @property
    def field(self) -> str:
        """The top-level field that the path lies in."""
        return self.path.partition(".")[0].partition("[")[0]

    def to_json(self) -> Json:
        """The finding as JSON values."""
        return {
            "path": self.path,
            "rule": self.rule,
            "severity": self.severity,
            "limit": list(self.limit) if isinstance(self.limit, tuple) else self.limit,
            "measure": self.measure,
            "message": self.message,
        }


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """An output and the verdict on it. An invalid draft is kept as written, never mended."""

    status: Status
    """`valid`, `unchecked`, `invalid` or `stopped`. `unchecked` has no error, but some of it could
    not be checked, and a warning says why.
    """
    output: Any = None
    """With literal blocks substituted. None when stopped, or when no JSON could be read."""
    errors: tuple[Finding, ...] = ()
    """The findings that make it unusable."""
    warnings: tuple[Finding, ...] = ()
    """The findings that do not."""
    stale: bool = False
    """The contract's rules are due to be verified again."""
    stop_reason: str | None = None
    """Why the model applied a stop rule."""
    cause: Cause | None = None
    """Why there was no complete answer to check: `cut_off`, `reasoning_exhausted`, `empty` or
    `refused`. The same request would fail in the same way, so it is not retried unchanged.
    """
    attempts: int = 0
    """How many generations it took."""
    first_errors: tuple[Finding, ...] = ()
    """What the first attempt got wrong, where there was a second."""
    contract: str = ""
    """The contract's name."""
    version: str = ""
    """The contract's hash."""
    rules_file: str | None = None
    of_calls: bool = False
    """It is about an answer's tool calls, and has no `output`."""
    failed_calls: tuple[int, ...] = ()
    """The indices of the calls that have an error."""
    passed_on: bool = False
    """The caller gets the answer as it is, whatever its errors."""
    typed_output: Any = field(default=None, repr=False, compare=False)
    """A valid output as the contract's Pydantic model, if it has one. `Result.parsed` gives it."""

    @property
    def usable(self) -> bool:
        """Whether it has no error and was not stopped."""
        return self.status in ("valid", "unchecked")

    @property
    def breaks_rules(self) -> bool:
        """Whether a call breaks `tool_rules`, or could not be read for them to be applied."""
        return any(error.of_tool_rules for error in self.errors)

    @property
    def message(self) -> str:
        """The verdict, for a person."""
        verdict = self._verdict()
        if self.stale:
            return f"{verdict} The rules are stale: re-verify them (`cabida rules status`)."
        return verdict

    @property
    def _contract_label(self) -> str:
        if not self.contract:
            return "the request's schema"
        return "the contract" if self.contract == "contract" else f"the {self.contract} contract"

    def _verdict(self) -> str:
        if self.status == "stopped":
            return f"Stopped, so no text is returned: {self.stop_reason}"
        if self.status == "unchecked":
            return "No error was found, but not all of the answer could be checked."
        if self.of_calls and not self.cause:
            return self._verdict_on_calls()
        if self.status == "valid":
            warned = f", with {pluralise(len(self.warnings), 'warning')}" if self.warnings else ""
            return f"The output meets {self._contract_label}{warned}."
        if self.cause and self.errors:
            return self.errors[0].message
        fields = [name for name in dict.fromkeys(e.field for e in self.errors) if name != ROOT_PATH]
        errors = pluralise(len(self.errors), "error") + (
            f" in {', '.join(fields)}" if fields else ""
        )
        if self.attempts < 2:
            return f"The output breaks {self._contract_label}: {errors}."
        return (
            f"The output still has {errors} after {self.attempts} attempts; correct it by hand, "
            f"or review the rules in {self.rules_file or self._contract_label}."
        )

    def _verdict_on_calls(self) -> str:
        """Word the verdict with its first errors, since an agent shows its user nothing else."""
        if self.status == "valid":
            return "The tool calls passed their checks."
        after = f" after {self.attempts} attempts" if self.attempts > 1 else ""
        withheld = "" if self.passed_on else ", so none was passed on"
        return (
            f"The model's tool calls had {pluralise(len(self.errors), 'error')}{after}"
            f"{withheld}. {' '.join(map(format_finding, self.errors[:3]))}"
        )

    def to_json(self) -> Json:
        """The outcome as JSON values, as a gateway gives it under `error.cabida`."""
        return {
            "status": self.status,
            "stale": self.stale,
            "attempts": self.attempts,
            "output": self.output,
            "errors": [finding.to_json() for finding in self.errors],
            "warnings": [finding.to_json() for finding in self.warnings],
            "stop_reason": self.stop_reason,
            "cause": self.cause,
            "first_errors": [finding.to_json() for finding in self.first_errors],
            "contract": self.contract,
            "version": self.version,
            "message": self.message,
        }


def format_finding(finding: Finding) -> str:
    return finding.message if finding.path == ROOT_PATH else f"{finding.path}: {finding.message}"


def merge_findings(ours: list[Finding], theirs: Iterable[Finding]) -> list[Finding]:
    """Append a schema's findings to the rules' own, leaving out those that repeat one."""
    known = {(finding.path, finding.rule) for finding in ours if finding.severity == "error"}
    more = {(f.path, f.message): f for f in theirs if (f.path, f.rule) not in known}
    return [*ours, *more.values()]


def mask_path(path: str, names: Collection[str]) -> str:
    """Replace with `*` each key that is not in `names`. The model chose it, so it is content."""
    known = {ROOT_PATH, *(step for name in names for step in name.split("."))}
    steps = path[:200].split(".")
    shown = (step if re.sub(r"(\[\d{1,4}\])+\Z", "", step) in known else "*" for step in steps)
    return re.sub(r"\*(\.\*)+", "*", ".".join(shown))


def pluralise(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def child_path(path: str, key: str | int) -> str:
    if isinstance(key, int):
        return f"{path}[{key}]"
    return key if path == ROOT_PATH else f"{path}.{key}"


def quote(value: object, width: int = 160) -> str:
    """Show a value on one line, with control characters spelled out and a long middle elided."""
    shown = repr(value)
    return shown if len(shown) <= width else f"{shown[: width - 30]}…{shown[-29:]}"
