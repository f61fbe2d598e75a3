"""Decodes each kind of print file, in the reducing process.

Each decoder gives the original's size in words, and a libvips image no larger than `size`.
"""

import os
import re
from importlib.util import find_spec
from typing import Any, BinaryIO

_ALPHA = (1, 2)
_MAX_PLAIN_SVG_BYTES = 8_000_000
_LINKED_PICTURE = re.compile(rb"<image\b[^<>]{0,2000}?href\s*=\s*[\"'](?!data:|#)")
# What Illustrator puts on the page in place of the artwork, in several of its languages.
_NO_PDF_CONTENT = re.compile(
    r"Illustrator.{0,80}\b(without|ohne|sans|sin|senza|sem|zonder)\b.{0,30}PDF", re.S | re.I
)


class UnusableFile(Exception):
    pass


def damaged(kind: str, cause: object = "") -> UnusableFile:
    said = str(cause).strip().partition("\n")[0][:200]
    advice = f"This {kind} is incomplete or damaged. Export it again."
    return UnusableFile(f"{advice} ({said})" if said else advice)


def _describe_pixels(width: int, height: int, max_pixels: int) -> str:
    original = f"{width:,} × {height:,} pixels"
    if width * height > max_pixels:
        raise UnusableFile(
            f"The image is {original}, over the limit of {max_pixels:,} (drafts.max_pixels)."
        )
    return original


def load_picture(file: BinaryIO, kind: str, size: int, max_pixels: int) -> tuple[str, Any]:
    import pyvips

    extras = _tiff_extras(file) if kind == "TIFF" else []
    # libvips caps what libtiff may allocate below what Photoshop's layers take. Our limits hold.
    capped = kind == "TIFF" and pyvips.at_least_libvips(8, 17)
    options = "fail_on=truncated" + ",unlimited=true" * capped
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    source = pyvips.Source.new_from_descriptor(file.fileno())
    image = pyvips.Image.new_from_source(source, options, access="sequential")
    sides = image.width, image.height
    turned = image.get_typeof("orientation") and image.get("orientation") > 4
    original = _describe_pixels(*(sides[::-1] if turned else sides), max_pixels)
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
    raise damaged("TIFF")


def render_pdf_page(file: BinaryIO, kind: str, size: int, max_pixels: int) -> tuple[str, Any]:
    import pypdfium2
    import pyvips

    # pdfium would mend a truncated file, and draw what is left of it.
    file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
    if b"%%EOF" not in file.read():
        raise damaged(kind)
    try:
        document = pypdfium2.PdfDocument(file)
        page = document[0]
        width, height = page.get_size()
        if _NO_PDF_CONTENT.search(page.get_textpage().get_text_range()):
            raise UnusableFile(
                "This Illustrator file was saved without PDF content, so it shows only a notice. "
                "Save it with Create PDF Compatible File, or export a PNG."
            )
        # The renderer rounds up, so aim just under. The page is left clear, for white art.
        scale = (size - 0.01) / max(width, height)
        bitmap = page.render(scale=scale, rev_byteorder=True, fill_color=(255, 255, 255, 0))
    except pypdfium2.PdfiumError as error:
        if "password" in str(error).lower():
            raise UnusableFile("This PDF needs a password. Export it without one.") from None
        raise damaged(kind, error) from None
    pages = f", page 1 of {len(document)}" if len(document) > 1 else ""
    image = pyvips.Image.new_from_array(bitmap.to_numpy().copy(), interpretation="srgb")
    return f"{width / 72:.3g} × {height / 72:.3g} inches{pages}", image


def render_svg(file: BinaryIO, kind: str, size: int, max_pixels: int) -> tuple[str, Any]:
    import pyvips

    # Given bytes and no address, librsvg opens no file or address that they name.
    content = file.read()
    # Embedded pictures can pass the XML parser's own limits. Ours hold.
    options = {"unlimited": len(content) > _MAX_PLAIN_SVG_BYTES}
    page = pyvips.Image.svgload_buffer(content, **options)
    scale = size / max(page.width, page.height)
    linked = ", without the pictures that it links to" * bool(_LINKED_PICTURE.search(content))
    image = pyvips.Image.svgload_buffer(content, scale=scale, **options)
    return f"{page.width:,} × {page.height:,} points{linked}", image


def load_heic(file: BinaryIO, kind: str, size: int, max_pixels: int) -> tuple[str, Any]:
    if not find_spec("pi_heif"):
        raise UnusableFile(
            "Reading HEIC needs pi-heif, which has no build for Windows on ARM. Export it as JPEG."
        )
    import numpy
    import pi_heif

    try:
        photo = pi_heif.open_heif(file)
        original = _describe_pixels(photo.size[0], photo.size[1], max_pixels)
        # A copy, since a view would not keep the decoder's memory alive.
        pixels = numpy.array(photo)
    except (ValueError, EOFError, SyntaxError, RuntimeError, OSError) as error:
        raise damaged(kind, error) from None
    return original, _shrink_array(pixels, size, photo.info.get("icc_profile"))


def load_psd(file: BinaryIO, kind: str, size: int, max_pixels: int) -> tuple[str, Any]:
    """Load the flattened picture that Photoshop saves beside the layers."""
    import numpy
    from psd_tools import PSDImage
    from psd_tools.psd import PSD
    from psd_tools.psd.header import FileHeader

    try:
        header = FileHeader.read(file)
        original = _describe_pixels(header.width, header.height, max_pixels)
        file.seek(0)
        record = PSD.read(file)
        if _is_cut_short(record):
            raise damaged(kind)
        picture = PSDImage(record).topil()
    except (UnusableFile, MemoryError):
        raise
    except Exception as error:  # Whatever a damaged file makes the parser raise.
        raise damaged(kind, error) from None
    if picture is None:
        raise UnusableFile(
            "This PSD has no flattened picture. Save it with Maximize Compatibility, or as a TIFF."
        )
    pixels = numpy.asarray(picture.convert("RGBA" if picture.has_transparency_data else "RGB"))
    return original, _shrink_array(pixels, size)


def _is_cut_short(psd: Any) -> bool:
    """Whether packed rows are missing, which psd-tools would fill with black."""
    import numpy
    from psd_tools.constants import Compression

    if psd.image_data.compression != Compression.RLE:
        return False
    data = psd.image_data.data
    rows = psd.header.height * psd.header.channels
    lengths = numpy.frombuffer(data, f">u{2 * psd.header.version}", rows)
    return bool(lengths.nbytes + lengths.sum() > len(data))


def _shrink_array(pixels: Any, size: int, profile: bytes | None = None) -> Any:
    import pyvips

    colours = "srgb" if pixels.ndim == 3 and pixels.shape[2] > 2 else "b-w"
    image = pyvips.Image.new_from_array(pixels, interpretation=colours)
    if profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
    return image.thumbnail_image(size, height=size, size="down", output_profile="srgb")
