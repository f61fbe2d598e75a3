"""Reduce a print file to a small sRGB JPEG.

This runs in a child process, so that a decoder's memory is given back and its crash is its own.
"""

import os
import re
import sys
from typing import Any, BinaryIO

_ALPHA = (1, 2)
READABLE = {
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "WebP": rb"RIFF....WEBP",
    "PDF": rb".{0,1024}%PDF-",
}
UNREADABLE = {
    "a Photoshop file": rb"8BPS",
    "a HEIC or AVIF image, or a video": rb"....ftyp",
    "a GIF": rb"GIF8",
    "a BMP": rb"BM",
    "an EPS file": rb"%!PS|\xc5\xd0\xd3\xc6",
    "a ZIP archive": rb"PK\x03\x04",
    "an SVG": rb".*<svg",
}


class UnusableFile(Exception):
    pass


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
        original, image = (
            _render_pdf_page(file, size)
            if kind == "PDF"
            else _load_picture(file, kind, size, max_pixels)
        )
        image = image.colourspace("srgb")
        if image.hasalpha():
            image = image.flatten(background=255)
        # Pixels are decoded only now, so this is where a truncated file shows.
        return f"{kind}, {original}", image[:3].jpegsave_buffer(Q=85, keep="none")
    except pyvips.Error as error:
        cause = (error.detail or error.message).strip().partition("\n")[0]
        raise UnusableFile(
            f"This {kind} is incomplete or damaged. Export it again. ({cause[:200]})"
        ) from None


def _detect_format(file: BinaryIO) -> str:
    """Tell the format by the first bytes, whatever the name. Only its decoder sees the file."""
    file.seek(0)
    head = file.read(2048)
    file.seek(0)
    if not head:
        raise UnusableFile("The file is empty.")
    found = (name for name, mark in (UNREADABLE | READABLE).items() if re.match(mark, head, re.S))
    kinds = list(found)
    if readable := [name for name in kinds if name in READABLE]:
        return readable[0]
    what = f"This is {kinds[0]}, which is not supported" if kinds else "This is not an image"
    raise UnusableFile(f"{what}. Use TIFF, PNG, JPEG, WebP or PDF.")


def _load_picture(file: BinaryIO, kind: str, size: int, max_pixels: int) -> tuple[str, Any]:
    import pyvips

    extras = _tiff_extras(file) if kind == "TIFF" else []
    # libvips caps what libtiff may allocate below what Photoshop's layers take. Our limits hold.
    capped = kind == "TIFF" and pyvips.at_least_libvips(8, 17)
    options = "fail_on=truncated" + ",unlimited=true" * capped
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    source = pyvips.Source.new_from_descriptor(file.fileno())
    image = pyvips.Image.new_from_source(source, options, access="sequential")
    original = f"{image.width:,} × {image.height:,} pixels"
    if image.width * image.height > max_pixels:
        raise UnusableFile(
            f"The image is {original}, over the limit of {max_pixels:,} (drafts.max_pixels)."
        )
    shrink = {"height": size, "size": "down", "output_profile": "srgb", "fail_on": "truncated"}
    if extras in ([], [True]):
        # thumbnail_source does not pass its own fail_on to the decoder.
        return original, pyvips.Image.thumbnail_source(
            source, size, option_string=options, **shrink
        )
    # libvips takes the last channel for transparency, though it may be a saved selection.
    colours = image.bands - len(extras)
    kept = image[:colours]
    if True in extras:
        kept = kept.bandjoin(image[colours + extras.index(True)])
    if colours == 1:
        kept = kept.copy(interpretation="grey16" if image.format == "ushort" else "b-w")
    return original, kept.thumbnail_image(size, **shrink)


def _tiff_extras(file: BinaryIO) -> list[bool]:
    """Whether each channel after the colours is transparency. Refuses a file that is cut short."""
    import tifffile

    length = os.fstat(file.fileno()).st_size
    try:
        with tifffile.TiffFile(file, name="upload", size=length) as tiff:
            page = tiff.pages.first
            ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
            # libtiff would mend an uncompressed picture, with black for what is missing.
            if max(ends) <= length:
                return [sample in _ALPHA for sample in page.extrasamples]
    except Exception:  # Whatever a damaged header makes the parser raise.
        pass
    raise UnusableFile("This TIFF is incomplete or damaged. Export it again.")


def _render_pdf_page(file: BinaryIO, size: int) -> tuple[str, Any]:
    import pypdfium2
    import pyvips

    # pdfium would mend a truncated file, and draw what is left of it.
    file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
    if b"%%EOF" not in file.read():
        raise UnusableFile("This PDF is incomplete or damaged. Export it again.")
    try:
        document = pypdfium2.PdfDocument(file)
        page = document[0]
        width, height = page.get_size()
        # The renderer rounds up, so aim just under.
        bitmap = page.render(scale=(size - 0.01) / max(width, height), rev_byteorder=True)
    except pypdfium2.PdfiumError as error:
        if "password" in str(error).lower():
            raise UnusableFile("This PDF needs a password. Export it without one.") from None
        raise UnusableFile(f"This PDF is damaged. Export it again. ({error})") from None
    pages = f", page 1 of {len(document)}" if len(document) > 1 else ""
    image = pyvips.Image.new_from_array(bitmap.to_numpy().copy(), interpretation="srgb")
    return f"{width / 72:.3g} × {height / 72:.3g} inches{pages}", image
