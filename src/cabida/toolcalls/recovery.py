"""Finds the calls that a model wrote as text, and tells them from examples, drafts and quotes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from msgspec import Struct

from cabida import jsonio
from cabida.core.conversation import ToolCall
from cabida.core.offer import Offer
from cabida.toolcalls.dialects import Dialect
from cabida.toolcalls.grammar import compile_grammar
from cabida.toolcalls.mending import resolve_name
from cabida.toolcalls.parser import Candidate, Fault, Parser, get_properties
from cabida.toolcalls.quotes import Quotes
from cabida.toolcalls.scanner import skip_space
from cabida.toolcalls.values import Unreadable, ValueReader

_LINE_END = re.compile(r"[ \t\r]*(?:\n|\Z)")
_REST_OF_LINE = re.compile(r"[^\n]{0,80}")
_REST_OF_CODE = re.compile(r"(?:,[^\n)]*+)?\)\]?\s*")
_SENTENCE_END = re.compile(r"(?:[\n.!?。！？] ?|[:：>`])\Z")
_RESULT = re.compile(
    # It begins a line or a sentence, or follows markup. A turn's header or a fence may open it.
    r"(?:^|(?<=[>\]}).:]))[ \t]{0,8}(?:(?:<\|im_start\|>user|```\w{0,20})\s{1,8})?"
    r"(?:(?:<[|｜]?|\[|```)(?:start_)?(?:tool|function)[_▁-]?(?:call_)?(?:result|response|output)"
    r"|<\|?observation\|?>|<\|im_start\|>tool|<\|start_header_id\|>(?:ipython|tool)"
    r"|<\|start\|>functions\.|^(?-i:Observation:))",
    re.I | re.M,
)
"""How a tool's result begins. After a call in the same answer, the model has made it up."""


class Context(Struct, frozen=True):
    offer: Offer
    dialect: Dialect | None
    """From the deployment's template. The common dialects are tried too."""
    results: Sequence[str] = ()
    """The conversation's tool results, and other text that the model may quote."""


class Reading(Struct, frozen=True):
    text: str
    """What the caller gets as text: the answer untouched, if it has no call and no thoughts."""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    """They have no ids yet."""
    fault: Fault | None = None
    """It plainly tried to call, and no call can be made of it."""
    unknown_name: str = ""


def read_answer(text: str, context: Context, *, cut_off: bool = False) -> Reading:
    """Split an answer into its thoughts, its prose and its calls."""
    return _Answer(text, context, cut_off=cut_off).read()


def read_reasoning(text: str, context: Context) -> tuple[ToolCall, ...]:
    """Find the calls that end a model's reasoning. Those in its middle are drafts."""
    answer = _Answer(text.lstrip().removeprefix("<think>"), context, cut_off=False)
    answer.read()
    return answer.final_calls


def read_failed_generation(text: str, context: Context) -> Reading:
    """Read the text that an engine could not parse, which was surely meant as a call."""
    reading = _Answer(text, context, cut_off=False, is_call=True).read()
    if reading.calls:
        return reading
    if calls := read_reasoning(reading.reasoning, context) if not reading.text else ():
        return Reading("", reading.reasoning, calls)
    if call := _read_bare_arguments(text, context.offer):
        return Reading("", calls=(call,))
    fault = reading.fault or "unreadable_call"
    return Reading(reading.text, reading.reasoning, (), fault, reading.unknown_name)


def _read_bare_arguments(text: str, offer: Offer) -> ToolCall | None:
    """Make a call of arguments with no name, if they fit exactly one tool."""
    with suppress(Unreadable):
        reader = ValueReader(text, 0)
        given = reader.read_value()
        # After a quote or a comma, it may be the object that ended too early.
        if not (given and isinstance(given, dict)) or '"' in text[reader.at :]:
            return None
        fitting = [
            name
            for name, tool in offer.tools.items()
            if given.keys() <= get_properties(offer, name).keys()
            and isinstance(required := (tool.parameters or {}).get("required", []), list)
            and all(str(key) in given for key in required)
        ]
        if len(fitting) == 1:
            return ToolCall("", fitting[0], jsonio.dumps(given).decode())
    return None


