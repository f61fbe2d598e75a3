"""What a text is made of, as counts that predict its tokens without any vocabulary.

Everything is `bytes.translate` and `bytes.count`, so the time is linear whatever the text.
"""

import re
from collections.abc import Iterable
from itertools import zip_longest
from string import ascii_lowercase, ascii_uppercase, digits, punctuation

ASCII_FEATURES = (
    "word",
    "letter",
    "capital",
    "open_ending",
    "six_letters",
    "twelve_letters",
    "three_consonants",
    "rare_letter",
    "english",
    "number",
    "digit",
    "mark_run",
    "mark",
    "three_marks",
    "json_separator",
    "loose_space",
    "two_spaces",
    "line_or_tab",
    "control",
)
# A character's first UTF-8 byte tells its script closely enough.
_SCRIPTS = {
    "accented": range(0xC2, 0xC6),
    "cyrillic": range(0xD0, 0xD2),
    "minority_cyrillic": range(0xD2, 0xD4),
    "other_two_bytes": [*range(0xC6, 0xD0), *range(0xD4, 0xE0)],
    "indic_or_thai": [0xE0],
    "kana": [0xE3],
    "han": range(0xE4, 0xEA),
    "hangul": range(0xEA, 0xEE),
    "other_three_bytes": [0xE1, 0xE2, 0xEE, 0xEF],
    "four_bytes": range(0xF0, 0xF5),
}
FEATURES = (*ASCII_FEATURES, *_SCRIPTS, "uncommon_han", "rare_byte", "wide_capital")


def _build_table(**classes: str) -> bytes:
    """Map each byte to the letter that names its class, or to `_`."""
    named = {ord(member): ord(name) for name, members in classes.items() for member in members}
    return bytes(named.get(byte, ord("_")) for byte in range(256))


_CONTROLS = "".join(chr(code) for code in [*range(32), 127] if chr(code) not in "\n\t\r")
_KINDS = _build_table(
    a=ascii_lowercase + ascii_uppercase, d=digits, m=punctuation, s=" ", n="\n\t\r", x=_CONTROLS
)
_SOUNDS = _build_table(c="bcdfghjklmnpqrstvwxzBCDFGHJKLMNPQRSTVWXZ", o="aiouAIOU", s=" ")
_CAPITALS = ascii_uppercase.encode()
_SCRIPT_TABLE = bytes(
    next((index for index, leads in enumerate(_SCRIPTS.values()) if byte in leads), 255)
    for byte in range(256)
)
_PIECE = 65_536
_NOT_LEAD_BYTES = bytes(range(0xC2))
_ASCII = bytes(range(128))
# Vocabularies spell any other character byte by byte, though its first byte is a common one's.
_RARE = re.compile(
    "[^\xa0-\u017f\u01a0-\u01b0\u0218-\u021b\u1ea0-\u1ef9"  # Latin, with Vietnamese
    "\u0386-\u03ce\u0400-\u045f\u05d0-\u05ea\u0600-\u06d5"  # Greek, Cyrillic, Hebrew, Arabic
    "\u0900-\u09ff\u0b80-\u0bff\u0e00-\u0e7f"  # Devanagari, Bengali, Tamil, Thai
    "\u2010-\u203a\u20ac\u2190-\u2193\u2500-\u259f\ufe0f\uff01-\uff5e"  # Marks, boxes
    "\u3000-\u30ff\u4e00-\u9fff\uac00-\ud7a3\U0001f000-\U0001faff]+"  # CJK, emoji
)
_NOT_CAPITALS = re.compile("[^\xc0-\xde\u0391-\u03a9\u0400-\u042f]+")
_NOT_HAN = re.compile("[^\u4000-\u9fff]+")
# Every vocabulary favours English, so its commonest words mark text that costs less per letter.
_ENGLISH = (b" th", b" and ", b" of ", b" you", b"ing ")


def features(text: str, utf8: bytes) -> list[int]:
    """Count each of `FEATURES`, stopping after the ASCII ones if there is nothing else."""
    kinds = utf8.translate(_KINDS)
    sounds = utf8.translate(_SOUNDS)
    count = kinds.count
    letters = count(b"a")
    figures = count(b"d")
    marks = count(b"m")
    pairs = count(b"ss")
    found = [
        _count_runs(kinds, b"a"),
        letters,
        len(utf8) - len(utf8.translate(None, _CAPITALS)),
        sounds.count(b"os"),
        count(b"a" * 6),
        count(b"a" * 12),
        sounds.count(b"ccc"),
        len(utf8) - len(utf8.translate(None, b"jkqxzJKQXZ")),
        sum(map(utf8.count, _ENGLISH)),
        _count_runs(kinds, b"d") if figures else 0,
        figures,
        _count_runs(kinds, b"m"),
        marks,
        count(b"mmm"),
        utf8.count(b'":') + utf8.count(b'",'),
        # Spaces that join neither the next word nor the next mark.
        _count_runs(kinds, b"s") - count(b"sa") - count(b"sm") + count(b"ssa"),
        pairs,
        count(b"n"),
        count(b"x"),
    ]
    if len(utf8) > len(text):
        wide = utf8.translate(None, _ASCII).decode("utf-8", "surrogatepass")
        scripts = utf8.translate(_SCRIPT_TABLE, _NOT_LEAD_BYTES)
        found += map(scripts.count, range(len(_SCRIPTS)))
        # GB 2312 holds the everyday characters; the others are mostly spelled byte by byte.
        found.append(_NOT_HAN.sub("", wide).encode("gb2312", "replace").count(b"?"))
        found.append(len("".join(_RARE.findall(wide)).encode("utf-8", "surrogatepass")))
        found.append(len(_NOT_CAPITALS.sub("", wide)))
    return found


def sum_features(texts: Iterable[str]) -> tuple[tuple[int, ...], int]:
    """Sum the features of several texts of any length, and their size in UTF-8."""
    sums: tuple[int, ...] = ()
    size = 0
    for text in texts:
        for start in range(0, len(text), _PIECE):
            piece = text[start : start + _PIECE]
            utf8 = piece.encode("utf-8", "surrogatepass")
            sums = tuple(map(sum, zip_longest(sums, features(piece, utf8), fillvalue=0)))
            size += len(utf8)
    return sums, size


_ONLY = {kind.encode(): _build_table(**{kind: kind}) for kind in "adms"}


def _count_runs(kinds: bytes, kind: bytes) -> int:
    return kinds.translate(_ONLY[kind]).count(b"_" + kind) + kinds.startswith(kind)
