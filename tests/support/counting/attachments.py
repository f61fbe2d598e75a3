"""Documents and recordings, made here."""

import wave
import zlib
from base64 import b64encode
from io import BytesIO

from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject


def _names(**entries):
    return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})


def pdf(pages, drawing=b"", *, password=None):
    """Every page has the same drawing, which is compressed."""
    writer = PdfWriter()
    stream = StreamObject()
    stream[NameObject("/Filter")] = NameObject("/FlateDecode")
    stream.set_data(zlib.compress(drawing))
    contents = writer._add_object(stream)
    font = _names(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for _ in range(pages):
        page = writer.add_blank_page(612, 792)
        if drawing:
            page.update(_names(Contents=contents, Resources=_names(Font=_names(F=font))))
    if password is not None:
        writer.encrypt(password, "owner")
    writer.write(written := BytesIO())
    return written.getvalue()


def lines(text, count):
    return b"BT /F 9 Tf 11 TL 40 760 Td " + f"({text}) Tj T* ".encode() * count + b"ET"


def wav(seconds, rate=8000):
    with wave.open(written := BytesIO(), "wb") as sound:
        sound.setparams((1, 1, rate, 0, "NONE", ""))
        sound.writeframes(bytes(seconds * rate))
    return written.getvalue()


def mp3(seconds):
    """Silent frames of 1,152 samples, at 48 kHz and 32 kbit/s."""
    return (b"\xff\xfb\x14\xc0" + bytes(92)) * round(seconds * 48_000 / 1152)


def with_file(*files, kind="application/pdf"):
    urls = (f"data:{kind};base64,{b64encode(data).decode()}" for data in files)
    content = [{"type": "file", "file": {"file_data": url, "filename": "a"}} for url in urls]
    return {"messages": [{"role": "user", "content": content}]}


def with_audio(data, encoding):
    audio = {"data": b64encode(data).decode(), "format": encoding}
    content = [{"type": "input_audio", "input_audio": audio}]
    return {"messages": [{"role": "user", "content": content}]}
