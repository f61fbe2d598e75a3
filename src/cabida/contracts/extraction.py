"""Finds the JSON object in what a model wrote: bare, fenced, amid prose or after reasoning."""

import json
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from cabida.contracts.outcome import quote
from cabida.core.conversation import Json

_TAGS = "think|thinking|thought|reasoning"
_LANDMARK = re.compile(
    rf"(?P<open><(?:{_TAGS})>|\[THINK\])|(?P<close></(?:{_TAGS})>|\[/THINK\])"
    r"|\{\s*(?:[\"}]|'?\w+'?\s*:)",
    re.I,
)
_REASONING_END = re.compile(rf"</(?:{_TAGS})>|\[/THINK\]", re.I)
# What follows an object that is only one of a list's, or a part of a broken one.
_IN_A_LIST = re.compile(r"\s*,\s*(?=\{)")
_IN_AN_OBJECT = re.compile(r"[\s\]]*(\}|,\s*\S+\s*:)")
_FENCE = re.compile(r"\s*```")
_SEVERAL = "one object is wanted, and it is a list of several"
_STOP = re.compile(r'"stop_reason"\s*:\s*"((?:[^"\\]|\\.)*+)')
_MAX_FAILURES = 100
MAX_JSON_DEPTH = 64
_TOO_DEEP = f"it is nested more than {MAX_JSON_DEPTH} deep"
_NO_REASON = (
    *("", "null", "none", "nil", "undefined", "empty", "false", "no", "n/a", "na", "n.a"),
    *("not applicable", "no reason", "no stop", "no stop reason", "no reason to stop"),
)


def _refuse_conflicting_keys(pairs: list[tuple[str, Any]]) -> Json:
    """Build an object. Of two values for one key, to keep either would lose the other."""
    members = dict(pairs)
    for name, value in pairs if len(members) < len(pairs) else ():
        if members[name] != value:
            raise ValueError(f"the key {quote(name, 60)} is given twice")
    return members


# A raw line break or tab in a string can mean nothing else, so it is read as what it is.
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_refuse_conflicting_keys)


@dataclass
class ExtractedAnswer:
    """What is left of a reply once its reasoning is set aside."""

    text: str
    reasoned: bool = False
    objects: list[Json] = field(default_factory=list)
    fenced: list[Json] = field(default_factory=list)
    problem: str | None = None
    """Why the first thing that looked like an object could not be read."""

    def best(self, names: Collection[str]) -> Json | None:
        """Choose the object with most of these keys. Ties go to a fenced one, then the last."""
        ranked = (*self.fenced[::-1], *self.objects[::-1])
        best = max(ranked, key=lambda found: len(found.keys() & names), default=None)
        # What parses inside a broken object is a fragment of the answer, not the answer.
        return None if best is None or (self.problem and not best.keys() & names) else best

    def written_stop(self) -> str | None:
        """Find a `stop_reason` in the text, even where the JSON round it is broken or cut off."""
        for written in _STOP.findall(self.text):
            with suppress(ValueError):
                written = _as_strict_json(_DECODER.decode(f'"{written}"'))
            if reason := read_stop_reason(written):
                return reason
        return None


def read_stop_reason(value: object) -> str | None:
    """Read a `stop_reason`. Null, blank and words such as "none" mean no stop."""
    if isinstance(value, str):
        bare = " ".join(value.casefold().replace("_", " ").split()).strip("-–—.\"'()<>[] ")
        return None if bare in _NO_REASON else value.strip()
    return json.dumps(value, ensure_ascii=False, default=str) if value else None


def read_answer(text: str) -> ExtractedAnswer:
    """Drop a reply's reasoning, and collect the JSON objects in the rest.

    It is one pass, so that a tag inside a JSON string is text and JSON inside a tag is reasoning.
    """
    answer = ExtractedAnswer(text)
    position = 0
    failures = 0
    next_item = -1
    while failures < _MAX_FAILURES and (found := _LANDMARK.search(text, position)):
        if found["open"]:
            end = _REASONING_END.search(text, found.end())
            position = end.end() if end else len(text)
            if answer.objects or answer.problem:
                answer.text = answer.text.replace(text[found.start() : position], "", 1)
            else:
                answer = ExtractedAnswer(text[position:], reasoned=True)
        elif found["close"]:
            # Some templates write the opening tag themselves, so all before this was reasoning.
            position = found.end()
            answer = ExtractedAnswer(text[position:], reasoned=True)
        else:
            value, position, problem = _read_object(text, found.start())
            if value is not None:
                following = _IN_A_LIST.match(text, position)
                if following or found.start() == next_item:
                    next_item = following.end() if following else -1
                    problem = _SEVERAL
                elif not (answer.problem and _IN_AN_OBJECT.match(text, position)):
                    answer.objects.append(value)
                    answer.fenced += [value] * bool(_FENCE.match(text, position))
            answer.problem = answer.problem or problem
            failures += problem is not None
    return answer


def _read_object(text: str, start: int) -> tuple[Json | None, int, str | None]:
    try:
        value, end = _DECODER.raw_decode(text, start)
        value = _as_strict_json(value)
    except json.JSONDecodeError as error:
        return None, max(error.pos, start + 1), _describe_syntax_error(error, start)
    except RecursionError:
        return None, len(text), _TOO_DEEP
    except ValueError as error:
        return None, start + 1, str(error)
    if is_too_deep(value):
        return None, end, _TOO_DEEP
    return value, end, None


def _as_strict_json(value: object) -> Any:
    """Refuse NaN and lone surrogates, which the standard library lets through."""
    return msgspec.json.decode(json.dumps(value))


def read_value(text: str) -> Any:
    """Read a text that is one JSON value, or has one in its only code fence. Raises ValueError."""
    fenced = text.split("```")
    bare = fenced[1].removeprefix("json") if len(fenced) == 3 else text
    for written in (text, bare):
        with suppress(ValueError, RecursionError):
            if not is_too_deep(value := _as_strict_json(_DECODER.decode(written))):
                return value
    raise ValueError("it is not one JSON value")


def read_arguments(text: str) -> Json:
    """A call's arguments, which are one object and nothing else. Raises ValueError, saying why."""
    try:
        value = _as_strict_json(
            json.loads(text, strict=False, object_pairs_hook=refuse_repeated_keys)
        )
    except json.JSONDecodeError as error:
        raise ValueError(_describe_syntax_error(error, 0)) from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if not isinstance(value, dict):
        raise ValueError(f"it is {quote(value, 60)}")
    if is_too_deep(value):
        raise ValueError(_TOO_DEEP)
    return value


def refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> Json:
    """Build an object, refusing a repeated key: the caller might take the unchecked value."""
    if len(members := dict(pairs)) < len(pairs):
        (name, _), *_ = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"the key {quote(name, 60)} is given twice")
    return members


def _describe_syntax_error(error: json.JSONDecodeError, start: int) -> str:
    near = error.doc[max(start, error.pos - 30) : error.pos + 20]
    return f"{error.msg.removesuffix(' at')}, near {near!r}"


def is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return False
    return True
