"""Write a route's setting as lines to paste into the configuration."""

import json
import re
from collections.abc import Sequence

from cabida.config.schema import Config


def place_in_route(
    config: Config, route: str | None, deployments: Sequence[str], line: str
) -> tuple[str, str] | None:
    """Say where a line goes, and give all that is to be pasted. None if it has no place."""
    if route in config.routes:
        return f"the route {route}", line
    if not (members := [name for name in config.deployments if name in deployments]):
        return None
    # A route takes over its name, so callers need change nothing.
    line = f"  {_write_scalar(route or 'auto')}: {{deployments: {write_list(members)}, {line}}}"
    if config.routes:
        return "the configuration's routes", line
    return "the configuration", f"routes:\n{line}"


def write_list(names: Sequence[str]) -> str:
    return f"[{', '.join(map(_write_scalar, names))}]"


def _write_scalar(name: str) -> str:
    plain = re.fullmatch(r"(?!(?:true|false|null)$)[a-z][\w.-]*", name, re.IGNORECASE)
    return name if plain else json.dumps(name)
