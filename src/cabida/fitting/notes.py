"""What stands in for text that is left out, and how a copy of it is known.

Notes stand only in results and in the user's turn. Where all of an exchange's work is left out, its
closing "Done" goes too, so that the model sees no example of claiming work without a call.
"""

import re
from collections.abc import Iterable

from msgspec import Struct

from cabida.cache import Cache, fingerprint
from cabida.core.offer import RECALL
from cabida.counting.hosted import weights
from cabida.counting.hosted.text import CACHED_TEXTS, Estimator, cache_sizes

NO_PARAMETERS = "[Parameters left out.]"
CACHED_READINGS = CACHED_TEXTS // 4
MAX_READ_FOR_NAMES = 200_000
"""In characters."""

_NOTE = re.compile(
    r"(?i)(?:\[[^\[\]]{0,60}|\d (?:\w+ ){1,4})(?:left out|omitted) to fit (?:in )?the context"
    rf"|\[Parameters left out\b|\b{RECALL}\(\W{{0,4}}(?:query\W{{1,8}})?message \d"
)
_ESCAPE = re.compile(r"\\{1,8}(?:u([0-9a-fA-F]{4})|[nrt])")
# The end of a word, in scripts that put spaces between words.
_PIECE = re.compile(r"[\\$@~+./\-0-9A-Z_a-z\u00c0-\u052f]*")
_WORD = re.compile(r"(?:\\|</)[\w./-]+|([\w~@$./-]+)")
# A path, an id or a name from a program, which a later call may need letter for letter.
_NAME = re.compile(r"[A-Za-z][\d_./]|[\d_./][A-Za-z]|[a-z][A-Z]")

_size = cache_sizes(Estimator(weights.LARGE))
_names: Cache[int, tuple[str, ...]] = Cache(CACHED_READINGS // 4)


class NoteWriter(Struct, frozen=True):
    offers_recall: bool

    def for_text(self, what: str, at: int, more: str = "") -> str:
        """Stand in for some of the message at an index."""
        return self._write(what, f'{RECALL}(query="message {at}") returns them.', more)

    def for_messages(self, count: int, log: str) -> str:
        how = f"{RECALL} returns any of them, by a path, a tool's name or some words."
        what = f"{count} message{'s' * (count > 1)}"
        return self._write(what, how, log and f" Their log, oldest first:\n{log}\n")

    def for_media(self, count: int) -> str:
        what = f"{count} attached"
        return NoteWriter(offers_recall=False).for_text(what, 0)

    def keep_ends(self, text: str, keep: int, at: int) -> str:
        """Keep both ends, since a log's cause and a document's subject sit there."""
        if len(text) < keep + 200:
            return text
        head = _drop_last_word(text[: keep - keep // 3 + 1])
        tail = _drop_last_word(text[: -keep // 3 - 2 : -1])[::-1]
        note = self.for_text(f"{len(text) - len(head) - len(tail)} characters", at)
        return f"{head}\n{note}\n{tail}"

    def _write(self, what: str, how: str, more: str) -> str:
        how = how if self.offers_recall else "Read or ask again for what you need."
        return f"[{what} left out to fit the context window. {how}{more}]"


def holds_note(arguments: str) -> bool:
    """Do a new call's JSON arguments hold one of our notes, or a near copy of one?"""
    plain = _ESCAPE.sub(lambda found: chr(int(found[1] or "20", 16)), arguments)
    plain = " ".join(plain.split()).lower()
    suspect = "to fit" in plain or "left out" in plain or RECALL in plain
    return suspect and _NOTE.search(plain) is not None


def estimate_size(text: str) -> int:
    """Estimate tokens in the same way on every turn and machine, whatever the deployment."""
    return _size(text)[0]


def find_names(text: str) -> tuple[str, ...]:
    """List the paths and identifiers in a text, each once and whole."""
    key = fingerprint(text)
    if (known := _names.get(key)) is not None:
        return known
    words = dict.fromkeys(_WORD.findall(keep_start(text, MAX_READ_FOR_NAMES)))
    names = (word.rstrip(".-") for word in words if 2 < len(word) <= 120)
    return _names.put(key, tuple(dict.fromkeys(filter(_NAME.search, names))))


def choose_names(names: Iterable[str], tokens: int, standing: set[str]) -> str:
    """Take as many as about so many tokens hold, of those not yet in `standing`, and add them."""
    chosen = []
    for name in names:
        if name not in standing:
            if (tokens := tokens - 1 - len(name) // 4) < 0:
                break
            chosen.append(name)
            standing.update((name, *name.split(".")))
    return " ".join(chosen)


def keep_start(text: str, keep: int) -> str:
    """Cut between words, so that no piece of a name passes for a name."""
    return text if len(text) <= keep else f"{_drop_last_word(text[: keep + 1])} …".lstrip()


def _drop_last_word(text: str) -> str:
    piece = _PIECE.match(text[::-1])
    return text[: len(text) - (piece.end() if piece else 0)].rstrip()
