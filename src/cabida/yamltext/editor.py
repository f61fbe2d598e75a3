"""Set values in YAML text, leaving its comments, line endings and every other byte alone.

Each edit is read back, and kept only if the whole document then says what was meant.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from typing import Any, TypeAlias

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

Address: TypeAlias = tuple[str | int, ...]
"""The keys and positions that lead to a value."""

_BARE = re.compile(r"(?!(?:null|true|false|yes|no|on|off|y|n)\Z)[a-z_][\w./@-]*", re.I | re.A)
# YAML refuses, or takes for line breaks, these characters that JSON leaves bare.
_UNWRITABLE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_UNCHANGED: Mapping[Node, Node] = {}


class UnsafeEdit(Exception):
    """The edit would have changed more than was meant, so the text is as it was."""


class YamlEditor:
    """Edits valid YAML.

    With `shared`, an address leads through lists, aliases and merges, and a value changes for all
    that share it. Without, nothing but the one key may change. With `compact`, a mapping is
    written on one line, text in quotes, and a new key ahead of the others.
    """

    def __init__(self, text: str, *, shared: bool = False, compact: bool = False) -> None:
        self._text = text.removeprefix("\ufeff")
        self._mark = "\ufeff" * text.startswith("\ufeff")
        self._newline = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
        self._shared = shared
        self._compact = compact
        self._root = _compose(self._text)

    @property
    def text(self) -> str:
        return self._mark + self._text

    def node_at(self, address: Address) -> Node:
        node = self._root
        for step in address:
            node = node.value[step] if isinstance(step, int) else _read_entries(node)[step]
        return node

    def set(self, address: Address, value: Any) -> None:
        """Set a mapping's own key. Missing sections are made, unless `shared`."""
        depth = len(address) - 1 if self._shared else 0
        parent = node = self.node_at(address[:depth])
        key = None
        for step in address[depth:]:
            own = node.value if isinstance(node, MappingNode) and not self._alias(key, node) else ()
            if not (entry := next((pair for pair in own if pair[0].value == step), None)):
                break
            parent = node
            key, node = entry
            depth += 1
        meant = _compose(format_flow(value, quoted=self._compact))
        rest = address[depth:]
        if not self._shared:
            wanted = _set_in(_to_data(self._root), address, _to_data(meant))
        elif rest:
            added = (ScalarNode("tag:yaml.org,2002:str", rest[0]), meant)
            wanted = _to_data(self._root, {node: MappingNode(node.tag, [*node.value, added])})
        else:
            wanted = _to_data(self._root, {node: meant})
        self._keep(self._attempts(parent, key, node, rest, _set_in(None, rest, value)), wanted)

    def replace(self, node: Node, value: Any) -> None:
        """Change a value where it is written, for all that share it."""
        written = format_flow(value, quoted=self._compact)
        self._keep([self._replace(node, written)], _to_data(self._root, {node: _compose(written)}))

    def _keep(self, attempts: Iterable[str], wanted: Any) -> None:
        for edited in attempts:
            with suppress(YAMLError):
                if _to_data(root := _compose(edited)) == wanted:
                    self._text = edited
                    self._root = root
                    return
        raise UnsafeEdit

    def _attempts(
        self, parent: Node, key: Node | None, node: Node, rest: Address, value: Any
    ) -> Iterator[str]:
        """Yield ways to write the edit, the most readable first."""
        written = format_flow(value, quoted=self._compact)
        alias = None if self._shared else self._alias(key, node)
        in_block = not getattr(parent, "flow_style", False)
        if rest and alias:
            yield self._splice(*alias.span(1), f"{{<<: {alias[1]}, {written[1:]}")
        elif rest and isinstance(node, MappingNode):
            yield self._add(node, value)
        elif rest and key is None:
            gap = self._newline * (self._text[-1:] not in "\r\n")
            yield (
                self._text + gap + "".join(line + self._newline for line in _format_block(value, 0))
            )
        elif key and in_block and _is_nested(value) and not self._compact:
            yield self._replace_by_block(key, node, value)
        elif key and (alias or node.start_mark.index == node.end_mark.index):
            yield self._splice(key.end_mark.index, self._end(node, key), f": {written}")
        else:
            if key and in_block and _suits_literal_style(value):
                yield self._replace_by_literal(key, node, value)
            yield self._replace(node, written)

    def _add(self, node: MappingNode, entry: Mapping[str, Any]) -> str:
        written = format_flow(entry, quoted=self._compact)[1:-1]
        if not node.value:
            return self._splice(node.end_mark.index - 1, node.end_mark.index - 1, written)
        first = node.value[0][0].start_mark
        end = self._end(*reversed(node.value[-1]))
        if node.flow_style:
            return self._splice(end, end, f", {written}")
        if self._compact:
            indent = self._newline + " " * first.column
            return self._splice(first.index, first.index, written + indent)
        end = self._line_end(end)
        lines = _format_block(entry, first.column)
        return self._splice(end, end, "".join(self._newline + line for line in lines))

    def _replace(self, node: Node, written: str) -> str:
        start, end = node.start_mark.index, self._end(node)
        if anchor := re.match(r"&\S+", self._text[start:end]):
            written = f"{anchor[0]} {written}"
        elif isinstance(node, SequenceNode) and not node.flow_style:
            # Dashes may sit level with their key, which other values may not.
            comments = [comment.strip() for comment in self._comments(node, start, end) if comment]
            indent = self._newline + " " * node.start_mark.column
            written = indent.join([*comments, f"  {written}"])
        return self._splice(start, end, written)

    def _replace_by_literal(self, key: Node, node: Node, text: str) -> str:
        end = self._end(node)
        indent = " " * (key.start_mark.column + 2)
        head = "|-" + self._text[end : self._line_end(end)]
        lines = [head, *(line and indent + line for line in text.split("\n"))]
        return self._splice(node.start_mark.index, self._line_end(end), self._newline.join(lines))

    def _replace_by_block(self, key: Node, node: Node, entries: Mapping[str, Any]) -> str:
        start, end = key.end_mark.index, self._line_end(self._end(node, key))
        indent = key.start_mark.column + 2
        beside, *below = self._comments(node, start, end)
        kept = [" " * indent + comment.strip() for comment in below if comment]
        lines = [f":{beside}", *kept, *_format_block(entries, indent)]
        return self._splice(start, end, self._newline.join(lines))

    def _comments(self, node: Node, start: int, end: int) -> list[str]:
        """The comment, or nothing, on each line of the stretch that holds a node."""
        stretch = self._text[start:end]
        for first, last in _scalar_spans(node):
            if first >= start:
                # A `#` inside a value begins no comment.
                masked = stretch[: first - start] + "x" * (min(last, end) - first)
                stretch = masked + stretch[len(masked) :]
        return [re.findall(r"[ \t]*#.*|$", line)[0] for line in stretch.splitlines()]

    def _alias(self, key: Node | None, node: Node) -> re.Match[str] | None:
        """Match the `*alias` after a key. The parser gives only the place of its anchor."""
        if key is None or node.start_mark.index >= key.start_mark.index:
            return None
        return re.compile(r"\s*:\s*(\*[^\s,\]}]+)").match(self._text, key.end_mark.index)

    def _end(self, node: Node, key: Node | None = None) -> int:
        """Where a value's own characters end. The parser's marks run on over comments."""
        if alias := self._alias(key, node):
            return alias.end()
        if isinstance(node, MappingNode) and not node.flow_style:
            return self._end(*reversed(node.value[-1]))
        if isinstance(node, SequenceNode) and not node.flow_style:
            return self._end(node.value[-1], key)
        if key and node.start_mark.index == node.end_mark.index:
            return self._text.find(":", key.end_mark.index) + 1
        return len(self._text[: node.end_mark.index].rstrip())

    def _line_end(self, index: int) -> int:
        return index + len(re.split(r"[\r\n]", self._text[index:], maxsplit=1)[0])

    def _splice(self, start: int, end: int, written: str) -> str:
        return self._text[:start] + written + self._text[end:]


