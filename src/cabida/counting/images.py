"""An image's size, read from its header, and the ways that providers charge for it."""

import struct
from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil, floor, inf, sqrt
from typing import TypeAlias

_LARGE_IMAGE_PATCHES = 10_000
_MAX_JPEG_SEGMENTS = 2_000
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def image_size(url: str) -> tuple[int, int] | None:
    """Width and height of a PNG, JPEG, GIF or WebP in a `data:` URL. Nothing is ever fetched."""
    start = url.find(";base64,", 0, 256) + len(";base64,")
    if not url.startswith("data:") or start < len(";base64,"):
        return None
    if len(url[start : start + 160].split()) > 1:
        url = "".join(url[start:].split())
        start = 0  # Wrapped in lines, as `base64` prints it.
    try:
        width, height = _read_header_size(partial(_decode_range, url, start))
    except (ValueError, struct.error):
        return None
    return (width, height) if width and height else None


def _decode_range(text: str, start: int, offset: int, length: int) -> bytes:
    """Decode only the wanted bytes of the base64 that begins at `start`."""
    first = offset // 3
    last = (offset + length + 2) // 3
    groups = text[start + first * 4 : start + last * 4]
    return b64decode(groups + "==", altchars="-_")[offset % 3 :][:length]


def _read_header_size(read: Callable[[int, int], bytes]) -> tuple[int, ...]:
    head = read(0, 30)
    if head.startswith(b"\x89PNG\r\n\x1a\n") and head[12:16] == b"IHDR":
        return struct.unpack_from(">II", head, 16)
    if head.startswith((b"GIF87a", b"GIF89a")):
        return struct.unpack_from("<HH", head, 6)
    if head.startswith(b"\xff\xd8"):
        return _read_jpeg_size(read)
    if head.startswith(b"RIFF") and head[8:12] == b"WEBP":
        return _read_webp_size(head)
    return 0, 0


def _read_jpeg_size(read: Callable[[int, int], bytes]) -> tuple[int, int]:
    offset = 2
    for _ in range(_MAX_JPEG_SEGMENTS):
        lead, marker, length, height, width = struct.unpack(">BBHxHH", read(offset, 9))
        if lead != 0xFF:
            break
        if marker in _JPEG_FRAMES:
            return width, height
        offset += 1 if marker == 0xFF else 2 + length
    return 0, 0


def _read_webp_size(head: bytes) -> tuple[int, int]:
    match head[12:16]:
        case b"VP8 ":
            width, height = struct.unpack_from("<HH", head, 26)
            return width & 0x3FFF, height & 0x3FFF
        case b"VP8L":
            (bits,) = struct.unpack_from("<I", head, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case b"VP8X":
            across, down = struct.unpack_from("3s3s", head, 24)
            return int.from_bytes(across, "little") + 1, int.from_bytes(down, "little") + 1
    return 0, 0


@dataclass(frozen=True)
class Tiles:
    """OpenAI: fit within 2,048 pixels, shrink the short side to 768, count 512-pixel tiles."""

    base: int
    per_tile: int

    def tokens(self, size: tuple[int, int] | None, detail: str | None) -> int:
        if detail == "low":
            return self.base
        size = size or (2048, 768)
        scale = min(1, 2048 / max(size), 768 / min(size))
        return self.base + self.per_tile * _count_cells(size, scale, 512)


@dataclass(frozen=True)
class Patches:
    """Square patches, after shrinking to a longest side and a budget of patches."""

    side: int
    budget: int
    longest: int
    multiplier: float = 1
    high_detail_budget: int | None = None
    """The lower budget that applies when the request asks for `high` or `low` detail."""

    def tokens(self, size: tuple[int, int] | None, detail: str | None) -> int:
        budget = self.budget
        if self.high_detail_budget and detail in ("high", "low"):
            budget = self.high_detail_budget
        patches = self._count_patches(size, budget) if size else min(budget, _LARGE_IMAGE_PATCHES)
        return ceil(patches * self.multiplier)

    def _count_patches(self, size: tuple[int, int], budget: int) -> int:
        scale = min(1, self.longest / max(size))
        if _count_cells(size, scale, self.side) > budget:
            scale = min(scale, self.side * sqrt(budget / (size[0] * size[1])))
            spans = [pixels * scale / self.side for pixels in size]
            scale *= min(max(1, floor(span)) / span for span in spans)
        return min(budget, _count_cells(size, scale, self.side))


@dataclass(frozen=True)
class Crops:
    """Gemini 2: 258 tokens for a small image, otherwise for each crop and for the whole."""

    largest_crop: float = inf

    def tokens(self, size: tuple[int, int] | None, detail: str | None) -> int:
        size = size or (1920, 1080)
        if max(size) <= 384:
            return 258
        side = min(self.largest_crop, max(256, min(size) / 1.5))
        return 258 * (1 + _count_cells(size, 1, side))


@dataclass(frozen=True)
class Flat:
    per_image: int

    def tokens(self, size: tuple[int, int] | None, detail: str | None) -> int:
        return self.per_image


ImageRule: TypeAlias = Tiles | Patches | Crops | Flat
"""`tokens` gives an image's cost or, where its size is unknown, the allowance for a large one."""


def _count_cells(size: tuple[int, int], scale: float, side: float) -> int:
    across, down = (ceil(max(1, round(pixels * scale)) / side) for pixels in size)
    return across * down
