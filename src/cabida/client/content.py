"""Turn the texts and paths in a Python caller's messages into a protocol's blocks."""

import re
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cabida.core.conversation import Attachment, Image, Json, Part, Text
from cabida.core.errors import InvalidRequest
from cabida.files import decode, read_file
from cabida.wire.codec import Codec
from cabida.wire.content import encode_content

# By content, since a provider refuses a picture whose suffix is another format's.
_IMAGES = re.compile(
    rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)", re.S
)


def is_content(value: object) -> bool:
    """Whether it is a list with texts or paths in it, and so not yet in any protocol."""
    return isinstance(value, list | tuple) and any(isinstance(p, str | Path) for p in value)


def write_messages(codec: Codec, messages: Any) -> Any:
    if not isinstance(messages, list | tuple):
        return messages
    return [_write_message(codec, message) for message in messages]


def _write_message(codec: Codec, message: Any) -> Any:
    content = message.get("content") if isinstance(message, Mapping) else None
    content = [content] if isinstance(content, Path) else content
    if not (content and is_content(content)):
        return message
    return {**message, "content": encode_content(codec, list(map(_read_piece, content)))}


def _read_piece(piece: object) -> Part | Json:
    if isinstance(piece, str):
        return Text(piece)
    if isinstance(piece, Path):
        return read_contents(_read_bytes(piece), piece)
    if isinstance(piece, Mapping):
        return dict(piece)
    raise InvalidRequest(f"A message is made of texts, paths and blocks, not {piece!r:.80}.")


async def read_document(path: Path) -> str:
    """Read a text file, or the text of a PDF with a form feed between its pages."""
    from cabida.attachments import TEXT_READERS

    data = _read_bytes(path)
    if isinstance(part := read_contents(data, path), Text):
        return part.text
    if isinstance(part, Image):
        raise InvalidRequest(f"{path} is a picture, and has no text to split.")
    if (pages := await TEXT_READERS.run(data)) is None:
        raise InvalidRequest(f"{path} cannot be read: it is damaged, or has a password.")
    if scanned := [number for number, page in enumerate(pages, 1) if page is None]:
        raise InvalidRequest(
            f"{path} has pages that are only pictures, such as page {scanned[0]}, so its text "
            "would lack them. Send the file itself, or put it through OCR first."
        )
    return "\f".join(filter(None, pages))


def _read_bytes(path: Path) -> bytes:
    try:
        return read_file(path.expanduser())
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path}: {error.strerror}.") from None


def read_contents(data: bytes, path: Path) -> Part:
    """Take a file as a picture, a PDF or a text."""
    if image := _IMAGES.match(data):
        return Image(f"data:image/{image.lastgroup};base64,{b64encode(data).decode()}")
    if data.lstrip()[:8].startswith((b"%PDF-", b"\xef\xbb\xbf%PDF-")):
        url = f"data:application/pdf;base64,{b64encode(data).decode()}"
        return Attachment("file", url, f"{path.stem}.pdf")
    if b"\0" in data:
        raise InvalidRequest(f"{path} is not a PDF, a PNG, JPEG, GIF or WebP image, or UTF-8 text.")
    return Text(decode(data, str(path)))
