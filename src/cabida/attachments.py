"""Read an attached file's pages, text and length, in another process and within limits."""

import signal
import sys
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from math import inf
from random import Random

from cabida.cache import fingerprint
from cabida.core.errors import FileNotRead
from cabida.counting.files import CONTENTS, UNREADABLE, Contents
from cabida.counting.hosted.features import sum_features
from cabida.workers import WorkerPool

CPU_SECONDS = 3
"""For finding a file's pages or its length, and again for extracting its text."""
SECONDS_A_FILE = 10
SECONDS_A_DOCUMENT = 600
_MAX_KILOBITS_A_SECOND = 20_000
"""A second."""


async def read_files(urls: Iterable[str]) -> None:
    """Fill `CONTENTS`. A reader that gave no answer says nothing of its file, so that raises."""
    for url in urls:
        if CONTENTS.get(key := fingerprint(url)) is None:
            if (contents := await READERS.run(url)) is None:
                raise FileNotRead(
                    "An attached file could not be counted: its reader was stopped, or ran out of "
                    "time or memory. Try again, or send the file in smaller parts.",
                    retry_after=1,
                )
            CONTENTS.put(key, contents)


def read_contents(url: str) -> Contents | None:
    """Measure a file in a `data:` URL. Its bytes decide its kind, since labels are often wrong."""
    try:
        label, _, encoded = url.partition(";base64,")
        data = b64decode(encoded + "==", altchars="-_")
        if b"%PDF-" in data[:1024]:
            return _read_pdf(data)
        if label.startswith("data:audio/"):
            return _read_audio(data)
        if label != "data:application/pdf" and b"\0" not in data:
            return Contents(0, 0, *sum_features([data.decode()]))
    except (_OutOfTime, MemoryError, ImportError):
        return None
    except Exception:  # Parsers raise all kinds of error on a damaged file.
        return UNREADABLE
    return UNREADABLE


def _read_pdf(data: bytes) -> Contents:
    from pypdf import PdfReader

    with _limit_cpu():
        pages = list(PdfReader(BytesIO(data)).pages)
        texts = []
    Random(0).shuffle(pages)  # Where time runs out, those read are a fair sample.
    with suppress(_OutOfTime), _limit_cpu():
        for page in pages:
            with suppress(Exception):
                texts.append(page.extract_text())
    return Contents(len(pages), len(texts), *sum_features(texts))


def read_pdf_text(data: bytes) -> list[str | None] | None:
    """Read each page's text. A page that is a picture and has none gives None."""
    from pypdf import PdfReader

    try:
        texts = ((page.extract_text(), page) for page in PdfReader(BytesIO(data)).pages)
        return [text if text.strip() or not len(page.images) else None for text, page in texts]
    except Exception:
        return None


def _read_audio(data: bytes) -> Contents:
    from tinytag import TinyTag

    with _limit_cpu():
        found = TinyTag.get(file_obj=BytesIO(data), tags=False)
    seconds = found.duration or 0
    kilobits = len(data) / 125
    if data.startswith(b"RIFF") and found.bitrate:
        # One that was written to a pipe states no length, or the greatest that there is.
        seconds = min(seconds or inf, kilobits / found.bitrate)
    # A format that is taken for another shows as too short for its size.
    return Contents(seconds=seconds) if kilobits < seconds * _MAX_KILOBITS_A_SECOND else UNREADABLE


class _OutOfTime(BaseException):
    """Not an `Exception`, which a parser would catch and carry on from."""


@contextmanager
def _limit_cpu() -> Iterator[None]:
    """Interrupt the block after `CPU_SECONDS`. Windows has only the worker's own limit."""
    if sys.platform == "win32":
        yield
        return

    def interrupt(*_: object) -> None:
        raise _OutOfTime

    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


READERS = WorkerPool(read_contents, processes=4, seconds=SECONDS_A_FILE)
TEXT_READERS = WorkerPool(read_pdf_text, processes=2, seconds=SECONDS_A_DOCUMENT)
