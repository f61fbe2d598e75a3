"""Reads the calls that stand together at one place in a text."""

import re
from contextlib import suppress
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from cabida import jsonio
from cabida.contracts.subschemas import read_required
from cabida.core.conversation import Json, ToolCall
from cabida.core.offer import Offer
from cabida.toolcalls.dialects import ENVELOPE, Form
from cabida.toolcalls.envelopes import open_envelope
from cabida.toolcalls.grammar import Grammar, Head, is_tag
from cabida.toolcalls.keywords import read_keywords
from cabida.toolcalls.mending import mend_arguments, resolve_name
from cabida.toolcalls.scanner import Scanner, skip_space
from cabida.toolcalls.tags import read_tags
from cabida.toolcalls.values import Unreadable, ValueReader, read_whole

Fault: TypeAlias = Literal["unreadable_call", "unknown_tool"]
_FENCE = re.compile(r"`{3,16}[\w+-]{0,20}")
_THOUGHT_END = re.compile("</think>")
_MORE_ARGUMENTS = re.compile(r"""["'\\]|\w{1,128}["']\s{0,8}:""")
_GLUED_ID = re.compile(r"(?=\D*\d)[^\W_]{9}|call_\w+")
_WRITTEN_NAME = re.compile(r"""(?:name|tool|function)["']\s*:\s*["']([^"'\n]{1,128})""")


class Candidate(Struct):
    """What begins as a call does: one call, or a list of them in one envelope."""

    head: Head
    start: int
    end: int
    """Where its arguments end, or where reading them failed."""
    name: str
    """As it was written, or empty where none was found."""
    is_tagged: bool
    opens_fence: bool
    calls: tuple[ToolCall, ...] = ()
    fault: Fault | None = None
    after: int = 0
    """Where its closers end."""


