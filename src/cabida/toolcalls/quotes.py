"""Tells whether a model is only quoting what a tool gave it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from cabida import jsonio
from cabida.core.conversation import Json, ToolCall
from cabida.toolcalls.dialects import ENVELOPE
from cabida.toolcalls.envelopes import open_envelope
from cabida.toolcalls.grammar import match_any
from cabida.toolcalls.values import Unreadable, ValueReader, decode_escape

_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[nrt])|&(?:lt|gt|quot|amp|#39);")
_LINE_NUMBERS = re.compile(r"(?:\s*+(?:[\w./-]+?[:-]\d+[:-]|L?\d++(?:[\t:|→]|[.)]? \|?)))+")
_NOT_WORDS = re.compile(r"\W+")
_PIECE_CHARS = 32_768
_ARGUMENTS_KEY = re.compile(rf"""["']{match_any(ENVELOPE.argument_keys)}["']\s*:""")
_ENVELOPE_KEYS = (*ENVELOPE.name_keys, *ENVELOPE.argument_keys, *ENVELOPE.other_keys)
_ENVELOPE_START = re.compile(rf"""\{{\s*["']{match_any(_ENVELOPE_KEYS)}["']""")


class Quotes:
    """Compares letters and digits alone, since spacing and escapes change in the quoting."""

    def __init__(self, results: Sequence[str]) -> None:
        self._results = results
        self._by_name: dict[str, list[int]] = {}
        self._reduced: dict[int, tuple[str, str]] = {}
        self._calls: dict[str, list[Json]] = {}

    def include(self, passage: str, name: str = "") -> bool:
        """Say whether a result has this passage, which has `name` in it."""
        if name not in self._by_name:
            self._by_name[name] = [at for at, text in enumerate(self._results) if name in text]
        if not self._by_name[name]:
            return False
        reduced = _reduce_to_words(passage)
        return any(
            words and words in result
            for at in self._by_name[name]
            for words, result in zip(reduced, self._reduce(at), strict=True)
        )

    def include_call(self, call: ToolCall) -> bool:
        """Say whether a result has this call as JSON, with its keys in any order."""
        if call.name not in self._calls:
            self._calls[call.name] = [
                arguments for text in self._results for arguments in _find_calls(text, call.name)
            ]
        return jsonio.loads(call.arguments) in self._calls[call.name]

    def _reduce(self, at: int) -> tuple[str, str]:
        if at not in self._reduced:
            self._reduced[at] = _reduce_to_words(self._results[at])
        return self._reduced[at]


def _find_calls(text: str, name: str) -> Iterator[Json]:
    """Give the arguments of each envelope that calls this tool."""
    if not ((f'"{name}"' in text or f"'{name}'" in text) and _ARGUMENTS_KEY.search(text)):
        return
    for start in _ENVELOPE_START.finditer(text):
        with suppress(Unreadable):
            envelope = ValueReader(text, start.start()).read_value()
            if (call := open_envelope(envelope, ENVELOPE, is_tagged=False)) and call[0] == name:
                yield call[1]


def _decode(escape: re.Match[str]) -> str:
    return "" if escape[0][0] == "&" else decode_escape(escape)


def _reduce_to_words(text: str) -> tuple[str, str]:
    """Give a text's letters and digits, with the numbers of its lines and without."""
    plain: list[str] = []
    unnumbered = []
    for line in _ESCAPE.sub(_decode, text).split("\n"):
        numbers = _LINE_NUMBERS.match(line, 0, 200)
        start = numbers.end() if numbers else 0
        words = [
            _NOT_WORDS.sub("", line[at : at + _PIECE_CHARS])
            for at in range(start, len(line), _PIECE_CHARS)
        ]
        plain += (_NOT_WORDS.sub("", line[:start]), *words)
        unnumbered += words
    return "".join(plain), "".join(unnumbered)
