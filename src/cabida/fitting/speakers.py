"""Tell a person's words from what an agent puts in their turn, by rules that name no agent.

In doubt a text is the person's, since that only keeps it longer.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Literal, TypeAlias

from msgspec import Struct

from cabida.fitting.actions import Action
from cabida.fitting.notes import keep_start

Kind: TypeAlias = Literal["words", "aside", "result"]
"""A person's words; an agent's reminder or nudge; a tool's output or a file."""
Place: TypeAlias = Literal["no tools", "tools", "after result", "after call"]
"""Where a user's message stands: in a conversation with no tools, or one with them, or just after
a tool's result, or just after a call that was written as text."""

MAX_ASIDE = 1000
MAX_QUOTED = 2000
"""Both in characters."""
END_LINES = 6
"""At each end of a paste, where a person says what it is for."""

_OPENING_TAG = re.compile(r"(?m)^[ \t]*<([A-Za-z][\w:-]{0,60})(?: [^<>\n]{0,400})?>")
_ASIDE_TAG = re.compile(
    r"(?i)remind|^system|notif|nudge|hook|(?=.*[-_]).*"
    r"(?:environment|context|instruction|status|warning|notice|info|meta|budget)|^ide[-_]"
)
_RESULT_TAG = re.compile(
    r"(?i)observation|returncode|stdout|stderr|(?=.*[-_]).*(?:result|output|response|file|content)"
)
_SPOKEN_TAG = re.compile(r"(?i)(?:user|human)[-_](?:response|content)")
_PERSON_TAG = re.compile(r"(?i)task|user|human|feedback|answer|query|question|request")
_RESULT_LINE = re.compile(
    r"(?im)^(?:\[[^\n]{1,400}\] (?:result|output)\b|-{3,} contents? (?:from|of) )"
)
_RESULT_HEADING = re.compile(
    r"(?i)\W{0,6}(?:observation|exit code|(?:tool|function|command|execution)[ _]?"
    r"(?:call )?(?:result|output|response))"
    r"|[^\n]{0,120}\b(?:results?|output|contents?|files?)\b[^\n]{0,200}(?::|\]|---|===) *\n"
)
_ASIDE_HEADING = re.compile(
    r"(?i)\W{0,3}(?:system|reminder|automated|auto-generated)\b[\w ]{0,20}[:\]]"
    r"|\[(?:error|warning|notice)\]|\[request interrupted"
)
_INSTRUCTIONS_HEADING = re.compile(r"\s*# \S+\.md instructions")
_FIRST_PERSON = re.compile(r"\bI\b|(?i:\b(?:me|my|we|our|please|let's)\b)")
_SPEECH = re.compile(
    rf"{_FIRST_PERSON.pattern}|(?i:\b(?:you|your|here|this|these|never|don't|do not|instead)\b)|\?"
)
_KEYWORD = re.compile(
    r"(?:from|import|export|package|async|def|class|func|fn|pub|public|const|let|var|return) "
)
_PROSE = re.compile(
    rf"(?!{_KEYWORD.pattern})(?:[-*] |\d[.)] )?"
    r"(?:[¿¡]?[^\W\d_][\w'\u2019]*[,:.!]? +[^\W\d_]|[\w`]\S* (?:[^\W\d_]+ ){2}|[^\W\x00-\u052f])"
)
_CODE = re.compile(r"[;{}(\[]\s*$| = .*[^.!?\s]\s*$")
_QUOTING = re.compile(
    r"(?i)\b(?:user|human|operator)(?: has| have)? (?:doesn't want|does not want|did not|reject"
    r"|den[iy]|declin|refus|said|says|answered|repl[iy]|respon[ds]ed|provided|sent|interrupt"
    r"|cancel|abort|feedback)|\b(?:rejected|denied|declined|cancell?ed|refused) by (?:the )?user"
    r"|<(?:feedback|answer|user[-_]\w+)>"
)
_REFUSAL = re.compile(
    r"(?i)\b(?:user|human|operator)(?: has| have)? (?:(?:doesn't|does not|did not) "
    r"(?:want|allow|approve|confirm)|reject|den[iy]|declin|refus|interrupt|cancel|abort"
    r"|provided (?:the following )?feedback)"
    r"|\b(?:rejected|denied|declined|cancell?ed|refused) by (?:the )?user"
)
_OF_THE_CALL = re.compile(r"(?i)\btool[ _](?:use|call)|\bth(?:is|e) (?:command|operation|call)\b")
# What may stand before an agent's own first sentence. A number is a line's or a log's.
_PREAMBLE = re.compile(r"(?i)(?:\[.*\] result:|<[\w-]+>|error|\W)*+[^\d\n]*")
_ADDED_TAG = re.compile(rf"{_ASIDE_TAG.pattern}|^feedback$|^user[-_](?:message|feedback|response)")
_ASKING_TOOL = re.compile(r"(?i)(?:\b|_)ask|question|human|user_?input|clarif")


class Span(Struct, frozen=True):
    kind: Kind
    text: str


