"""From a print file of any size to the small JPEG that a model is shown."""

import asyncio
import json
import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import IO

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
    if not (find_spec("pyvips") and find_spec("pypdfium2")):
        raise ConfigError("Reading images needs cabida's `images` extra: cabida[images].")


def refuse_oversized(size: int, settings: DraftSettings) -> None:
    if size > settings.max_file_bytes:
        raise LimitExceeded(
            f"The file is over the limit of {settings.max_file_bytes:,} bytes "
            "(drafts.max_file_bytes). Export a smaller copy."
        )


async def reduce_path(path: Path, settings: DraftSettings) -> Reduced:
    try:
        if path.exists() and not path.is_file():  # noqa: ASYNC240
            raise InvalidRequest("This is not an ordinary file.")
        file = await asyncio.to_thread(path.open, "rb")
    except OSError as error:
        raise InvalidRequest(f"The file cannot be read: {error.strerror}.") from None
    with file:
        return await reduce(file, settings)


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
