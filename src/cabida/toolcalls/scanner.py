"""Separates an answer's thoughts from its prose, up to where a call may begin.

The stream's gate and the reader of whole answers both use it, which is why they agree. It decides
nothing that later text could change: there it stops, until it has more.
"""

import re

from cabida.core.offer import Offer
from cabida.toolcalls.dialects import Block
from cabida.toolcalls.grammar import PREFIX_CHARS, Grammar, Head, list_prefixes

LOOKBEHIND_CHARS = 16
_WINDOW_CHARS = 16_384
_SPACE = re.compile(r"\s*")
_TICKS = re.compile(r"(`{1,16}|~{1,16})([\w+-]{0,20})[ \t\r]{0,8}")
_CODE_END = {"`": re.compile(r"[`\n]"), "```": re.compile("`"), "~~~": re.compile("~")}


class _Undecided(Exception):
    """What stands here depends on text that has not come yet."""


class Scanner:
    def __init__(self, grammar: Grammar, offer: Offer) -> None:
        self.reasoning: list[str] = []
        self.prose: list[str] = []
        self.edited = False
        self.at_call = False
        """It stopped where a call may begin, or the fence around one."""
        self.at_beginning = True
        self.stray_openers: list[int] = []
        """In a whole text, where an opening tag begins a line and no call follows it."""
        self._grammar = grammar
        self._names: dict[str, list[str]] = {}
        for name in map(str.lower, offer.tools):
            for prefix in list_prefixes(name):
                self._names.setdefault(prefix, []).append(name)
        self._blank: list[str] = []
        self._block: Block | None = None
        self._has_thought = False
        self._ticks = ""
        """Those that opened the code that it is in."""
        self._in_fence = False
        self._is_whole = False

    def scan(self, text: str, at: int, *, is_whole: bool) -> int:
        """Read on from `at`, and say where it stopped."""
        self._is_whole = is_whole
        self.at_call = False
        try:
            while at < len(text) and not self.at_call:
                if self._block and self._block.is_thought:
                    at = self._read_thought(text, at, self._block.end)
                elif self.at_beginning:
                    at = self._read_beginning(text, at)
                elif self._ticks:
                    at = self._read_code(text, at)
                else:
                    at = self._read_prose(text, at)
        except _Undecided:
            pass
        if is_whole and self.at_beginning:
            self._release_blank()
        return at

    def pass_over(self, text: str, at: int, end: int) -> int:
        """Go on after what was no call, or with `end` at `at`, after a call."""
        self.at_beginning = False
        return self._release(text, at, end)

    def find_heads(self, text: str, at: int, *, bare: bool = True) -> list[Head]:
        """List the forms of which a call may begin here. Unless `bare`, it begins with a tag."""
        ahead = text[at : at + PREFIX_CHARS]
        heads = [
            head
            for size in range(len(ahead), 0, -1)
            for word, tagged, head in self._grammar.starts.get(ahead[:size], ())
            if (bare or tagged) and word.startswith(text[at : at + len(word)])
        ]
        if bare and self._may_be_name(text, at):
            heads += [head for head in self._grammar.heads if head.may_begin_with_name]
        return [head for head in self._grammar.heads if head in heads] if heads else heads

    def begins_call(self, text: str, at: int, *, bare: bool = True) -> bool:
        undecided = at == len(text) and not self._is_whole
        for head in self.find_heads(text, at, bare=bare):
            # To let go of the GIL for so short a match would only make the loop wait for it.
            if found := head.pattern.match(text, at, partial=not self._is_whole, concurrent=False):
                if not found.partial:
                    return True
                undecided = True
        if undecided:
            raise _Undecided
        return False

    def _may_be_name(self, text: str, at: int) -> bool:
        ahead = text[at : at + PREFIX_CHARS].lower()
        return any(
            name.startswith(text[at : at + len(name)].lower())
            for size in range(len(ahead), 0, -1)
            for name in self._names.get(ahead[:size], ())
        )

    def _stands_at(self, text: str, at: int, mark: str) -> bool:
        if not self._is_whole and len(text) - at < len(mark) and mark.startswith(text[at:]):
            raise _Undecided
        return text.startswith(mark, at)

    def _release(self, text: str, at: int, end: int) -> int:
        self.prose.append(text[at:end])
        return end

    def _release_blank(self) -> None:
        self.prose += () if self.edited else self._blank
        self._blank.clear()

    def _read_thought(self, text: str, at: int, closer: str) -> int:
        if not self._has_thought and text[at].isspace():
            return skip_space(text, at)
        if self._stands_at(text, at, closer):
            self._block = None
            return at + len(closer)
        end = text.find(closer[0], at + 1)
        end = len(text) if end < 0 else end
        self.reasoning.append(text[at:end])
        self._has_thought = True
        return end

    def _read_beginning(self, text: str, at: int) -> int:
        if (end := skip_space(text, at)) > at:
            self._blank.append(text[at:end])
            return end
        for block in self._grammar.blocks:
            if self._stands_at(text, at, block.start):
                self._block = block if block.end else None
                self.edited = True
                return at + len(block.start)
        if text[at] == "`":
            fence = self._match_ticks(text, at)
            if len(fence[1]) > 2 and text.startswith("\n", fence.end()):
                self.at_call = self.begins_call(text, fence.end() + 1)
        else:
            self.at_call = self.begins_call(text, at)
        if not self.at_call:
            self._release_blank()
            self.at_beginning = False
        return at

    def _read_prose(self, text: str, at: int) -> int:
        limit = min(len(text), at + _WINDOW_CHARS)
        stop = self._grammar.next_stop.search(text, at, limit)
        if stop is None or stop.start() > at:
            return self._release(text, at, stop.start() if stop else limit)
        if self._block and self._stands_at(text, at, closer := self._block.end):
            self._block = None
            self.at_beginning = True
            return at + len(closer)
        if text[at] in "`~":
            return self._open_code(text, at)
        self.at_call = self.begins_call(text, at, bare=stop.lastgroup is not None)
        if self.at_call:
            return at
        begins_line = at == 0 or text[at - 1] == "\n"
        if self._is_whole and begins_line and self._grammar.opening_tag.match(text, at):
            self.stray_openers.append(at)
        return self._release(text, at, at + 1)

    def _match_ticks(self, text: str, at: int) -> re.Match[str]:
        ticks = _TICKS.match(text, at)
        assert ticks
        if not self._is_whole and ticks.end(0 if len(ticks[1]) > 2 else 1) == len(text):
            raise _Undecided
        return ticks

    def _open_code(self, text: str, at: int) -> int:
        ticks = self._match_ticks(text, at)
        before = text[max(0, at - LOOKBEHIND_CHARS) : at].rpartition("\n")[2]
        ends_line = text.startswith("\n", ticks.end())
        self._in_fence = len(ticks[1]) > 2 and (ends_line or not before.strip())
        if self._in_fence or text[at] == "`":
            self._ticks = ticks[1]
        return self._release(text, at, ticks.end(1))

    def _read_code(self, text: str, at: int) -> int:
        stop = _CODE_END[self._ticks[:3] if self._in_fence else "`"].search(text, at)
        if stop is None or stop.start() > at:
            return self._release(text, at, stop.start() if stop else len(text))
        if text[at] == "\n":
            self._ticks = ""
            return at
        ticks = self._match_ticks(text, at)
        if not self._in_fence:
            closes = ticks[1] == self._ticks
        else:
            closes = ticks[1].startswith(self._ticks) and not ticks[2]
            end = ticks.end()
            closes = closes and (
                text.startswith("\n", end) or self.begins_call(text, end, bare=False)
            )
        if closes:
            self._ticks = ""
        return self._release(text, at, ticks.end(1))


def skip_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at
