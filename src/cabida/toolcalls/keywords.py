"""Reads the arguments of `name(a="b")`, of `name("b")` and of `name({...})`."""

import re
from collections.abc import Iterable
from contextlib import suppress

from cabida.core.conversation import Json
from cabida.toolcalls.dialects import Form
from cabida.toolcalls.grammar import is_tag, match_any
from cabida.toolcalls.values import Unreadable, ValueReader, read_whole

_QUOTES = ('"', "'")
_NOT_POSITIONAL = re.compile(r"\s*(?:[){]|[\w-]{1,128} ?=)")


def read_keywords(
    text: str, at: int, form: Form, properties: Json, sole_key: str | None
) -> tuple[Json, int]:
    """Give the arguments whose parenthesis opens at `at`, and where they end.

    `sole_key` is the only parameter that a value with no key can be meant for.
    """
    reader = ValueReader(text, at + 1, form.quote)
    arguments: Json = {}
    is_positional = not _NOT_POSITIONAL.match(text, reader.at)
    if is_positional:
        if sole_key is None:
            raise Unreadable(reader.at)
        arguments[sole_key] = reader.read_value(depth=1)
        reader.take(",")
    elif reader.take("{"):
        reader.at -= 1
        arguments = reader.read_value(depth=1)
    while not reader.take(")"):
        key = reader.read_key()
        reader.expect("=")
        if is_positional and key == sole_key:
            raise Unreadable(reader.at)
        if form.unescaped:
            arguments[key] = _read_unescaped(reader, form, properties.keys() - {key, *arguments})
        else:
            arguments[key] = reader.read_value(depth=1)
        reader.take(",")
    return arguments, reader.at


def _read_unescaped(reader: ValueReader, form: Form, keys_left: Iterable[str]) -> object:
    """Read a value that only the next key, or the call's end, can end."""
    text = reader.text
    start = reader.at
    quote = text[start] if text.startswith(_QUOTES, start) else ""
    next_key = rf",\s{{0,8}}(?:{'|'.join(map(re.escape, keys_left)) or '(?!)'})="
    closer = match_any(filter(is_tag, form.closers))
    call_end = (
        rf"\)(?:\]?\s{{0,8}}(?:{closer}|\Z)|,\s{{0,8}}[\w.-]{{1,128}}\((?:\)|[\w-]{{1,128}}=))"
    )
    ending = re.compile(f"{quote}(?={next_key}|{call_end})").search(text, start + len(quote))
    if ending is None:
        raise Unreadable(len(text))
    written = text[start : ending.end()]
    reader.at = ending.end()
    # A model that escapes after all has no line breaks inside its quotes.
    if "\n" not in written and (quote or written.startswith(("[", "{"))):
        with suppress(Unreadable):
            return read_whole(written)
    return written[1:-1] if quote else written
