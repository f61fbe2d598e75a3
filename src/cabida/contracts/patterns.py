"""Regular expressions, which are limited in size as they are compiled and in time as they run."""

import regex

PATTERN_SECONDS = 0.25
MAX_PATTERN_SIZE = 500_000

_TOKEN = regex.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|\{(?P<least>\d+)(?:,\d*)?\}|.", regex.S)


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
