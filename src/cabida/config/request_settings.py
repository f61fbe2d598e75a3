"""A route's `defaults` and `overrides`: fields of a request, by Chat Completions' names."""

import math
import re
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BeforeValidator

from cabida.config.values import read_number

_SPELLINGS = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "stop_sequences": "stop",
    "effort": "reasoning_effort",
}
_RANGES = {
    "temperature": (0, 2),
    "top_p": (0, 1),
    "presence_penalty": (-2, 2),
    "frequency_penalty": (-2, 2),
}
_NOT_SETTINGS = (
    *("model", "messages", "input", "system", "instructions", "n", "stream", "stream_options"),
    *("tools", "tool_choice", "functions", "function_call", "response_format"),
    *("previous_response_id", "api_key"),
)
_TEXTS = ("user", "metadata", "prompt_cache_key", "safety_identifier")


def _read_settings(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict) or not isinstance(extra := given.get("extra_body", {}), dict):
        raise ValueError("must be a mapping such as {temperature: 0.2}")
    settings = {}
    for spelled, value in (given | extra).items():
        name = _SPELLINGS.get(str(spelled), str(spelled))
        if name.isdecimal():
            raise ValueError(f"has a key {name}. Between braces, write numbers without a comma")
        if name == "extra_body" or value == "":
            continue
        if name in _NOT_SETTINGS or name in settings:
            raise ValueError(f"cannot set {name}{' twice' if name in settings else ''}")
        # Any other name may be an engine's own, so only a near miss is known to be a mistake.
        known = (*_RANGES, *_SPELLINGS, *_SPELLINGS.values())
        if name not in known and (near := get_close_matches(name.lower(), known, 1, 0.88)):
            raise ValueError(f"has {name}. Did you mean {near[0]!r}?")
        try:
            settings[name] = None if value is None else _read_value(name, value)
        except ValueError as error:
            raise ValueError(f"has a {name} that {error}") from None
    return settings


def _read_value(name: str, value: Any) -> Any:
    if name == "max_tokens":
        if type(cap := read_number(value)) is not int or not 0 < cap <= 2**30:
            raise ValueError("must be a whole number above 0")
        return cap
    if name in _RANGES:
        number, (least, most) = read_number(value), _RANGES[name]
        if not (isinstance(number, int | float) and least <= number <= most):
            raise ValueError(f"must be a number from {least} to {most}")
        return number
    if name == "reasoning_effort":
        if not (isinstance(value, str) and value.isalpha()):
            raise ValueError("must be a word such as none, low or high")
        return value.lower()
    if name == "stop":
        stops = value if isinstance(value, list) else [value]
        if not all(type(stop) in (str, int) and stop != "" for stop in stops):
            raise ValueError("must be a list of texts")
        return [str(stop) for stop in stops]
    return _read_json(value, numbers=name not in _TEXTS)


def _read_json(value: Any, *, numbers: bool) -> Any:
    """The file's reader leaves a fraction as text, and so does a variable any number."""
    if isinstance(value, dict):
        return {key: _read_json(inner, numbers=numbers) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_read_json(inner, numbers=numbers) for inner in value]
    if value is None or isinstance(value, bool):
        return value
    text = str(value)
    if not (numbers and re.fullmatch(r"-?((0|[1-9]\d{0,17})(\.\d+)?|\.\d+)(e[-+]?\d+)?", text)):
        return text
    if not math.isfinite(float(text)):
        raise ValueError("is too large")
    return int(text) if text.lstrip("-").isdecimal() else float(text)


RequestSettings = Annotated[dict[str, Any], BeforeValidator(_read_settings)]
