"""The log that stands in for turns that are left out. All that it holds is quoted from them.

No name is cut in two, and later lines of a quoted result are indented, so that none can pass for a
line of the log. Each kind of line has a share of the room, and is filled newest first. A file that
a script changes by a name that it computes is not seen as changed.
"""

import re
from collections.abc import Container, Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from cabida.core.conversation import Reasoning
from cabida.fitting.actions import Action, spell_call
from cabida.fitting.history import History, Turn
from cabida.fitting.notes import NoteWriter, estimate_size, keep_start
from cabida.fitting.speakers import MAX_ASIDE, find_quoted

Kind: TypeAlias = Literal[
    "words", "plan", "changed", "instructions", "aside", "failed", "reason", "read", "ran"
]
SHARES: dict[Kind, float] = {
    "words": 0.45,
    "plan": 0.15,
    "changed": 0.15,
    "instructions": 0.15,
    "aside": 0.04,
    "failed": 0.03,
    "reason": 0.05,
    "read": 0.04,
    "ran": 0.03,
}
"""Of the room, at most, in the order of their value."""
ESSENTIAL: tuple[Kind, ...] = ("words", "plan", "changed", "instructions")
_OF_CALLS: tuple[Kind, ...] = ("failed", "read", "ran")
MAX_LOG = 0.65
MAX_MISSES = 20
"""After so many entries of a kind that were too large for what is left, no more are tried."""

SHORT_WORDS = 700
REASON = 240
SHORT_RESULT = 120
SHORT_ANSWER = 200
"""All in characters."""

