"""Claude Code's billing line, which opens its system prompt and may change with every request."""

import re
from typing import Any

from cabida.core.change import Change
from cabida.core.conversation import Request, Text, leading_system
from cabida.wire.codecs import CODECS, list_entries
from cabida.wire.derivation import derive

_NAME = "x-anthropic-billing-header:"
# Some proxies join the system prompt's blocks with nothing between them.
_LINE = re.compile(rf"^{_NAME}(?:(?: ?\w+=[^;\n]*;)+(?: \w+=\S*$)?|.*)\s*", re.MULTILINE)
_DROPPED = Change("messages", "left out the billing line, which would break the prompt cache")


def drop_billing_header(request: Request) -> Request:
    """Leave the line out. Only Anthropic's own API reads it, and keeps it out of its cache."""
    systems = request.conversation.messages[: leading_system(request.conversation)]
    parts = (part for message in systems for part in message.parts)
    if not any(type(part) is Text and _NAME in part.text for part in parts):
        return request
    body, entries = dict(request.body), dict(enumerate(list_entries(request)))
    for key in ("system", "instructions"):
        if content := _drop_line(body.pop(key, None)):
            body[key] = content
    if sources := {source for message in systems for source in message.sources}:
        for source in sources:
            entries[source] = entries[source] | {"content": _drop_line(entries[source]["content"])}
        entries = {at: e for at, e in entries.items() if at not in sources or e["content"]}
        body[CODECS[request.api].list_key] = list(entries.values())
    if body == request.body:
        return request
    return derive(request, body, [_DROPPED], [(at,) for at in entries])


def _drop_line(content: Any) -> Any:
    if not isinstance(content, list):
        return _LINE.sub("", content) if isinstance(content, str) else content
    blocks = (b | {"text": _drop_line(b["text"])} if "text" in b else b for b in content)
    return [block for block in blocks if block.get("text") != ""]
