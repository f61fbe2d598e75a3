"""A contract laid out for people: its rules and their age, and each value against its limits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from cabida.contracts.contract import Contract
from cabida.contracts.kinds import Bound
from cabida.contracts.outcome import ROOT_PATH, Severity, child_path
from cabida.contracts.rulebook import KINDS
from cabida.contracts.terms import Field, FieldType, LiteralBlock, Rule, Source
from cabida.contracts.text import UNITS
from cabida.contracts.validator import has_type
from cabida.core.conversation import Json


@dataclass(frozen=True, kw_only=True)
class RuleStatus:
    rule: Rule
    says: str
    """The rule in words: "at most 140 characters"."""
    age_days: int | None
    stale: bool

    def to_json(self) -> Json:
        rule = self.rule
        return {
            "path": rule.path,
            "rule": rule.name,
            "limit": list(rule.limit) if isinstance(rule.limit, tuple) else rule.limit,
            "says": self.says,
            "severity": rule.severity,
            "source": rule.source and (rule.source.location or rule.source.name),
            "grade": rule.grade,
            "verified_date": rule.verified_date and rule.verified_date.isoformat(),
            "age_days": self.age_days,
            "stale": self.stale,
            "unverified": rule.unverified,
            "house_rule": rule.house_rule,
            "note": rule.note,
            "line": rule.line,
        }


@dataclass(frozen=True, kw_only=True)
class Overview:
    contract: Contract
    verified_date: date | None
    """The oldest date in the contract."""
    age_days: int | None
    stale_after_days: int
    stale: bool
    rules: tuple[RuleStatus, ...]
    stop_rules: tuple[str, ...]
    blocks: tuple[LiteralBlock, ...]
    sources: tuple[Source, ...]

    def to_json(self) -> Json:
        return {
            "contract": self.contract.name,
            "path": self.contract.path,
            "version": self.contract.version,
            "verified_date": self.verified_date and self.verified_date.isoformat(),
            "age_days": self.age_days,
            "stale_after_days": self.stale_after_days,
            "stale": self.stale,
            "placeholders": [block.name for block in self.blocks if block.is_placeholder],
            "stop_rules": list(self.stop_rules),
            "rules": [status.to_json() for status in self.rules],
        }


def build_overview(contract: Contract, today: date) -> Overview:
    terms = contract.terms

    def age(verified: date | None) -> int | None:
        return (today - verified).days if verified else None

    return Overview(
        contract=contract,
        verified_date=terms.oldest_date,
        age_days=age(terms.oldest_date),
        stale_after_days=terms.stale_after_days,
        stale=terms.has_expired(terms.oldest_date, today),
        rules=tuple(
            RuleStatus(
                rule=rule,
                says=KINDS[rule.kind].say(rule) or "allowed",
                age_days=age(rule.verified_date),
                stale=terms.has_expired(rule.verified_date, today),
            )
            for rule in terms.rules
        ),
        stop_rules=terms.stop_rules,
        blocks=terms.blocks,
        sources=terms.sources,
    )


def list_fields(contract: Contract) -> tuple[Field, ...]:
    """The top-level fields in order, each with its type, whether from the rules or a schema."""
    declared = {field.name: field for field in contract.terms.fields}
    if contract.structure is None:
        return tuple(declared.values())
    properties = contract.structure.schema.get("properties", {})
    described = {
        name: _field_from_schema(name, name, schema) for name, schema in properties.items()
    }
    typed = {name: f for name, f in declared.items() if f.type or name not in described}
    return tuple((described | typed).values())


def _field_from_schema(name: str, path: str, schema: Any) -> Field:
    schema = schema if isinstance(schema, dict) else {}
    schema = next((s for s in schema.get("anyOf", ()) if s != {"type": "null"}), schema)
    stated = schema.get("type", "object" if "$ref" in schema else None)
    kind: FieldType | None = stated[0] if isinstance(stated, list) else stated
    items = _field_from_schema(name, f"{path}[]", schema.get("items")) if kind == "array" else None
    return Field(name=name, path=path, type=kind, items=items)


@dataclass(frozen=True, kw_only=True)
class Gauge:
    """One count against one limit, such as 118 characters of at most 140."""

    path: str
    rule: str
    severity: Severity
    bound: Bound
    limit: int | float
    measure: int | float
    unit: str
    """Singular: "character", "item"."""
    met: bool


def read_gauges(contract: Contract, output: Mapping[str, Any]) -> list[Gauge]:
    """Every length, item count and range, met or not, for each field and list item.

    Give it `Outcome.output`, in which literal blocks have been substituted.
    """
    return list(_member_gauges(contract.terms.fields, output, ROOT_PATH))


def _member_gauges(
    members: Sequence[Field], given: Mapping[str, Any], path: str
) -> Iterator[Gauge]:
    for field in members:
        yield from _gauges(field, given.get(field.name), child_path(path, field.name))


def _gauges(field: Field, value: Any, path: str) -> Iterator[Gauge]:
    if not has_type(value, field.type or "string"):
        return
    for rule in field.rules:
        scale = KINDS[rule.kind].scale
        if scale and scale.quantity.removeprefix("joined_") in (*UNITS, "items", "value"):
            measure = scale.measure(rule, value)
            yield Gauge(
                path=path,
                rule=rule.name,
                severity=rule.severity,
                bound=scale.bound,
                limit=rule.limit,
                measure=measure,
                unit=scale.noun,
                met=scale.allows(rule.limit, measure),
            )
    if field.items:
        for index, item in enumerate(value):
            yield from _gauges(field.items, item, child_path(path, index))
    yield from _member_gauges(field.fields, value, path)
