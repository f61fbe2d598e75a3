"""From a print file of any size to the small JPEG that a model is shown."""

import asyncio
import hashlib
import json
import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from io import BufferedReader
from pathlib import Path
from typing import IO, cast

from cabida.config.schema import DraftSettings
from cabida.core.errors import ConfigError, InvalidRequest, LimitExceeded

REDUCE_SECONDS = 180
# Each thread holds its own strips of the image, so memory would grow with the machine's cores.
_THREADS = {"VIPS_CONCURRENCY": "2", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Reduced:
    jpeg: bytes
    original: str
    """What it was made from: "TIFF, 7,200 × 7,200 pixels"."""


def require_decoders() -> None:
    if not all(map(find_spec, ("pyvips", "pypdfium2", "tifffile"))):
        raise ConfigError("Reading images needs cabida's `images` extra: cabida[images].")


def refuse_oversized(size: int, settings: DraftSettings) -> None:
    if size > settings.max_file_bytes:
        raise LimitExceeded(
            f"The file is over the limit of {settings.max_file_bytes:,} bytes "
            "(drafts.max_file_bytes). Export a smaller copy."
        )


def digest(file: IO[bytes]) -> str:
    file.seek(0)
    return hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest()


def digest_path(path: Path, settings: DraftSettings) -> str:
    with _opened(path) as file:
        refuse_oversized(os.fstat(file.fileno()).st_size, settings)
        return digest(file)


async def reduce_path(path: Path, settings: DraftSettings) -> Reduced:
    with await asyncio.to_thread(_opened, path) as file:
        return await reduce(file, settings)


def _opened(path: Path) -> IO[bytes]:
    try:
        if path.exists() and not path.is_file():
            raise InvalidRequest("This is not an ordinary file.")
        return path.open("rb")
    except OSError as error:
        raise InvalidRequest(f"The file cannot be read: {error.strerror}.") from None


async def reduce(file: IO[bytes], settings: DraftSettings) -> Reduced:
    """The file is only read, and needs no name."""
    require_decoders()
    refuse_oversized(os.fstat(file.fileno()).st_size, settings)
    limits = map(str, (settings.image_size, settings.max_pixels, REDUCE_SECONDS + 5))
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", str(Path(__file__).with_name("reducer.py")), *limits),
        stdin=file,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env=os.environ | _THREADS,
    )
    try:
        written, _ = await asyncio.wait_for(process.communicate(), REDUCE_SECONDS)
    except TimeoutError:
        raise LimitExceeded(
            f"Reading the file took over {REDUCE_SECONDS} seconds. Export a flattened copy."
        ) from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise InvalidRequest(
            "The image decoder gave up: the file is damaged or needs too much memory. "
            "Export a flattened copy."
        )
    line, _, jpeg = written.partition(b"\n")
    report = json.loads(line)
    if "problem" in report:
        raise InvalidRequest(report["problem"], code="unusable_file")
    return Reduced(jpeg, report["original"])
