"""Tells whether a model is only quoting what a tool gave it."""

import re
from collections.abc import Sequence

from cabida.toolcalls.values import decode_escape

_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[nrt])")
_LINE_NUMBERS = re.compile(r"(?:\s{0,16}(?:\S{1,200}?[:-]|L)??\d{1,9}(?:[\t:|→.-]| \|?))+")
_NOT_WORDS = re.compile(r"\W+")
_PIECE_CHARS = 32_768


class Quotes:
    """Compares letters and digits alone, since spacing and escapes change in the quoting."""

    def __init__(self, results: Sequence[str]) -> None:
        self._results = results
        self._by_name: dict[str, tuple[str, str]] = {}
        self._reduced: dict[int, tuple[str, str]] = {}

    def include(self, passage: str, name: str) -> bool:
        """Say whether a result has this passage, which has `name` in it."""
        if name not in self._by_name:
            found = [self._reduce(at) for at, text in enumerate(self._results) if name in text]
            self._by_name[name] = (
                " ".join(plain for plain, _ in found),
                " ".join(unnumbered for _, unnumbered in found),
            )
        results = self._by_name[name]
        return bool(results[0]) and any(
            words and words in result
            for words, result in zip(_reduce_to_words(passage), results, strict=True)
        )

    def _reduce(self, at: int) -> tuple[str, str]:
        if at not in self._reduced:
            self._reduced[at] = _reduce_to_words(self._results[at])
        return self._reduced[at]


def _reduce_to_words(text: str) -> tuple[str, str]:
    """Give a text's letters and digits, with the numbers of its lines and without."""
    plain: list[str] = []
    unnumbered = []
    for line in _ESCAPE.sub(decode_escape, text).split("\n"):
        numbers = _LINE_NUMBERS.match(line, 0, 400)
        start = numbers.end() if numbers else 0
        words = [
            _NOT_WORDS.sub("", line[at : at + _PIECE_CHARS])
            for at in range(start, len(line), _PIECE_CHARS)
        ]
        plain += (_NOT_WORDS.sub("", line[:start]), *words)
        unnumbered += words
    return "".join(plain), "".join(unnumbered)
