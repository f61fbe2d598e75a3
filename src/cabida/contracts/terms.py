"""What a contract says, as plain values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from itertools import chain
from typing import Any, Literal, TypeAlias

from cabida.contracts.outcome import Severity
from cabida.core.conversation import Json
from cabida.yamltext.editor import Address

FieldType: TypeAlias = Literal["string", "integer", "number", "boolean", "array", "object"]

STOP_REASON = "stop_reason"
DEFAULT_STALE_AFTER_DAYS = 30


@dataclass(frozen=True, kw_only=True)
class Source:
    name: str
    url: str | None = None
    path: str | None = None
    """A local file, relative to the contract."""
    search: str | None = None
    """A question for a provider's web search."""
    grade: str | None = None
    note: str | None = None

    @property
    def location(self) -> str | None:
        return self.url or self.path or self.search


@dataclass(frozen=True, kw_only=True)
class Rule:
    path: str
    """The field: `title`, `tags[]` for each item, `size.width`."""
    name: str
    """As written, such as `max_chars_per_tag`."""
    kind: str
    """Its entry in the rule book, such as `max_chars`."""
    limit: Any
    options: Mapping[str, Any] = field(default_factory=dict)
    severity: Severity = "error"
    source: Source | None = None
    grade: str | None = None
    verified_date: date | None = None
    """Its own, or the contract's. None for a rule that does not age."""
    unverified: bool = False
    house_rule: bool = False
    note: str | None = None
    line: int = 0
    address: Address = ()


@dataclass(frozen=True, kw_only=True)
class Field:
    name: str
    path: str
    type: FieldType | None = None
    """None where nothing implies one: text, unless a schema gives the structure."""
    form: str | None = None
    """`date`, `datetime` or `time`, for text that must be one."""
    required: bool | None = None
    """None where unstated: required, unless a schema gives the structure."""
    description: str | None = None
    rules: tuple[Rule, ...] = ()
    items: Field | None = None
    fields: tuple[Field, ...] = ()
    line: int = 0

    def walk(self) -> Iterator[Field]:
        yield self
        for child in (self.items,) if self.items else self.fields:
            yield from child.walk()


@dataclass(frozen=True, kw_only=True)
class LiteralBlock:
    """Text that code puts in, so that a model can never reword it."""

    name: str
    field: str
    text: str
    placeholder_mark: str | None = None
    line: int = 0

    @property
    def marker(self) -> str:
        return f"[[{self.name}]]"

    @property
    def is_placeholder(self) -> bool:
        return self.placeholder_mark is not None and self.placeholder_mark in self.text


@dataclass(frozen=True, kw_only=True)
class Constant:
    """A value that no model writes, such as a price."""

    field: Field
    value: str
    is_pattern: bool
    address: Address

    @property
    def name(self) -> str:
        return self.field.name


@dataclass(frozen=True, kw_only=True)
class Terms:
    fields: tuple[Field, ...] = ()
    schema: Json | None = None
    tool_rules: Mapping[str, tuple[Field, ...]] = field(default_factory=dict)
    """Each tool's arguments."""
    instructions: str = ""
    stop_rules: tuple[str, ...] = ()
    blocks: tuple[LiteralBlock, ...] = ()
    constants: tuple[Constant, ...] = ()
    profiles: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Each kind of product, with its own texts for some of the blocks and constants."""
    sources: tuple[Source, ...] = ()
    verified_date: date | None = None
    stale_after_days: int = DEFAULT_STALE_AFTER_DAYS

    def walk(self) -> Iterator[Field]:
        constants = (constant.field for constant in self.constants)
        for top in chain(self.fields, *self.tool_rules.values(), constants):
            yield from top.walk()

    def for_profile(self, name: str) -> Terms:
        """Give the terms with a profile's blocks and constants in place of the shared ones."""
        own = self.profiles[name]
        return replace(
            self,
            blocks=tuple(replace(b, text=own.get(b.name, b.text)) for b in self.blocks),
            constants=tuple(replace(c, value=own.get(c.name, c.value)) for c in self.constants),
        )

    @property
    def rules(self) -> tuple[Rule, ...]:
        return tuple(rule for declared in self.walk() for rule in declared.rules)

    @cached_property
    def oldest_date(self) -> date | None:
        dates = (self.verified_date, *(rule.verified_date for rule in self.rules))
        return min(filter(None, dates), default=None)

    def has_expired(self, verified: date | None, today: date) -> bool:
        return verified is not None and (today - verified).days > self.stale_after_days
