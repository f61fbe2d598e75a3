"""What an edit is, and how a list of them is applied."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from msgspec import Struct

from cabida.core.conversation import Api, Json, Request
from cabida.engines.quirks.profile import Profile
from cabida.wire.codecs import parse_request


class Target(Struct, frozen=True):
    api: Api
    profile: Profile
    headers: Mapping[str, str]
    """The caller's."""
    places_cache_markers: bool = False
    signatures: Mapping[str, str] = {}
    """By call id: those that we passed on, and the caller has not returned."""


Edited: TypeAlias = tuple[Json, str] | None
"""The new body with a phrase for what changed, or None where nothing had to."""
Edit: TypeAlias = Callable[[Json, Target], Edited]
"""It may raise `Untranslatable`, where the request would lose its meaning."""


def edited(
    request: Request, target: Target, edits: Iterable[Edit]
) -> tuple[Request, tuple[str, ...]]:
    body, changes = request.body, []
    for edit in edits:
        if done := edit(body, target):
            body = done[0]
            changes.append(done[1])
    return (parse_request(request.api, body), tuple(changes)) if changes else (request, ())


def without(node: Json, keys: Iterable[str]) -> Json:
    unwanted = set(keys)
    return {key: value for key, value in node.items() if key not in unwanted}


def each_entry(body: Json, change: Callable[[Json], Json | None], phrase: str) -> Edited:
    """Change every message or input item. None takes one out."""
    key = "messages" if "messages" in body else "input"
    if not isinstance(entries := body.get(key), list):
        return None
    changed = [new for each in entries if (new := change(each)) is not None]
    return None if changed == entries else (body | {key: changed}, phrase)


def blocks_of(entry: Json) -> list[Json]:
    content = entry.get("content")
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content if isinstance(content, list) else []
