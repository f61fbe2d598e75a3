"""Lay our settings over the user's: on a command line, and in JSON."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cabida.core.errors import ConfigError

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


class Arguments:
    """An agent's command line, from which options can be taken out."""

    def __init__(self, arguments: Sequence[str]) -> None:
        end = arguments.index("--") if "--" in arguments else len(arguments)
        self._options = list(arguments[:end])
        self._operands = list(arguments[end:])

    @property
    def rest(self) -> list[str]:
        return self._options + self._operands

    def has(self, name: str) -> bool:
        return any(option.partition("=")[0] == name for option in self._options)

    def take(self, *names: str) -> list[str]:
        """Remove every use of an option that has a value, and give the values."""
        values = []
        kept = []
        words = iter(self._options)
        for word in words:
            name, equals, value = word.partition("=")
            if name in names:
                values.append(value if equals else next(words, ""))
            elif word[:2] in names:
                values.append(word[2:])
            else:
                kept.append(word)
        self._options = kept
        return values

    def drop(self, *names: str, switches: Sequence[str] = ()) -> list[str]:
        """Remove these options, and give the names of those that were there."""
        found = [name for name in names if self.take(name)]
        found += [name for name in switches if name in self._options]
        self._options = [word for word in self._options if word not in switches]
        return found


def read_settings(path: Path) -> dict[str, Any]:
    """Read a JSON object that may have comments. A file that is missing or empty gives none."""
    try:
        text = _STRING_OR_COMMENT.sub(r"\1", path.read_text("utf-8-sig"))
        settings = json.loads(text.strip() or "{}")
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not JSON: {error}.") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{path} must hold a JSON object.")
    return settings


def merge_settings(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(theirs)
    for key, value in ours.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge_settings(merged[key], value) if both else value
    return merged
