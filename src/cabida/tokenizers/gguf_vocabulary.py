"""Read a vocabulary from a GGUF file or a SentencePiece model, without the weights or a library."""

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cabida.counting.templated.gguf.vocabulary import NORMAL, Vocabulary, read_vocabulary

_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True))
_PIECE, _NORMALIZER, _DUMMY_PREFIX = 1, 3, 3
_TEXT, _SCORE, _KIND = 1, 2, 3


def read_gguf(path: Path) -> Vocabulary:
    """Raises `ValueError` if the file is no GGUF, or is cut short."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def take(size: int) -> bytes:
            if size > len(data) - data.tell():
                raise ValueError("the file is cut short")
            return data.read(size)

        def numbers(form: str, count: int = 1) -> tuple[Any, ...]:
            return struct.unpack(f"<{count}{form}", take(count * struct.calcsize(f"<{form}")))

        def value(kind: int) -> Any:
            if kind == _STRING:
                return take(int.from_bytes(take(8), "little")).decode(errors="replace")
            if kind in _NUMBERS:
                return numbers(_NUMBERS[kind])[0]
            (inner,), (count,) = numbers("I"), numbers("Q")
            if kind != _ARRAY or inner not in (_STRING, *_NUMBERS):
                raise ValueError("the file holds a value of an unknown type")
            if inner == _STRING:
                return [value(inner) for _ in range(count)]
            return list(numbers(_NUMBERS[inner], count))

        if take(4) != b"GGUF" or numbers("I")[0] not in (2, 3):
            raise ValueError("it is not a GGUF file of version 2 or 3")
        _, entries = numbers("Q", 2)
        return read_vocabulary({value(_STRING): value(*numbers("I")) for _ in range(entries)})


def read_sentencepiece(model: bytes) -> Vocabulary | None:
    """None if it is something else: Llama 3's tiktoken ranks go by the same name."""
    try:
        fields = list(_fields(model))
        pieces = [dict(_fields(entry)) for number, entry in fields if number == _PIECE]
        normalizer = dict(_fields(dict(fields)[_NORMALIZER]))
        return Vocabulary(
            model="llama",
            tokens=[piece[_TEXT].decode() for piece in pieces],
            scores=[struct.unpack("<f", piece.get(_SCORE, bytes(4)))[0] for piece in pieces],
            token_type=[piece.get(_KIND, NORMAL) for piece in pieces],
            add_space_prefix=bool(normalizer.get(_DUMMY_PREFIX, True)),
            bos_token_id=1,
            eos_token_id=2,
        )
    except (LookupError, TypeError, AttributeError, ValueError, struct.error):
        return None


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """A protocol buffer's fields, by number: each a whole number or bytes."""
    at = 0

    def varint() -> int:
        nonlocal at
        total = 0
        for shift in range(0, 70, 7):
            total |= (message[at] & 0x7F) << shift
            at += 1
            if message[at - 1] < 0x80:
                return total
        raise ValueError("a number is too long")

    while at < len(message):
        number, form = divmod(varint(), 8)
        if form == 0:
            yield number, varint()
        else:
            size = varint() if form == 2 else {1: 8, 5: 4}[form]
            yield number, message[at : at + size]
            at += size
