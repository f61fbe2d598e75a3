"""Tell what an error says of the deployment from what it only repeats of the request."""

import re

import regex
from msgspec.structs import replace

from cabida.core.conversation import Conversation
from cabida.core.failure import Failure

SEARCH_SECONDS = 1
_REFUSING = (None, 400, 404, 422, 500)
_ID = re.compile(r"\b(?:file|resp|msg|rs|fc|conv|container|cntr|pmpt|vs|skill)[-_][\w-]+")
_QUOTED = re.compile(r"""['"`]([^'"`]{3,200})['"`]""")
_OF_THE_DEPLOYMENT = re.compile(
    r"model|deployment|invalid url|route|page|no message|cannot post|method not allowed|/v1"
    r"|^\W*(404\W*)?(the )?(resource |file |path |endpoint )?not.found\W*$"
)
# What may stand between two words in JSON, and be a space once an upstream has quoted it.
_BETWEEN = rb"(?:[^a-z0-9\\]++|\\++(?:u[0-9a-f]{4}|[nrtbf])?)*"


def assign_blame(
    failure: Failure, sent: tuple[bytes, ...], conversation: Conversation, model: str
) -> Failure:
    """`sent` is the body and each header that the caller had a hand in."""
    failure = _discount_echo(failure, sent)
    if failure.code and not failure.by_code and _appears_in(failure.code.lower(), sent):
        failure = replace(failure, code_is_quoted=True)
    if failure.refused_part or failure.kind not in ("caller", "not_found"):
        return failure
    message, words = failure.message, failure.message.lower()
    wrong = ("temperature" in words and not 0 <= (conversation.temperature or 0) <= 2) or (
        "top_p" in words and not 0 <= (conversation.top_p or 0) <= 1
    )
    if failure.kind == "not_found":
        names = [*_ID.findall(message), *_QUOTED.findall(message)][:10]
        others = (name for name in names if name not in model and model not in name)
        wrong = wrong or any(f':"{name}"'.encode() in sent[0] for name in others)
        about = f"{words} {failure.code or ''}".lower()
        if not (wrong or model.lower() in words or _is_of_the_deployment(words, about)):
            return replace(failure, kind="caller")
    return replace(failure, kind="caller", callers_fault=True) if wrong else failure


def _is_of_the_deployment(*wordings: str) -> bool:
    return any(map(_OF_THE_DEPLOYMENT.search, wordings))


def _discount_echo(failure: Failure, sent: tuple[bytes, ...]) -> Failure:
    """A history may well hold an old error, so words of the upstream's own keep the diagnosis."""
    found = [_appears_in(phrase, sent) for phrase in failure.grounds]
    if not any(found):
        return failure
    refusal = all(found) and not failure.by_code and failure.status in _REFUSING
    return replace(
        failure,
        kind="caller" if refusal else failure.kind,
        quoted=True,
        retry_after=None if failure.advised else failure.retry_after,
    )


def _appears_in(phrase: str, sent: tuple[bytes, ...]) -> bool:
    words = re.findall(rb"[a-z0-9]+", phrase.encode())
    pattern = regex.compile(_BETWEEN.join(words), regex.IGNORECASE, cache_pattern=False)
    try:
        return any(pattern.search(text, concurrent=True, timeout=SEARCH_SECONDS) for text in sent)
    except (TimeoutError, MemoryError):
        return True
