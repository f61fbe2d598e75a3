"""Hold an embeddings reply against its request: a vector for each input, in the form asked for."""

import math
from array import array
from base64 import b64decode, b64encode

import msgspec

from cabida.core.change import Change
from cabida.core.conversation import Json, Request
from cabida.core.failure import Failure, UpstreamFailed, unreachable

_SIZE_FIELDS = ("dimensions", "output_dimension")
_TYPE_FIELDS = ("output_dtype", "embed_dtype")
_FLOATS = (None, "float", "float32")
_Item = dict[str, msgspec.Raw]


class _Vector(msgspec.Struct):
    embedding: list[float] | str
    index: int | None = None


def conform_reply(request: Request, content: bytes) -> tuple[bytes, tuple[Change, ...]]:
    """Give the reply with its vectors in order and in the encoding asked for, or raise why not.

    Only one vector at a time is held as Python's numbers.
    """
    body = request.body
    fields = msgspec.json.decode(content, type=_Item)
    items = msgspec.json.decode(fields["data"], type=list[msgspec.Raw])
    if len(items) != len(request.inputs):
        raise unreachable(f"it gave {len(items)} vectors for {len(request.inputs)} inputs")
    # Quantised vectors are packed in each provider's own way.
    is_plain = all(body.get(name) in _FLOATS for name in _TYPE_FIELDS)
    encoding = body.get("encoding_format") or "float"
    stated: list[int | None] = []
    sizes: set[int] = set()
    encoded: dict[int, Json] = {}
    for position, item in enumerate(items):
        vector = _read_vector(item, position)
        stated.append(vector.index)
        if is_plain:
            numbers = _read_numbers(vector, position)
            sizes.add(len(numbers))
            if encoding == ("float" if isinstance(vector.embedding, str) else "base64"):
                encoded[position] = {"embedding": _encode(numbers, encoding)}
    _check_sizes(sizes, body)
    indices = _find_indices(stated)
    changes = [Change("reply", f"wrote the vectors as {encoding}")] * bool(encoded)
    if stated != sorted(indices):
        changes.append(Change("reply", "numbered the vectors in the order of their inputs"))
    if not changes:
        return content, ()
    data = [
        msgspec.json.decode(items[position], type=_Item) | encoded.get(position, {}) | {"index": at}
        for at, position in sorted((at, position) for position, at in enumerate(indices))
    ]
    return msgspec.json.encode({**fields, "data": data}), tuple(changes)


def _read_vector(item: msgspec.Raw, position: int) -> _Vector:
    try:
        return msgspec.json.decode(item, type=_Vector)
    except msgspec.ValidationError:
        raise _no_vector(position) from None


def _read_numbers(vector: _Vector, position: int) -> "array[float]":
    given = vector.embedding
    try:
        numbers = array("f", b64decode(given, validate=True) if isinstance(given, str) else given)
    except ValueError:
        raise _no_vector(position) from None
    if not (numbers and math.isfinite(sum(numbers))):
        raise _no_vector(position)
    return numbers


def _encode(numbers: "array[float]", encoding: str) -> msgspec.Raw | str:
    if encoding == "float":
        return msgspec.Raw(msgspec.json.encode(numbers.tolist()))
    return b64encode(numbers).decode()


def _check_sizes(sizes: set[int], body: Json) -> None:
    if len(sizes) > 1:
        raise unreachable(f"its vectors differ in length, from {min(sizes)} to {max(sizes)}")
    for name in _SIZE_FIELDS:
        if sizes and type(asked := body.get(name)) is int and asked not in sizes:
            # Cutting a vector short spoils it, unless its model was trained for that.
            message = f"it ignores `{name}`, and gave {min(sizes)} numbers in place of {asked}"
            raise UpstreamFailed(Failure(kind="caller", message=message))


def _find_indices(stated: list[int | None]) -> list[int]:
    """Say which input each vector is for. Gemini leaves out an index of 0; some number none."""
    indices = [index or 0 for index in stated]
    in_order = list(range(len(indices)))
    if not any(indices):
        return in_order
    if sorted(indices) != in_order:
        raise unreachable("its vectors' indices are not one for each input")
    return indices


def _no_vector(position: int) -> UpstreamFailed:
    return unreachable(f"data[{position}] of its reply is not a vector of finite numbers")