class Parser:
    def __init__(self, text: str, grammar: Grammar, offer: Offer, *, cut_off: bool) -> None:
        self.scanner = Scanner(grammar, offer)
        self._text = text
        self._grammar = grammar
        self._offer = offer
        self._cut_off = cut_off
        # Several forms may each read far before they fail, and that must not become quadratic.
        self._chars_left = 16 * len(text) + 100_000

    def read_run(self, at: int) -> list[Candidate]:
        """Read the calls that follow one another from here, up to the first that fails."""
        text = self._text
        run: list[Candidate] = []
        fences = 0
        is_closed = False
        while at < len(text):
            if fence := _FENCE.match(text, at):
                if run and not fences % 2:
                    following = skip_space(text, fence.end())
                    if not (fences and self.scanner.begins_call(text, following)):
                        break
                fences += 1
                at = fence.end()
            elif candidate := self._read_candidate(at, self._find_heads(at, run)):
                run.append(candidate)
                at = candidate.after = candidate.end
                if candidate.fault:
                    return run
                fences += candidate.opens_fence
                is_closed = False
            elif run and (closer := self._match_closer(at)):
                is_closed |= is_tag(closer[0])
                run[-1].is_tagged |= is_closed
                at = closer.end()
            else:
                break
            if run:
                run[-1].after = at
            at = skip_space(text, at)
        if run and at < len(text) and self._goes_on(at, is_closed=is_closed):
            run.append(replace(run[-1], start=at, end=at, after=at, name="", calls=()))
            run[-1].fault = "unreadable_call"
        return run

    def _match_closer(self, at: int) -> re.Match[str] | None:
        text = self._text
        if closer := self._grammar.closer.match(text, at):
            return closer
        # Some end with an opener in place of the closer, or with the end of their thoughts.
        last = self._grammar.opening_tag.match(text, at) or _THOUGHT_END.match(text, at)
        is_last = last and not self._cut_off and skip_space(text, last.end()) == len(text)
        return last if is_last else None

    def _goes_on(self, at: int, *, is_closed: bool) -> bool:
        """Say whether what follows a call is more of it, or another that cannot be read."""
        text = self._text
        if self._grammar.opening_tag.match(text, at):
            return True
        if not is_closed and (_MORE_ARGUMENTS.match(text, at) or text.endswith((",", ", "), 0, at)):
            return True
        heads = self.scanner.find_heads(text, at) if self._cut_off else ()
        return any(head.pattern.match(text, at, partial=True) for head in heads)

    def fits_tool(self, call: ToolCall) -> bool:
        """Say whether a call with no tags has some argument that its tool knows, or needs none."""
        given = jsonio.loads(call.arguments)
        properties = get_properties(self._offer, call.name)
        return not (given and properties) or not properties.keys().isdisjoint(given)

    def _find_heads(self, at: int, run: list[Candidate]) -> list[Head]:
        """In a list of calls any name begins another, even one that was not offered."""
        is_listed = run and self._text[run[-1].after - 1] == ","
        return self.scanner.find_heads(self._text, at) or ([run[-1].head] if is_listed else [])

    def _read_candidate(self, at: int, heads: list[Head]) -> Candidate | None:
        """Read by the first form that can, or else give the failure that got furthest."""
        failed = []
        for head in heads:
            if not (found := head.pattern.match(self._text, at, concurrent=False)):
                continue
            body = found.start("body")
            syntax = head.form.syntax
            written = _WRITTEN_NAME.search(found[0])
            name = found.groupdict().get("name") or (written[1] if written else "")
            if name in head.form.closers and name not in self._offer.tools:
                # A word of the markup that closed the last call.
                continue
            is_tagged = is_tag(self._text[at : found.end() if syntax == "tags" else body])
            candidate = Candidate(head, at, found.end(), name, is_tagged, "```" in found[0])
            try:
                if self._chars_left < 0:
                    raise Unreadable(len(self._text))
                self._read_calls(candidate, body)
            except Unreadable as error:
                candidate.end = max(error.at, found.end())
                candidate.fault = "unreadable_call"
            if not candidate.fault:
                return candidate
            self._chars_left -= candidate.end - at
            failed.append(candidate)
        return max(failed, key=lambda one: (one.fault == "unknown_tool", one.end), default=None)

    def _read_calls(self, candidate: Candidate, body: int) -> None:
        form = candidate.head.form
        if form.syntax == "envelope":
            written = self._read_envelopes(candidate, body)
        else:
            name = self._find_name(candidate.name, form) or candidate.name
            arguments, candidate.end = self._read_arguments(name, body, form)
            written = [(name, arguments)]
        calls = []
        for name, arguments in written:
            if not (offered := resolve_name(name, self._offer)):
                candidate.fault = "unknown_tool"
                candidate.name = name
                return
            calls.append(ToolCall("", offered, jsonio.dumps(arguments).decode()))
        candidate.calls = tuple(calls)

    def _read_envelopes(self, candidate: Candidate, body: int) -> list[tuple[str, Json]]:
        form = candidate.head.form
        reader = ValueReader(self._text, body, form.quote, self._grammar.closing_tag)
        value = reader.read_value()
        candidate.end = reader.at
        rest = skip_space(self._text, reader.at)
        candidate.is_tagged |= bool(self._grammar.closing_tag.match(self._text, rest))
        written = []
        for envelope in value if isinstance(value, list) else [value]:
            if not (call := open_envelope(envelope, form, is_tagged=candidate.is_tagged)):
                # It is whole, so without tags it is an answer in JSON and no broken call.
                candidate.name = ""
                raise Unreadable(reader.at)
            candidate.name = call[0]
            written.append(call)
        return written

    def _read_arguments(self, name: str, body: int, form: Form) -> tuple[Json, int]:
        if form.syntax == "object":
            reader = ValueReader(self._text, body, form.quote, self._grammar.closing_tag)
            arguments = reader.read_value()
            # Some write the name, and then an envelope that has it again.
            inner = open_envelope(arguments, ENVELOPE, is_tagged=False)
            return inner[1] if inner and inner[0] == name else arguments, reader.at
        properties = get_properties(self._offer, name)
        if form.syntax == "keywords":
            sole_key = self._find_sole_key(name)
            arguments, end = read_keywords(self._text, body, form, properties, sole_key)
        else:
            arguments, end = read_tags(self._text, body, form, properties, cut_off=self._cut_off)
        if (form.unescaped or form.syntax == "tags") and (tool := self._offer.tools.get(name)):
            arguments = {
                key: _read_literal(value, properties.get(key)) for key, value in arguments.items()
            }
            arguments = mend_arguments(arguments, tool.parameters)
        return arguments, end

    def _find_sole_key(self, name: str) -> str | None:
        """Find a tool's only parameter, or its only required one."""
        if not (tool := self._offer.tools.get(name)):
            # Any key will do, since the call's fault is its name.
            return ""
        properties = get_properties(self._offer, name)
        keys = properties if len(properties) == 1 else set(read_required(tool.parameters or {}))
        return next(iter(keys)) if len(keys) == 1 else None

    def _find_name(self, written: str, form: Form) -> str | None:
        """Find the tool, also where stripped tokens have glued an id or a word to its name."""
        if name := resolve_name(written, self._offer):
            return name
        for name in sorted(self._offer.tools, key=len, reverse=True):
            rest = written.removeprefix(name)
            if rest != written and (rest in form.link or _GLUED_ID.fullmatch(rest)):
                return name
        return None


def _read_literal(value: Any, schema: Any) -> Any:
    """Read a null, list or object where the schema names that type, even beside `string`."""
    if not (isinstance(value, str) and isinstance(schema, dict)):
        return value
    choices = schema.get("anyOf") or schema.get("oneOf")
    choices = choices if isinstance(choices, list) else [schema]
    types = str([choice.get("type") for choice in choices if isinstance(choice, dict)])
    if value in ("null", "None"):
        return None if "null" in types else value
    if {"[": "array", "{": "object"}.get(value[:1], "?") in types:
        with suppress(Unreadable):
            return read_whole(value)
    return value


def get_properties(offer: Offer, name: str) -> Json:
    tool = offer.tools.get(name)
    properties = tool.parameters.get("properties") if tool and tool.parameters else None
    return properties if isinstance(properties, dict) else {}
