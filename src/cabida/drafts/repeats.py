"""Listings of one shop that compete with each other: the same title, or nearly the same tags."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cabida.contracts import Finding
from cabida.contracts.text import folded

_UNIQUE = ("title", "sku")
_FEWEST_TAGS = 4
# "Nearly all" leaves at most one tag in five unshared: 11 of 13.
_ONE_IN = 5

Listing = tuple[str, Mapping[str, Any]]
"""What a person calls it, and its fields."""


def repeats(listings: Sequence[Listing], *, both: bool = False) -> list[list[Finding]]:
    """Each listing's warnings. The later of a pair is warned, or else `both`."""
    found: list[dict[str, Finding]] = [{} for _ in listings]
    for earlier, later, path, what in (*_same_text(listings), *_same_tags(listings)):
        rule = "shared_tags" if path == "tags" else f"repeated_{path}"
        for one, other in [(later, earlier), (earlier, later)][: 1 + both]:
            message = f"{what} {listings[other][0]}."
            warning = Finding(path=path, rule=rule, severity="warning", message=message)
            found[one].setdefault(path, warning)
    return [list(each.values()) for each in found]


def _same_text(listings: Sequence[Listing]) -> Iterator[tuple[int, int, str, str]]:
    for path in _UNIQUE:
        first: dict[str, int] = {}
        for at, (_, fields) in enumerate(listings):
            text = folded(fields[path]) if isinstance(fields.get(path), str) else ""
            if text and first.setdefault(text, at) != at:
                yield first[text], at, path, f"This repeats the {path} of"


def _same_tags(listings: Sequence[Listing]) -> Iterator[tuple[int, int, str, str]]:
    sets = [_tags(fields.get("tags")) for _, fields in listings]
    users: defaultdict[str, list[int]] = defaultdict(list)
    for at, tags in enumerate(sets):
        if len(tags) < _FEWEST_TAGS:
            continue
        # A near twin must have one of these, and the rarest tags lead to the fewest listings.
        rarest = sorted(tags, key=lambda tag: (len(users[tag]), tag))[: len(tags) // _ONE_IN + 1]
        for earlier in (each for tag in rarest for each in users[tag]):
            shared, most = len(tags & sets[earlier]), max(len(tags), len(sets[earlier]))
            if most - shared <= most // _ONE_IN:
                yield earlier, at, "tags", f"{shared} tags are the same as those of"
                break
        for tag in tags:
            users[tag].append(at)


def _tags(value: object) -> set[str]:
    items = value if isinstance(value, list) else ()
    return {folded(each) for each in items if isinstance(each, str)}