_RULE = re.compile(r"(?i)\b(?:never|always|must|don'?t|do not|only|stop|instead)\b")
_INSTRUCTION_FILE = re.compile(
    r"(?:^|[\s/\"'(])(?:(?:AGENTS?|CLAUDE|GEMINI|QWEN|CONTRIBUTING|CONVENTIONS|SKILL|RULES)\.md"
    r"|[\w.-]*(?i:instructions|guidelines)\.(?:md|txt)|\.\w+rules|[\w.-]+\.mdc)\b"
)
_INSTRUCTIONS_TAG = re.compile(r"(?i)\s*<[\w-]*(?:instructions|rules)\b")
_PLAN_FILE = re.compile(r"(?i)(?:^|/)(?:plans?/[^/]*|[\w-]*(?:plan|todo|tasks)s?)\.(?:md|txt)$")
_ITEM = re.compile(r"(?m)(?:^[ \t]*[-*] |(?:^|\s)\(?\d[.)] )")
_PLANNING = re.compile(r"(?i)\bplan\b|\bto-?do\b|\bsteps\b|\bI(?:'ll| will)\b.*:\n|\[[ x]\] ")
_ASKS = re.compile(r"(?i)[?\uff1f](?!\w)|\by(?:es)?/no?\b")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?![(\[])|(?<=\u3002)|\n")
_LINE_BREAK = re.compile(r"\r\n|[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_BREAK_BEFORE_LABEL = re.compile(rf"(?:{_LINE_BREAK.pattern})(?=[A-Za-z].*:|[\[\]])")
_USER_SAID = "The user said"
_YOU_ASKED = "You asked"


class Entry(Struct, frozen=True):
    at: int
    """The message that it is from."""
    kind: Kind
    label: str
    text: str
    key: object = None
    """Of entries with the same key, only the latest is kept. By default it is the text."""
    rank: int = 0
    """Within a kind, the lowest is kept first, and then the newest."""
    question: str = ""
    """What a short answer answers. They are kept together."""
    amends: object = None
    """The key of the entry that it adds to. It goes if a later one has that key."""

    @property
    def size(self) -> int:
        asked = estimate_size(self.question) + 4 if self.question else 0
        return asked + estimate_size(self.text) + (2 if self.kind in ("read", "changed") else 5)


def list_entries(history: History, turn: Turn) -> list[Entry]:
    entries: list[Entry] = []
    for at in range(turn.start, turn.end):
        role = history.messages[at].role
        if role == "assistant":
            entries += (*_read_reason(history, at), *_read_calls(history, at))
        elif role == "user":
            entries += _read_user(history, at)
    return entries


def choose_entries(
    entries: list[Entry], room: int, held: int, notes: NoteWriter, essential: bool = False
) -> list[Entry]:
    """Keep the most valuable. `held` is what a person's message that stays beside them takes."""
    kinds: dict[Kind, dict[object, Entry]] = {kind: {} for kind in SHARES}
    answers: set[tuple[str, str]] = set()
    for entry in reversed(entries):
        if entry.question:
            # The same answer to the same question must not crowd out other words.
            repeated = (entry.question, entry.text) in answers
            answers.add((entry.question, entry.text))
            kinds[entry.kind][entry.at] = replace(entry, rank=4) if repeated else entry
        elif entry.amends not in kinds[entry.kind]:
            kinds[entry.kind].setdefault(entry.key or entry.text, entry)
    chosen: list[Entry] = []
    left = max(MAX_LOG * room - held, MAX_LOG * room / 3)
    # In a conversation with no calls, the answers are all that there is to log.
    spare = sum(share for kind, share in SHARES.items() if kind in _OF_CALLS and not kinds[kind])
    for kind in ESSENTIAL if essential else SHARES:
        budget = min(left, (SHARES[kind] + spare * (kind == "reason")) * room)
        ranked = sorted(kinds[kind].values(), key=attrgetter("rank"))
        taken, spent = _fill(ranked, budget, notes)
        chosen, left = chosen + taken, left - spent
    order = {id(entry): place for place, entry in enumerate(entries)}
    return sorted(chosen, key=lambda entry: (entry.at, order.get(id(entry), 0)))


def write_log(entries: Iterable[Entry]) -> str:
    lines = []
    for (label, kind), run in groupby(entries, lambda entry: (entry.label, entry.kind)):
        if kind in ("read", "changed"):
            lines.append(_write_line(kind, label, ", ".join(entry.text for entry in run)))
            continue
        for entry in run:
            lines += [_write_line("reason", _YOU_ASKED, entry.question)] * bool(entry.question)
            lines.append(_write_line(kind, label, entry.text))
    return "\n".join(lines)


def list_open_questions(history: History, kept: Container[int]) -> Iterator[Entry]:
    """Quote each question that is left out while its short answer stays."""
    for at in history.persons:
        if at in kept and at - 1 not in kept and (question := _find_question(history, at)):
            yield Entry(at - 1, "reason", _YOU_ASKED, question)


def holds_instructions(action: Action | None) -> bool:
    """Is the result of this call an instruction file, or a plan?"""
    if action is None or action.changed or len(action.paths) != 1:
        return False
    reads = action.verb == "read" or action.subject.startswith("cat ")
    path = action.paths[0]
    return reads and bool(_INSTRUCTION_FILE.search(path) or _PLAN_FILE.search(path))


def quotes_instructions(text: str) -> bool:
    """Does a notice hold an instruction file?"""
    return bool(_INSTRUCTION_FILE.search(text, 0, 600) or _INSTRUCTIONS_TAG.match(text))


def _write_line(kind: Kind, label: str, text: str) -> str:
    """Indent the later lines, so that nothing quoted can pass for a line of the log.

    A person's message is never changed. In their refusals and in plans, only such lines are.
    """
    line = f"{' '.join(label.split())}: {text}"
    breaks = _BREAK_BEFORE_LABEL if kind in ("words", "plan") else _LINE_BREAK
    return line if label == _USER_SAID else breaks.sub(r"\g<0>  ", line)


def _find_question(history: History, at: int) -> str:
    """Give the model's last question, if a person's message is a short answer to it."""
    said = sum(len(span.text) for span in history.spans[at] if span.kind == "words")
    if said > SHORT_ANSWER or not at or history.messages[at - 1].role != "assistant":
        return ""
    text = history.texts[at - 1]
    sentences = _SENTENCE_END.split(text[-SHORT_WORDS:])
    if len(text) > SHORT_WORDS:
        sentences[0] = sentences[0].partition(" ")[2]  # Its first word may be cut in two.
    asking = [place for place, sentence in enumerate(sentences) if _ASKS.search(sentence)]
    # Any choices come after it.
    return keep_start(" ".join(" ".join(sentences[asking[-1] :]).split()), REASON) if asking else ""


def _fill(entries: list[Entry], budget: float, notes: NoteWriter) -> tuple[list[Entry], int]:
    """Take each long one by its ends, and then make as many of those whole as there is room for.

    The tokens that they take come back too.
    """
    chosen: list[Entry] = []
    long: dict[int, Entry] = {}
    spent = misses = 0
    for entry in entries:
        short = entry
        if len(entry.text) > SHORT_WORDS + 200:
            short = replace(entry, text=notes.keep_ends(entry.text, SHORT_WORDS, entry.at))
        if spent + (size := short.size) <= budget:
            if short is not entry:
                long[len(chosen)] = entry
            chosen.append(short)
            spent += size
        elif (misses := misses + 1) > MAX_MISSES:
            break
    for place, entry in long.items():
        if spent + (more := entry.size - chosen[place].size) <= budget:
            chosen[place], spent = entry, spent + more
    return chosen, spent


def _read_user(history: History, at: int) -> Iterator[Entry]:
    spans = history.spans[at]
    if words := "".join(span.text for span in spans if span.kind == "words"):
        # What comes in the midst of the work may be a nudge that we did not recognise.
        rank = 2 * (history.messages[at - 1].role == "tool") + (not _RULE.search(words, 0, 1000))
        if len(history.texts[at]) <= SHORT_WORDS:
            words = history.texts[at]
        yield Entry(at, "words", _USER_SAID, words, rank=rank, question=_find_question(history, at))
    for span in spans:
        if span.kind == "words" or not (text := span.text.strip()):
            continue
        if span.kind == "result" and at in history.answered:
            continue
        if quoted := find_quoted(text, None):
            yield Entry(at, "words", "A notice said", quoted)
        elif span.kind == "aside" and quotes_instructions(text):
            yield Entry(at, "instructions", "A notice said", text, text[:200])
        elif span.kind == "aside" and len(text) <= MAX_ASIDE and not words:
            yield Entry(at, "aside", "A notice said", span.text)


def _read_reason(history: History, at: int) -> Iterator[Entry]:
    text = history.texts[at]
    if not text.strip():
        parts = history.messages[at].parts
        text = "\n".join(part.text for part in parts if isinstance(part, Reasoning))
    if len(text) > 60 and len(_ITEM.findall(text, 0, 3000)) > 1 and _PLANNING.search(text, 0, 400):
        yield Entry(at, "plan", "You planned", text, rank=1)
    elif len(text) > 40:
        yield Entry(
            at, "reason", "You said", keep_start(text.strip(), REASON), rank=len(text) < 120
        )


def _read_plan(action: Action, at: int, result: str) -> Entry:
    if action.amends is None:
        return Entry(at, "plan", f"You planned, with {action.tool}", action.subject, action.tool)
    # The result may give a new task the number by which later calls know it.
    short = " ".join(result.split()) if len(result) <= SHORT_RESULT else ""
    text = f"{action.subject} => {short}" if short else action.subject
    label, key = f"You updated the plan, with {action.tool}", (action.tool, action.amends)
    # What names a task is worth more than what only gives its status.
    return Entry(
        at,
        "plan",
        label,
        text,
        key,
        1 + (" " not in action.amends.replace("; ", "")),
        amends=action.tool,
    )


def _read_calls(history: History, at: int) -> Iterator[Entry]:
    for number, (action, answer) in enumerate(history.actions.get(at, ())):
        failure, quoted = (None, "") if answer is None else history.read_result(answer)
        result = "" if answer is None else history.texts[answer]
        about = f"{action.tool} {action.subject or ', '.join(action.paths)}".strip()
        if quoted:
            yield Entry(at, "words", f"The result of {about}", quoted, (about, quoted), rank=1)
        # A command may well write a file before it fails.
        refused = bool(quoted) or (failure is not None and action.verb != "ran")
        for path in action.changed:
            label = "Tried to change" if refused else "Changed"
            yield Entry(at, "changed", label, path, (label, path), rank=refused)
            if _PLAN_FILE.search(path) and (given := spell_call(history.messages[at], number)):
                yield Entry(at, "plan", "You planned", given, path)
        if action.verb == "planned" and failure is None:
            yield _read_plan(action, at, result)
        elif failure is not None:
            yield Entry(at, "failed", "Failed", f"{about} => {failure}")
        elif answer is not None and holds_instructions(action):
            yield Entry(answer, "instructions", f"Read {action.paths[0]}", result, action.paths)
        elif action.verb in ("ran", "called"):
            short = " ".join(result.split()) if len(result) <= SHORT_RESULT else ""
            said = f"{about} => {short}" if short else about
            yield Entry(at, "ran", "Ran", said, about, rank=not action.changed)
        for path in action.paths if failure is None and not action.changed else ():
            yield Entry(at, "read", "Read" if action.verb == "read" else "Used", path)