class _Answer:
    def __init__(self, text: str, context: Context, *, cut_off: bool, is_call: bool = False):
        self.final_calls: tuple[ToolCall, ...] = ()
        """Those after which nothing stands."""
        self._text = text
        self._first = skip_space(text, 0)
        self._context = context
        self._offer = context.offer
        self._drafts_end = text.partition("<think>")[0].find("</think>")
        """Where the thoughts end that the prompt opened, if it did."""
        self._is_call = is_call
        self._grammar = compile_grammar(context.dialect)
        self._parser = Parser(text, self._grammar, context.offer, cut_off=cut_off)
        self._quotes = Quotes(context.results)
        self._taken: dict[int, Candidate] = {}
        """The calls, by the place of their markup among the pieces of prose."""
        self._fault: Fault | None = None
        self._unknown_name = ""

    def read(self) -> Reading:
        text = self._text
        scanner = self._parser.scanner
        at = 0
        while True:
            stop = scanner.scan(text, at, is_whole=True)
            if self._taken and (result := self._find_result(at, stop)):
                # No tool has run yet, so all that follows rests on an invention.
                before = text[: result.start()]
                return _Answer(before, self._context, cut_off=False, is_call=self._is_call).read()
            self._check_stray_openers(stop)
            if self._ends_thought(text[at:stop]):
                self._forget_drafts()
            if not scanner.at_call:
                break
            at = self._read_run(stop)
        reasoning = "".join(scanner.reasoning).rstrip()
        if self._taken and not self._fault:
            calls = tuple(call for taken in self._taken.values() for call in taken.calls)
            return Reading(self._join_prose(), reasoning, calls)
        prose = "".join(scanner.prose) if scanner.edited else text
        return Reading(prose, reasoning, fault=self._fault, unknown_name=self._unknown_name)

    def _find_result(self, at: int, stop: int) -> re.Match[str] | None:
        return _RESULT.search(self._text, max(at, self._drafts_end), stop)

    def _forget_drafts(self) -> None:
        self._taken.clear()
        self._fault = None
        self._unknown_name = ""

    def _check_stray_openers(self, stop: int) -> None:
        """Find a pair of tags, or an opener that begins the answer, with no call to be read."""
        text = self._text
        starts = self._parser.scanner.stray_openers
        for start, limit in pairwise((*starts, stop)):
            opener = self._grammar.opening_tag.match(text, start)
            closer = self._grammar.closing_tag.search(text, start, limit)
            if not opener or text.startswith(" ", opener.end()) or self._fault:
                continue
            is_pair = closer and _LINE_END.match(text, closer.end())
            is_alone = start == self._first and _LINE_END.match(text, opener.end())
            passage = text[start : closer.end() if closer else limit]
            if (is_pair or (is_alone and stop == len(text))) and not self._quotes.include(passage):
                self._fault = "unreadable_call"
        starts.clear()

    def _ends_thought(self, prose: str) -> bool:
        """Say whether this closes thoughts that the prompt opened, making all before it a draft."""
        return any(
            prose.count(block.end) > prose.count(f"`{block.end}")
            for block in self._grammar.blocks
            if block.is_thought and "think" in block.end.lower()
        )

    def _read_run(self, start: int) -> int:
        text = self._text
        scanner = self._parser.scanner
        is_first = scanner.at_beginning
        run = self._parser.read_run(start)
        is_meant = bool(run) and (self._is_call or self._is_meant(run, start, is_first=is_first))
        if not is_meant:
            # A fence is left to the scanner, which then passes over all that is in it.
            is_fence = text[start] == "`"
            return scanner.pass_over(text, start, start if is_fence else _find_end(run, start))
        if text.endswith("</think>", start, run[-1].after):
            self._forget_drafts()
        calls: list[ToolCall] = []
        for candidate in run:
            if not self._is_quoted(candidate):
                calls += candidate.calls
                if not candidate.fault:
                    self._taken[len(scanner.prose)] = candidate
                elif not self._fault:
                    self._fault = candidate.fault
                    self._unknown_name = candidate.name if candidate.fault == "unknown_tool" else ""
            start = scanner.pass_over(text, start, candidate.after)
        if not run[-1].fault and skip_space(text, start) == len(text):
            self.final_calls = tuple(calls)
        return start

    def _is_meant(self, run: list[Candidate], start: int, *, is_first: bool) -> bool:
        """Tell an attempt to call from an example, a mention or an answer in JSON."""
        text = self._text
        first, last = run[0], run[-1]
        rest = skip_space(text, last.after)
        is_last = rest == len(text) or any(_RESULT.match(text, at) for at in (last.after, rest))
        before = text[max(0, start - 2) : start]
        begins_sentence = is_first or bool(_SENTENCE_END.search(before))
        if last.fault == "unknown_tool" and not self._offer.complete:
            return False
        if text.endswith(("\n> ", "\n>"), 0, start) or (start == 2 and before == "> "):
            return False
        if text[start] == "`" and not (is_last or (last.fault and text.find("```", last.end) < 0)):
            return False
        if first.is_tagged:
            if not first.calls and not first.fault:
                return begins_sentence
            ends_line = bool(_LINE_END.match(text, last.after))
            return is_last or (begins_sentence and bool(last.fault or ends_line or is_first))
        is_code = first.head.form.syntax == "keywords"
        follows_thoughts = text[max(0, start - 40) : start].rstrip().endswith("</think>")
        if is_code and not (is_first or follows_thoughts):
            return False
        if first.fault:
            is_offered = resolve_name(first.name, self._offer) is not None
            is_broken = first.fault == "unreadable_call" and is_offered
            is_all = is_last or bool(_REST_OF_CODE.fullmatch(text, last.after))
            return is_broken and is_first and (is_all or not is_code)
        fits = all(map(self._parser.fits_tool, first.calls))
        return fits and begins_sentence and (is_last or last.fault is not None)

    def _is_quoted(self, candidate: Candidate) -> bool:
        is_json = candidate.head.form.syntax == "envelope"
        if is_json and candidate.calls and all(map(self._quotes.include_call, candidate.calls)):
            return True
        end = candidate.end
        if candidate.fault == "unreadable_call" and (line := _REST_OF_LINE.match(self._text, end)):
            end = line.end()
        passage = self._text[candidate.start : end]
        name = candidate.name if candidate.name in passage else ""
        return bool(candidate.calls or candidate.fault) and self._quotes.include(passage, name)

    def _join_prose(self) -> str:
        """Join what stands before, between and after the calls."""
        parts: list[list[str]] = [[]]
        for place, piece in enumerate(self._parser.scanner.prose):
            if place in self._taken:
                parts.append([])
            else:
                parts[-1].append(piece)
        first, *others = map("".join, parts)
        later = "\n".join(filter(None, map(str.strip, others)))
        if not (later and first.strip()):
            return first.rstrip() or later
        return first + later if first[-1].isspace() else f"{first}\n{later}"


def _find_end(run: list[Candidate], start: int) -> int:
    return run[-1].after if run else start + 1
