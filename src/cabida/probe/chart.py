"""Accuracy against length, with the three windows marked: for a terminal, and as SVG."""

import itertools
import math
import re
from html import escape

from cabida.probe.report import ProbeReport

_ROWS = 11
_WIDTH = 760
_HEIGHT = 400
_LEFT = 60
_RIGHT = 730
_TOP = 110
_BOTTOM = 345
_STYLE = """text{font:13px system-ui,sans-serif;fill:#1f2933}.title{font-size:16px;font-weight:600}
.grid{stroke:#e4e7eb}.bar{stroke:#616e7c;stroke-dasharray:2 4}.fit{fill:none;stroke:#1d63b8;
stroke-width:2}circle{fill:#1d63b8;fill-opacity:.6}"""
_COLOURS = {"real": "#0b7a53", "served": "#b45309", "marketed": "#616e7c"}
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


class Chart:
    """Draws a report, which must have a curve."""

    def __init__(self, report: ProbeReport) -> None:
        assert report.real and report.real.curve
        self._report = report
        self._real = report.real
        served = report.served
        marks = {
            "real": (self._real.estimate, self._real.low),
            "served": (served.tokens, served.low),
            "marketed": (report.marketed, None),
        }
        self._windows = {
            name: (tokens, f"{name} {'' if found else 'at least '}{tokens:,}")
            for name, (found, least) in marks.items()
            if (tokens := found or least)
        }
        lengths = [point.tokens for point in self._real.curve]
        lengths += [tokens for tokens, _ in self._windows.values()] + [
            self._real.high or lengths[0]
        ]
        self._first = math.floor(math.log2(min(lengths)))
        self._last = max(self._first + 1, math.ceil(math.log2(max(lengths))))

    def _scale(self, tokens: float) -> float:
        return (math.log2(tokens) - self._first) / (self._last - self._first)

    def _list_ticks(self) -> list[tuple[int, str]]:
        sizes = (2**power for power in range(self._first, self._last + 1))
        return [
            (n, f"{n >> 20}M" if n >> 20 else f"{n >> 10}K" if n >> 10 else str(n)) for n in sizes
        ]

    def lines(self, width: int, *, ascii_only: bool) -> list[str]:
        dot, trace, rule, floor = "o.|-" if ascii_only else "●·│─"
        columns = max(24, min(72, width - 12))
        cells = [[" "] * columns for _ in range(_ROWS)]

        def column(tokens: float) -> int:
            return round(self._scale(tokens) * (columns - 1))

        def plot(tokens: int, accuracy: float, mark: str) -> None:
            cells[round((1 - accuracy) * (_ROWS - 1))][column(tokens)] = mark

        for (tokens, _), row in itertools.product(self._windows.values(), cells):
            row[column(tokens)] = rule
        for tokens, accuracy in self._real.fitted:
            plot(tokens, accuracy, trace)
        for point in self._real.curve:
            plot(point.tokens, point.accuracy, dot)
        drawn = []
        for tokens, label in self._windows.values():
            at = column(tokens) + 6
            drawn.append(
                f"{label} {rule}".rjust(at + 1) if at > len(label) else f"{rule:>{at + 1}} {label}"
            )
        for index, row in enumerate(cells):
            share = f"{1 - index / (_ROWS - 1):.0%}" if index % 5 == 0 else ""
            drawn.append(f"{share:>4}  {''.join(row)}".rstrip())
        axis = ""
        for tokens, label in self._list_ticks():
            if column(tokens) > len(axis) or not axis:
                axis = axis.ljust(column(tokens)) + label
        return [*drawn, " " * 6 + floor * columns, " " * 6 + axis]

    def svg(self) -> str:
        report = self._report
        real = self._real

        def x(tokens: float) -> float:
            return round(_LEFT + self._scale(tokens) * (_RIGHT - _LEFT), 1)

        def y(accuracy: float) -> float:
            return round(_BOTTOM - accuracy * (_BOTTOM - _TOP), 1)

        def level(accuracy: float, kind: str) -> str:
            return f'<path class="{kind}" d="M{_LEFT} {y(accuracy)}H{_RIGHT}"/>'

        title = f"{report.model or report.deployment}: accuracy against input length"
        parts = [
            f"<title>{_escape_xml(title)}</title><style>{_STYLE}</style>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            _write_text(20, 26, title, 'class="title"'),
            _write_text(20, 46, f"Real window: {report.real_in_words}"),
            _write_text(_LEFT, 388, f"Input tokens. Task: {report.task}. Measured {report.date}."),
        ]
        for share in (0, 0.25, 0.5, 0.75, 1):
            parts += [
                level(share, "grid"),
                _write_text(_LEFT - 12, y(share) + 4, f"{share:.0%}", _END),
            ]
        parts += [
            _write_text(x(n), 365, label, 'text-anchor="middle"') for n, label in self._list_ticks()
        ]
        if real.low and real.high:
            parts.append(
                f'<path d="M{x(real.low)} {_TOP}H{x(real.high)}V{_BOTTOM}H{x(real.low)}z" '
                f'fill="{_COLOURS["real"]}" opacity=".12"/>'
            )
        for row, (name, (tokens, label)) in enumerate(self._windows.items()):
            top = _TOP - 12 - 15 * row
            colour = _COLOURS[name]
            parts.append(f'<path d="M{x(tokens)} {top - 9}V{_BOTTOM}" stroke="{colour}"/>')
            left = self._scale(tokens) > 0.25
            look = f'style="fill:{colour}" {_END * left}'
            parts.append(_write_text(x(tokens) + (-5 if left else 5), top, label, look))
        if report.bar:
            path = " ".join(f"{x(tokens)},{y(accuracy)}" for tokens, accuracy in real.fitted)
            parts += [level(report.bar, "bar"), f'<polyline class="fit" points="{path}"/>']
        parts += [
            f'<circle cx="{x(point.tokens)}" cy="{y(point.accuracy)}" '
            f'r="{min(9, 2 + point.questions**0.5 / 2):.1f}"><title>{point.tokens:,} tokens: '
            f"{point.accuracy:.0%} of {point.questions} questions</title></circle>"
            for point in real.curve
        ]
        opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}">'
        return "\n".join([opening, *parts, "</svg>\n"])


_END = 'text-anchor="end"'


def _escape_xml(text: str) -> str:
    return escape(_NOT_XML.sub("\ufffd", text))


def _write_text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{_escape_xml(text)}</text>'
