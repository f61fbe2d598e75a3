"""Recognise an engine's error at a tool call that its model wrote badly."""

import re

from cabida.core.conversation import Json
from cabida.core.failure import Failure

_CODES = ("tool_use_failed", "output_parse_failed")
# Each must open the message: what follows is the model's own text, and may say anything.
_QUOTING = re.compile(
    r"Failed to parse input at pos \d+: ?(?P<llama_cpp>.*)"
    r"|error parsing tool call: raw='(?P<ollama>.*)', err=",
    re.DOTALL,
)
_UNQUOTING = re.compile(
    r"failed to parse (input|(\w+ ){0,2}tool call(?! arguments as json)"
    r"|json: |arguments: |value for)|error parsing tool call|xml syntax error"
    r"|invalid tool call: |invalid diff: |the model produced output that does not match",
    re.IGNORECASE,
)


def read_parse_error(fields: Json, status: int | None, codes: list[str]) -> Failure | None:
    """`fields` are the error's own. The failure keeps what the model wrote, where that is given."""
    message = fields.get("message") or fields.get("error")
    message = message if isinstance(message, str) else ""
    generation = fields.get("failed_generation")
    code = next((code for code in codes if code in _CODES), None)
    # With a 400, these words are about a call in the caller's history.
    if not (code or (status in (None, 500) and _UNQUOTING.match(message))):
        return None
    if quoting := _QUOTING.match(message):
        generation = quoting[quoting.lastgroup or 0]
    generation = generation if isinstance(generation, str) else ""
    return Failure(kind="bad_call", message="", status=status, code=code, generation=generation)
