"""Reads arguments that each stand in tags of their own, where nothing is escaped."""

import re
from collections.abc import Container
from functools import lru_cache
from typing import Any

from cabida.core.conversation import Json
from cabida.toolcalls.dialects import KEY, Form
from cabida.toolcalls.grammar import KEY_PATTERN, build_pattern, is_tag, match_any
from cabida.toolcalls.scanner import skip_space
from cabida.toolcalls.values import MAX_DEPTH, Unreadable


class _Patterns:
    def __init__(self, form: Form) -> None:
        self.key_start = form.key_start
        self.marks = sorted(form.value_marks, key=lambda marks: -len(marks[0]))
        starts = "|".join(f"({build_pattern(start)})" for start, _ in self.marks)
        self.key = re.compile(f"{build_pattern(form.key_start)} ?({KEY_PATTERN})(?:{starts})")
        self.closer = re.compile(match_any(filter(is_tag, form.closers)))
        self.opener = re.compile(match_any(filter(is_tag, form.lead)))
        self.nests = form.key_start != "<"
        """Its tags are special enough that one inside a value is no mere HTML."""
        self.events = {
            end.strip(): re.compile(
                f"(?P<key>{self.key.pattern})|(?P<end>{build_pattern(end)})"
                f"|(?P<opener>{self.opener.pattern})|(?P<closer>{self.closer.pattern})"
            )
            for _, end in self.marks
        }


_compile_patterns = lru_cache(maxsize=64)(_Patterns)


def read_tags(
    text: str, at: int, form: Form, keys: Container[str], *, cut_off: bool
) -> tuple[Json, int]:
    """Give the arguments, as text, and where they end. `keys` are those that the tool has."""
    patterns = _compile_patterns(form)
    pairs, at = _read_pairs(text, at, patterns, keys, depth=0)
    rest = skip_space(text, at)
    is_closed = patterns.closer.match(text, rest)
    if not is_closed and (cut_off or text.startswith(form.key_start, rest)):
        raise Unreadable(len(text))
    arguments = dict(pairs)
    if any(arguments[key] != value for key, value in pairs):
        raise Unreadable(at)
    return arguments, at


def _read_pairs(
    text: str, at: int, patterns: _Patterns, keys: Container[str], depth: int
) -> tuple[list[tuple[str, Any]], int]:
    pairs = []
    met = set()
    while found := patterns.key.match(text, skip_space(text, at)):
        key = found[1]
        met.add(key)
        before, after = patterns.marks[(found.lastindex or 2) - 2]
        closing = after.strip().replace(KEY, key)
        value: Any
        if KEY not in after:
            end, at = _find_value_end(text, found.end(), patterns, closing, keys, met)
            value = _remove_padding(text[found.end() : end], before, after)
        elif patterns.nests and depth < MAX_DEPTH and patterns.key.match(text, found.end()):
            inner, end = _read_pairs(text, found.end(), patterns, (), depth + 1)
            if not text.startswith(closing, end):
                raise Unreadable(end)
            is_list = all(name == "item" for name, _ in inner)
            value = [item for _, item in inner] if is_list else dict(inner)
            at = end + len(closing)
        else:
            if (end := text.find(closing, found.end())) < 0:
                raise Unreadable(len(text))
            value = _remove_padding(text[found.end() : end], before, after)
            at = end + len(closing)
        pairs.append((key, value))
    return pairs, at


def _find_value_end(
    text: str, at: int, patterns: _Patterns, closing: str, keys: Container[str], met: Container[str]
) -> tuple[int, int]:
    """Find where a value and its closing tag end. The markup of calls inside it is data."""
    holds_call = False
    is_unclosed = True
    depth = 0
    found = None
    for event in patterns.events[closing].finditer(text, at):
        kind = event.lastgroup
        if found:
            # The call seemed to end, but it does so only if no value is closed after that.
            if kind == "closer":
                continue
            if kind != "end":
                return found
            found = None
        if kind == "opener":
            holds_call = True
        elif kind == "key" and holds_call:
            depth += not _is_in_quotes(text, event)
        elif kind == "key":
            key = event[2]
            if text[event.start() - 1] == "\n" and key in keys and key not in met:
                return event.start(), event.start()
        elif kind == "end" and depth:
            depth -= 1
        elif kind == "end":
            rest = skip_space(text, event.end())
            if rest == len(text) or patterns.key.match(text, rest):
                return event.span()
            if patterns.closer.match(text, rest) or patterns.opener.match(text, rest):
                found = event.span()
            elif text.startswith(patterns.key_start, rest):
                raise Unreadable(rest)
            is_unclosed = False
        elif is_unclosed and not holds_call and _ends_text(text, event.start(), patterns.closer):
            return event.start(), event.start()
    if found is None:
        raise Unreadable(len(text))
    return found


def _is_in_quotes(text: str, tag: re.Match[str]) -> bool:
    """Say whether a tag is only named, as in a parser's source, and so will not be closed."""
    before = text[tag.start() - 1]
    return before in "\"'`" and text.startswith(before, tag.end())


def _ends_text(text: str, at: int, closer: re.Pattern[str]) -> bool:
    for _ in range(4):
        if found := closer.match(text, at):
            at = skip_space(text, found.end())
    return at == len(text)


def _remove_padding(value: str, before: str, after: str) -> str:
    """Take off only the whitespace that the template puts around every value."""
    first = before[len(before.rstrip()) :]
    last = after[: len(after) - len(after.lstrip())]
    if first == "\n" and value.startswith("\r\n") and value.endswith("\r\n"):
        return value[2:-2]
    if value.startswith(first):
        return value.removeprefix(first).removesuffix(last)
    return value if "\n" in value[:-1] else value.removesuffix(last)
