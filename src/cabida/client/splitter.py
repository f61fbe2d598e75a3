"""Cut a text into parts that each fit a request."""

import asyncio
from collections.abc import Awaitable, Callable

from cabida.client.boundaries import find_cut, find_opening
from cabida.client.room import MAX_GROWTH, Room

MIN_FAULT_TOKENS = 128
"""For the words that ask for a repair, and list what was wrong."""
MAX_REPAIR_SHARE = 0.75
"""Of a window that is too small for both a whole repair and any text."""
MAX_LOOSENESS = 2
"""A repair is admitted by its upper bound too. A short prompt overstates how loose that is."""
MIN_PART_TOKENS = 16
WELL_FILLED = 0.6
AIM = 0.99


class Splitter:
    """Each count shows how many characters make a token here, so most parts take only one."""

    def __init__(self, text: str, measure: Callable[[str], Awaitable[Room]], repairs: bool) -> None:
        self._text = text
        self._measure = measure
        self._repairs = repairs
        self._max_repair = self._capacity = 0
        self._characters_per_token = 3.0
        self._looseness = 1.0

    async def split(self, overlap: int) -> list[str]:
        text = self._text
        empty = await self._measure(".")
        self._max_repair = max(0, int(empty.spare * MAX_REPAIR_SHARE))
        self._looseness = min(empty.looseness, MAX_LOOSENESS)
        self._capacity = self._find_spare(empty)
        if self._capacity < MIN_PART_TOKENS:
            raise empty.explain("any text")
        spans: list[tuple[int, int]] = []
        start = done = 0
        while done < len(text):
            end = await self._find_end(start)
            if end <= done and start < done:
                start = done  # The overlap left no room for more.
                continue
            if end == start:
                raise empty.explain(f"the character at {start}, with all its marks,")
            spans.append((start, end))
            shared = min(int(overlap * self._characters_per_token), (end - start) // 2)
            opening = find_opening(text, start, end - shared, end) if shared else end
            start, done = opening if opening > start else end, end
            await asyncio.sleep(0)  # Counting a short part never waits, and other tasks must run.
        # A guess that fell short may have left a remnant.
        if len(spans) > 1 and await self._count_spare(spans[-2][0], len(text)) >= 0:
            spans[-2:] = [(spans[-2][0], len(text))]
        return [text[start:end] for start, end in spans]

    async def _find_end(self, start: int) -> int:
        """Narrow down between the longest part known to fit and the shortest known not to."""
        capacity, low, high = self._capacity, start, len(self._text) + 1
        low_used, high_used = 0, None
        reach = start + int(capacity * self._characters_per_token * AIM)
        while high - low > 1:
            reach = max(low + 1, min(reach, high - 1))
            if (end := find_cut(self._text, start, reach)) <= low:
                if low_used >= capacity * WELL_FILLED or reach == high - 1:
                    break
                reach = min(reach + reach - start, (reach + high + 1) // 2)
                continue
            used = capacity - await self._count_spare(start, end)
            if used <= capacity:
                low, low_used = end, used
            else:
                high, high_used = end, used
            if high_used is None:
                reach = start + int((low - start) * min(MAX_GROWTH, capacity * AIM / max(1, used)))
            else:
                share = (capacity * AIM - low_used) / (high_used - low_used)
                reach = low + int((high - low) * min(max(share, 0.1), AIM))
            if low_used >= capacity * 0.95:
                break
        if low_used >= capacity * WELL_FILLED:
            self._characters_per_token = (low - start) / low_used
        return low

    async def _count_spare(self, start: int, end: int) -> int:
        return self._find_spare(await self._measure(self._text[start:end]))

    def _find_spare(self, room: Room) -> int:
        """A repair is the request again, with the first answer and its faults."""
        repair = room.answer + max(MIN_FAULT_TOKENS, room.answer // 4)
        return room.spare - self._repairs * min(int(repair * self._looseness), self._max_repair)
