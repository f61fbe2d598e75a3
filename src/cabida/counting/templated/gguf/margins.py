"""How many tokens an engine may make of a text, beyond our count, where we cannot follow it."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

import regex

from cabida.counting.templated.tokenizer import Margin

# The engines know Unicode 15, and tokenizers a later one.
_NEW_LETTERS = """558 58B-58C 5C8-5C9 88F 897 B53-B54 C5C CDC 1ACF-1AF0 1C89-1C8A 208F 209D-209F
    A7CB-A7CF A7D2 A7D4 A7DA-A7F1 AB6C-AB6D 10000-1CFFF 1D127-1D128 1D250-1D281 1D6A6 1DF1F-1E6FF
    2B73A-2B73F 2B81E 2CEA2-2CEAD 2EBF0-2EE5D 323B0-BFFFF"""
_NEW_SIGNS = """1B4E-1B4F 1B7F 20C1-20C4 2427-2429 2B96 2E60-2E63 2FFC-2FFF 31E4-31EF FBC3-FBD2
    FD90-FD91 FDC8-FDCE 1D1EB-1D1FF 1DB00-1DB1C 1F1AE 1F6D8-1F6D9 1F777-1F77A 1F7DA-1F7FF
    1F8B2-1F8D8 1FA54-1FA57 1FA89-1FA8F 1FABE 1FAC6-1FACD 1FADC-1FADF 1FAE9-1FAEF 1FAF9-1FAFA
    1FBCB-1FBFA"""
_LONG_S = "'ſ"
"""A suffix to tokenizers, which folds its case, and not to the engines."""
_WIDE_BLANK = r">[\x09-\x0d ]*[^\S\x00-\x7f]\s*"
_ASCII = bytes(range(128))
_TOKENS_PER_RARITY = 4
_MARKS = regex.compile(r"\p{M}")
_BLANK_RUNS = re.compile(r"[ ▁]{2,4}|[\n\t]{2}")


def rarities(
    patterns: Iterable[str], spellings: Iterable[str] = (), *, strips: bool = False
) -> Margin:
    """Build a margin for characters newer than the engine's Unicode, and ambiguous spellings.

    An engine that `strips` the blanks after special tokens knows only those of ASCII.
    """
    used = "".join(patterns)
    listed = _NEW_LETTERS * (r"\p{" in used) + f" {_NEW_SIGNS}" * (r"\p{P}" in used)
    spans = ("-".join(chr(int(end, 16)) for end in span.split("-")) for span in listed.split())
    # The first class is a quick test, which spares most characters the second.
    recent = re.compile(f"[^\\x00-\\u0557](?<=[{''.join(spans)}])") if listed else None
    odd = re.compile("|".join([*map(re.escape, spellings), *[_WIDE_BLANK] * strips]))

    def margin(text: str) -> int:
        found = (
            sum(len(spelling.encode()) + 2 for spelling in odd.findall(text)) if odd.pattern else 0
        )
        if recent and not text.isascii():
            wide = text.encode().translate(None, _ASCII).decode()
            found += _TOKENS_PER_RARITY * (
                len(recent.findall(wide)) + ("ſ" in wide and text.count(_LONG_S))
            )
        return found

    return margin


def overlaps(specials: Collection[str]) -> set[str]:
    """List texts where two special tokens overlap. Engines differ on which of them wins."""
    following = defaultdict(set)
    for token in specials:
        for at in range(1, len(token)):
            following[token[:at]].add(token[at])
    return {
        token + character
        for token in specials
        if len(set(token)) > 1  # Runs of one character come to the same either way.
        for at in range(1, len(token))
        for character in following.get(token[at:], ())
    }


def unknown_splitting(text: str) -> int:
    """Allow a token for each combining mark, which is where pre-tokenizers differ most."""
    return 0 if text.isascii() else len(_MARKS.findall(text))


def unknown_scores(text: str) -> int:
    """Allow a token for each run of blanks, which is where merge orders differ most."""
    return len(_BLANK_RUNS.findall(text))
