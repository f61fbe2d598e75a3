import io
import random
from pathlib import Path

import numpy as np
import pypdfium2
import pytest
import pyvips
import tifffile
from PIL import Image
from psd_tools import PSDImage

from cabida.config.schema import DraftSettings
from cabida.core.errors import InvalidRequest
from cabida.listings.images import reduce_path
from cabida.listings.reducer import UnusableFile, reduce
from tests.support.listings import artwork

RED, WHITE = [200, 30, 40], [255, 255, 255]


def flat(colour=RED):
    return (pyvips.Image.black(400, 200) + colour).cast("uchar").copy(interpretation="srgb")


def noise():
    pixels = random.Random(1).randbytes(300 * 300 * 3)
    return pyvips.Image.new_from_memory(pixels, 300, 300, 3, "uchar").copy(interpretation="srgb")


def pdf():
    document, saved = pypdfium2.PdfDocument.new(), io.BytesIO()
    page, picture = document.new_page(400, 200), pypdfium2.PdfImage.new(document)
    picture.load_jpeg(io.BytesIO(flat().jpegsave_buffer(Q=98)), inline=True)
    picture.set_matrix(pypdfium2.PdfMatrix().scale(400, 200))
    page.insert_obj(picture)
    page.gen_content()
    document.save(saved)
    return saved.getvalue()


def psd():
    saved = io.BytesIO()
    PSDImage.frompil(Image.new("RGB", (400, 200), tuple(RED))).save(saved)
    return saved.getvalue()


def svg(body, head=""):
    root = '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xi="http://www.w3.org/2001/XInclude"'
    return f'<?xml version="1.0"?>{head}{root} viewBox="0 0 40 20">{body}</svg>'.encode()


def drawn_pdf(commands):
    page = "/Type/Page/Parent 2 0 R/MediaBox[0 0 400 200]/Contents 4 0 R"
    font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    return (
        "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n"
        f"2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n3 0 obj<<{page}{font}>>endobj\n"
        f"4 0 obj<</Length {len(commands)}>>stream\n{commands}\nendstream endobj\n"
        "trailer<</Root 1 0 R>>\n%%EOF"
    ).encode()


@pytest.fixture
def here(tmp_path):
    """Reduce in this process, which is quicker."""

    def run(content, max_pixels=10**9):
        (tmp_path / "file").write_bytes(content)
        with (tmp_path / "file").open("rb") as file:
            original, jpeg = reduce(file, 100, max_pixels)
        return original, pyvips.Image.jpegload_buffer(jpeg)

    return run


@pytest.fixture
def reduced(tmp_path):
    async def run(content, **settings):
        path = tmp_path / "named wrongly[0].jpg"
        path.write_bytes(content)
        result = await reduce_path(path, DraftSettings(image_size=100, **settings))
        assert path.read_bytes() == content
        return pyvips.Image.jpegload_buffer(result.jpeg)

    return run


FILES = {
    "cmyk tiff": (lambda: flat().icc_transform("cmyk").tiffsave_buffer(compression="lzw"), RED),
    "16-bit tiff": (lambda: flat().colourspace("rgb16").tiffsave_buffer(bigtiff=True), RED),
    "16-bit grey": (lambda: flat([90] * 3).colourspace("grey16").pngsave_buffer(), [90] * 3),
    "display p3": (lambda: flat().icc_transform("p3").jpegsave_buffer(Q=98), RED),
    "half clear": (lambda: flat([0, 0, 0, 128]).pngsave_buffer(), [127] * 3),
    "heic": (Path(artwork.__file__).with_name("red.heic").read_bytes, RED),
    "avif": (lambda: flat().heifsave_buffer(compression="av1", effort=0, Q=90), RED),
    "psd": (psd, RED),
    "svg": (lambda: svg('<rect width="40" height="20" fill="#c81e28"/>'), RED),
    "webp": (lambda: flat().webpsave_buffer(lossless=True), RED),
    "pdf": (pdf, RED),
}


@pytest.mark.parametrize("kind", FILES)
async def test_every_kind_of_print_file_becomes_a_small_srgb_jpeg(reduced, kind):
    make, colour = FILES[kind]
    image = await reduced(make())

    assert (image.width, image.height, image.interpretation) == (100, 50, "srgb")
    assert image(50, 25) == pytest.approx(colour, abs=12)
    assert not {"icc-profile-data", "exif-data", "xmp-data"} & set(image.get_fields())


