"""What a cut leaves of each message. The model's own are kept as they were, or left out."""

from msgspec import Struct

from cabida.core.conversation import Reasoning
from cabida.core.rewrite import Rewrite
from cabida.fitting.history import FRAMING, MEDIA, History, Turn, count_media
from cabida.fitting.log import SHORT_WORDS, holds_instructions, quotes_instructions
from cabida.fitting.notes import NoteWriter, choose_names, estimate_size, find_names
from cabida.fitting.speakers import find_quoted

NOTE = 32
"""A note's own words, in tokens."""
SHORT = 80
"""A text of fewer tokens is kept, since its note would save little."""
MAX_OLD_THOUGHT = 600
"""In characters."""
CHARACTERS_PER_TOKEN = 4
NAMES_SHARE = 1 / 6
MAX_NAMES = 160
"""Of a text's tokens, and at most, for the names that its note gives."""


class Shortener(Struct, frozen=True):
    history: History
    notes: NoteWriter
    max_instructions: int
    """The tokens that an instruction file may keep."""

    def estimate(self, turn: Turn) -> int:
        """Estimate a turn's size once `shorten` has had each of its messages."""
        history, size = self.history, 0
        for at in range(turn.start, turn.end):
            whole = history.sizes[at]
            if history.messages[at].role == "tool" and whole > SHORT and not self._stays(at):
                size += FRAMING + NOTE + budget_names(estimate_size(history.texts[at]))
            elif whole > SHORT and (rewrite := self.shorten(at, set())):
                thoughts = (part for part in history.messages[at].parts if type(part) is Reasoning)
                thinking = sum(estimate_size(thought.text) for thought in thoughts)
                size += FRAMING + estimate_size(rewrite.text) if rewrite.text else whole - thinking
            else:
                size += whole
        return size

    def shorten(self, at: int, standing: set[str]) -> Rewrite | None:
        """Leave out what can be had again: results, files, pictures and long thoughts.

        `standing` holds the names that the prompt has before it, which a note need not repeat.
        """
        history = self.history
        message, text = history.messages[at], history.texts[at]
        if message.role == "assistant":
            return self._drop_thoughts(at, MAX_OLD_THOUGHT, signed=True)
        if message.role not in ("user", "tool") or self._stays(at):
            return None
        if message.role == "tool":
            shorter = self._replace(text, at, standing)
        elif len(text) <= SHORT_WORDS:
            shorter = text
        else:
            shorter = "".join(
                span.text
                if span.kind == "words" or self._instructs(span.text)
                else self._replace(span.text, at, standing)
                for span in history.spans[at]
            )
        return self._rewrite(at, shorter, count_media(message) * (history.persons[-1:] == [at]))

    def clip(self, at: int, keep: int, kinds: tuple[str, ...]) -> Rewrite | None:
        """Keep the ends of a result, or of these kinds of span in a user's message."""
        history = self.history
        message, text = history.messages[at], history.texts[at]
        if message.role == "assistant":
            # A signed thought cannot be changed, and the turn that it opens is refused without it.
            return self._drop_thoughts(at, keep, signed=False)
        media = min(count_media(message), keep // (MEDIA * CHARACTERS_PER_TOKEN))
        if message.role == "tool":
            return self._rewrite(at, self._keep_ends(text, keep, at), media)
        if message.role != "user":
            return None
        shorter = "".join(
            self._keep_ends(span.text, keep, at) if span.kind in kinds else span.text
            for span in history.spans[at]
        )
        spoken = "words" not in kinds and at in history.persons
        return self._rewrite(at, shorter, count_media(message) if spoken else media)

    def _stays(self, at: int) -> bool:
        """Is it a result that is worth its room, or that has nothing which could be replaced?"""
        history = self.history
        if not (history.texts[at] or count_media(history.messages[at])):
            return True
        small = history.sizes[at] <= self.max_instructions
        return small and holds_instructions(history.answered.get(at))

    def _instructs(self, text: str) -> bool:
        return quotes_instructions(text) and estimate_size(text) <= self.max_instructions

    def _replace(self, text: str, at: int, standing: set[str]) -> str:
        if estimate_size(text) <= SHORT:
            return text
        failure, quoted = self._read(text, at)
        if quoted == text:
            return text
        more = f" It failed: {failure} " if failure and not quoted else ""
        if names := choose_names(find_names(text), budget_names(estimate_size(text)), standing):
            more += f" It named: {names} "
        note = self.notes.for_text(f"{len(text) - len(quoted)} characters", at, more)
        return f"{quoted}\n{note}" if quoted else note

    def _read(self, text: str, at: int) -> tuple[str | None, str]:
        whole = text == self.history.texts[at] and at in self.history.answered
        return self.history.read_result(at) if whole else (None, find_quoted(text, None))

    def _keep_ends(self, text: str, keep: int, at: int) -> str:
        ends = self.notes.keep_ends(text, keep, at)
        quoted = self._read(text, at)[1]
        return ends if quoted.removesuffix(" …") in ends else self._replace(text, at, set())

    def _rewrite(self, at: int, text: str, media: int) -> Rewrite | None:
        if lost := count_media(self.history.messages[at]) - media:
            text = f"{text}\n{self.notes.for_media(lost)}".lstrip("\n")
        return None if text == self.history.texts[at] else Rewrite(text=text, media=media)

    def _drop_thoughts(self, at: int, longest: int, signed: bool) -> Rewrite | None:
        """A message that holds nothing else keeps them, since an empty one is refused."""
        parts = self.history.messages[at].parts
        thoughts = [part for part in parts if type(part) is Reasoning]
        if not (thoughts and (self.history.texts[at].strip() or at in self.history.actions)):
            return None
        if any(thought.signature for thought in thoughts):
            return Rewrite(reasoning=False) if signed else None
        rambles = sum(len(thought.text) for thought in thoughts) > longest
        return Rewrite(reasoning=False) if rambles else None


def budget_names(size: int) -> int:
    """Give the tokens that a note may spend on the names in a text of this size."""
    return min(int(size * NAMES_SHARE), MAX_NAMES)
