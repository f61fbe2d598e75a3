"""Finds the JSON object in what a model wrote: bare, fenced, amid prose or after reasoning."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field

import msgspec

from cabida.core.conversation import Json

_TAGS = "think|thinking|thought|reasoning"
_LANDMARK = re.compile(
    rf"(?P<open><(?:{_TAGS})>|\[THINK\])|(?P<close></(?:{_TAGS})>|\[/THINK\])|\{{\s*[\"}}]", re.I
)
_REASONING_END = re.compile(rf"</(?:{_TAGS})>|\[/THINK\]", re.I)
_STOP = re.compile(r'"stop_reason"\s*:\s*"((?:[^"\\]|\\.)*+)')
_MOST_FAILURES = 100
MOST_DEPTH = 64


@dataclass
class Answer:
    """What is left of a reply once its reasoning is set aside."""

    text: str
    reasoned: bool = False
    objects: list[Json] = field(default_factory=list)
    problem: str | None = None
    """Why the first thing that looked like an object could not be read."""

    def best(self, names: Collection[str]) -> Json | None:
        """The object with most of the wanted fields; the last, as a model may correct itself."""
        best = max(reversed(self.objects), key=lambda o: len(o.keys() & names), default=None)
        # What parses inside a broken object is a fragment of the answer, not the answer.
        return None if best is None or (self.problem and not best.keys() & names) else best

    def written_stop(self) -> str | None:
        """A stop counts even where the JSON around it is broken or cut off."""
        for written in _STOP.findall(self.text):
            try:
                reason = msgspec.json.decode(f'"{written}"', type=str)
            except msgspec.DecodeError:
                reason = written
            if reason.strip():
                return reason.strip()
        return None


def read_answer(text: str) -> Answer:
    """One pass, so that a tag inside a JSON string is text and JSON inside a tag is reasoning."""
    answer = Answer(text)
    position = failures = 0
    while failures < _MOST_FAILURES and (found := _LANDMARK.search(text, position)):
        if found["open"]:
            end = _REASONING_END.search(text, found.end())
            position = end.end() if end else len(text)
            if answer.objects or answer.problem:
                answer.text = answer.text.replace(text[found.start() : position], "", 1)
            else:
                answer = Answer(text[position:], reasoned=True)
        elif found["close"]:
            # Some templates write the opening tag themselves, so all before this was reasoning.
            position = found.end()
            answer = Answer(text[position:], reasoned=True)
        else:
            position, problem = _read_object(text, found.start(), answer.objects)
            answer.problem = answer.problem or problem
            failures += problem is not None
    return answer


def _read_object(text: str, start: int, objects: list[Json]) -> tuple[int, str | None]:
    too_deep = f"it is nested more than {MOST_DEPTH} deep"
    try:
        _, end = json.JSONDecoder().raw_decode(text, start)
        # Stricter than the standard library, which lets NaN and lone surrogates through.
        value = msgspec.json.decode(text[start:end])
    except json.JSONDecodeError as error:
        near = text[max(start, error.pos - 30) : error.pos + 20]
        return max(error.pos, start + 1), f"{error.msg.removesuffix(' at')}, near {near!r}"
    except RecursionError:
        return len(text), too_deep
    except ValueError as error:
        return start + 1, str(error)
    if is_too_deep(value):
        return end, too_deep
    objects.append(value)
    return end, None


def is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MOST_DEPTH + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return False
    return True
