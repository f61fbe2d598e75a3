"""Reads the outputs that `cabida check` is given: JSON, JSON Lines or CSV."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from cabida.contracts.extraction import MAX_JSON_DEPTH, is_too_deep
from cabida.contracts.outcome import quote
from cabida.core.errors import InvalidRequest

_FENCED = re.compile(r"(\s*)```\w*[ \t]*(\n.*\n)```\s*", re.S)


@dataclass(frozen=True)
class OutputEntry:
    place: tuple[str, int] | None
    """("line", 3), or None for a file that is one output."""
    output: Any = None
    problem: str | None = None
    """Why this one could not be read. The rest are still checked."""
    doubts: Mapping[str, str] = field(default_factory=dict)
    """By path, why a cell that looks like a number was left as text."""


def strip_fence(text: str) -> str:
    """Remove a Markdown code fence from round the text. Lines keep their numbers."""
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def parse_json(text: str) -> Any:
    """Parse JSON of a limited depth. Raises ValueError, with the cause."""
    try:
        value = msgspec.json.decode(text)
        if not is_too_deep(value):
            return value
    except RecursionError:
        pass
    raise ValueError(f"JSON is nested more than {MAX_JSON_DEPTH} deep")


def read_json_outputs(text: str, name: str) -> list[OutputEntry]:
    """Read one object, a list of them, or one a line."""
    try:
        value = parse_json(text)
    except ValueError as error:
        lines = list(_read_json_lines(text))
        objects = [isinstance(record.output, dict) for record in lines]
        named = name.lower().endswith((".jsonl", ".ndjson"))
        if named or any(objects[:1]) or 2 * sum(objects) > len(objects):
            return lines
        raise InvalidRequest(f"{name}{_locate_error(error, text)}: {error}.") from None
    if isinstance(value, list):
        return [OutputEntry(("item", number), item) for number, item in enumerate(value, 1)]
    return [OutputEntry(None, value)]


def _read_json_lines(text: str) -> Iterator[OutputEntry]:
    # Not splitlines, which also breaks at characters that JSON allows inside a string.
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                yield OutputEntry(("line", number), parse_json(line))
            except ValueError as error:
                yield OutputEntry(("line", number), problem=f"{error}.")


def _locate_error(error: ValueError, text: str) -> str:
    offset = str(error).rpartition("(byte ")[2].removesuffix(")")
    if not offset.isdigit():
        return ""
    before = text.encode().count(b"\n", 0, int(offset))
    written = text.split("\n")[before].strip()
    return f", line {before + 1}, at {quote(written, 60)}"
