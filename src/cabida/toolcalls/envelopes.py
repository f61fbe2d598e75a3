"""Takes calls out of JSON that holds both their names and their arguments."""

from contextlib import suppress
from typing import Any

from cabida.core.conversation import Json
from cabida.toolcalls.dialects import Form
from cabida.toolcalls.values import Unreadable, ValueReader


def open_envelope(envelope: Any, form: Form, *, is_tagged: bool) -> tuple[str, Json] | None:
    """Give the name and arguments. With no tags around it, it must hold those and little else."""
    if not isinstance(envelope, dict):
        return None
    if isinstance(inner := envelope.get("function"), dict):
        envelope = {key: envelope[key] for key in envelope if key != "function"} | inner
    rest = {key: envelope[key] for key in envelope if key not in form.other_keys}
    if form.name_keys:
        name = next((rest.pop(key) for key in form.name_keys if key in rest), None)
        key = next((key for key in form.argument_keys if key in rest), None)
        arguments = rest.pop(key) if key else rest
        if not is_tagged and (rest or not key):
            return None
        if not key:
            arguments = {key: envelope[key] for key in rest}
    elif len(rest) == 1:
        [(name, arguments)] = rest.items()
    else:
        return None
    if arguments in (None, "", []):
        arguments = {}
    elif isinstance(arguments, str):
        with suppress(Unreadable):
            reader = ValueReader(arguments.rstrip(), 0)
            arguments = reader.read_value()
            arguments = arguments if reader.at == len(reader.text) else None
    return (name, arguments) if isinstance(name, str) and isinstance(arguments, dict) else None
