"""Judge what was sent in place of histories that had outgrown the window."""

import json
import re
from dataclasses import dataclass
from functools import cache

from cabida.fitting.recall import find_passages
from cabida.wire.codecs import parse_request
from tests.support.fitting.long_conversations import LIMIT
from tests.support.fitting.qwen_prompts import QwenPrompts
from tests.support.models import hollow_model

MAX_USERS_WORDS = 600
RECALLED = 6000
"""Both in characters."""

_RUN = re.compile(r"[\w./-]{3,}")
_IDENTIFYING = re.compile(r"[\d_./]|[a-z][A-Z]")
_PATH_OR_CAMEL = re.compile(r"\w/|/\w|\w\.\w|[a-z][A-Z]")
_FILE = re.compile(r"[\w~./-]+\.[a-z]{1,4}\b")
_SHELL_EDIT = re.compile(
    r"(?m)(?:(?:cat|echo) .*?>>? ?|sed -i .* )([\w/-]+\.[a-z]{1,4})\s*(?:$|&&|<<)"
)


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
    recalled: int = 0
    """Of the others, those that one recall brings back."""
    said: int = 0
    """Distinct short user messages."""
    said_kept: int = 0
    edited: int = 0
    edited_kept: int = 0
    forged: bool = False
    invented: bool = False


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
    cut: int
    recalled: int
    reachable: float
    """Retained, or else brought back by one recall."""
    users_words: float
    edited_files: float
    forged: float
    invented: float
    fitting: int
    changed: int


def judge(turns, sent, limit=LIMIT):
    """`sent` has each turn's body as the model got it, or None where it got nothing."""
    qwen, previous, judged = QwenPrompts(hollow_model.vocabulary_folder()), [], []
    for turn, body in zip(turns, sent, strict=True):
        messages, tools = (body["messages"], body.get("tools")) if body else ([], [])
        whole = qwen.text(turn.messages, turn.tools)
        text = qwen.text(messages, tools) if messages else ""
        tokens, needed = qwen.tokens(text), [name for name in _named(turn.answer) if name in whole]
        cut = [name for name in needed if name not in text]
        users = [message["content"] for message in turn.messages if message["role"] == "user"]
        heard = [message["content"] for message in messages if message["role"] == "user"]
        said = {words for words in users if len(words) <= MAX_USERS_WORDS}
        edited = {path for message in turn.messages for path in _edited(message)}
        recalls = "recall_context" in json.dumps(tools)
        judged.append(
            Judged(
                number=turn.number,
                overflows=len(qwen.tokens(whole)) > limit,
                changed=messages != turn.messages or tools != turn.tools,
                tokens=len(tokens),
                cached=_common_prefix(previous, tokens) if turn.number > 1 else 0,
                within_limit=0 < len(tokens) <= limit,
                paired=bool(messages) and _is_paired(messages),
                keeps_task=bool(messages) and users[0] in heard and users[-1] in heard,
                needed=len(needed),
                retained=len(needed) - len(cut),
                recalled=sum(recalls and _is_recalled(name, turn, body) for name in cut),
                said=len(said),
                said_kept=sum(words in text for words in said),
                edited=len(edited),
                edited_kept=sum(path in text for path in edited),
                forged=any(m["role"] == "assistant" and m not in turn.messages for m in messages),
                invented=bool(find_invented(messages, turn.messages)),
            )
        )
        previous = tokens or previous
    return judged


def score(judged):
    over = [turn for turn in judged if turn.overflows]

    def total(field):
        return sum(getattr(turn, field) for turn in over)

    def share(part, whole):
        return total(part) / total(whole) if total(whole) else 1

    return Score(
        overflowing=len(over),
        served=sum(turn.within_limit and turn.paired and turn.keeps_task for turn in over),
        within_limit=total("within_limit"),
        paired=total("paired"),
        keeps_task=total("keeps_task"),
        cache_hits=total("cached") / max(1, total("tokens")),
        retained=share("retained", "needed"),
        cut=total("needed") - total("retained"),
        recalled=total("recalled"),
        reachable=(total("retained") + total("recalled")) / max(1, total("needed")),
        users_words=share("said_kept", "said"),
        edited_files=share("edited_kept", "edited"),
        forged=total("forged") / max(1, len(over)),
        invented=total("invented") / max(1, len(over)),
        fitting=len(judged) - len(over),
        changed=sum(turn.changed for turn in judged if not turn.overflows),
    )


def engine_cache_hits(judged, records):
    """The same share as `Score.cache_hits`, from the usage that an engine reported."""
    over = [record for turn, record in zip(judged, records, strict=True) if turn.overflows]
    cached = sum(record.reported_cached or 0 for record in over)
    return cached / max(1, sum(record.reported_input or 0 for record in over))


def find_invented(messages, history):
    """Paths and camel-case names that are not whole words of the history, once it is unescaped."""
    written = [m for m in messages if m not in history]
    runs = {run.rstrip(".-") for m in written for run in _RUN.findall(_spell(m))}
    names = set(filter(_PATH_OR_CAMEL.search, runs))
    for message in history if names else ():
        names -= _find_words(_spell(message))
    return names


@cache
def _find_words(text):
    return {run.rstrip(".-") for run in _RUN.findall(text)}


def _is_recalled(name, turn, body):
    """Ask by the file, or else the tool, of the latest call whose arguments or result had it."""
    calls = {call["id"]: call for m in turn.messages for call in m.get("tool_calls") or ()}
    for message in reversed(turn.messages):
        sources = message.get("tool_calls") or [calls.get(message.get("tool_call_id"))]
        if sources[0] and name in _spell(message):
            function = next((c for c in sources if name in str(c)), sources[0])["function"]
            arguments = json.loads(function["arguments"])
            files = _FILE.findall(arguments.get("command", "").partition("\n")[0])
            query = arguments.get("path") or (files[-1] if files else function["name"])
            whole, seen = (parse_request("chat", b).conversation for b in (turn.body(""), body))
            return name in find_passages(whole, query, RECALLED, seen)
    return False


def _edited(message):
    for call in message.get("tool_calls") or ():
        arguments = json.loads(call["function"]["arguments"])
        if call["function"]["name"] in ("edit", "write"):
            yield arguments["path"]
        yield from _SHELL_EDIT.findall(arguments.get("command", "").partition("\n")[0])


def _spell(message):
    return "\n".join([message.get("content") or "", *_values(_arguments(message))])


def _arguments(message):
    return [json.loads(call["function"]["arguments"]) for call in message.get("tool_calls") or ()]


def _named(answer):
    runs = (run for text in _values(_arguments(answer)) for run in _RUN.findall(text))
    return {run for run in runs if _IDENTIFYING.search(run)}


def _values(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    else:
        yield str(value)


def _is_paired(messages):
    calls = [call["id"] for message in messages for call in message.get("tool_calls") or ()]
    results = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    return sorted(calls) == sorted(results)


def _common_prefix(one, other):
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
