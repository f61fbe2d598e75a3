"""Find each message's text in a rendered prompt. What is not there was dropped, and is free."""

import json
from collections.abc import Iterator

from cabida.core.conversation import Conversation, Reasoning, Text, ToolCall, ToolResult

_FRAMING = 512
"""How much a template ordinarily puts between one text and the next."""
_MAX_REACH = 65_536
_OPENING = 32
_MAX_FULL_SEARCHES = 8


class TextLocations:
    """The texts that reached the prompt, each with its offset and the message that owns it.

    The offset is -1 for a text that was rewritten or moved. Searches look a short way ahead, and
    only a few cover the whole prompt, so the work stays linear however much is dropped.
    """

    def __init__(self, conversation: Conversation, prompt: str) -> None:
        self.conversation = conversation
        self.texts: list[tuple[int, str]] = []
        self.owners: list[int] = []
        self.media: list[int] = []
        """The owner of each image, audio clip and file."""
        self._prompt = prompt
        self._position = 0
        self._reach = _FRAMING
        self._allowance = _MAX_FULL_SEARCHES * len(prompt) + 1_000_000
        for owner, message in enumerate(conversation.messages):
            for part in message.parts:
                if type(part) is Text:
                    if not self._find_next(owner, part.text):
                        self._find_altered(owner, part.text, message.role)
                elif type(part) is ToolResult:
                    for inner in part.parts:
                        if type(inner) is not Text:
                            self.media.append(owner)
                        elif not self._find_next(owner, inner.text):
                            self._find_altered(owner, inner.text, "tool")
                elif type(part) is ToolCall:
                    self._find_call(owner, part)
                elif type(part) is Reasoning:
                    self._find_next(owner, part.text.strip())
                else:
                    self.media.append(owner)

    def framing(self) -> str:
        """The prompt without the texts found in it."""
        pieces = []
        position = 0
        for offset, text in self.texts:
            if offset >= 0:
                pieces.append(self._prompt[position:offset])
                position = offset + len(text)
        return "".join([*pieces, self._prompt[position:]])

    def _find_altered(self, owner: int, text: str, role: str) -> None:
        if self._find_next(owner, text.strip()):
            return
        forms = list(_list_forms(text.strip()))
        if any(self._find_next(owner, form) for form in forms[1:]):
            return
        if not any(self._find_anywhere(owner, form, role) for form in forms):
            self._reach = min(self._reach + len(text) + _FRAMING, _MAX_REACH)

    def _find_next(self, owner: int, text: str) -> bool:
        """Record a text if it comes soon after the last one found, and say whether it did."""
        if not text:
            return True
        prompt = self._prompt
        position = self._position
        offset = prompt.find(text[:_OPENING], position, position + self._reach)
        if offset < 0:
            return False
        end = offset + len(text)
        if not prompt.startswith(text, offset):
            offset = prompt.find(text, offset, end + self._reach)
            if offset < 0:
                return False
            end = offset + len(text)
        self.texts.append((offset, text))
        self.owners.append(owner)
        self._position = end
        self._reach = _FRAMING
        return True

    def _find_anywhere(self, owner: int, text: str, role: str) -> bool:
        if self._allowance < 0:
            return False
        offset = self._prompt.find(text, self._position)
        self._allowance -= len(self._prompt) if offset < 0 else offset - self._position
        if offset < 0 and self._prompt.find(text, 0, self._position + len(text)) < 0:
            return False
        # Some templates move the system prompt to the last turn; following it would skip the rest.
        if offset >= 0 and (role not in ("system", "developer") or offset < _MAX_REACH // 16):
            self._position = offset
            return self._find_next(owner, text)
        self._add_unplaced(owner, text)
        return True

    def _find_call(self, owner: int, call: ToolCall) -> None:
        offset = self._prompt.find(call.name, self._position, self._position + self._reach)
        if offset >= 0:
            self._add_unplaced(owner, call.name + call.arguments)
            self._position = offset + len(call.name)
            self._reach = 2 * (_FRAMING + len(call.arguments))

    def _add_unplaced(self, owner: int, text: str) -> None:
        self.texts.append((-1, text))
        self.owners.append(owner)


def _list_forms(text: str) -> Iterator[str]:
    """Yield what a template may make of a text: itself, JSON, or the part after the thinking."""
    yield text
    escaped = json.dumps(text, ensure_ascii=False)[1:-1]
    if escaped != text:
        yield escaped
    _, closed, answer = text.rpartition("</think>")
    if closed:
        yield answer.strip()
