"""Listings of one shop that compete with each other: the same title, or nearly the same tags."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from cabida.contracts import Finding
from cabida.contracts.text import fold_text

_UNIQUE = ("title", "sku")
_MIN_TAGS = 4
# "Nearly all" leaves at most one tag in five unshared: 11 of 13.
_ONE_IN = 5

# A shop is compared again at each edit, with nearly the same texts.
_fold = lru_cache(maxsize=2**16)(fold_text)

Listing = tuple[str, Mapping[str, Any]]
"""What a person calls it, and its fields."""


def find_repeats(listings: Sequence[Listing], *, both: bool = False) -> list[list[Finding]]:
    """List each listing's warnings. The later of a pair is warned, or else `both`."""
    found: list[dict[str, Finding]] = [{} for _ in listings]
    for earlier, later, path, what in (*_find_same_text(listings), *_find_same_tags(listings)):
        rule = "shared_tags" if path == "tags" else f"repeated_{path}"
        for one, other in [(later, earlier), (earlier, later)][: 1 + both]:
            message = f"{what} {listings[other][0]}."
            warning = Finding(path=path, rule=rule, severity="warning", message=message)
            found[one].setdefault(path, warning)
    return [list(warnings.values()) for warnings in found]


def _find_same_text(listings: Sequence[Listing]) -> Iterator[tuple[int, int, str, str]]:
    for path in _UNIQUE:
        first: dict[str, int] = {}
        for at, (_, fields) in enumerate(listings):
            text = _fold(fields[path]) if isinstance(fields.get(path), str) else ""
            if text and first.setdefault(text, at) != at:
                yield first[text], at, path, f"This repeats the {path} of"


def _find_same_tags(listings: Sequence[Listing]) -> Iterator[tuple[int, int, str, str]]:
    """Find pairs with nearly the same tags. Bit sets compare one with all the others at once."""
    sets = [_fold_tags(fields.get("tags")) for _, fields in listings]
    uses_left = Counter(tag for tags in sets for tag in tags)
    users: dict[str, int] = {}
    for at, tags in enumerate(sets):
        # lacking[n] has the earlier listings that lack at most n of these tags.
        lacking = [(1 << at) - 1] * (len(tags) // _ONE_IN + 1)
        for tag in tags:
            having = users.pop(tag, 0)
            lacking = [now & having | fewer for fewer, now in pairwise([0, *lacking])]
            uses_left[tag] -= 1
            if uses_left[tag]:
                users[tag] = having | 1 << at
        near = lacking[-1] if len(tags) >= _MIN_TAGS else 0
        while near:
            earlier = (near & -near).bit_length() - 1
            shared = len(tags & sets[earlier])
            most = max(len(tags), len(sets[earlier]))
            if most - shared <= most // _ONE_IN:
                yield earlier, at, "tags", f"{shared} tags are the same as those of"
                break
            near &= near - 1


def _fold_tags(value: object) -> set[str]:
    items = value if isinstance(value, list) else ()
    return {_fold(tag) for tag in items if isinstance(tag, str)}
