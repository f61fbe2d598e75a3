"""Documents and audio, counted through the library."""

import json
import os
from base64 import b64encode
from random import Random

import psutil
import pytest

from cabida import CabidaError, attachments
from cabida.workers import ProcessLimits, WorkerPool
from tests.support.counting.attachments import lines, mp3, pdf, wav, with_audio, with_file
from tests.support.requests import user

CLAUDE = {"engine": "anthropic", "model": "claude-sonnet-4-5"}
GEMINI = {"engine": "gemini", "model": "gemini-2.5-flash"}
SENTENCE = "The tenant shall keep the premises in good repair during the whole of the term."
UNREAD = "A file of unknown size is counted as 4,000 tokens."


@pytest.fixture
def verdict(library):
    def count(body, deployment=CLAUDE, **settings):
        return library(deployments={"d": deployment | settings}).count(body, offline=True)

    return count


def test_sixty_pages_are_too_many_for_a_small_window(verdict):
    source = {"type": "base64", "media_type": "application/pdf"}
    document = {"type": "document", "source": source | {"data": b64encode(pdf(60)).decode()}}
    body = {"max_tokens": 100, "messages": [{"role": "user", "content": [document]}]}

    found = verdict(body, real_context_window=32_000)

    assert not found.admitted
    assert 94_000 < found.input_tokens < found.upper_bound < 97_000
    assert UNREAD not in found.warnings


def test_one_heavy_page_is_one_page(verdict):
    scan = b"q BI /W 1500 /H 1500 /BPC 8 /CS /G ID " + Random(0).randbytes(1500**2) + b" EI Q"

    assert 1_575 < verdict(with_file(pdf(1, scan))).upper_bound < 10_000


@pytest.mark.parametrize(
    ("deployment", "page"),
    [
        (CLAUDE, 1_575),
        (GEMINI, 258),
        (GEMINI | {"model": "gemini-3-flash-preview"}, 560),
        ({"engine": "openai", "model": "gpt-4o"}, 210),
    ],
)
def test_each_provider_has_its_price_for_a_page(verdict, deployment, page):
    assert verdict(with_file(pdf(7)), deployment).components["images"] == 7 * page


def test_the_text_of_pages_is_counted_too(verdict, vocabulary):
    real = len(vocabulary("cl100k_base").encode(f"{SENTENCE}\n" * 50 * 4))
    blank, written = with_file(pdf(4)), with_file(pdf(4, lines(SENTENCE, 50)))

    added = verdict(written).input_tokens - verdict(blank).input_tokens

    assert added == pytest.approx(real, rel=0.25)
    assert verdict(written, GEMINI).input_tokens == verdict(blank, GEMINI).input_tokens
    assert verdict(written, GEMINI).upper_bound > verdict(blank, GEMINI).upper_bound + real


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (pdf(5), "application/octet-stream"),
        (b"\xef\xbb\xbf\r\n" + pdf(5) + b"\r\n\0\0", "application/pdf"),
        (pdf(5, password=""), "application/pdf"),
    ],
    ids=["mislabelled", "padded", "restricted"],
)
def test_a_pdf_as_people_really_send_it(verdict, data, kind):
    assert verdict(with_file(data, kind=kind)).components["images"] == 5 * 1_575


def test_a_file_of_text_is_counted_whatever_its_label(verdict):
    text = json.dumps([SENTENCE] * 1000)

    as_file = verdict(with_file(text.encode(), kind="application/json"))

    assert as_file.input_tokens == pytest.approx(verdict([user(text)]).input_tokens, rel=0.25)


@pytest.mark.parametrize(
    "data",
    [b"", b"not a document", pdf(3)[:200], pdf(3, password="secret"), b"%PDF-1.7" + bytes(999)],
    ids=["empty", "other", "cut", "locked", "zeros"],
)
def test_a_file_that_cannot_be_read_takes_the_allowance(verdict, data):
    found = verdict(with_file(data))

    assert found.components["images"] == 4_000
    assert UNREAD in found.warnings
    assert verdict(with_file(data), image_tokens=77).components["images"] == 77


