"""What every engine's habits have in common."""

from __future__ import annotations

import json
from collections.abc import Mapping
from datetime import date
from typing import Any, Protocol

from msgspec import Struct

from cabida.core.conversation import Json
from cabida.core.errors import InvalidRequest


class Rendered(Struct):
    prompt: str
    doubts: list[tuple[str, int]] = []
    """Each reason why the engine's prompt may differ, and by how many tokens at most."""


class Renderer(Protocol):
    """One template, as one engine runs it."""

    def render(self, body: Json, today: date) -> Rendered: ...


def to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """The `tojson` of chat templates, which unlike Jinja's keeps the order and escapes no HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def clock(today: date) -> Mapping[str, Any]:
    return {"strftime_now": today.strftime}


def template_arguments(body: Json) -> Json:
    arguments = body.get("chat_template_kwargs") or {}
    if not isinstance(arguments, dict):
        raise InvalidRequest("`chat_template_kwargs` must be an object.")
    return arguments


def texts(content: Any) -> list[str]:
    """The text parts of a message's content."""
    if isinstance(content, list):
        found = (
            part.get("text", part.get("refusal")) for part in content if isinstance(part, dict)
        )
        return [text for text in found if isinstance(text, str)]
    return [content] if isinstance(content, str) else []


def parsed_arguments(arguments: Any) -> Any:
    """A call's arguments as a value; text that is not JSON stays text."""
    if not isinstance(arguments, str):
        return arguments
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments
