"""Change keys in `cabida.yaml`, leaving its comments, line endings and other lines alone."""

from __future__ import annotations

import difflib
import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any
from uuid import uuid4

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from cabida.config.loading import load_config, parse_config
from cabida.config.schema import Config
from cabida.core.errors import ConfigError

Keys = tuple[str, ...]
_BARE = re.compile(r"(?!(?:null|true|false|yes|no|on|off|y|n)\Z)[a-z_][\w./@-]*", re.I | re.A)


@dataclass(frozen=True)
class Edit:
    """A change that is known to give a valid configuration, and is not yet written."""

    path: Path
    before: str
    after: str
    config: Config

    @property
    def diff(self) -> str:
        sides = self.before.splitlines(), self.after.splitlines()
        name = self.path.name
        return "\n".join(difflib.unified_diff(*sides, name, name, n=2, lineterm=""))

    def write(self) -> None:
        if _contents(self.path) != self.before:
            raise ConfigError(f"{self.path} has changed meanwhile, and was left as it is.")
        replace_file(self.path, self.after.encode())


def set_key(path: Path, keys: Sequence[str], value: Any) -> None:
    """Set one key, such as `("contracts", "listing")`. Missing sections, or the file, are made."""
    prepare_edit(path, {tuple(keys): value}).write()


def prepare_edit(path: Path, changes: Mapping[Keys, Any]) -> Edit:
    if path.exists():
        load_config(path)
    before = _contents(path)
    text = before.removeprefix("\ufeff")
    mark = before.removesuffix(text)
    for keys, value in changes.items():
        text = _checked(path, text, keys, value)
    return Edit(path, before, mark + text, parse_config(YAML().load(text), path))


def replace_file(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that no reader ever sees half of it."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{uuid4().hex}")
    try:
        draft.touch()
        if target.exists():
            shutil.copymode(target, draft)
        draft.write_bytes(content)
        draft.replace(target)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise ConfigError(f"Cannot write {target}: {error.strerror}.") from None


def _contents(path: Path) -> str:
    return path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""


def _checked(path: Path, text: str, keys: Keys, value: Any) -> str:
    """Edit the text, then make sure by reading it back that nothing else has changed."""
    yaml = YAML(typ="safe", pure=True)
    edited = _Editor(text).set(yaml.compose(text), keys, value)
    wanted = _with(yaml.load(text), keys, yaml.load(_flow(value)))
    try:
        faithful = _flow(_sorted(yaml.load(edited))) == _flow(_sorted(wanted))
    except YAMLError:
        faithful = False
    if not faithful:
        raise ConfigError(
            f"{path} was left as it is: setting {'.'.join(keys)} would change other keys too, "
            f"as happens where a YAML anchor shares them. Set it by hand to {_flow(value)}"
        )
    return edited


def _with(document: Any, keys: Keys, value: Any) -> Any:
    if not keys:
        return value
    entries = {str(k): v for k, v in document.items()} if isinstance(document, dict) else {}
    return entries | {keys[0]: _with(entries.get(keys[0]), keys[1:], value)}


def _sorted(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {str(key): _sorted(value[key]) for key in sorted(value, key=str)}


class _Editor:
    def __init__(self, text: str) -> None:
        self.text = text
        self.newline = match[0] if (match := re.search(r"\r\n?|\n", text)) else "\n"

    def set(self, node: Node | None, keys: Keys, value: Any) -> str:
        if not isinstance(node, MappingNode):
            lines = _block(_with(None, keys, value), 0)
            gap = self.newline if self.text[-1:] not in "\r\n" else ""
            return self.text + gap + "".join(line + self.newline for line in lines)
        for key, held in node.value:
            if key.value != keys[0]:
                continue
            alias = self._alias(key, held)
            if keys[1:] and isinstance(held, MappingNode) and not alias:
                return self.set(held, keys[1:], value)
            inner = _with(None, keys[1:], value)
            if keys[1:] and alias:
                merged = f"{{<<: {alias[1]}, {_flow(inner)[1:]}"
                return self._splice(*alias.span(1), merged)
            return self._replace(key, held, inner, flow=bool(node.flow_style))
        return self._add(node, _with(None, keys, value))

    def _add(self, node: MappingNode, entry: dict[str, Any]) -> str:
        if node.flow_style:
            at = self._end(*node.value[-1]) if node.value else node.end_mark.index - 1
            return self._splice(at, at, ", " * bool(node.value) + _flow(entry)[1:-1])
        at = self._line_end(self._end(*node.value[-1]))
        lines = _block(entry, node.value[0][0].start_mark.column)
        return self._splice(at, at, "".join(self.newline + line for line in lines))

    def _replace(self, key: Node, held: Node, value: Any, *, flow: bool) -> str:
        start, end = key.end_mark.index, self._end(key, held)
        if flow:
            return self._splice(start, end, f": {_flow(value)}")
        end, indent = self._line_end(end), key.start_mark.column + 2
        old = list(self.text[start:end])
        for first, last in () if self._alias(key, held) else _scalar_spans(held):
            # A `#` inside a value begins no comment.
            old[first - start : last - start] = "x" * len(old[first - start : last - start])
        beside, *below = (re.search(r"[ \t]*#.*|$", line) for line in "".join(old).splitlines())
        lines = [" " * indent + each[0].strip() for each in below if each and each[0]]
        nested = isinstance(value, Mapping) and value
        head = (":" if nested else f": {_flow(value)}") + (beside[0] if beside else "")
        lines += _block(value, indent) if nested else []
        return self._splice(start, end, self.newline.join([head, *lines]))

    def _alias(self, key: Node, held: Node) -> re.Match[str] | None:
        """The parser gives an alias the place of its anchor, so its own is looked for."""
        if held.start_mark.index >= key.start_mark.index:
            return None
        return re.compile(r"\s*:\s*(\*[^\s,\]}]+)").match(self.text, key.end_mark.index)

    def _end(self, key: Node, held: Node) -> int:
        """Where an entry's own characters end. The parser's marks run on over comments."""
        if alias := self._alias(key, held):
            return alias.end()
        if isinstance(held, MappingNode) and not held.flow_style:
            return self._end(*held.value[-1])
        if isinstance(held, SequenceNode) and not held.flow_style:
            return self._end(key, held.value[-1])
        if held.start_mark.index == held.end_mark.index:
            return self.text.find(":", key.end_mark.index) + 1
        return len(self.text[: held.end_mark.index].rstrip())

    def _line_end(self, index: int) -> int:
        return index + len(re.split(r"[\r\n]", self.text[index:], maxsplit=1)[0])

    def _splice(self, start: int, end: int, written: str) -> str:
        return self.text[:start] + written + self.text[end:]


def _scalar_spans(node: Node | tuple[Node, Node]) -> Iterator[tuple[int, int]]:
    if isinstance(node, ScalarNode):
        yield node.start_mark.index, node.end_mark.index
        return
    for child in node if isinstance(node, tuple) else node.value:
        yield from _scalar_spans(child)


def _block(entries: Mapping[str, Any], indent: int) -> list[str]:
    lines = []
    for key, value in entries.items():
        head = f"{' ' * indent}{_flow(key)}:"
        nested = isinstance(value, Mapping) and value
        lines += [head, *_block(value, indent + 2)] if nested else [f"{head} {_flow(value)}"]
    return lines


def _flow(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_flow(k)}: {_flow(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, date) or (isinstance(value, str) and _BARE.fullmatch(value)):
        return str(value)
    written = json.dumps(value, ensure_ascii=False, default=str)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in written)
