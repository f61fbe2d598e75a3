"""Judge what was sent in place of histories that had outgrown the window."""

import json
import re
from dataclasses import dataclass

from tests.support.fitting.long_conversations import LIMIT
from tests.support.fitting.qwen_prompts import QwenPrompts
from tests.support.models import hollow_model

_RUN = re.compile(r"[\w./-]{3,}")
_IDENTIFYING = re.compile(r"[\d_./]|[a-z][A-Z]")


@dataclass(frozen=True, kw_only=True)
class Judged:
    number: int
    overflows: bool
    changed: bool
    tokens: int = 0
    cached: int = 0
    """The common prefix with the previous turn's prompt."""
    within_limit: bool = False
    paired: bool = False
    keeps_task: bool = False
    needed: int = 0
    """Identifiers of the call that came next which stand in the whole history."""
    retained: int = 0


@dataclass(frozen=True, kw_only=True)
class Score:
    """All but `fitting` and `changed` are over the turns that overflow."""

    overflowing: int
    served: int
    within_limit: int
    paired: int
    keeps_task: int
    cache_hits: float
    retained: float
    fitting: int
    changed: int


def judge(turns, sent, limit=LIMIT):
    """`sent` has each turn's messages as the model got them, or None where it got nothing."""
    qwen, previous, judged = QwenPrompts(hollow_model.vocabulary_folder()), [], []
    for turn, messages in zip(turns, sent, strict=True):
        whole = qwen.text(turn.messages, turn.tools)
        text = qwen.text(messages, turn.tools) if messages else ""
        tokens, needed = qwen.tokens(text), [each for each in _named(turn.answer) if each in whole]
        users = [each for each in turn.messages if each["role"] == "user"]
        judged.append(
            Judged(
                number=turn.number,
                overflows=len(qwen.tokens(whole)) > limit,
                changed=messages != turn.messages,
                tokens=len(tokens),
                cached=_common_prefix(previous, tokens) if turn.number > 1 else 0,
                within_limit=0 < len(tokens) <= limit,
                paired=bool(messages) and _is_paired(messages),
                keeps_task=bool(messages) and users[0] in messages and users[-1] in messages,
                needed=len(needed),
                retained=sum(each in text for each in needed),
            )
        )
        previous = tokens or previous
    return judged


def score(judged):
    over = [each for each in judged if each.overflows]

    def total(field):
        return sum(getattr(each, field) for each in over)

    return Score(
        overflowing=len(over),
        served=sum(each.within_limit and each.paired and each.keeps_task for each in over),
        within_limit=total("within_limit"),
        paired=total("paired"),
        keeps_task=total("keeps_task"),
        cache_hits=total("cached") / max(1, total("tokens")),
        retained=total("retained") / max(1, total("needed")),
        fitting=len(judged) - len(over),
        changed=sum(each.changed for each in judged if not each.overflows),
    )


def engine_cache_hits(judged, records):
    """The same share as `Score.cache_hits`, from the usage that an engine reported."""
    over = [record for each, record in zip(judged, records, strict=True) if each.overflows]
    cached = sum(each.reported_cached or 0 for each in over)
    return cached / max(1, sum(each.reported_input or 0 for each in over))


def _named(answer):
    calls = answer.get("tool_calls") or ()
    arguments = [json.loads(each["function"]["arguments"]) for each in calls]
    runs = (run for text in _values(arguments) for run in _RUN.findall(text))
    return {run for run in runs if _IDENTIFYING.search(run)}


def _values(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _values(each)
    else:
        yield str(value)


def _is_paired(messages):
    calls = [call["id"] for each in messages for call in each.get("tool_calls") or ()]
    results = [each["tool_call_id"] for each in messages if each["role"] == "tool"]
    return sorted(calls) == sorted(results)


def _common_prefix(one, other):
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
