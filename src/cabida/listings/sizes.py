"""The sizes that a seller offers, and whether a file has the pixels for them."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from cabida.contracts import Finding
from cabida.contracts.outcome import quote

DPI = 300
SIZES = "sizes"
_PER_INCH = {"cm": 2.54, "mm": 25.4}
_LENGTH = r"(\d{1,4}(?:[.,]\d{1,2})?) ?(cm|mm|inch(?:es)?|in\b|[\"″”])?"
_SIZE = re.compile(rf"(?<![\d.]){_LENGTH} ?(?:[x×]|by) ?{_LENGTH}|\bA([0-6])\b", re.I)
_LAST_AMOUNT = re.compile(r"[\s(@–—-]{0,4}(?<![\w.,])([$€£]? ?\d+(?:[.,]\d\d)?(?: ?[$€£])?)\)?$")
# A number after one of these is part of the name: "set of 3", "Size 8".
_COUNTING_WORD = re.compile(
    r"\b(?:of|size|no|nr|number|set|pack|panel|style|type|[x×])\W*$|#$", re.I
)
# A colon between two short numbers is a ratio's, as in "8x10 (4:5)".
_RATIO = re.compile(r"(?<![\w×.,])\d\d?:\d\d?(?![\d.,])")
MAX_CROP = 0.2
# ISO 216, in millimetres: A0 is the first two, A1 the second and third, and so on.
_A_SIDES = (1189, 841, 594, 420, 297, 210, 148, 105)


@dataclass(frozen=True)
class Size:
    name: str
    price: str = ""


def read_sizes(text: str) -> list[Size]:
    """Parse a list such as "8x10 in = 18.00, A3 = 30.00"."""
    return list(_read_sizes(text))


@lru_cache(maxsize=256)
def _read_sizes(text: str) -> tuple[Size, ...]:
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
    return tuple(_parse_size(entry.strip()) for entry in entries if entry.strip())


def _parse_size(entry: str) -> Size:
    """Parse one size. With no "=" or ":", a last number is its price, unless it counts things."""
    size = _SIZE.search(entry)
    end = size.end() if size else 0
    ratios = {at for found in _RATIO.finditer(entry, end) for at in range(*found.span())}
    colons = [at for at, character in enumerate(entry) if character == ":" and at not in ratios]
    if "=" in entry or colons:
        at = entry.index("=") if "=" in entry else colons[-1]
        return Size(entry[:at].strip(), entry[at + 1 :].strip())
    last = _LAST_AMOUNT.search(entry, max(end, *ratios, 0))
    if last is None or not last.start() or last.start(1) in ratios:
        return Size(entry)
    name = entry[: last.start()].strip()
    is_count = last[1].strip().isdigit() and _COUNTING_WORD.search(name)
    return Size(entry) if is_count else Size(name, last[1].strip())


def check_size_names(sizes: Sequence[Size]) -> Iterator[Finding]:
    """Report a size that is listed twice, or has no name. Its rows could not be told apart."""
    seen = set()
    for size in sizes:
        key = re.sub(r"\s", "", size.name.casefold().replace("×", "x"))
        if key in seen or not key:
            message = f"{quote(size.name)} is listed twice." if key else "A price has no size."
            yield Finding(path=SIZES, rule="allow_duplicates", message=message)
        seen.add(key)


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


def parse_sides(original: str | None) -> tuple[float, float] | None:
    """Parse the width and height from a draft's `original`, in whatever unit it has."""
    found = re.search(r"(\d[\d,]*(?:\.\d+)?) × (\d[\d,]*(?:\.\d+)?) ", original or "")
    if found is None:
        return None
    width, height = (float(side.replace(",", "")) for side in found.groups())
    return (width, height) if width and height else None


def describe_shape(sides: tuple[float, float]) -> str:
    ratio = Fraction(max(sides) / min(sides)).limit_denominator(7)
    if ratio == 1:
        return "square"
    if sides[0] > sides[1]:
        return f"landscape, about {ratio.numerator}:{ratio.denominator}"
    return f"portrait, about {ratio.denominator}:{ratio.numerator}"


def check_cropping(sizes: Iterable[Size], sides: tuple[float, float]) -> Iterator[Finding]:
    """Warn of sizes whose shape would cut off much of the picture."""
    cuts = []
    for size in sizes:
        if inches := _to_inches(size.name):
            narrow, wide = sorted([inches[1] / inches[0], max(sides) / min(sides)])
            if (lost := round(1 - narrow / wide, 2)) >= MAX_CROP:
                cuts.append(f"{size.name} would crop {lost:.0%}")
    if cuts:
        message = f"The picture is {describe_shape(sides)}: {', '.join(cuts)} of it."
        yield Finding(path=SIZES, rule="crop", severity="warning", message=message)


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
