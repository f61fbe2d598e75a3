"""Reads `constants`, `patterns` and `profiles`: what goes with an output, but no model writes."""

import re
from collections.abc import Callable, Iterator, Sequence

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

import cabida.contracts.nodes as nodes
from cabida.contracts.terms import Constant, Field, LiteralBlock
from cabida.yamltext.editor import Address

ReadField = Callable[[str, str, Node, Address, int], Field]
PLACEHOLDER = re.compile(r"\{(\w+)(?:\.(slug|upper|html|[1-9]\d?))?\}")
PIECE_NAMES = ("file", "size", "rights")
"""What a pattern may name besides fields and constants."""


def read_constants(section: str, node: Node, read_field: ReadField) -> Iterator[Constant]:
    """Read one section. Each entry is a value, or a mapping of its `value` and its rules."""
    for name, (key, given) in nodes.read_entries(node).items():
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,59}", name) or name in PIECE_NAMES:
            taken = ", ".join(PIECE_NAMES)
            raise nodes.expected_error(key, f"a name in small letters, other than {taken}")
        address: Address = (section, name)
        rules = dict(nodes.read_entries(given)) if isinstance(given, MappingNode) else {}
        if isinstance(given, MappingNode) and "value" not in rules:
            raise nodes.error_at(key, f"{name} needs its `value`. A pattern must be in quotes.")
        value = _read_value(rules.pop("value")[1] if rules else given)
        if section == "patterns" and (problem := check_pattern(value)):
            raise nodes.error_at(key, problem)
        described = MappingNode("tag:yaml.org,2002:map", list(rules.values()))
        yield Constant(
            field=read_field(name, name, described, address, nodes.line_number(key)),
            value=value,
            is_pattern=section == "patterns",
            address=(*address, "value") if isinstance(given, MappingNode) else address,
        )


def read_profiles(
    node: Node, blocks: Sequence[LiteralBlock], constants: Sequence[Constant]
) -> dict[str, dict[str, str]]:
    """Read each profile's own texts, by the name of the block or constant that each replaces."""
    texts = [block.name for block in blocks]
    patterns = [constant.name for constant in constants if constant.is_pattern]
    known = (*texts, *(constant.name for constant in constants))
    profiles: dict[str, dict[str, str]] = {}
    for profile, (_, given) in nodes.read_entries(node).items():
        own = profiles[profile] = {}
        for name, value in nodes.read_settings(given, known).items():
            own[name] = nodes.read_text(value) if name in texts else _read_value(value)
            if name in patterns and (problem := check_pattern(own[name])):
                raise nodes.error_at(value, problem)
    return profiles


def check_pattern(pattern: str) -> str | None:
    if stray := re.search(r"\{[^{}]*\}?|\}", PLACEHOLDER.sub("", pattern)):
        return (
            f"{stray[0][:40]!r} is not a placeholder. Write one as {{file}}, {{file.slug}}, "
            "{file.upper}, {description.html} or {tags.1}."
        )
    return None


def _read_value(node: Node) -> str:
    """Read a value as the text that was written, so that 24.00 keeps its zeros."""
    if isinstance(node, ScalarNode) and (nodes.is_null(node) or not node.value.strip()):
        return ""
    return ", ".join(part.strip() for part in nodes.read_texts(node))
