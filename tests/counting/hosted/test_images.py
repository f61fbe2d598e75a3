from base64 import b64encode, encodebytes

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cabida.counting.images import image_size
from tests.support.needs import missing


def blank(width, height, suffix=".png", bands=3):
    try:
        import pyvips
    except ImportError:
        missing("install the `images` extra")
    return pyvips.Image.black(width, height, bands=bands).write_to_buffer(suffix)


def data_url(data):
    return f"data:image/png;base64,{b64encode(data).decode()}"


def showing(url, detail=None):
    image = {"type": "image_url", "image_url": {"url": url, "detail": detail}}
    return [{"role": "user", "content": [image]}]


@pytest.mark.parametrize(
    "suffix",
    [".png", ".gif", ".jpg", ".jpg[interlace]", ".webp", ".webp[strip]", ".webp[strip,lossless]"],
)
def test_the_size_is_read_from_the_header(suffix):
    assert image_size(data_url(blank(301, 77, suffix))) == (301, 77)


def test_a_jpeg_is_read_past_its_metadata_and_across_line_breaks():
    jpeg = blank(640, 480, ".jpg")
    padded = jpeg[:2] + (b"\xff\xe2\xff\xff" + b"\xff\xc0\0" * 21_844 + b"\0") * 3 + jpeg[2:]

    assert image_size(data_url(padded)) == (640, 480)
    assert image_size(f"data:image/jpeg;base64,{encodebytes(padded).decode()}") == (640, 480)


@given(st.sampled_from([b"\xff\xd8", b"GIF89a", b"RIFF1234WEBPVP8L", b"\x89PNG"]), st.binary())
def test_a_damaged_header_gives_no_size_or_a_positive_one(start, rest):
    size = image_size(data_url(start + rest))

    assert size is None or min(size) > 0


@pytest.mark.parametrize("url", ["", "data:image/png;base64,", "data:image/png;base64,ñ!", "a.png"])
def test_anything_else_has_no_size(url):
    assert image_size(url) is None


@pytest.mark.parametrize(
    ("model", "size", "detail", "tokens"),
    [
        ("gpt-4o", (1024, 1024), None, 765),
        ("gpt-4o", (2048, 4096), "high", 1_105),
        ("gpt-4o", (2048, 4096), "low", 85),
        ("gpt-4o-mini", (1, 1), None, 8_500),
        ("gpt-5", (1024, 1024), None, 630),
        ("o3", (1024, 1024), None, 675),
        ("gpt-4.1-mini", (1024, 1024), None, 1_659),
        ("gpt-4.1-mini", (1800, 2400), None, 2_353),
        ("claude-sonnet-4-5", (1000, 1000), None, 1_296),
        ("claude-sonnet-4-5", (3000, 3000), None, 1_521),
        ("claude-opus-4-7", (1920, 1080), None, 2_691),
        ("gemini-2.0-flash", (384, 200), None, 258),
        ("gemini-2.0-flash", (540, 360), None, 1_806),
        ("gemini-3-flash-preview", (540, 360), None, 1_120),
    ],
)
def test_each_family_has_its_formula(count, model, size, detail, tokens):
    counted = count(model, showing(data_url(blank(*size, bands=1)), detail))

    assert counted.components["images"] == tokens
    assert not any("image" in warning for warning in counted.warnings)


def test_an_image_inside_a_tool_result_is_counted(count):
    source = {"type": "base64", "media_type": "image/png"}
    image = {"type": "image", "source": {**source, "data": b64encode(blank(1120, 840)).decode()}}
    call = {"type": "tool_use", "id": "a", "name": "screenshot", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [image]}
    turns = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]

    counted = count("claude-sonnet-4-5", turns, "messages")

    assert counted.components["images"] == counted.messages[1] == 1_200


def test_a_screenshot_in_a_providers_own_block_is_an_image_and_not_text(count):
    screenshot = {"type": "computer_screenshot", "image_url": data_url(blank(1024, 1024))}
    item = {"type": "computer_call_output", "call_id": "a", "output": screenshot}

    counted = count("gpt-4o", [item], "responses")

    assert counted.components["images"] == 765
    assert counted.components["tool_results"] < 50


@pytest.mark.parametrize(
    ("part", "tokens"),
    [
        ({"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/cat.png"}}, 1_445),
        ({"type": "file", "file": {"file_id": "file-1"}}, 4_000),
        ({"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}, 2_000),
    ],
)
def test_an_unknown_size_takes_a_stated_allowance(count, counter, part, tokens):
    messages = [{"role": "user", "content": [part]}]

    counted = count("gpt-4o", messages)

    assert (counted.components["images"], counted.method) == (tokens, "estimate")
    assert f"{tokens:,} tokens" in counted.warnings[0]
    assert count(counter("gpt-4o", image_tokens=50), messages).components["images"] == 50
