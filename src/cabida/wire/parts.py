"""What the three stream readers share: numbering a reply's parts, and gathering their text."""

from msgspec.structs import replace

from cabida.core.conversation import Opaque, ToolCall
from cabida.core.events import Event, PartDelta, PartEnded, PartStarted
from cabida.core.reply import ReplyPart


class PartTracker:
    def __init__(self) -> None:
        self.open: dict[int, ReplyPart] = {}
        """The parts that have started and not ended."""
        self._pieces: dict[int, list[str]] = {}
        self._started = 0

    def start(self, part: ReplyPart, events: list[Event]) -> int:
        index = self._started
        self._started += 1
        self.open[index] = part
        self._pieces[index] = []
        events.append(PartStarted(index, part))
        return index

    def extend(self, index: int, text: str) -> PartDelta:
        self._pieces[index].append(text)
        return PartDelta(index, text)

    def text(self, index: int) -> str:
        return "".join(self._pieces[index])

    def end(self, index: int, finished: ReplyPart | None = None) -> PartEnded:
        """End a part as the protocol says that it finished, or else as its deltas add up."""
        text = self.text(index)
        del self._pieces[index]
        part = self.open.pop(index)
        if isinstance(part, ToolCall):
            part = replace(part, arguments=text)
        elif not isinstance(part, Opaque):
            part = replace(part, text=text)
        return PartEnded(index, finished or part)
