"""What each model refuses or needs, from the dated rules in `data/profiles.yaml`."""

import re
from datetime import date
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import msgspec
from msgspec import Struct
from ruamel.yaml import YAML

from cabida.engines.quirks.profile import Profile


class _Maker(Struct, frozen=True, forbid_unknown_fields=True):
    verified_date: date
    source: str
    rules: dict[str, dict[str, Any]]


@lru_cache(maxsize=1024)
def find_profile(maker: str, model: str) -> Profile:
    """The rules that follow a model everywhere come first, so that its maker's own win."""
    sections = filter(None, map(_load_makers().get, ("anywhere", maker)))
    name = model[:200].lower().replace(".", "-")
    traits: dict[str, Any] = {}
    for pattern, rule in (rule for section in sections for rule in section.rules.items()):
        if re.search(rf"(?<![a-z0-9])(?:{pattern})", name):
            traits |= rule
    return msgspec.convert(traits, Profile)


@cache
def _load_makers() -> dict[str, _Maker]:
    text = files("cabida").joinpath("data/profiles.yaml").read_text("utf-8")
    return msgspec.convert(YAML(typ="safe").load(text), dict[str, _Maker])
