"""Regular expressions, which are limited in size as they are compiled and in time as they run."""

import regex

PATTERN_SECONDS = 0.25
MAX_PATTERN_SIZE = 500_000

_TOKEN = regex.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{(?P<least>\d+)(?:,\d*)?\}|.", regex.S)


class BadPattern(Exception):
    """It says why the pattern cannot be run."""


def require_usable(pattern: str, most: int = MAX_PATTERN_SIZE) -> int:
    """Its size, which is at most `most`."""
    try:
        if (size := _unrolled_size(pattern, most)) > most:
            raise BadPattern("it repeats too much")
        regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, ValueError, KeyError) as error:
        raise BadPattern(str(error)) from None
    return size


def _unrolled_size(pattern: str, most: int) -> int:
    """The compiler writes out each required repeat, so `(a{9999}){9999}` would take 10 GB."""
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
        if total > most:
            break
    return total


def find_matches(pattern: str, text: str) -> list[str]:
    """Every match. Raises TimeoutError where the pattern runs away."""
    return [match[0] for match in regex.finditer(pattern, text, timeout=PATTERN_SECONDS)]


def is_found(pattern: str, text: str) -> bool:
    """Raises TimeoutError where the pattern runs away."""
    return regex.search(pattern, text, timeout=PATTERN_SECONDS) is not None
