"""Lets a stream's prose and thoughts flow on, and holds back what may be a call."""

from cabida.toolcalls.grammar import compile_grammar
from cabida.toolcalls.recovery import Context
from cabida.toolcalls.scanner import LOOKBEHIND_CHARS, Scanner


class TextGate:
    """What it releases begins `read_answer`'s text and reasoning, up to trailing whitespace."""

    def __init__(self, context: Context) -> None:
        self._scanner = Scanner(compile_grammar(context.dialect), context.offer)
        self._recent = ""
        """The little that is undecided, after the last few characters that were released."""
        self._at = 0

    @property
    def edited(self) -> bool:
        """Whether it has dropped markup, or turned text into reasoning."""
        return self._scanner.edited

    @property
    def holds_call(self) -> bool:
        """Whether a call has begun, so that all the rest is held."""
        return self._scanner.at_call

    def feed(self, delta: str) -> tuple[str, str]:
        """Take the next piece of text. Give the reasoning and the text that may go out now."""
        scanner = self._scanner
        if scanner.at_call:
            return "", ""
        text = self._recent + delta
        stop = scanner.scan(text, self._at, is_whole=False)
        self._at = min(stop, LOOKBEHIND_CHARS)
        self._recent = text[stop - self._at :]
        released = "".join(scanner.reasoning), "".join(scanner.prose)
        scanner.reasoning.clear()
        scanner.prose.clear()
        return released
