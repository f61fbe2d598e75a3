"""Take our secrets out of what an upstream said."""

import re
from collections.abc import Iterable

HIDDEN = "[key]"
MIN_SECRET_LENGTH = 6
_TELLING_LENGTH = 12
_RUN = re.compile(rf"[\w+/=.~%-]{{{_TELLING_LENGTH},}}")
# Providers quote part of a key that they refuse.
_KEY_LIKE = re.compile(r"\b(?:sk-|gsk_|AIza)[\w*.-]{6,}")


def redact(text: str, secrets: Iterable[str]) -> str:
    """Part of a secret is hidden too: a token is often longer than the message that is kept."""
    known = sorted((s for s in secrets if len(s) >= MIN_SECRET_LENGTH), key=len, reverse=True)
    for secret in known:
        text = text.replace(secret, HIDDEN)

    def run(match: re.Match[str]) -> str:
        starts = range(len(match[0]) - _TELLING_LENGTH + 1)
        pieces = (match[0][at : at + _TELLING_LENGTH] for at in starts)
        return HIDDEN if any(piece in secret for piece in pieces for secret in known) else match[0]

    return _KEY_LIKE.sub(HIDDEN, _RUN.sub(run, text))


def find_secrets(header_value: str) -> list[str]:
    """An upstream may quote the value without its scheme, or one pair of a list."""
    return [header_value, *re.split(r"[\s=;,:]+", header_value.removeprefix("Bearer "))]
