import io
import random

import numpy as np
import pypdfium2
import pytest
import pyvips
import tifffile

from cabida.config.schema import DraftSettings
from cabida.core.errors import InvalidRequest
from cabida.listings.images import reduce_path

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
    "transparent": (lambda: flat([0, 0, 0, 0]).pngsave_buffer(), WHITE),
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
    "clear, selection": (lambda: tiff([*RED, 0, 255], extrasamples=[2, 0]), WHITE),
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
    ("content", "said"), [(b"", "empty"), (b"8BPS\0\1", "Photoshop"), (b"hello", "not an image")]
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
