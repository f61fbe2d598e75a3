"""Reduce a print file to a small sRGB JPEG.

This runs in a child process, so that a decoder's memory is given back and its crash is its own.
"""

import re
import sys
from typing import Any, BinaryIO

from cabida.listings import decoders
from cabida.listings.decoders import UnusableFile

FORMATS = "TIFF, PNG, JPEG, WebP, HEIC, AVIF, PSD, SVG or PDF"
ON_GREY = "its clear ground shown as grey"
# The first that matches counts, so those that may stand anywhere come last.
_READABLE = {
    "TIFF": (rb"II[*+]\0|MM\0[*+]", decoders.load_picture),
    "PNG": (rb"\x89PNG", decoders.load_picture),
    "JPEG": (rb"\xff\xd8\xff", decoders.load_picture),
    "WebP": (rb"RIFF....WEBP", decoders.load_picture),
    "AVIF": (rb"....ftyp(....){0,8}avi[fs]", decoders.load_picture),
    "HEIC": (rb"....ftyp(....){0,8}(he[iv][cxms]|mif1)", decoders.load_heic),
    "PSD": (rb"8BPS", decoders.load_psd),
    "PDF": (rb".{0,1024}%PDF-", decoders.render_pdf_page),
    "SVG": (rb"(\xef\xbb\xbf)?\s*(<.*)?<(\w{1,20}:)?svg[\s>]", decoders.render_svg),
}
_UNREADABLE = {
    "a video": rb"....ftyp",
    "a GIF": rb"GIF8",
    "a BMP": rb"BM",
    "an EPS file": rb"%!PS|\xc5\xd0\xd3\xc6",
    "a ZIP archive": rb"PK\x03\x04",
}
# Levels of 255. Converting a profile may leave white a shade short.
_WHITE = 253
_PALE = 235
_GREY = 110
_MIN_PALE_SHARE = 0.3


def reduce_stdin(limits: tuple[int, int]) -> tuple[str, bytes] | UnusableFile:
    """Return a description of the original and the JPEG, or why the file cannot be used."""
    try:
        return reduce(sys.stdin.buffer, *limits)
    except UnusableFile as problem:
        return problem


def reduce(file: BinaryIO, size: int, max_pixels: int) -> tuple[str, bytes]:
    kind = _detect_format(file)
    import pyvips

    pyvips.cache_set_max(0)
    try:
        original, image = _READABLE[kind][1](file, kind, size, max_pixels)
        # Pixels are decoded only now, so this is where a truncated file shows.
        image = image.colourspace("srgb").copy_memory()
    except pyvips.Error as error:
        raise decoders.damaged(kind, error.detail or error.message) from None
    _refuse_blank(image, original)
    if image.hasalpha():
        pale = _is_pale_on_clear(image)
        original += f", {ON_GREY}" * pale
        image = image.flatten(background=_GREY if pale else 255)
    return f"{kind}, {original}", image[:3].jpegsave_buffer(Q=85, keep="none")


def _detect_format(file: BinaryIO) -> str:
    """Tell the format by the first bytes, whatever the name. Only its decoder sees the file."""
    file.seek(0)
    head = file.read(2**14)
    file.seek(0)
    if not head:
        raise UnusableFile("The file is empty.")
    for name, (mark, _) in _READABLE.items():
        if re.match(mark, head, re.S):
            return name
    kinds = [name for name, mark in _UNREADABLE.items() if re.match(mark, head, re.S)]
    what = f"This is {kinds[0]}, which is not supported" if kinds else "This is not an image"
    raise UnusableFile(f"{what}. Use {FORMATS}.")


def _refuse_blank(image: Any, original: str) -> None:
    """Refuse a picture that is all white or all clear. A field of any other colour is art."""
    shaped = image.hasalpha() and image[3].max() - image[3].min() > 255 - _WHITE
    on_white = image.flatten(background=255) if image.hasalpha() else image
    if not shaped and on_white.min() >= _WHITE:
        raise UnusableFile(
            f"The picture is blank: it is all white or all clear ({original}). "
            "Export it again with the artwork showing."
        )


def _is_pale_on_clear(image: Any) -> bool:
    """Whether so much of the art is near white that it would be lost on a white ground."""
    alpha = image[3]
    pale = (image[:3] >= _PALE).bandand().ifthenelse(alpha, 0)
    return bool(alpha.min() < _PALE and pale.avg() >= _MIN_PALE_SHARE * alpha.avg())