def split_by_speaker(text: str, place: Place) -> list[Span]:
    """Split a user's message into spans, which together are all of it."""
    pieces = list(_split_at_tags(text))
    spoken = any(tag is None and piece.strip() for tag, piece in pieces)
    in_work = place in ("after result", "after call")
    spans: list[Span] = []
    in_result = False
    for tag, piece in pieces:
        if tag is None and not piece.strip():
            spans.append(Span("aside", piece))
        elif tag is None:
            if not in_result and (pasted := _split_paste(piece, place)):
                in_result = pasted[-1].kind == "result"
                spans += pasted
                continue
            start = 0 if in_result else _find_result(piece, place)
            in_result = start < len(piece)
            headed = len(piece) <= MAX_ASIDE and _ASIDE_HEADING.match(piece.lstrip())
            kind: Kind = "aside" if headed or _INSTRUCTIONS_HEADING.match(piece) else "words"
            spans += [Span(kind, piece[:start]), Span("result", piece[start:])]
        elif _SPOKEN_TAG.fullmatch(tag):
            spans.append(Span("words", piece))
        elif _ASIDE_TAG.search(tag):
            spans.append(Span("aside", piece))
        elif _RESULT_TAG.search(tag):
            spans.append(Span("result", piece))
        elif _PERSON_TAG.search(tag) or not (in_result or (in_work and not spoken)):
            spans.append(Span("words", piece))
        else:
            spans.append(Span("result" if len(piece) > MAX_ASIDE else "aside", piece))
    return [span for span in spans if span.text]


def find_quoted(text: str, action: Action | None) -> str:
    """Find a person's refusal or answer within a result or a reminder."""
    if action and action.verb != "read" and _ASKING_TOOL.search(action.tool):
        return keep_start(text, MAX_QUOTED)
    if _opens_with_quote(text[:400], action):
        return keep_start(text, MAX_QUOTED)
    if not text.rstrip().endswith(">"):
        return ""
    # An agent may add what was typed meanwhile to the end of a result, in a tag.
    tags = _OPENING_TAG.finditer(text, max(0, len(text) - MAX_QUOTED))
    holds_output = action and action.verb in ("read", "ran")
    tag = next((tag for tag in tags if not holds_output or _ADDED_TAG.search(tag[1])), None)
    return text[tag.start() :] if tag and _QUOTING.search(text, tag.start()) else ""


def _opens_with_quote(start: str, action: Action | None) -> bool:
    """A file or an output may tell of any user. A refusal stands in place of it."""
    if action is None or action.verb in ("changed", "planned"):
        return bool(_QUOTING.search(start, 0, 200))
    refusal = _REFUSAL.search(start, 0, 200)
    if refusal and _OF_THE_CALL.search(start[refusal.start() :].partition("\n")[0]):
        return True
    found = _QUOTING.search(start, 0, 200) if action.verb == "called" else refusal
    return bool(found and _PREAMBLE.fullmatch(start, 0, found.start()))


def _split_paste(text: str, place: Place) -> list[Span]:
    """Find a person's lines in what would pass for a result. With none, there are no spans."""
    if place == "after call" or _RESULT_LINE.search(text, 0, 20_000) or _find_result(text, place):
        return []
    lines = text.splitlines(keepends=True)
    filled = [at for at, line in enumerate(lines) if line.strip()]
    prose = [at for at in filled if _PROSE.match(lines[at]) and not _CODE.search(lines[at][-200:])]
    spoken = {at for at in prose if _SPEECH.search(lines[at])}
    if _RESULT_HEADING.match(text.strip()[:400]) and not _KEYWORD.match(text.lstrip()):
        # An agent announces a file in prose too, and the file may be prose.
        spoken &= set(filled[-1:])
    elif spoken.intersection(filled[-1:]):
        return [Span("words", text)]
    else:
        ends = {*filled[:END_LINES], *filled[-END_LINES:]}
        spoken = ends.intersection(prose) | (spoken if len(spoken) <= END_LINES else set())
    if not spoken:
        return []
    runs = groupby(range(len(lines)), spoken.__contains__)
    return [
        Span("words" if said else "result", "".join(lines[at] for at in run)) for said, run in runs
    ]


def _find_result(text: str, place: Place) -> int:
    """Say where a result begins in untagged text, which is at its end if there is none."""
    if marked := _RESULT_LINE.search(text, 0, 20_000):
        return marked.start()
    body = text.strip()
    first, last = body[:300].partition("\n")[0], body[-300:].rpartition("\n")[2]
    headed = _RESULT_HEADING.match(body[:400])
    speech = _FIRST_PERSON if len(body) > MAX_ASIDE else _SPEECH
    if place == "after call" and (headed or not speech.search(first)):
        return 0
    if place == "no tools" or _SPEECH.search(first) or last.endswith("?"):
        return len(text)
    dumped = place == "after result" and body.count("\n") >= 40
    return 0 if dumped or (headed and len(body) > MAX_ASIDE) else len(text)


def _split_at_tags(text: str) -> Iterator[tuple[str | None, str]]:
    """Give each outermost element that opens a line, with its tag, and the text between them."""
    done = at = 0
    unclosed: set[str] = set()
    while len(unclosed) < 8 and (opened := _OPENING_TAG.search(text, at)):
        closing, at = f"</{opened[1]}>", opened.end()
        if closing in unclosed or (end := text.find(closing, at)) < 0:
            unclosed.add(closing)
            continue
        yield None, text[done : opened.start()]
        done = at = end + len(closing)
        yield opened[1], text[opened.start() : done]
    yield None, text[done:]
