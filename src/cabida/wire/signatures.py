"""Signed state that a provider wants back.

Only Chat has a place for the signature of a call. In the other protocols it travels inside the
call's id, which every client returns, so no gateway has to remember it.

Nothing in a signature says who issued it. So between two providers of one protocol, such as OpenAI
and Azure, a turn that carries the other's costs one refused call.
"""

import binascii
from base64 import urlsafe_b64decode, urlsafe_b64encode

from cabida.core.conversation import Json

_SEPARATOR = "__sig_"
UNSIGNED = "skip_thought_signature_validator"
"""Gemini takes this for a call that it did not make, and answers less well."""
RESOLD = "resold:"
"""Begins a signature that came through a reseller, which only that reseller can be sent."""
DETAIL = {"type": "reasoning.encrypted", "format": "google-gemini-v1"}


def signed_id(call_id: str, signature: str | None) -> str:
    if not signature:
        return call_id
    return call_id + _SEPARATOR + urlsafe_b64encode(signature.encode()).decode().rstrip("=")


def split_id(given: str) -> tuple[str, str | None]:
    call_id, found, packed = given.partition(_SEPARATOR)
    try:
        return (call_id, urlsafe_b64decode(packed + "==").decode()) if found else (given, None)
    except (binascii.Error, ValueError):
        return given, None


def signature_of(call: Json) -> str | None:
    match call:
        case {"extra_content": {"google": {"thought_signature": str(signature)}}}:
            return signature
    return None


def resold_signature(message: Json) -> str | None:
    """OpenRouter keeps the signature of a step's first call beside the calls."""
    details = message.get("reasoning_details")
    for detail in details if isinstance(details, list) else ():
        match detail:
            # A client that joins a stream's deltas may have repeated the format.
            case {"data": str(data), "format": str(form)} if form.startswith(DETAIL["format"]):
                return RESOLD + data
    return None


def with_signature(call: Json, signature: str | None) -> Json:
    return (
        call | {"extra_content": {"google": {"thought_signature": signature}}}
        if signature
        else call
    )
