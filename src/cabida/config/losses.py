"""Find the limits that a reload would lose, as when the file is cut short."""

import re
from collections.abc import Iterator
from dataclasses import replace

from pydantic import BaseModel

from cabida.config.access import KeySettings, TeamSettings
from cabida.config.route_settings import RouteSettings, ToolSettings
from cabida.config.schema import Config, Retired
from cabida.core.errors import ConfigError


def refuse_losses(old: Config, new: Config) -> None:
    """A limit is lifted by stating its new value, and never by its line going missing."""
    kept = new.source.text
    whole = old.source.retired.text or old.source.text
    rest = whole[len(kept) :] if whole.startswith(kept) else ""
    if rest.partition("\n")[0].partition("#")[0].strip() and re.search(r"(?m)^[^#\n]+\Z", kept):
        raise ConfigError(f"{new.path} is cut short in the middle of a line.")
    for section in ("deployments", "keys"):
        if getattr(old, section) and not getattr(new, section):
            raise ConfigError(f"{new.path} has no {section} left. If that is meant, restart.")
    if lost := list(_find_losses(old, new)):
        raise ConfigError(
            f"{new.path} has lost {', '.join(lost)}, which could widen access. "
            "If that is meant, state the new value, such as null, or restart."
        )


def remember_retired(old: Config, new: Config) -> Config:
    """Note on `new` what has gone, so that it cannot come back later without its limits."""
    earlier = old.source.retired
    whole = earlier.text or old.source.text
    retired = Retired(
        keys=earlier.keys | old.keys,
        teams=earlier.teams | old.teams,
        routes=earlier.routes | old.routes,
        deployments=earlier.deployments | old.deployments,
        text=whole if whole.startswith(new.source.text) else "",
    )
    return new.read_from(replace(new.source, retired=retired))


def _find_losses(old: Config, new: Config) -> Iterator[str]:
    retired = old.source.retired
    yield from _find_unstated("", old, new, "allowed_hosts", "catalogue")
    if new.catalogue:
        # Without them, those names would go to a provider.
        yield from _find_unstated("", old, new, "aliases")
    yield from _find_unstated("limits.", old.limits, new.limits, *old.limits.model_fields_set)
    by_variable = {key.key_env: key for key in (*retired.keys.values(), *old.keys.values())}
    for name, key in new.keys.items():
        if before := old.keys.get(name) or by_variable.get(key.key_env) or retired.keys.get(name):
            yield from _find_unstated(f"keys.{name}.", before, key, *KeySettings.NEVER_BLANK)
    for name, team in new.teams.items():
        if earlier := old.teams.get(name) or retired.teams.get(name):
            yield from _find_unstated(f"teams.{name}.", earlier, team, *TeamSettings.NEVER_BLANK)
    for name, now in new.deployments.items():
        was = old.deployments.get(name) or retired.deployments.get(name)
        if was and (was.engine == now.engine or "engine" not in now.model_fields_set):
            yield from _find_unstated(f"deployments.{name}.", was, now, "base_url", "price")
    for name, route in (retired.routes | old.routes).items():
        # A deployment of the same name would answer in its place, with none of its rules.
        if name in new.routes or name in new.deployments:
            edited = new.routes.get(name) or RouteSettings(deployments=(name,))
            rules = ("tools", "contract", "check_tools", "max_repeated_calls", "overrides")
            yield from _find_unstated(f"routes.{name}.", route, edited, *rules)
            if route.tools and edited.tools:
                yield from _find_lost_tools(f"routes.{name}.tools.", route.tools, edited.tools)


def _find_lost_tools(prefix: str, old: ToolSettings, new: ToolSettings) -> Iterator[str]:
    yield from _find_unstated(prefix, old, new, "allow", "deny")
    if new.deny and new.deny != old.deny and new.deny == old.deny[: len(new.deny)]:
        yield f"the end of {prefix}deny"


def _find_unstated(prefix: str, old: BaseModel, new: BaseModel, *names: str) -> Iterator[str]:
    for name in names:
        if name not in new.model_fields_set and getattr(old, name) != getattr(new, name):
            yield prefix + name
