"""Regular expressions, which are limited in size as they are compiled and in time as they run."""

import regex

PATTERN_SECONDS = 0.25
MAX_PATTERN_SIZE = 500_000

_TOKEN = regex.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{(?P<least>\d+)(?:,\d*)?\}|.", regex.S)

_SPACES = "\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_ECMA_SETS = {
    "d": "0-9",
    "D": "\0-/:-\U0010ffff",
    "w": "0-9A-Z_a-z",
    "W": "\0-/:-@\\[-\\^`{-\U0010ffff",
    "s": _SPACES,
    "S": "\0-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e"
    "\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\U0010ffff",
}
_ECMA_TOKENS = {
    **{f"\\{letter}": f"[{members}]" for letter, members in _ECMA_SETS.items()},
    "$": r"\Z",
    ".": "[^\n\r\u2028\u2029]",
    r"\b": r"(?a:\b)",
    r"\B": r"(?a:\B)",
    "[]": "(?!)",
    "[^]": "(?s:.)",
    "{": r"\{",
}
_ESCAPE = r"\\(?:[pPu]\{[^{}]{1,60}\}|c[A-Za-z]|(?i:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|.)"
_ECMA_TOKEN = regex.compile(
    rf"\\k<(?P<group>\w+)>|{_ESCAPE}|\[(?P<negated>\^?)(?P<members>(?:\\.|[^\]\\])*+)\]"
    r"|\[.*|\{\d+(?:,\d*)?\}|[$.{]",
    regex.S,
)
_ECMA_MEMBER = regex.compile(rf"-?\\(?P<set>[dDwWsS])-?|{_ESCAPE}|\[", regex.S)


class BadPattern(Exception):
    """A pattern cannot be run. The message says why."""


def require_usable(pattern: str, max_size: int = MAX_PATTERN_SIZE) -> int:
    """Give a pattern's compiled size. Raises BadPattern if it is invalid or over `max_size`."""
    try:
        if (size := _unrolled_size(pattern, max_size)) > max_size:
            raise BadPattern("it repeats too much")
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
        raise BadPattern(str(error)) from None
    return size


def _unrolled_size(pattern: str, max_size: int) -> int:
    """Estimate a pattern's size with its repeats written out: `(a{9999}){9999}` takes 10 GB."""
    total = last = 0
    starts: list[int] = []
    for token in _TOKEN.finditer(pattern):
        if token["least"] or token[0] == "+":
            copies = int(token["least"] or 1)
            total += last * copies
            last *= copies + 1
        elif token[0] == ")" and starts:
            last = total - starts.pop()
        else:
            starts += [total] * (token[0] == "(")
            last = len(token[0])
            total += last
        if total > max_size:
            break
    return total


def find_matches(pattern: str, text: str) -> list[str]:
    """Every match. Raises TimeoutError where the pattern runs away."""
    return [match[0] for match in regex.finditer(pattern, text, timeout=PATTERN_SECONDS)]


def is_found(pattern: str, text: str) -> bool:
    """Whether the pattern matches anywhere. Raises TimeoutError where it runs away."""
    return regex.search(pattern, text, timeout=PATTERN_SECONDS) is not None


def translate_ecma(pattern: str) -> str:
    """Rewrite an ECMA-262 pattern, which is JSON Schema's kind, so that it means the same here."""
    # A pattern that sets these flags was written for another engine, and means what they say.
    flags = found[1] if (found := regex.match(r"\(\?([a-z]+)\)", pattern)) else ""
    kept = {"$"} if "m" in flags else set()
    kept |= {"."} if "s" in flags else set()

    def translate(token: regex.Match[str]) -> str:
        if token[0] in _ECMA_TOKENS:
            return token[0] if token[0] in kept else _ECMA_TOKENS[token[0]]
        if token["members"] is not None:
            return f"[{token['negated']}{_ECMA_MEMBER.sub(_translate_member, token['members'])}]"
        if token["group"]:
            return f"(?P={token['group']})"
        return _translate_escape(token[0])

    return _ECMA_TOKEN.sub(translate, pattern)


def _translate_member(member: regex.Match[str]) -> str:
    if member["set"]:
        # Beside a set such as `\w`, a hyphen is itself and makes no range.
        return _ECMA_SETS[member["set"]] + "\\-" * ("-" in member[0])
    return "\\[" if member[0] == "[" else _translate_escape(member[0])


def _translate_escape(text: str) -> str:
    if text.startswith("\\u{"):
        return f"\\U{text[3:-1]:0>8}"
    if text.startswith("\\u") and len(text) == 12:
        return bytes.fromhex(text.replace("\\u", "")).decode("utf-16-be")
    if text.startswith("\\c") and len(text) == 3:
        return f"\\x{ord(text[2]) % 32:02x}"
    return text
