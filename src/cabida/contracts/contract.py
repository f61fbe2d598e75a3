"""The contract: one immutable set of rules that both the model and the validator are given."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from hashlib import sha256
from typing import Any, TypeAlias

import cabida.contracts.document as document
import cabida.contracts.nodes as nodes
from cabida.contracts.checking import check_fields, wrong_type
from cabida.contracts.conflicts import refuse_conflicts
from cabida.contracts.nodes import Flaw
from cabida.contracts.outcome import WHOLE, Finding, Outcome
from cabida.contracts.parsing import parse_terms
from cabida.contracts.structure import Shape, Structure, structure_of
from cabida.contracts.terms import STOP_REASON, Terms
from cabida.core.conversation import Json
from cabida.core.errors import ConfigError, LimitExceeded, suggest

Check: TypeAlias = Callable[[Json], Iterable[Finding | str] | Finding | str | None]

MAX_CONTRACT_CHARS = 256_000


@dataclass(frozen=True, kw_only=True)
class Contract:
    """Rules for an output's form. Make one with `parse`, `from_structure` or `load_contract`."""

    name: str
    version: str
    """A short hash of the content."""
    path: str | None = None
    _terms: Terms = field(repr=False, hash=False)
    _structure: Structure | None = field(default=None, repr=False, compare=False)
    _checks: tuple[Check, ...] = field(default=(), repr=False)

    @classmethod
    def parse(cls, text: str, *, name: str = "contract", path: str | None = None) -> Contract:
        """Read YAML, or Markdown that starts with it. Raises ConfigError, with the line."""
        if len(text) > MAX_CONTRACT_CHARS:
            raise ConfigError(f"{path or name} is longer than {MAX_CONTRACT_CHARS} characters.")
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        try:
            terms = parse_terms(text)
            refuse_conflicts(terms)
            contract = cls(name=name, version=_digest(text), path=path, _terms=terms)
            return contract if terms.schema is None else contract._with_own_schema(text)
        except Flaw as flaw:
            raise ConfigError(
                f"{path or name}, line {flaw.line}: {flaw.problem}",
                details={"path": path, "line": flaw.line},
            ) from None

    def _with_own_schema(self, text: str) -> Contract:
        try:
            return self.with_structure(self._terms.schema or {})
        except ConfigError as error:
            key, _ = nodes.entries(nodes.compose(document.split(text).yaml))["schema"]
            raise nodes.flaw(key, error.message) from None

    @classmethod
    def from_structure(cls, structure: Shape, *, name: str | None = None) -> Contract:
        """A contract that is only a JSON Schema or a Pydantic model."""
        name = name or getattr(structure, "__name__", None) or "schema"
        return cls(name=name, version="", _terms=Terms()).with_structure(structure)

    def with_structure(self, structure: Shape) -> Contract:
        """A copy whose types and required fields come from a JSON Schema or a Pydantic model."""
        built = structure_of(structure)
        properties = built.schema.get("properties")
        for each in self._terms.fields:
            if properties and each.name not in properties:
                raise ConfigError(
                    f"The contract has rules for {each.name!r}, which the schema does not "
                    f"have.{suggest(each.name, properties)}"
                )
        version = _digest(self.version + json.dumps(built.schema, sort_keys=True))
        return replace(self, version=version, _structure=built)

    def with_check(self, check: Check) -> Contract:
        """A copy that also calls `check(output)`, once the output's types are right.

        It returns or yields findings, or plain messages, which are errors; None means all is well.
        """
        version = _digest(self.version + _name_of(check))
        return replace(self, version=version, _checks=(*self._checks, check))

    def check(self, output: object, today: date) -> Outcome:
        """Check an output, without a model. `today` decides whether the rules are stale."""
        if not isinstance(output, Mapping):
            return self._outcome(today, output, [wrong_type(WHOLE, output, "object")])
        given = dict(output)
        findings: list[Finding] = []
        if self._honours_stops:
            reason = given.pop(STOP_REASON, None)
            if stop_reason := stop_reason_in(reason):
                return self._stopped(today, stop_reason)
            if not isinstance(reason, str | None):
                findings.append(wrong_type(STOP_REASON, reason, "string"))
        try:
            filled, found = check_fields(self._terms, given, structured=bool(self._structure))
            findings += found
            if self._structure:
                known = {(finding.path, finding.rule) for finding in findings}
                more: dict[tuple[str, str], Finding] = {}
                for finding in self._structure.check(filled):
                    if (finding.path, finding.rule) not in known:
                        more.setdefault((finding.path, finding.message), finding)
                findings += more.values()
        except RecursionError:
            raise LimitExceeded("The output is nested too deeply to check.") from None
        if not any(finding.rule in ("required", "type") for finding in findings):
            findings += self._own_findings(filled)
        return self._outcome(today, filled, findings)

    @property
    def _honours_stops(self) -> bool:
        """False only where a schema has a field of its own by that name."""
        properties = self._structure.schema.get("properties", {}) if self._structure else {}
        return bool(self._terms.stop_rules) or STOP_REASON not in properties

    def _own_findings(self, output: Json) -> Iterator[Finding]:
        for check in self._checks:
            result = check(output) or ()
            for found in [result] if isinstance(result, str | Finding) else result:
                if isinstance(found, str):
                    found = Finding(path=WHOLE, rule=_name_of(check), message=found)
                yield found

    def _outcome(self, today: date, output: Any, findings: list[Finding]) -> Outcome:
        errors = tuple(finding for finding in findings if finding.severity == "error")
        return Outcome(
            status="invalid" if errors else "valid",
            output=output,
            errors=errors,
            warnings=tuple(finding for finding in findings if finding.severity != "error"),
            stale=self._terms.has_expired(self._terms.oldest_date, today),
            contract=self.name,
            version=self.version,
            rules_file=self.path,
        )

    def _stopped(self, today: date, reason: str) -> Outcome:
        return replace(self._outcome(today, None, []), status="stopped", stop_reason=reason)


def stop_reason_in(value: object) -> str | None:
    """Null or blank means go on. Anything else that says something is taken as a stop."""
    if isinstance(value, str):
        return value.strip() or None
    return json.dumps(value, ensure_ascii=False, default=str) if value else None


def _name_of(check: Check) -> str:
    return getattr(check, "__name__", type(check).__name__)


def _digest(content: str) -> str:
    return sha256(content.encode(errors="surrogatepass")).hexdigest()[:12]
