"""Signed state that a provider wants back.

Only Chat has a place for the signature of a call. In the other protocols it travels inside the
call's id, which every client returns, so no gateway has to remember it.
"""

import binascii
from base64 import urlsafe_b64decode, urlsafe_b64encode

from cabida.core.conversation import Json

_SEPARATOR = "__sig_"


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


def with_signature(call: Json, signature: str | None) -> Json:
    return (
        call | {"extra_content": {"google": {"thought_signature": signature}}}
        if signature
        else call
    )
