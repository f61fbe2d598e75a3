"""What stands in for text that is left out: its size, and the things that it named."""

import re
from collections import Counter
from collections.abc import Iterable, Set
from typing import Any

from cabida.cache import Cache, fingerprint
from cabida.core.errors import InvalidRequest
from cabida.counting.hosted import weights
from cabida.counting.hosted.text import CACHED_TEXTS, Estimator, cache_sizes
from cabida.jsonio import dumps, loads

GONE = "left out to fit the context window, and no longer visible"
MAX_NAMES = 200
READ_FOR_NAMES = 100_000
"""Characters, at each end."""

_WORD = re.compile(r"[\w./-]{3,100}")
# A path, an id, a number or a name from a program, which a later call may need letter for letter.
_IS_NAME = re.compile(r"[\d_./]|[a-z][A-Z]").search
_ERROR = re.compile(r"^.{0,80}?\b(?:\w*(?:Error|Exception)|error|ERROR|FAILED|fatal):? .*", re.M)

_size = cache_sizes(Estimator(weights.LARGE))
_names: Cache[int, tuple[str, ...]] = Cache(CACHED_TEXTS // 16)


def estimate_size(text: str) -> int:
    """An estimate that is the same on every turn and every machine, whatever the deployment."""
    return _size(text)[0]


def find_names(text: str) -> tuple[str, ...]:
    key = fingerprint(text)
    if (known := _names.get(key)) is not None:
        return known
    if len(text) > 2 * READ_FOR_NAMES:
        text = f"{text[:READ_FOR_NAMES]} {text[-READ_FOR_NAMES:]}"
    # In JSON, a line break would pass for the first letter of the next name.
    words = Counter(word.rstrip(".-") for word in _WORD.findall(text.replace("\\n", " ")))
    names = [word for word in words if len(word) > 2 and _IS_NAME(word) and word.strip("./-_")]
    return _names.put(key, tuple(names[:MAX_NAMES]))


def choose_names(names: Iterable[str], tokens: int, standing: Set[str] = frozenset()) -> list[str]:
    """As many as about so many tokens hold, leaving out those that stand elsewhere."""
    kept: dict[str, None] = {}
    for name in names:
        if name not in standing and name not in kept:
            if (tokens := tokens - 1 - len(name) // 4) < 0:
                break
            kept[name] = None
    return list(kept)


def note(what: str, names: list[str], error: str = "") -> str:
    said = f" It said: {error}" if error else ""
    named = f" It named: {' '.join(names)}" if names else ""
    return f"[{what} {GONE}.{said}{named}]"


def last_error(text: str) -> str:
    errors = _ERROR.findall(text[-600:])
    return str(errors[-1]).strip()[:160] if errors else ""


def keep_ends(text: str, keep: int, naming: int = 0) -> str:
    """Keep both ends, since a log's cause and a document's subject sit there."""
    head, tail = text[: keep - keep // 3], text[len(text) - keep // 3 :]
    if len(text) < keep + 200:
        return text
    names = choose_names(find_names(text), naming, {*_WORD.findall(head), *_WORD.findall(tail)})
    return f"{head}\n{note(f'{len(text) - keep} characters', names)}\n{tail}"


def shorten_arguments(arguments: str, keep: int, naming: int = 0) -> str | None:
    """A call's arguments with the ends of each long value, still JSON. None if none is long."""

    def within(value: Any) -> Any:
        if isinstance(value, str):
            return keep_ends(value, keep, naming)
        if not isinstance(value, list | dict):
            return value
        items = list(value.items()) if isinstance(value, dict) else list(enumerate(value))
        if len(items) > 2 * (ends := max(4, keep // 40)) + 1 and len(dumps(value)) > 2 * keep:
            items = [
                *items[:ends],
                ("...", note(f"{len(items) - 2 * ends} items", [])),
                *items[-ends:],
            ]
        kept = [(key, within(item)) for key, item in items]
        return dict(kept) if isinstance(value, dict) else [item for _, item in kept]

    if len(arguments) <= keep:
        return None
    try:
        shorter = dumps(within(loads(arguments))).decode()
    except (InvalidRequest, RecursionError):
        shorter = keep_ends(arguments, keep, naming)
    return shorter if len(shorter) < len(arguments) - 100 else None


RECALL = "recall_context"
CACHED_READINGS = CACHED_TEXTS // 4
_NOTE = re.compile(
    r"(?i)(?:\[[^\[\]]{0,60}|\d (?:\w+ ){1,4})(?:left out|omitted) to fit (?:in )?the context"
    rf"|\[Parameters left out\b|\b{RECALL}\(\W{{0,4}}message \d"
)
_ESCAPE = re.compile(r"\\{1,8}(?:u([0-9a-fA-F]{4})|[nrt])")


def holds_note(arguments: str) -> bool:
    """Do a new call's JSON arguments hold one of our notes, or a near copy of one?"""
    plain = _ESCAPE.sub(lambda found: chr(int(found[1] or "20", 16)), arguments)
    plain = " ".join(plain.split())
    lower = plain.lower()
    suspect = "to fit" in lower or "left out" in lower or RECALL in lower
    return suspect and _NOTE.search(plain) is not None


def keep_start(text: str, keep: int) -> str:
    """Cut between words, so that no piece of a name passes for a name."""
    return text if len(text) <= keep else f"{_whole_words(text[: keep + 1])} …".lstrip()


def _whole_words(text: str) -> str:
    """Leave out the last word, which may be a piece of one."""
    return text[: len(text) - len(_PIECE.match(text[::-1])[0])].rstrip()  # type: ignore[index]


_PIECE = re.compile(r"[!#-&*+\--9@-Z\\^_a-z~\u00c0-\u052f]*")
