"""Read what a user hands us, up to a limit, and find where their state is kept."""

import errno
import io
import os
from pathlib import Path
from typing import BinaryIO

from cabida.core.errors import InvalidRequest

MIB = 2**20
MAX_FILE_BYTES = 64 * MIB


def find_state_folder() -> Path:
    """The user's own folder for what outlives a run. Whoever writes there makes it, as 0700."""
    stated = Path(os.environ.get("XDG_STATE_HOME", ""))
    # A relative one would lie in whichever project is the working folder.
    root = stated if stated.is_absolute() else os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(root, "cabida")


def read_file(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    with path.open("rb") as file:
        return read_stream(file, limit)


def read_text_file(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """Read UTF-8 text, without its byte-order mark, and with line feeds as line endings."""
    return io.TextIOWrapper(io.BytesIO(read_file(path, limit)), "utf-8-sig").read()


def decode(data: bytes, name: str, *, may_be_empty: bool = False) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidRequest(
            f"{name}, line {line}: this is not UTF-8 text. Save it as UTF-8 "
            '(in a spreadsheet, as "CSV UTF-8").'
        ) from None
    if not (may_be_empty or text.strip()):
        raise InvalidRequest(f"{name} is empty.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_stream(stream: BinaryIO, limit: int = MAX_FILE_BYTES) -> bytes:
    """Read up to the limit. Past it, raise `OSError` as for any unreadable file.

    A pipe or a device has no size to look up, so the limit is put on the reading itself.
    """
    content = stream.read(limit + 1)
    if len(content) > limit:
        why = f"it is larger than the limit of {limit / MIB:.3g} MiB"
        raise OSError(errno.EFBIG, why, getattr(stream, "name", None))
    return content
