"""Reads `constants`, `patterns` and `profiles`: what goes with an output, but no model writes.

A constant is a value, or a mapping of its `value` and of a field's rules. A piece whose value
breaks them is invalid. A blank value is allowed.

A pattern takes these parts:

- `{file}`: The file's name, without its extension, and with its folder only where another has that
  name.
- `{files.2}`: That of a set's second picture.
- `{size}`: The row's size.
- `{title}`, `{price}`, `{series}`, `{rights}`: A field, a constant, a column of the facts, or the
  declaration of rights.
- `{file.slug}`, `{file.upper}`: `red-fox`, `RED-FOX`. For a set, from the set's name.
- `{description.html}`: Escaped, with `<br>` for each line break.
- `{tags.1}`: The first item of a list.

A part that is blank takes its separator with it, so `{series}-{file}` is `fox` for a piece with no
series. In an address the parts are escaped. A result over the pattern's `max_chars` is shortened,
with a digest that keeps it distinct.

No two pieces of a contract share a `{file.slug}`: the later gets its folder or a number. A piece
keeps its own until its file is renamed.

These constants do more than fill a column:

- `product`, `language`: Tell the model what is sold, and in which language to write.
- `made_with_ai`, `ai_line`: With `yes`, code adds that line to the first block.
- `digital`: With `yes`, `{requires_shipping}` is `FALSE`.
"""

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