async def test_exif_rotation_is_applied_and_the_metadata_dropped(reduced):
    photo = flat().copy()
    photo.set_type(pyvips.GValue.gint_type, "orientation", 6)
    image = await reduced(photo.jpegsave_buffer())

    assert (image.width, image.height) == (50, 100)
    assert "exif-data" not in image.get_fields()


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp", ".pdf"])
async def test_a_truncated_file_is_refused(reduced, suffix):
    whole = pdf() if suffix == ".pdf" else noise().write_to_buffer(suffix)
    with pytest.raises(InvalidRequest, match="incomplete or damaged"):
        await reduced(whole[: len(whole) * 2 // 3])


def tiff(samples, kind="u1", photometric="rgb", **options):
    pixels, saved = np.full((200, 400, len(samples)), samples, kind), io.BytesIO()
    if options.setdefault("planarconfig", "contig") == "separate":
        pixels = pixels.transpose(2, 0, 1)
    tifffile.imwrite(saved, pixels, photometric=photometric, **options)
    return saved.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("layout", [{}, {"rowsperstrip": 8}, {"tile": (64, 64)}], ids=str)
async def test_a_tiff_whose_header_outlives_its_pixels_is_refused(reduced, layout):
    whole = tiff(RED, **layout)
    for kept in (len(whole) // 2, len(whole) - 100):
        with pytest.raises(InvalidRequest, match="This TIFF is incomplete or damaged"):
            await reduced(whole[:kept])


CHANNELS = {
    "layers": (lambda: tiff(RED, extratags=[(37724, 7, 2**25, bytes(2**25), True)]), RED),
    "alpha, selection": (lambda: tiff([*RED, 255, 0], extrasamples=[1, 0]), RED),
    "selection, alpha": (lambda: tiff([*RED, 0, 255], extrasamples=[0, 2]), RED),
    "clear, selection": (lambda: tiff([0, 0, 0, 128, 255], extrasamples=[2, 0]), [127] * 3),
    "selection alone": (lambda: tiff([*RED, 0], extrasamples=[0]), RED),
    "planes": (lambda: tiff([*RED, 0], extrasamples=[0], planarconfig="separate"), RED),
    "16 bits": (lambda: tiff([c * 257 for c in (*RED, 255, 0)], "u2", extrasamples=[2, 0]), RED),
    "grey": (lambda: tiff([90, 255, 0], photometric="minisblack", extrasamples=[2, 0]), [90] * 3),
    "cmyk": (lambda: tiff([0, 0, 0, 255, 0], photometric="separated", extrasamples=[0]), [30] * 3),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", CHANNELS)
async def test_layers_and_saved_selections_leave_the_picture_alone(reduced, kind):
    make, colour = CHANNELS[kind]

    assert (await reduced(make()))(50, 25) == pytest.approx(colour, abs=12)


@pytest.mark.parametrize(
    ("content", "said"), [(b"", "empty"), (b"GIF89a", "a GIF"), (b"hello", "not an image")]
)
async def test_an_unsupported_file_is_named(reduced, content, said):
    with pytest.raises(InvalidRequest, match=said):
        await reduced(content)


async def test_the_limits_hold_on_both_sides(reduced):
    content = flat().pngsave_buffer()
    assert (await reduced(content, max_pixels=80_000, max_file_bytes=len(content))).width == 100
    with pytest.raises(InvalidRequest, match=r"400 × 200 pixels.*max_pixels"):
        await reduced(content, max_pixels=79_999)
    with pytest.raises(InvalidRequest, match="max_file_bytes"):
        await reduced(content, max_file_bytes=len(content) - 1)


async def test_a_heic_of_a_phones_size_is_read(reduced):
    image = await reduced(Path(artwork.__file__).with_name("photo.heic").read_bytes())

    assert (image.height, image(50, 25)) == (75, pytest.approx(RED, abs=12))


@pytest.mark.parametrize("kind", ["heic", "avif", "psd", "svg"])
def test_the_other_kinds_are_refused_when_cut_short_or_too_large(here, kind):
    whole = FILES[kind][0]()
    with pytest.raises(UnusableFile, match="incomplete or damaged"):
        here(whole[:-20])
    if kind != "svg":
        with pytest.raises(UnusableFile, match="max_pixels"):
            here(whole, max_pixels=79_999)


@pytest.mark.parametrize(
    "make",
    [
        lambda: flat(WHITE).jpegsave_buffer(),
        lambda: flat([*RED, 0]).pngsave_buffer(),
        lambda: tiff([0, 0, 0, 0], photometric="separated"),
        lambda: svg(""),
        lambda: drawn_pdf(""),
    ],
)
def test_a_picture_that_shows_nothing_is_refused(here, make):
    with pytest.raises(UnusableFile, match="blank"):
        here(make())


@pytest.mark.parametrize("colour", [[0, 0, 0], [255, 253, 245], RED])
def test_a_field_of_one_colour_is_art(here, colour):
    assert here(flat(colour).pngsave_buffer())[1](50, 25) == pytest.approx(colour, abs=3)


@pytest.mark.parametrize(
    ("make", "art", "ground"),
    [
        (lambda: flat([*WHITE, 255]).embed(200, 100, 800, 400).pngsave_buffer(), 255, 110),
        (lambda: flat([0, 0, 0, 255]).embed(200, 100, 800, 400).pngsave_buffer(), 0, 255),
        (lambda: drawn_pdf("1 g 100 50 200 100 re f"), 255, 110),
        (lambda: drawn_pdf("0 g 100 50 200 100 re f"), 0, 255),
    ],
)
def test_art_on_a_clear_ground_is_laid_on_one_that_shows_it(here, make, art, ground):
    original, image = here(make())

    assert (image(50, 25)[0], image(2, 2)[0]) == pytest.approx((art, ground), abs=4)
    assert ("grey" in original) == (ground != 255)


def test_illustrators_notice_is_not_taken_for_the_artwork(here):
    notice = "This is an Adobe Illustrator File that was saved without PDF Content."
    with pytest.raises(UnusableFile, match="Create PDF Compatible File"):
        here(drawn_pdf(f"BT /F 9 Tf 9 99 Td ({notice}) Tj ET"))
    assert here(drawn_pdf("BT /F 30 Tf 9 99 Td (Adobe Illustrator shortcuts) Tj ET"))


def test_nothing_that_an_svg_links_to_is_opened(here, tmp_path, upstream, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flat().write_to_file(tmp_path / "red.png")
    (tmp_path / "red.css").write_text("rect {fill: red}")
    places = ("red.png", tmp_path / "red.png", (tmp_path / "red.png").as_uri(), upstream.url)
    linked = "".join(f'<image href="{place}" width="40" height="20"/>' for place in places)
    styles = f'<style>@import "red.css"; @import "{upstream.url}/a.css";</style>'

    original, image = here(svg(f'{styles}<rect width="40" height="20"/>{linked}'))

    assert (image.max(), upstream.other_calls) == (0, [])
    assert "without the pictures that it links to" in original
