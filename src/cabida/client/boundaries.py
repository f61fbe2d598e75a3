"""Where a text is best cut: between sections, paragraphs, sentences, words or characters."""

import regex

_CLOSERS = r"""[\p{Pe}\p{Pf}\p{Pi}"'*_]*+"""
_BREAK = r"(?:\r\n|[\n\r\f\u2028\x85])"
_BLANK_LINES = rf"{_BREAK}(?:[^\S\r\n]*+{_BREAK})++"
_HEADING = r"\#{1,6}\ |§|第.{1,8}[章節节条條]|(?i:chapter|section|article|part)\ [\dIVXL]+\b"
# A full stop ends no initial, title or number of a clause, and no small letter follows it.
_STOP = r"(?<!\b(?:\p{L}|Mrs?|Ms|Dr|St|No|vs)|^[\d.]{1,9})\."
_SENTENCE = (
    rf"(?:{_STOP}|[!?…]){_CLOSERS}\s++(?!\p{{Ll}})"
    rf"|[\p{{Sentence_Terminal}}།--[.!?]]++[\p{{Pe}}\p{{Pf}}]*+\s*+"
)
_LEVELS = [
    (share, regex.compile(pattern, regex.V1 | regex.M))
    for share, pattern in (
        (0.85, rf"{_BREAK}(?={_HEADING})"),
        (0.7, rf"{_BLANK_LINES}|\u2029"),
        (0.85, rf"\p{{Sentence_Terminal}}{_CLOSERS}[^\S\r\n]*+{_BREAK}"),
        (0.6, _SENTENCE),
        (0.6, _BREAK),
        (0.6, r"\p{Sentence_Terminal}\s++"),
        (0.8, r"[^\S\xa0\u202f]++|[，、；،\u200b་]"),
    )
]
"""The best first, each with the share of a part that must be full for it to be worth cutting at."""
_OPENINGS = (_LEVELS[3][1], _LEVELS[-1][1])
_LOOKAHEAD = 64
_LETTER_BEFORE = regex.compile(r"(?r)[\p{L}\p{N}]")
# For each flag `\X` would count all those before it.
_CHARACTERS = regex.compile(r"(\p{Regional_Indicator}{2}(?=\p{Regional_Indicator})|\X)+")


def find_cut(text: str, start: int, reach: int) -> int:
    """Find the best end, up to `reach`, for the part that begins at `start`."""
    if reach >= len(text):
        return len(text)
    for share, pattern in _LEVELS:
        found = pattern.finditer(text, start + int((reach - start) * share), reach + _LOOKAHEAD)
        if ends := [match.end() for match in found if match.end() <= reach]:
            return _find_character(text, start, ends[-1])
    return _find_character(text, start, reach)


def find_opening(text: str, start: int, reach: int, end: int) -> int:
    """Find the first sentence or word from `reach` on, in the part from `start` to `end`."""
    for pattern in _OPENINGS:
        if (match := pattern.search(text, reach, (reach + end) // 2 + 1)) and match.end() < end:
            return _find_character(text, start, match.end())
    return _find_character(text, start, reach)


def _find_character(text: str, start: int, position: int) -> int:
    """Go back to where a character begins as a reader sees it, with its accents and joiners."""
    letter = _LETTER_BEFORE.search(text, start, max(start, position - _LOOKAHEAD))
    anchor = letter.start() if letter else start
    last = _CHARACTERS.match(text[anchor : position + 1])
    return anchor + last.start(1) if last else start
