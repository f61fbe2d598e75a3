"""Find the spaces that a paste from a web page leaves in YAML, which takes them for letters."""

import re
import unicodedata
from contextlib import suppress

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.tokens import ScalarToken

_MAX_DEPTH = 100
"""The scanner slows with every open bracket."""
_ODD = "\xa0\u1680\u180e\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff"
_SPACE = f"[{_ODD}]"
_GAP = f"[ \t{_ODD}]*+"
_WORD = rf"[^\s{_ODD}]++"
_KEY = rf"[^\s:{_ODD}]++"
_END = f"{_GAP}(?:#|$)"
# Among the words of a sentence such a space is meant, and is left alone.
_MISPLACED = re.compile(
    r" *+(?:- ++)*+(?:"
    rf"-?{_SPACE}"  # as indentation, or after a dash
    rf"|{_KEY}(?::{_SPACE}|{_SPACE}{_GAP}:)"  # beside a key's colon
    rf"|(?:{_KEY}: ++)?(?:"
    rf"{_SPACE}{_GAP}(?:{_WORD})?{_END}|{_WORD} *+{_SPACE}{_END}"  # round a value of one word
    rf"|(?=[\[{{]).*?(?:[\[\]{{}},:] *+{_SPACE}|{_SPACE} *+[\]}},:])"  # round an item in brackets
    r"))"
)


def find_misplaced_space(yaml: str) -> tuple[int, str] | None:
    """The first line where such a space changes the meaning, and what to say of it.

    Ask before parsing: the text may well parse, as something that was not meant.
    """
    yaml = yaml.removeprefix("\ufeff")
    if not re.search(_SPACE, yaml):
        return None
    for number, line in enumerate(re.split(r"\r\n?|\n", _mask_quoted_text(yaml)), 1):
        if found := _MISPLACED.match(re.split(r"(?:^|[ \t])#", line)[0]):
            space = re.findall(_SPACE, found[0])[-1]
            code = f"U+{ord(space):04X}"
            if unicodedata.category(space) == "Cf":
                return number, f"it has an invisible zero-width space ({code}); delete it"
            kind = "a no-break" if space in "\xa0\u2007\u202f" else "an unusual"
            return number, f"it has {kind} space ({code}) where only a plain one may stand"
    return None


def _mask_quoted_text(yaml: str) -> str:
    """Overwrite quoted and block text, which may hold any space, as far as the YAML scans."""
    characters = list(yaml)
    depth = 0
    with suppress(YAMLError, AssertionError, ValueError, OverflowError):
        for token in YAML(typ="safe", pure=True).scan(yaml):
            depth += (token.id in "[{") - (token.id in "]}")
            if depth > _MAX_DEPTH:
                break
            if isinstance(token, ScalarToken) and not token.plain:
                start, end = token.start_mark.index, token.end_mark.index
                characters[start:end] = re.sub(r"[^\r\n]", "x", yaml[start:end])
    return "".join(characters)
