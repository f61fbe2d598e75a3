"""Read what a user hands us, up to a limit."""

import errno
import io
from pathlib import Path
from typing import BinaryIO

MIB = 2**20
MAX_FILE_BYTES = 64 * MIB


def read_file(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    with path.open("rb") as file:
        return read_stream(file, limit)


def read_text_file(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """UTF-8, with no byte-order mark, and every line ending as a line feed."""
    return io.TextIOWrapper(io.BytesIO(read_file(path, limit)), "utf-8-sig").read()


def read_stream(stream: BinaryIO, limit: int = MAX_FILE_BYTES) -> bytes:
    """Past the limit it raises OSError, so that callers report it like any unreadable file.

    A pipe or a device has no size to look up, so the limit is put on the reading itself.
    """
    content = stream.read(limit + 1)
    if len(content) > limit:
        why = f"it is larger than the limit of {limit / MIB:.3g} MiB"
        raise OSError(errno.EFBIG, why, getattr(stream, "name", None))
    return content
