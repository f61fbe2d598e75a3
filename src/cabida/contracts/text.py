"""Ways to measure text, and to find things in it."""

import unicodedata
from collections.abc import Callable
from functools import lru_cache
from html.entities import html5
from typing import NamedTuple

import regex
from wcwidth import wcswidth

_GRAPHEME = regex.compile(r"\X")
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}']*")
_ALPHANUMERIC = regex.compile(r"[\p{L}\p{N}]")
_TWO_CAPITALS = regex.compile(r"\p{P}*\p{Lu}\p{M}*\p{Lu}")
_ELEMENTS = (
    "a|abbr|article|b|big|blockquote|body|br|button|center|code|del|div|em|embed|font|form|h[1-6]|"
    "head|hr|html|i|iframe|img|input|li|link|mark|meta|object|ol|p|pre|s|script|section|small|span|"
    "strike|strong|style|sub|sup|svg|table|tbody|td|th|thead|title|tr|u|ul|video"
)
# An opening tag needs a known name or an attribute, so "<3" and "a <b and c> d" stay text.
_HTML = regex.compile(
    rf"<(?:{_ELEMENTS})\s*+/?>|</[a-z][a-z0-9-]*+\s*+>|<[a-z][a-z0-9-]*+[\s/][^<>=]*+=[^<>]*+>"
    r"|<[a-z][a-z0-9-]*+\s*+/>|<!--|<!doctype|&#x?[0-9a-f]{1,7};|&(?P<entity>[a-z0-9]{2,31};)",
    regex.I,
)
_LIST_SEPARATOR = regex.compile(r"[,;|•·\n#，、]|\s[-–/]\s")
_MIN_KEYWORDS = 4
_MAX_KEYWORD_WORDS = 4


def compose_accents(text: str) -> str:
    return unicodedata.normalize("NFC", text)


@lru_cache(maxsize=4096)
def _fold_phrase(phrase: str) -> str:
    return fold_text(phrase)


def fold_text(text: str) -> str:
    """Normalise case, accents and spacing, so that texts which differ only in those are equal."""
    caseless = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(caseless.replace("’", "'").split())


def split_words(text: str) -> list[str]:
    return [token for token in text.split() if _ALPHANUMERIC.search(token)]


def split_folded_words(text: str) -> list[str]:
    return _WORD.findall(fold_text(text))


def _width(text: str) -> int:
    # wcswidth gives up on control characters, which take no room.
    return int(wcswidth(regex.sub(r"\p{Cc}", "", text)))


class Unit(NamedTuple):
    noun: str
    measure: Callable[[str], int]


UNITS = {
    "chars": Unit("character", lambda text: len(compose_accents(text))),
    "graphemes": Unit("grapheme", lambda text: len(_GRAPHEME.findall(text))),
    "bytes": Unit("UTF-8 byte", lambda text: len(text.encode())),
    "utf16": Unit("UTF-16 unit", lambda text: len(text.encode("utf-16-le")) // 2),
    "width": Unit("display column", _width),
    "words": Unit("word", lambda text: len(split_words(text))),
}


def allcaps_words(text: str) -> list[str]:
    """Words of two or more capitals and no small letter: "USB", but not "I" or "A4"."""
    return [word for word in text.split() if word.isupper() and sum(map(str.isupper, word)) > 1]


def double_capital_words(text: str) -> list[str]:
    """Words that begin with two capitals: "USB", and also "PDFs" and "USB-c"."""
    return [word for word in text.split() if _TWO_CAPITALS.match(word)]


def find_html(text: str) -> list[str]:
    found = _HTML.finditer(text)
    return [match[0] for match in found if not match["entity"] or match["entity"] in html5]


def find_keywords(text: str) -> list[str]:
    """The pieces of a text that is a run of short phrases and nothing else."""
    pieces = [piece for piece in _LIST_SEPARATOR.split(text) if split_words(piece)]
    long = sum(len(split_words(piece)) > _MAX_KEYWORD_WORDS for piece in pieces)
    # One long phrase in six does not make a sentence of a list.
    return pieces if len(pieces) >= _MIN_KEYWORDS and long <= len(pieces) // 6 else []


def has_phrase(folded_text: str, phrase: str) -> bool:
    """Whether the phrase is there, at word boundaries in scripts that are written with spaces."""
    if _fold_phrase(phrase) not in folded_text:
        return False
    letter = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]"
    edge = rf"(?:(?<!{letter})|(?!{letter}))"
    return bool(regex.search(edge + regex.escape(fold_text(phrase)) + edge, folded_text, regex.V1))


def name_character(character: str) -> str:
    if character.isascii() and character.isprintable():
        return repr(character)
    name = unicodedata.name(character, "").lower()
    return f"{character!r} ({f'U+{ord(character):04X} {name}'.strip()})"
