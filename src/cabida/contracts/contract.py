"""The contract: one immutable set of rules that both the model and the validator are given."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

import cabida.contracts.document as document
import cabida.contracts.nodes as nodes
from cabida.contracts.conflicts import refuse_conflicts
from cabida.contracts.custom_checks import CustomCheck, name_check, run_check
from cabida.contracts.extraction import read_stop_reason
from cabida.contracts.nodes import ContractError
from cabida.contracts.outcome import ROOT_PATH, Finding, Outcome, merge_findings
from cabida.contracts.parser import parse_terms
from cabida.contracts.references import refuse_unknown_names
from cabida.contracts.structure import Structure, build_structure, name_type
from cabida.contracts.terms import STOP_REASON, Terms
from cabida.contracts.validator import OutputValidator, wrong_type
from cabida.core.errors import ConfigError, LimitExceeded, suggest
from cabida.core.output_type import Output

if TYPE_CHECKING:
    from typing_extensions import TypeForm

Model = TypeVar("Model")

MAX_CONTRACT_CHARS = 256_000


@dataclass(frozen=True, kw_only=True)
class Contract(Generic[Output]):
    """Rules for an output's form. Make one with `parse`, `from_structure` or `load_contract`.

    Users have those, `with_structure`, `with_check` and `check`. The other members are for
    cabida's own packages, and may change in any release.
    """

    name: str
    """Its name in messages and in the ledger."""
    version: str
    """A short hash of the content."""
    path: str | None = None
    terms: Terms = field(repr=False, hash=False)
    """What the contract's text says: its fields, rules, blocks and sources."""
    structure: Structure | None = field(default=None, repr=False, compare=False)
    """The JSON Schema or Python type that gives the output its types."""
    _checks: tuple[CustomCheck, ...] = field(default=(), repr=False)

    @classmethod
    def parse(cls, text: str, *, name: str = "contract", path: str | None = None) -> Contract:
        """Read YAML, or Markdown that starts with it. Raises ConfigError, with the line."""
        if len(text) > MAX_CONTRACT_CHARS:
            raise ConfigError(f"{path or name} is longer than {MAX_CONTRACT_CHARS} characters.")
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        try:
            terms = parse_terms(text)
            refuse_conflicts(terms)
            contract = cls(name=name, version=_digest(text), path=path, terms=terms)
            return contract if terms.schema is None else contract._with_own_schema(text)
        except ContractError as flaw:
            raise ConfigError(
                f"{path or name}, line {flaw.line}: {flaw.problem}",
                details={"path": path, "line": flaw.line},
            ) from None

    def _with_own_schema(self, text: str) -> Contract:
        try:
            return self.with_structure(self.terms.schema or {})
        except ConfigError as error:
            key, _ = nodes.read_entries(nodes.compose(document.split_document(text).yaml))["schema"]
            raise nodes.error_at(key, error.message) from None

    @overload
    @classmethod
    def from_structure(
        cls, structure: type[Model], *, name: str | None = None
    ) -> Contract[Model]: ...

    @overload
    @classmethod
    def from_structure(
        cls, structure: Mapping[str, Any], *, name: str | None = None
    ) -> Contract: ...

    @overload
    @classmethod
    def from_structure(
        cls, structure: TypeForm[Model], *, name: str | None = None
    ) -> Contract[Model]: ...

    @classmethod
    def from_structure(cls, structure: Any, *, name: str | None = None) -> Contract:
        """A contract that is only a JSON Schema, or a type such as a Pydantic model."""
        name = name or name_type(structure) or "schema"
        return cls(name=name, version="", terms=Terms()).with_structure(structure)

    @overload
    def with_structure(self, structure: type[Model]) -> Contract[Model]: ...

    @overload
    def with_structure(self, structure: Mapping[str, Any]) -> Contract: ...

    @overload
    def with_structure(self, structure: TypeForm[Model]) -> Contract[Model]: ...

    def with_structure(self, structure: Any) -> Contract:
        """A copy whose types and required fields come from a JSON Schema or a type."""
        built = build_structure(structure)
        properties = built.schema.get("properties")
        for top in self.terms.fields:
            if properties and top.name not in properties:
                raise ConfigError(
                    f"The contract has rules for {top.name!r}, which the schema does not "
                    f"have.{suggest(top.name, properties)}"
                )
        try:
            refuse_unknown_names(self.terms.fields, built.names)
        except ContractError as flaw:
            raise ConfigError(flaw.problem) from None
        version = _digest(self.version + json.dumps(built.schema, sort_keys=True))
        return replace(self, version=version, structure=built)

    def with_check(self, check: CustomCheck) -> Contract[Output]:
        """A copy that also calls `check(output)`, once the output's types are right.

        None or True passes. False, a message or an exception is an error. It may also give a
        `Finding`, or yield several of these.

        A check is a plain function, not an async one. It is given JSON values, so a date is text.
        """
        version = _digest(self.version + name_check(check))
        return replace(self, version=version, _checks=(*self._checks, check))

    def check(self, output: object, today: date) -> Outcome:
        """Check an output, without a model. `today` decides whether the rules are stale."""
        if not isinstance(output, Mapping):
            return self.build_outcome(today, output, [wrong_type(ROOT_PATH, output, "object")])
        given = dict(output)
        findings: list[Finding] = []
        if self.honours_stops:
            reason = given.pop(STOP_REASON, None)
            if stop_reason := read_stop_reason(reason):
                return self.build_stop(today, stop_reason)
            if not isinstance(reason, str | None):
                findings.append(wrong_type(STOP_REASON, reason, "string"))
        structure = self.structure
        decimals = bool(structure and structure.is_model)
        walk = OutputValidator(
            today, self.terms.blocks, structured=bool(structure), decimals=decimals
        )
        try:
            parsed = filled = walk.members(self.terms.fields, given)
            findings += walk.findings
            if structure:
                parsed, found = structure.read(filled)
                findings = merge_findings(findings, found)
        except RecursionError:
            raise LimitExceeded("The output is nested too deeply to check.") from None
        if not any(finding.rule in ("required", "type") for finding in findings):
            findings += [found for check in self._checks for found in run_check(check, filled)]
        return self.build_outcome(today, filled, findings, parsed)

    @property
    def constrains_text(self) -> bool:
        """Whether text answers have rules. A contract of `tool_rules` alone leaves them free."""
        return bool(self.terms.fields or self.structure or self._checks)

    @property
    def declared_names(self) -> set[str]:
        """Every name that the contract itself gives to a field, a tool or an argument."""
        named = {
            STOP_REASON,
            *self.terms.tool_rules,
            *(declared.name for declared in self.terms.walk()),
        }
        return named | self.structure.names if self.structure else named

    @property
    def honours_stops(self) -> bool:
        """Whether `stop_reason` in an output is a stop, and not a field of the schema's own."""
        properties = self.structure.schema.get("properties", {}) if self.structure else {}
        return bool(self.terms.stop_rules) or STOP_REASON not in properties

    def build_outcome(
        self, today: date, output: Any, findings: list[Finding], parsed: Any = None
    ) -> Outcome:
        """Make this contract's outcome from findings. Any error makes it invalid."""
        errors = tuple(finding for finding in findings if finding.severity == "error")
        has_gaps = any(finding.rule == "unchecked" for finding in findings)
        return Outcome(
            status="invalid" if errors else "unchecked" if has_gaps else "valid",
            output=output,
            errors=errors,
            warnings=tuple(finding for finding in findings if finding.severity != "error"),
            stale=self.terms.has_expired(self.terms.oldest_date, today),
            contract=self.name,
            version=self.version,
            rules_file=self.path,
            typed_output=None if errors else parsed,
        )

    def build_stop(self, today: date, reason: str) -> Outcome:
        """Make the outcome of an answer in which the model applied a stop rule."""
        return replace(self.build_outcome(today, None, []), status="stopped", stop_reason=reason)


def _digest(content: str) -> str:
    return sha256(content.encode(errors="surrogatepass")).hexdigest()[:12]
