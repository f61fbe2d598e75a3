"""Takes calls out of JSON that holds both their names and their arguments."""

from contextlib import suppress
from typing import Any

from cabida.core.conversation import Json
from cabida.toolcalls.dialects import Form
from cabida.toolcalls.values import Unreadable, read_whole


def open_envelope(envelope: Any, form: Form, *, is_tagged: bool) -> tuple[str, Json] | None:
    """Give the name and arguments. Only in tags may the arguments stand beside the name."""
    if not isinstance(envelope, dict):
        return None
    if isinstance(inner := envelope.get("function"), dict):
        envelope = {key: envelope[key] for key in envelope if key != "function"} | inner
    rest = {key: envelope[key] for key in envelope if key not in form.other_keys}
    if form.name_keys:
        name_key = next((key for key in form.name_keys if key in rest), "")
        name = rest.pop(name_key, None)
        # A key beside the arguments may be one of them, behind a brace that came too early.
        if len(rest) == 1 and rest.keys() <= set(form.argument_keys):
            [arguments] = rest.values()
        elif is_tagged and rest.keys().isdisjoint(form.argument_keys):
            arguments = {key: envelope[key] for key in envelope if rest and key != name_key}
        else:
            return None
    elif len(rest) == 1:
        [(name, arguments)] = rest.items()
    else:
        return None
    if arguments in (None, "", []):
        arguments = {}
    elif isinstance(arguments, str):
        with suppress(Unreadable):
            arguments = read_whole(arguments)
    return (name, arguments) if isinstance(name, str) and isinstance(arguments, dict) else None