@pytest.mark.parametrize(("make", "encoding"), [(wav, "wav"), (mp3, "mp3")])
@pytest.mark.parametrize(
    ("deployment", "rate"), [(GEMINI, 32), ({"engine": "openai", "model": "gpt-audio"}, 10)]
)
def test_audio_is_counted_by_its_length(verdict, make, encoding, deployment, rate):
    found = verdict(with_audio(make(600), encoding), deployment)

    assert found.components["images"] == pytest.approx(600 * rate, rel=0.01)


@pytest.mark.parametrize("stated", [b"\xff" * 4, bytes(4)])
def test_a_wav_written_to_a_pipe_is_as_long_as_its_data(verdict, stated):
    data = wav(100)

    found = verdict(with_audio(data[:40] + stated + data[44:], "wav"), GEMINI)

    assert found.components["images"] == pytest.approx(100 * 32, abs=1)


def test_audio_that_cannot_be_read_takes_the_allowance(verdict):
    found = verdict(with_audio(b"RIFF and no more", "wav"), GEMINI)

    assert found.components["images"] == 2_000
    assert "Audio of unknown size is counted as 2,000 tokens." in found.warnings


@pytest.mark.slow
def test_a_page_that_takes_too_long_is_given_up_and_the_pages_still_count(verdict):
    found = verdict(with_file(pdf(30, lines("x", 3_000_000))))

    assert found.components["images"] == 30 * 1_575
    assert found.upper_bound > 30 * (1_575 + 3_000)
    assert any("30 of a PDF's 30 pages" in each for each in found.warnings)
    assert verdict(with_file(pdf(11))).components["images"] == 11 * 1_575


def test_a_file_is_read_once(verdict, monkeypatch):
    body = with_file(pdf(2) + os.urandom(8).hex().encode())
    first = verdict(body)
    monkeypatch.delattr(attachments, "READERS")

    assert verdict(body) == first
    assert verdict(body, GEMINI).components["images"] == 2 * 258


def new_pdf(pages):
    return with_file(pdf(pages) + os.urandom(8).hex().encode())


def test_a_reader_that_was_killed_is_replaced_and_the_file_counts_in_full(verdict):
    verdict(new_pdf(1))
    for child in psutil.Process().children():
        if "cabida.workers" in child.cmdline():
            child.kill()

    assert verdict(new_pdf(400)).components["images"] == 400 * 1_575


@pytest.mark.parametrize("limits", [{"seconds": 0.001}, {"seconds": 30, "memory_bytes": 2**20}])
def test_a_file_whose_reader_gave_no_answer_is_neither_admitted_nor_remembered(
    verdict, monkeypatch, limits
):
    body = new_pdf(400)
    readers = WorkerPool(attachments.read_contents, 1, 30)
    readers.limits = ProcessLimits(**limits)
    with monkeypatch.context() as patch:
        patch.setattr(attachments, "READERS", readers)
        with pytest.raises(CabidaError, match="could not be counted") as refusal:
            verdict(body)

    assert (refusal.value.status, refusal.value.code) == (503, "file_not_read")
    assert verdict(body).components["images"] == 400 * 1_575


def test_every_file_of_a_request_is_read_up_to_the_limit(verdict, monkeypatch):
    def many(count):
        return [user([new_pdf(2)["messages"][0]["content"][-1] for _ in range(count)])]

    monkeypatch.setattr("cabida.counting.hosted.counter._MAX_UNREAD_FILES", 2)
    monkeypatch.setattr("cabida.fleet.counting_policy.MAX_FILES", 5)

    assert verdict(many(5)).components["images"] == 10 * 1_575
    with pytest.raises(CabidaError, match="over 5 files"):
        verdict(many(6))
