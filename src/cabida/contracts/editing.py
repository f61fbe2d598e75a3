"""Changes single values in a contract's text, leaving comments and every other byte alone."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from cabida.contracts import document, nodes
from cabida.contracts.terms import Address


def set_values(text: str, address: Address, values: Mapping[str, Any]) -> str:
    """Set keys of the mapping at an address. A rule's short form becomes long where it must."""
    bom = "\ufeff" * text.startswith("\ufeff")
    text = text.removeprefix(bom)
    for key, value in values.items():
        text = _set_value(text, address, key, value)
    return bom + text


def _set_value(text: str, address: Address, key: str, value: Any) -> str:
    node = nodes.compose(document.split(text).yaml)
    for step in address:
        node = node.value[step] if isinstance(step, int) else nodes.entries(node)[step][1]
    if not isinstance(node, MappingNode):
        if key == "limit":
            return _replace(text, node, value)
        return _lengthen(text, node, key, value)
    own = {name.value: (name, held) for name, held in node.value}
    if key in own:
        name, held = own[key]
        if isinstance(value, str) and "\n" in value and not node.flow_style:
            return _replace(text, held, value, indent=name.start_mark.column + 2)
        return _replace(text, held, value)
    entry = f"{key}: {_inline(value)}"
    if node.flow_style:
        end = _end(text, node.value[-1][1])
        return f"{text[:end]}, {entry}{text[end:]}"
    # Ahead of the first key, where no comment or block of text can be in the way.
    first = node.value[0][0].start_mark
    return f"{text[: first.index]}{entry}{_newline(text)}{' ' * first.column}{text[first.index :]}"


def _lengthen(text: str, node: Node, key: str, value: Any) -> str:
    start, end = node.start_mark.index, _end(text, node)
    # Written afresh, since a bare value may hold commas or braces.
    form = f"{{limit: {_inline(nodes.plain(node))}, {key}: {_inline(value)}}}"
    return _splice(text, node, start, end, form)


def _replace(text: str, node: Node, value: Any, indent: int | None = None) -> str:
    start, end = node.start_mark.index, _end(text, node)
    if indent is None or not _fits_literal_style(value):
        return _splice(text, node, start, end, _inline(value))
    rest_of_line = re.compile(r"[^\r\n]*").match(text, end)
    assert rest_of_line
    lines = [" " * indent + line if line else "" for line in value.split("\n")]
    block = _newline(text).join([f"|-{rest_of_line[0]}", *lines])
    return text[:start] + block + text[rest_of_line.end() :]


def _splice(text: str, node: Node, start: int, end: int, written: str) -> str:
    if anchor := re.match(r"&\S+", text[start:end]):
        written = f"{anchor[0]} {written}"
    elif isinstance(node, SequenceNode) and not node.flow_style:
        # Dashes may sit level with their key, which other values may not. Comments stay.
        indent = _newline(text) + " " * node.start_mark.column
        ends = [start, *(_end(text, item) for item in node.value)]
        gaps = (text[a : item.start_mark.index] for a, item in zip(ends, node.value, strict=False))
        comments = [found for gap in gaps for found in re.findall(r"#[^\r\n]*", gap)]
        written = indent.join([*comments, f"  {written}"])
    return text[:start] + written + text[end:]


def _end(text: str, node: Node) -> int:
    """Where a value's own characters end. YAML's marks run on over blank lines and comments."""
    if isinstance(node, MappingNode | SequenceNode) and not node.flow_style:
        last = node.value[-1]
        return _end(text, last[1] if isinstance(node, MappingNode) else last)
    return len(text[: node.end_mark.index].rstrip())


def _fits_literal_style(value: str) -> bool:
    return value == value.strip() and value.replace("\n", "").isprintable()


def _inline(value: Any) -> str:
    written = json.dumps(value, ensure_ascii=False)
    # YAML refuses, or takes for line breaks, some characters that JSON leaves bare.
    return re.sub("[\x7f-\x9f\u2028\u2029\ufeff]", lambda m: f"\\u{ord(m[0]):04x}", written)


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
