"""A contract's text to its terms.

A contract is UTF-8 YAML of up to 256,000 characters, or Markdown that starts with that YAML,
between `---` lines or in a code fence. The Markdown after it is given to the model as instructions,
except for comments and a `Sources` section, whose links are the contract's sources. These keys
stand at its top level:

- `contract_format`: `1`, the default, or `2`. A later format is refused.
- `fields`: the fields of the output. Without it, every key that is not listed here is a field.
- `instructions`: text for the model.
- `schema`: a JSON Schema that gives the structure. It may refer only to itself.
- `stop_rules`: the cases, in words, in which the model must not write at all.
- `blocks`: texts that code inserts. Each has a `field`, a `text` and optionally a
  `placeholder_mark`, which gives a warning while the text contains it.
- `verified_date`: when the rules were read, year first.
- `stale_after_days`: the age at which they are stale, by default 30.
- `sources`: a list of addresses and files, or names for them. Each has a `url`, a `path` relative
  to the contract or a `search`, and optionally a `grade` and a `note`.
- `tool_rules`: rules for the arguments of tool calls, in format 2. In format 1 this is a field like
  any other.
- `constants`, `patterns`: values that no model writes, such as a price, in format 2.
- `profiles`: kinds of product, each with its own blocks and constants. It is read only beside
  `fields`.

A field takes rules, and these keys:

- `type`: `string` (or `text`), `integer`, `number`, `boolean`, `array` (or `list`), `object`,
  `date`, `datetime`, `time`. Else inferred from the rules; else text.
- `required`: True by default. Null or blank counts as missing.
- `description`: Guidance for the model.
- `items`: What each item of a list is, written like a field.
- `fields`: The fields of a nested object.

A rule is its limit alone, a mapping, or a list of mappings where a field has several limits of one
kind. A mapping takes these keys:

- `limit`: the limit.
- `severity`: `error`, the default, makes the output unusable. A `warning` is shown, but never
  blocks and is never retried.
- `source`: A name under `sources`, or an address.
- `grade`: `A` the platform's own word, `B` a recorded response or export, `C` second-hand, `U`
  unconfirmed. Else the source's.
- `verified_date`: When it was read, year first. Else the contract's.
- `unverified`: Nothing confirms it. It ages only if it has a date of its own.
- `house_rule`: Your own choice. It is never re-verified, and ages only if it has a date of its own.
- `note`: For people.

A list may be written `best, cheap`, or an item to a line. A phrase with a comma needs brackets or a
dash: `["well, actually"]` and `- well, actually` are each one phrase. A value with `#` needs
quotes. In a pattern a comma is only a comma, so either of two words is `free|cheap`. A pattern may
be written `/free/i`, and `"\\b"` in it is a word's edge. A bare `/word/` is a path under `pattern`,
and the word elsewhere, since that lets less through. A limit that could mean two things, such as
`1.000`, is refused with its line.

Add `_per_item` to apply a rule to each item of a list. `_per_tag`, and the list's own name without
its final `s`, mean the same.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import TypeVar, cast

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

import cabida.contracts.dates as dates
import cabida.contracts.document as document
import cabida.contracts.nodes as nodes
from cabida.contracts.constants import read_constants, read_profiles
from cabida.contracts.nodes import ContractError, error_at
from cabida.contracts.outcome import Severity, quote
from cabida.contracts.relations import RELATIONS
from cabida.contracts.rulebook import KINDS
from cabida.contracts.terms import (
    DEFAULT_STALE_AFTER_DAYS,
    STOP_REASON,
    Field,
    FieldType,
    LiteralBlock,
    Rule,
    Source,
    Terms,
)
from cabida.core.errors import suggest
from cabida.yamltext.editor import Address

T = TypeVar("T")

# In the short form every other top-level key is a field, so a released format's keys never grow.
_FIRST_KEYS = (
    "contract_format",
    "verified_date",
    "stale_after_days",
    "instructions",
    "sources",
    "stop_rules",
    "blocks",
    "schema",
    "fields",
)
TOP_KEYS = {1: _FIRST_KEYS, 2: (*_FIRST_KEYS, "tool_rules", "constants", "patterns")}
"""By format. To add a key, list it here, and read it in `parse_terms` into a field of `Terms`."""
_LONG_FORM_KEYS = ("profiles",)
"""Beside `fields:` no other key is a field, so these need no new format."""
_FIELD_KEYS = ("type", "required", "description", "items", "fields")
_RULE_KEYS = (
    "limit",
    "severity",
    "source",
    "grade",
    "verified_date",
    "unverified",
    "house_rule",
    "note",
)
_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_TYPE_ALIASES = {"text": "string", "list": "array", **dict.fromkeys(dates.WORDS, "string")}
_PYTHON_TYPES: dict[type, FieldType] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
}
_UNVERIFIED = "unverified"


def parse_terms(text: str) -> Terms:
    parts = document.split_document(text)
    root = nodes.compose(parts.yaml)
    given = nodes.read_entries(root)
    keys = TOP_KEYS[_read_format(given["contract_format"][1]) if "contract_format" in given else 1]
    try:
        return _read_terms(parts, root, keys)
    except ContractError as problem:
        for name in given.keys() & (set(TOP_KEYS[max(TOP_KEYS)]) - set(keys)):
            hint = f"To use {name} as a setting, add `contract_format: {max(TOP_KEYS)}`."
            raise ContractError(problem.line, f"{problem.problem} {hint}") from None
        raise


def _read_terms(parts: document.Document, root: Node, keys: tuple[str, ...]) -> Terms:
    given = nodes.read_entries(root)
    if "fields" in given:
        top = nodes.read_settings(root, (*keys, *_LONG_FORM_KEYS))
        declared = nodes.read_entries(top["fields"])
        address = cast(Address, ("fields",))
    else:
        top = {name: value for name, (_, value) in given.items() if name in keys}
        declared = {n: pair for n, pair in given.items() if n not in keys}
        address = ()
        _refuse_stray_settings(declared, keys)
        _refuse_rules_on_settings(top)
    if not declared and "schema" not in top:
        if "tool_rules" not in top:
            raise error_at(root, "the contract has no fields and no schema.")
        if "stop_rules" in top:
            raise error_at(top["stop_rules"], "stop_rules need an answer with fields or a schema.")
    if STOP_REASON in declared:
        raise error_at(declared[STOP_REASON][0], f"{STOP_REASON} is not a field; use stop_rules.")

    prose, linked = document.read_prose(parts.prose)
    sources = _read_optional(top, "sources", _read_sources) or {}
    verified = _read_optional(top, "verified_date", _read_verified_date)
    reader = _FieldReader(sources, verified, unverified=verified is None and "verified_date" in top)
    fields = reader.fields(declared, "", address)
    tool_rules = _read_optional(top, "tool_rules", reader.tools) or {}
    constants = [
        constant
        for section in ("constants", "patterns")
        if section in top
        for constant in read_constants(section, top[section], reader.field)
    ]
    names = [*declared, *(constant.name for constant in constants)]
    for constant in constants:
        if names.count(constant.name) > 1:
            raise ContractError(
                constant.field.line, f"{constant.name} is already a field or a constant."
            )
    located = {source.location for source in sources.values()}
    days = _read_optional(top, "stale_after_days", nodes.read_count)
    blocks = _read_optional(top, "blocks", _read_blocks) or ()
    profiles = _read_optional(top, "profiles", lambda node: read_profiles(node, blocks, constants))
    return Terms(
        fields=fields,
        schema=_read_optional(top, "schema", nodes.read_json),
        tool_rules=tool_rules,
        instructions="\n\n".join(
            part.strip()
            for part in (_read_optional(top, "instructions", nodes.read_text), prose)
            if part
        ),
        stop_rules=_read_optional(top, "stop_rules", nodes.read_texts) or (),
        blocks=blocks,
        constants=tuple(constants),
        profiles=profiles or {},
        sources=(*sources.values(), *(link for link in linked if link.location not in located)),
        verified_date=verified,
        stale_after_days=DEFAULT_STALE_AFTER_DAYS if days is None else days,
    )


def _read_optional(given: Mapping[str, Node], key: str, read: Callable[[Node], T]) -> T | None:
    if key not in given or (nodes.is_null(given[key]) and given[key].value and key != "schema"):
        return None
    try:
        return read(given[key])
    except ContractError as problem:
        raise ContractError(problem.line, f"{key}: {problem.problem}") from None


def _read_format(node: Node) -> int:
    if (number := nodes.read_count(node)) not in TOP_KEYS:
        raise error_at(node, f"the newest contract_format is {max(TOP_KEYS)}; upgrade cabida.")
    return number


def _refuse_stray_settings(declared: Mapping[str, tuple[Node, Node]], keys: Iterable[str]) -> None:
    for name, (key, value) in declared.items():
        if not isinstance(value, MappingNode) and not nodes.is_null(value):
            if name.partition("_per_")[0] in KINDS:
                raise error_at(key, f"the rule {name} must be indented under its field.")
            hint = suggest(name, keys) or " A field has its rules indented beneath it."
            raise error_at(key, f"{quote(name)} is neither a setting nor a field.{hint}")


def _refuse_rules_on_settings(top: Mapping[str, Node]) -> None:
    for name, node in top.items():
        # A tool may well be called `count`, and a source `latest`.
        inside = nodes.read_entries(node) if isinstance(node, MappingNode) else {}
        if name in _FIRST_KEYS and inside.keys() & (KINDS.keys() - RELATIONS.keys()):
            raise error_at(
                node, f"{name} is a setting; for such a field, put them all in `fields:`."
            )


def _read_verified_date(node: Node) -> date | None:
    return None if nodes.read_text(node).strip().lower() == _UNVERIFIED else nodes.read_date(node)


def _read_grade(node: Node) -> str:
    return nodes.read_word(node, ("a", "b", "c", "u")).upper()


def _read_sources(node: Node) -> dict[str, Source]:
    if not isinstance(node, MappingNode):
        return {place: document.make_source(place) for place in nodes.read_texts(node)}
    return {
        name: _read_source(name, value) for name, (_, value) in nodes.read_entries(node).items()
    }


def _read_source(name: str, node: Node) -> Source:
    if isinstance(node, ScalarNode):
        return document.make_source(nodes.read_text(node), name)
    given = nodes.read_settings(node, ("url", "path", "search", "grade", "note"))
    if len(given.keys() & {"url", "path", "search"}) > 1:
        raise error_at(node, f"give {name} only one of url, path and search.")
    url = _read_optional(given, "url", nodes.read_text)
    if url and not document.is_url(url):
        raise nodes.expected_error(given["url"], "an address that begins with https:// or http://")
    return Source(
        name=name,
        url=url,
        path=_read_optional(given, "path", nodes.read_text),
        search=_read_optional(given, "search", nodes.read_text),
        grade=_read_optional(given, "grade", _read_grade),
        note=_read_optional(given, "note", nodes.read_text),
    )


def _read_blocks(node: Node) -> tuple[LiteralBlock, ...]:
    blocks = []
    for name, (key, value) in nodes.read_entries(node).items():
        if not re.fullmatch(r"[A-Z][A-Z0-9_]{0,59}", name):
            raise nodes.expected_error(key, "a name in capitals, such as PRACTICAL_BLOCK")
        given = nodes.read_settings(value, ("field", "text", "placeholder_mark"))
        if not given.keys() >= {"field", "text"}:
            raise error_at(key, f"{name} needs its `text` and the `field` that it goes in.")
        blocks.append(
            LiteralBlock(
                name=name,
                field=nodes.read_text(given["field"]),
                text=nodes.read_text(given["text"]),
                placeholder_mark=_read_optional(given, "placeholder_mark", nodes.read_text),
                line=nodes.line_number(key),
            )
        )
    return tuple(blocks)


def _infer_type(rule: Rule) -> FieldType | None:
    if rule.kind != "choices":
        return KINDS[rule.kind].applies_to
    types = {_PYTHON_TYPES[type(choice)] for choice in rule.limit}
    if types <= {"integer", "number"}:
        return "number"
    if len(types) > 1:
        raise ContractError(rule.line, "choices mixes types; put every choice in quotes, or none.")
    return types.pop()


def _settle_type(field: Field) -> Field:
    """Infer the type from the rules, which must all be about the same kind of value."""
    settled = field.type
    for rule in field.rules:
        implied = _infer_type(rule)
        settled = settled or implied
        if implied not in (None, settled) and (implied, settled) != ("number", "integer"):
            hint = f" For each item, write {rule.name}_per_item." if settled == "array" else ""
            hint = " For a date, use earliest and latest." if field.form else hint
            raise ContractError(
                rule.line,
                f"{rule.name} is a rule for the type {implied}, "
                f"but {field.path} has the type {settled}.{hint}",
            )
    if settled == "array" and field.items is None:
        field = replace(field, items=Field(name=field.name, path=f"{field.path}[]"))
    return replace(field, type=settled)


@dataclass(frozen=True)
class _FieldReader:
    sources: dict[str, Source]
    """Those declared. A rule that cites an address adds it."""
    verified_date: date | None
    unverified: bool

    def fields(
        self, declared: Mapping[str, tuple[Node, Node]], prefix: str, address: Address
    ) -> tuple[Field, ...]:
        return tuple(
            self.field(name, prefix + name, node, (*address, name), nodes.line_number(key))
            for name, (key, node) in declared.items()
        )

    def tools(self, node: Node) -> dict[str, tuple[Field, ...]]:
        tools = {}
        for name, (key, arguments) in nodes.read_entries(node).items():
            if re.search(r"[*?,|(]", name):
                raise nodes.expected_error(key, "one tool's whole name")
            if not (declared := nodes.read_entries(arguments)):
                raise error_at(key, f"{name} has no arguments indented beneath it.")
            tools[name] = self.fields(declared, f"{name}.", ("tool_rules", name))
        if not tools:
            raise nodes.expected_error(node, "each tool's name, with its arguments beneath it")
        return tools

    def field(self, name: str, path: str, node: Node, address: Address, line: int) -> Field:
        given = nodes.read_entries(node)
        own = {key: value for key, (_, value) in given.items() if key in _FIELD_KEYS}
        rules: list[Rule] = []
        item_rules: list[Rule] = []
        for written, (key, value) in given.items():
            if written not in _FIELD_KEYS:
                kind = _find_rule_kind(written, name, key)
                target, where = (rules, path) if kind == written else (item_rules, f"{path}[]")
                start = Rule(path=where, name=written, kind=kind, limit=None)
                target += self.rules(start, key, value, (*address, written))

        items = None
        if "items" in own or item_rules:
            items = Field(name=name, path=f"{path}[]", line=line)
            if "items" in own:
                items = self.field(name, items.path, own["items"], (*address, "items"), line)
            items = _settle_type(replace(items, rules=(*item_rules, *items.rules)))
        children = _read_optional(own, "fields", nodes.read_entries) or {}
        stated = _read_optional(
            own, "type", lambda n: nodes.read_word(n, (*_TYPES, *_TYPE_ALIASES))
        )
        types = {
            stated and _TYPE_ALIASES.get(stated, stated),
            "array" if items else None,
            "object" if children else None,
        } - {None}
        if len(types) > 1:
            raise ContractError(
                line, f"{path} cannot be both {' and '.join(sorted(map(str, types)))}."
            )
        return _settle_type(
            Field(
                name=name,
                path=path,
                type=cast(FieldType | None, next(iter(types), None)),
                form=stated if stated in dates.WORDS else None,
                required=_read_optional(own, "required", nodes.read_flag),
                description=_read_optional(own, "description", nodes.read_text),
                rules=tuple(rules),
                items=items,
                fields=self.fields(children, f"{path}.", (*address, "fields")),
                line=line,
            )
        )

    def rules(self, start: Rule, key: Node, node: Node, address: Address) -> Iterator[Rule]:
        """Read one rule, or a list of them under one name, such as a hard limit and a soft one."""
        forms = nodes.one_or_many(node)
        try:
            if forms != [node] and any(isinstance(form, MappingNode) for form in forms):
                for index, form in enumerate(forms):
                    yield self.rule(start, form, (*address, index), nodes.line_number(form))
            else:
                yield self.rule(start, node, address, nodes.line_number(key))
        except ContractError as problem:
            # An empty value is placed at whatever follows it.
            line = nodes.line_number(key) if nodes.is_null(node) else problem.line
            raise ContractError(line, f"{start.name}: {problem.problem}") from None

    def rule(self, start: Rule, node: Node, address: Address, line: int) -> Rule:
        kind = KINDS[start.kind]
        given = {"limit": node}
        if isinstance(node, MappingNode):
            given = nodes.read_settings(node, (*_RULE_KEYS, *kind.options))
        for needed in ("limit", "pattern") if "pattern" in kind.options else ("limit",):
            if needed not in given:
                raise ContractError(line, f"its `{needed}` is missing.")
        source = _read_optional(given, "source", self.source)
        house_rule = bool(_read_optional(given, "house_rule", nodes.read_flag))
        verified = _read_optional(given, "verified_date", _read_verified_date)
        undated = verified is None and ("verified_date" in given or self.unverified)
        unverified = bool(_read_optional(given, "unverified", nodes.read_flag)) or undated
        severity = _read_optional(
            given, "severity", lambda n: nodes.read_word(n, ("error", "warning"))
        )
        return replace(
            start,
            limit=kind.read(given["limit"]),
            options={
                name: read(given[name]) for name, read in kind.options.items() if name in given
            },
            severity=cast(Severity, severity or "error"),
            source=source,
            grade=_read_optional(given, "grade", _read_grade) or (source.grade if source else None),
            verified_date=verified or (None if house_rule or unverified else self.verified_date),
            unverified=unverified,
            house_rule=house_rule,
            note=_read_optional(given, "note", nodes.read_text),
            line=line,
            address=address,
        )

    def source(self, node: Node) -> Source:
        name = nodes.read_text(node)
        if name not in self.sources and not document.is_url(name):
            hint = suggest(name, self.sources)
            raise error_at(
                node, f"{quote(name)} is neither listed under sources nor an address.{hint}"
            )
        return self.sources.setdefault(name, document.make_source(name))


def _find_rule_kind(written: str, field_name: str, key: Node) -> str:
    """Find a rule's kind from its name: `max_chars_per_tag` is `max_chars`, for each item."""
    nouns = ("item", "tag", field_name.removesuffix("s"))
    kind, per, noun = written.partition("_per_")
    if kind in KINDS and (not per or noun in nouns):
        return kind
    known = [f"{name}_per_{n}" for name in KINDS for n in nouns] if per else [*KINDS, *_FIELD_KEYS]
    # Other tools say "length", and the nearest of our names by spelling is the wrong unit.
    hint = suggest(written.lower().replace("length", "chars"), known)
    if written in _RULE_KEYS:
        hint = f" It belongs inside a rule, as in `max_chars: {{limit: 80, {written}: ...}}`."
    raise error_at(key, f"unknown rule {quote(written)} for {field_name}.{hint}")
