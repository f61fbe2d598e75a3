"""Read a vocabulary from a GGUF file or a SentencePiece model, without the model's weights."""

import mmap
import struct
from pathlib import Path
from typing import Any

from cabida.counting.templated.gguf import vocabulary as parts
from cabida.counting.templated.gguf.vocabulary import GgufVocabulary, read_vocabulary

_STRING = 8
_ARRAY = 9
_NUMBERS = dict(zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True))


def read_gguf(path: Path) -> GgufVocabulary:
    """Read a GGUF file's vocabulary. Raises `ValueError` if it is no GGUF, or is cut short."""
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
            (inner,) = numbers("I")
            (count,) = numbers("Q")
            if kind != _ARRAY or inner not in (_STRING, *_NUMBERS):
                raise ValueError("the file holds a value of an unknown type")
            if inner == _STRING:
                return [value(inner) for _ in range(count)]
            return list(numbers(_NUMBERS[inner], count))

        if take(4) != b"GGUF" or numbers("I")[0] not in (2, 3):
            raise ValueError("it is not a GGUF file of version 2 or 3")
        _, entries = numbers("Q", 2)
        return read_vocabulary({value(_STRING): value(*numbers("I")) for _ in range(entries)})


def read_sentencepiece(model: bytes) -> GgufVocabulary | None:
    """Read a SentencePiece model. None for any other file, such as Llama 3's tiktoken ranks."""
    from sentencepiece import SentencePieceProcessor

    try:
        processor = SentencePieceProcessor()
        processor.load_from_serialized_proto(model)
        ids = list(range(len(processor)))
        tokens = processor.id_to_piece(ids)
    except (RuntimeError, ValueError, OSError):
        return None
    scores = processor.get_score(ids)
    tests = {
        parts.UNKNOWN: processor.is_unknown,
        parts.CONTROL: processor.is_control,
        parts.UNUSED: processor.is_unused,
        parts.BYTE: processor.is_byte,
        parts.USER_DEFINED: lambda at: not scores[at] and _is_user_defined(tokens[at], model),
    }
    return GgufVocabulary(
        model="llama",
        tokens=tokens,
        scores=scores,
        token_type=[next((kind for kind in tests if tests[kind](at)), parts.NORMAL) for at in ids],
        add_space_prefix=processor.normalize("a") != "a",
        bos_token_id=1,
        eos_token_id=2,
    )


def _is_user_defined(token: str, model: bytes) -> bool:
    """Find the token's entry with a score of 0 and type 4. The library has no test for this."""
    text = token.encode()
    return b"\n%c%s\x15\0\0\0\0\x18\x04" % (len(text) % 256, text) in model
