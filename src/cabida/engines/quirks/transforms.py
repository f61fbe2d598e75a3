"""Request transforms: small functions that each make a request right for a provider in one way."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from msgspec import Struct

from cabida.core.conversation import Api, Json, Request
from cabida.engines.quirks.profile import Profile
from cabida.wire.body_edits import Edit, Positions
from cabida.wire.derivation import derive


class Target(Struct, frozen=True):
    """What a transform knows beside the body."""

    api: Api
    profile: Profile
    headers: Mapping[str, str]
    """The caller's, under the deployment's own."""
    places_cache_markers: bool = False
    signatures: Mapping[str, str] = {}
    """By call id: those that we passed on, and the caller has not returned."""
    cut_before_thoughts: bool = False
    """`fit` has shortened a history that holds signed reasoning."""


Transform: TypeAlias = Callable[[Json, Target], Edit | None]
"""Returns None where nothing must change. Raises `Untranslatable` where meaning would be lost."""


def apply_transforms(request: Request, target: Target, transforms: Iterable[Transform]) -> Request:
    body, changes = request.body, []
    positions: Positions | None = None
    for transform in transforms:
        if edit := transform(body, target):
            body = edit.body
            changes.append(edit.change)
            if positions and edit.positions:
                positions = [[at for old in new for at in positions[old]] for new in edit.positions]
            positions = positions or edit.positions
    return derive(request, body, changes, positions) if changes else request
