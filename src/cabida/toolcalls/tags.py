"""Reads arguments that each stand in tags of their own, where nothing is escaped."""

import re
from collections.abc import Container
from functools import lru_cache

from cabida.toolcalls.dialects import KEY, Form
from cabida.toolcalls.grammar import KEY_PATTERN, build_pattern, is_tag, match_any
from cabida.toolcalls.scanner import skip_space
from cabida.toolcalls.values import Unreadable


class _Patterns:
    def __init__(self, form: Form) -> None:
        self.marks = sorted(form.value_marks, key=lambda marks: -len(marks[0]))
        starts = "|".join(f"({build_pattern(start)})" for start, _ in self.marks)
        self.key = re.compile(f"{build_pattern(form.key_start)}({KEY_PATTERN})(?:{starts})")
        self.closer = re.compile(match_any(filter(is_tag, form.closers)))
        self.opener = re.compile(match_any(filter(is_tag, form.lead)))


_compile_patterns = lru_cache(maxsize=64)(_Patterns)


def read_tags(
    text: str, at: int, form: Form, keys: Container[str], *, cut_off: bool
) -> tuple[dict[str, str], int]:
    """Give the arguments, all as text, and where they end. `keys` are those that the tool has."""
    patterns = _compile_patterns(form)
    arguments: dict[str, str] = {}
    while found := patterns.key.match(text, skip_space(text, at)):
        key = found[1]
        before, after = patterns.marks[(found.lastindex or 2) - 2]
        arguments[key] = ""
        closing = after.strip().replace(KEY, key)
        end, at = _find_value_end(text, found.end(), closing, patterns, keys, arguments)
        arguments[key] = _remove_padding(text[found.end() : end], before, after)
    rest = skip_space(text, at)
    if not patterns.closer.match(text, rest) and (cut_off or text.startswith(form.key_start, rest)):
        raise Unreadable(len(text))
    return arguments, at


def _find_value_end(
    text: str, at: int, closing: str, patterns: _Patterns, keys: Container[str], met: Container[str]
) -> tuple[int, int]:
    """Find where a value and its closing tag end. The markup of calls inside it is data."""
    events = re.compile(
        f"(?P<key>{patterns.key.pattern})|(?P<end>{build_pattern(closing)})"
        f"|(?P<opener>{patterns.opener.pattern})|(?P<closer>{patterns.closer.pattern})"
    )
    holds_call = False
    depth = 0
    found = None
    for event in events.finditer(text, at):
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
            depth += 1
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
        elif not holds_call and _ends_text(text, event.start(), patterns.closer):
            return event.start(), event.start()
    if found is None:
        raise Unreadable(len(text))
    return found


def _ends_text(text: str, at: int, closer: re.Pattern[str]) -> bool:
    for _ in range(4):
        if found := closer.match(text, at):
            at = skip_space(text, found.end())
    return at == len(text)


def _remove_padding(value: str, before: str, after: str) -> str:
    """Take off only the whitespace that the template puts around every value."""
    first = before[len(before.rstrip()) :]
    last = after[: len(after) - len(after.lstrip())]
    if value.startswith(first):
        return value.removeprefix(first).removesuffix(last)
    return value if "\n" in value[:-1] else value.removesuffix(last)
