"""The geometry of the charts. Across is in per cent and down in pixels, so text never shrinks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

MAX_LABELS = 6
MIN_SLOTS = 5
MAP_ASPECT = 1.1
"""Below the map's own, so that its boxes come out wide enough for their labels."""


@dataclass(frozen=True, kw_only=True)
class Column:
    label: str
    title: str
    parts: Mapping[str, int]
    limit: int | None = None
    link: str | None = None
    note: str | None = None
    culprit: str | None = None
    level: int | None = None
    """An amount to mark within the column."""
    flagged: bool = False


@dataclass(frozen=True)
class BarSegment:
    """One part of a stack or a bar."""

    name: str
    start: float
    size: float


@dataclass(frozen=True, kw_only=True)
class PlacedColumn:
    column: Column
    left: float
    pieces: list[BarSegment]
    top: float
    limit: float | None
    level: float | None
    labelled: bool


@dataclass(frozen=True)
class Stacks:
    height: int
    slot: float
    columns: list[PlacedColumn]
    ticks: list[tuple[float, str]]
    names: list[str]
    """The parts that appear at all."""


def build_stacks(columns: Sequence[Column], height: int) -> Stacks:
    tallest = max(sum(column.parts.values()) for column in columns)
    # A limit far above every column would flatten them all, so it is left off the chart.
    limits = [
        column.limit for column in columns if column.limit and 0 < column.limit <= 8 * tallest
    ]
    highest = max(1, tallest, *limits)
    scale = height / highest
    slot = 100 / max(len(columns), MIN_SLOTS)
    every = math.ceil(len(columns) / MAX_LABELS)
    placed = []
    for index, column in enumerate(columns):
        pieces = []
        top = float(height)
        for name, amount in column.parts.items():
            if amount:
                top -= amount * scale
                pieces.append(BarSegment(name, round(top, 1), round(amount * scale, 1)))
        placed.append(
            PlacedColumn(
                column=column,
                left=index * slot,
                pieces=pieces,
                top=round(top, 1),
                limit=round(height - (column.limit or 0) * scale, 1)
                if column.limit in limits
                else None,
                level=column.level and round(max(0, height - column.level * scale), 1),
                labelled=(len(columns) - 1 - index) % every == 0,
            )
        )
    step = _round_step(highest / 6)
    ticks = [(round(height - at * scale, 1), short(at)) for at in range(0, highest + 1, step)]
    names = [name for name in columns[0].parts if any(column.parts[name] for column in columns)]
    return Stacks(height, slot, placed, ticks, names)


def bar(
    parts: Mapping[str, int], limit: int | None, span: int = 0
) -> tuple[list[BarSegment], float | None]:
    """Lay parts end to end, and place the limit. Bars of one `span` share a scale."""
    scale = 100 / max(1, sum(parts.values()), limit or 0, span)
    pieces = []
    start = 0.0
    for name, amount in parts.items():
        if amount:
            pieces.append(BarSegment(name, round(start, 2), round(amount * scale, 2)))
            start += amount * scale
    return pieces, None if limit is None else round(max(0, limit) * scale, 2)


@dataclass(frozen=True)
class Box:
    """A rectangle, in per cent of the map."""

    left: float = 0
    top: float = 0
    width: float = 100
    height: float = 100

    @property
    def letters(self) -> int:
        """How many fit on a line of its label, on the narrowest screen."""
        return int(self.width / 2) - 2

    @property
    def lines(self) -> int:
        return int((self.height - 3) / 7)


def treemap(sizes: Sequence[int], within: Box | None = None) -> list[Box]:
    """A box for each size, with an area in proportion. `sizes` are largest first."""
    box = within or Box()
    total = sum(sizes)
    if len(sizes) < 2:
        return [box] * len(sizes)
    sums = list(accumulate(sizes[:-1]))
    first = min(sums, key=lambda running: abs(2 * running - total))
    count = sums.index(first) + 1
    share = first / (total or 1)
    if box.width * MAP_ASPECT >= box.height:
        one = replace(box, width=box.width * share)
        other = replace(box, left=box.left + one.width, width=box.width - one.width)
    else:
        one = replace(box, height=box.height * share)
        other = replace(box, top=box.top + one.height, height=box.height - one.height)
    return [*treemap(sizes[:count], one), *treemap(sizes[count:], other)]


@dataclass(frozen=True)
class Curve:
    points: list[tuple[float, float, int, float]]
    """Across, down, and the tokens and accuracy that they stand for."""
    mark: float

    @property
    def segments(self) -> list[tuple[tuple[float, ...], tuple[float, ...]]]:
        return list(pairwise(self.points))


def build_curve(readings: Sequence[tuple[int, float]], window: int, height: int) -> Curve:
    """Accuracy against length, on the logarithmic scale by which the probe chooses lengths."""
    logs = [math.log(max(1, tokens)) for tokens in (window, *(length for length, _ in readings))]

    def across(tokens: int) -> float:
        return round(4 + 92 * (math.log(max(1, tokens)) - min(logs)) / (max(logs) - min(logs) or 1))

    points = [
        (across(n), round(height * (1 - share), 1), n, share) for n, share in sorted(readings)
    ]
    return Curve(points, across(window))


def short(amount: int) -> str:
    for unit, size in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if amount >= size * 0.9995:
            return f"{amount / size:.3g}{unit}"
    return str(amount)


def _round_step(least: float) -> int:
    power = 10 ** int(math.log10(max(1, least)))
    return int(next(power * times for times in (1, 2, 5, 10) if power * times >= least))
