"""JSON in and out, tolerant of the half characters that agents make by cutting strings."""

from __future__ import annotations

import codecs
import json
from typing import Any, NoReturn

import msgspec

from cabida.core.errors import InvalidRequest, LimitExceeded

MAX_DEPTH = 128

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


class Listing(list[Any]):
    """A list whose items are already checked and encoded. Like any body, it is never changed."""

    def __init__(self, items: list[Any], encoded: list[msgspec.Raw]) -> None:
        super().__init__(items)
        self.encoded = encoded


def loads(data: bytes | str, what: str = "The request") -> Any:
    """Parse JSON. A lone surrogate becomes U+FFFD, since engines and tokenizers refuse it."""
    try:
        return _decode(data.removeprefix(codecs.BOM_UTF8) if isinstance(data, bytes) else data)
    except (ValueError, RecursionError):
        pass
    # The standard parser accepts lone surrogates, and says where anything else is wrong.
    try:
        return _decode(_replace_surrogates(json.loads(data, parse_constant=_refuse_constant)))
    except json.JSONDecodeError as error:
        raise InvalidRequest(
            f"{what} is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}."
        ) from None
    except UnicodeDecodeError:
        raise InvalidRequest(f"{what} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise InvalidRequest(f"{what} is not valid JSON: {error}.") from None
    except RecursionError:
        raise too_deep(what) from None


def dumps(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _replace_surrogates(value)


def body_bytes(body: dict[str, Any]) -> bytes:
    return dumps(
        {name: value.encoded if type(value) is Listing else value for name, value in body.items()}
    )


def request_bytes(value: object) -> bytes:
    """Encode a Python caller's request, naming whatever in it is not JSON."""
    try:
        return dumps(value)
    except RecursionError:
        raise too_deep() from None
    except TypeError as error:
        raise InvalidRequest(f"The request holds a value that is not JSON: {error}.") from None


def check_depth(value: object, what: str = "The request") -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)  # type: ignore[attr-defined]
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise too_deep(what)


def too_deep(what: str = "The request") -> LimitExceeded:
    return LimitExceeded(f"{what} is nested more than {MAX_DEPTH} levels deep, which is the limit.")


def _replace_surrogates(value: object) -> bytes:
    text = json.dumps(value, ensure_ascii=False)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")
