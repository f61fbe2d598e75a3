"""Tells whether a model is only quoting what a tool gave it."""

import re
from collections.abc import Sequence

from cabida.toolcalls.values import decode_escape

_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[nrt])|&(?:lt|gt|quot|amp|#39);")
_LINE_NUMBERS = re.compile(r"(?:\s*+(?:[\w./-]+?[:-]\d+[:-]|L?\d++(?:[\t:|→]|[.)]? \|?)))+")
_NOT_WORDS = re.compile(r"\W+")
_PIECE_CHARS = 32_768


class Quotes:
    """Compares letters and digits alone, since spacing and escapes change in the quoting."""

    def __init__(self, results: Sequence[str]) -> None:
        self._results = results
        self._by_name: dict[str, list[int]] = {}
        self._reduced: dict[int, tuple[str, str]] = {}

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

    def _reduce(self, at: int) -> tuple[str, str]:
        if at not in self._reduced:
            self._reduced[at] = _reduce_to_words(self._results[at])
        return self._reduced[at]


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
