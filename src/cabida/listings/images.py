"""From a print file of any size to the small JPEG that a model is shown."""

import asyncio
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from io import BufferedReader
from pathlib import Path
from typing import IO, cast

from cabida.config.schema import DraftSettings
from cabida.core.errors import ConfigError, InvalidRequest, LimitExceeded
from cabida.listings.decoders import UnusableFile
from cabida.listings.reducer import reduce_stdin
from cabida.workers import ProcessLimits, run_on_file

REDUCER_LIMITS = ProcessLimits(
    seconds=180,
    memory_bytes=4 * 2**30,
    counts_mapped_files=False,
    niceness=5,
    # Each thread holds its own strips of the image, so memory would grow with the machine's cores.
    environment={"VIPS_CONCURRENCY": "2", "OPENBLAS_NUM_THREADS": "1"},
)


@dataclass(frozen=True)
class ReducedImage:
    jpeg: bytes
    original: str
    """What it was made from: "TIFF, 7,200 × 7,200 pixels"."""


def require_decoders() -> None:
    if not all(map(find_spec, ("pyvips", "pypdfium2", "tifffile", "psd_tools"))):
        raise ConfigError("Reading images needs cabida's `images` extra: cabida[images].")


def refuse_oversized(size: int, settings: DraftSettings) -> None:
    if size > settings.max_file_bytes:
        raise LimitExceeded(
            f"The file is over the limit of {settings.max_file_bytes:,} bytes "
            "(drafts.max_file_bytes). Export a smaller copy."
        )


@contextmanager
def name_member(file: str, pictures: int) -> Iterator[None]:
    """Say which picture of a set an error is about."""
    try:
        yield
    except InvalidRequest as error:
        error.message = f"{file}: " * (pictures > 1) + error.message
        raise


def digest(file: IO[bytes]) -> str:
    file.seek(0)
    return hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest()


def digest_path(path: Path, settings: DraftSettings) -> str:
    with _open_file(path) as file:
        refuse_oversized(os.fstat(file.fileno()).st_size, settings)
        return digest(file)


async def reduce_path(path: Path, settings: DraftSettings) -> ReducedImage:
    with await asyncio.to_thread(_open_file, path) as file:
        return await reduce(file, settings)


def _open_file(path: Path) -> IO[bytes]:
    try:
        if path.exists() and not path.is_file():
            raise InvalidRequest("This is not an ordinary file.")
        return path.open("rb")
    except OSError as error:
        raise InvalidRequest(f"The file cannot be read: {error.strerror}.") from None


async def reduce(file: IO[bytes], settings: DraftSettings) -> ReducedImage:
    """Reduce an open file to a JPEG, in a child process. The file needs no name."""
    require_decoders()
    refuse_oversized(os.fstat(file.fileno()).st_size, settings)
    job = settings.image_size, settings.max_pixels
    try:
        result = await run_on_file(reduce_stdin, job, file, REDUCER_LIMITS)
    except TimeoutError:
        raise LimitExceeded(
            f"Reading the file took over {REDUCER_LIMITS.seconds} seconds. Export a flattened copy."
        ) from None
    except ChildProcessError:
        raise InvalidRequest(
            "The image decoder gave up: the file is damaged or needs too much memory. "
            "Export a flattened copy."
        ) from None
    if isinstance(result, UnusableFile):
        raise InvalidRequest(str(result), code="unusable_file")
    original, jpeg = result
    return ReducedImage(jpeg, original)