def format_flow(value: Any, *, quoted: bool = False) -> str:
    """A value on one line. Text is bare where that is safe, unless `quoted`."""
    if isinstance(value, Mapping):
        entries = (
            f"{format_flow(key)}: {format_flow(item, quoted=quoted)}" for key, item in value.items()
        )
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(format_flow(item, quoted=quoted) for item in value) + "]"
    if not quoted and isinstance(value, str) and _BARE.fullmatch(value):
        return value
    written = str(value) if isinstance(value, date) else json.dumps(value, ensure_ascii=False)
    return _UNWRITABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", written)


def _format_block(entries: Mapping[str, Any], indent: int) -> Iterator[str]:
    for key, value in entries.items():
        head = f"{' ' * indent}{format_flow(key)}:"
        if _is_nested(value):
            yield from (head, *_format_block(value, indent + 2))
        else:
            yield f"{head} {format_flow(value)}"


def _is_nested(value: Any) -> bool:
    return isinstance(value, Mapping) and bool(value)


def _suits_literal_style(value: Any) -> bool:
    several_lines = isinstance(value, str) and "\n" in value and value == value.strip()
    return several_lines and value.replace("\n", "").isprintable()


def _compose(text: str) -> Node:
    return YAML(typ="safe", pure=True).compose(text) or ScalarNode("tag:yaml.org,2002:null", "")


def _read_entries(node: Node, changed: Mapping[Node, Node] = _UNCHANGED) -> dict[str, Node]:
    """A mapping's values by name, with those that it merges in."""
    entries: dict[str, Node] = {}
    for key, value in node.value if isinstance(node, MappingNode) else ():
        if not str(key.tag).endswith(":merge"):
            entries[str(key.value)] = value
            continue
        for base in value.value if isinstance(value, SequenceNode) else [value]:
            entries = _read_entries(changed.get(base, base), changed) | entries
    return entries


def _to_data(node: Node, changed: Mapping[Node, Node] = _UNCHANGED) -> Any:
    """Convert a node to plain data for comparing, with the `changed` nodes swapped in."""
    node = changed.get(node, node)
    if isinstance(node, MappingNode):
        return {
            name: _to_data(value, changed) for name, value in _read_entries(node, changed).items()
        }
    if isinstance(node, SequenceNode):
        return [_to_data(item, changed) for item in node.value]
    return str(node.tag), node.value


def _set_in(data: Any, address: Address, value: Any) -> Any:
    if not address:
        return value
    entries = data if isinstance(data, dict) else {}
    return entries | {address[0]: _set_in(entries.get(address[0]), address[1:], value)}


def _scalar_spans(node: Node | tuple[Node, Node]) -> Iterator[tuple[int, int]]:
    if isinstance(node, ScalarNode):
        yield node.start_mark.index, node.end_mark.index
        return
    for child in node if isinstance(node, tuple) else node.value:
        yield from _scalar_spans(child)
