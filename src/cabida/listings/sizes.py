"""The sizes that a seller offers, and whether a file has the pixels for them."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cabida.contracts import Finding

DPI = 300
SIZES = "sizes"
_PER_INCH = {"cm": 2.54, "mm": 25.4}
_LENGTH = r"(\d{1,4}(?:[.,]\d{1,2})?) ?(cm|mm|inch(?:es)?|in\b|[\"″”])?"
_SIZE = re.compile(rf"(?<![\d.]){_LENGTH} ?(?:[x×]|by) ?{_LENGTH}|\bA([0-6])\b", re.I)
_LAST_AMOUNT = re.compile(r"[\s(@–—-]{0,4}(?<![\w.,])([$€£]? ?\d+(?:[.,]\d\d)?(?: ?[$€£])?)\)?$")
# ISO 216, in millimetres: A0 is the first two, A1 the second and third, and so on.
_A_SIDES = (1189, 841, 594, 420, 297, 210, 148, 105)


@dataclass(frozen=True)
class Size:
    name: str
    price: str = ""


def read_sizes(text: str) -> list[Size]:
    """Parse a list such as "8x10 in = 18.00, A3 = 30.00"."""
    entries: list[str] = []
    for line in re.split(r"[;\n]|,(?!\d)", text):
        first, *rest = line.split(",")
        entries.append(first)
        for part in rest:
            # Between two sizes a comma parts them. Elsewhere it is a decimal comma.
            if _SIZE.search(entries[-1]) and _SIZE.match(part):
                entries.append(part)
            else:
                entries[-1] += f",{part}"
    return [_parse_size(entry.strip()) for entry in entries if entry.strip()]


def _parse_size(entry: str) -> Size:
    """Parse one size. With no "=", a last number is its price if it follows it or is money."""
    name, *price = re.split(r"[=:]", entry, maxsplit=1)
    size = _SIZE.search(name)
    end = size.end() if size else 0
    last = None if price else _LAST_AMOUNT.search(name, end)
    if last and last.start() and (last.start() == end or not last[1].isdigit()):
        name = name[: last.start()]
        price = [last[1]]
    return Size(name.strip(), "".join(price).strip())


def find_sizes(text: str) -> list[Size]:
    """Find the sizes in prose. A unit that ends a list is for all of it: "30x40 or 50x70 cm"."""
    sizes = []
    for line in text.splitlines():
        unit = ""
        for found in reversed(list(_SIZE.finditer(line))):
            stated = found[4] or found[2]
            unit = stated or unit
            sizes.append(Size(f"{found[0].strip()} {'' if stated or found[5] else unit}".strip()))
    return sizes[::-1]


def parse_pixels(original: str | None) -> tuple[int, int] | None:
    """Parse the width and height from a draft's `original`. A PDF has none."""
    found = re.search(r"([\d,]+) × ([\d,]+) pixels", original or "")
    return (int(found[1].replace(",", "")), int(found[2].replace(",", ""))) if found else None


def largest_print(pixels: tuple[int, int]) -> str:
    def sides(per_inch: float) -> str:
        return " × ".join(f"{math.floor(side * per_inch * 10 / DPI) / 10:g}" for side in pixels)

    return f"{sides(1)} in ({sides(_PER_INCH['cm'])} cm)"


def check_print_sizes(sizes: Iterable[Size], pixels: tuple[int, int]) -> Iterator[Finding]:
    """Warn of sizes that the file has too few pixels for. A print may be turned or cropped."""
    short = []
    for size in sizes:
        if inches := _to_inches(size.name):
            dpi = min(dots / side for dots, side in zip(sorted(pixels), inches, strict=True))
            if round(dpi) < DPI:
                short.append(f"{size.name} would be {round(dpi)} dpi")
    if short:
        most = largest_print(pixels)
        message = f"At {DPI} dpi this file prints up to {most}: {', '.join(short)}."
        yield Finding(path=SIZES, rule="print_size", severity="warning", limit=DPI, message=message)


def _to_inches(name: str) -> list[float] | None:
    """Convert a size's name to inches, the shorter side first. With no unit it is in inches."""
    found = _SIZE.search(name)
    if found is None:
        return None
    if found[5]:
        return sorted(side / _PER_INCH["mm"] for side in _A_SIDES[int(found[5]) :][:2])
    per_inch = _PER_INCH.get((found[4] or found[2] or "").lower(), 1)
    sides = sorted(float(side.replace(",", ".")) / per_inch for side in (found[1], found[3]))
    return sides if all(sides) else None
