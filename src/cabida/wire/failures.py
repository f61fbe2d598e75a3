"""Tell an upstream's errors apart: by code, then by wording, then by status."""

from __future__ import annotations

import html
import re
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from cabida.core.conversation import Json
from cabida.core.errors import InvalidRequest
from cabida.core.failure import Failure, FailureKind, RefusedPart
from cabida.jsonio import dumps, loads
from cabida.wire import retry_after
from cabida.wire.parse_errors import read_parse_error

MAX_MESSAGE = 600
_MAX_READ = 8000

_KIND_BY_CODE: dict[str, FailureKind] = {
    "context_length_exceeded": "overflow",
    "exceed_context_size_error": "overflow",
    "model_max_prompt_tokens_exceeded": "overflow",
    "insufficient_quota": "quota",
    "credit_balance_exhausted": "quota",
    "organization_usage_limit_exceeded": "quota",
    "enforced_spend_limit_reached": "quota",
    "billing_error": "quota",
    "rate_limit_exceeded": "rate_limit",
    "rate_limit_error": "rate_limit",
    "resource_exhausted": "rate_limit",
    "invalid_api_key": "authentication",
    "api_key_invalid": "authentication",
    "authentication_error": "authentication",
    "permission_error": "authentication",
    "model_not_found": "not_found",
    "not_found_error": "not_found",
    "overloaded_error": "overload",
    "timeout_error": "timeout",
    "deadline_exceeded": "timeout",
}
_KIND_BY_STATUS: dict[int, FailureKind] = {
    401: "authentication",
    402: "quota",
    403: "authentication",
    404: "not_found",
    405: "not_found",
    407: "authentication",
    408: "timeout",
    409: "overload",
    429: "rate_limit",
    498: "overload",
    504: "timeout",
    524: "timeout",
}
_KIND_BY_WORDING: tuple[tuple[FailureKind, re.Pattern[str]], ...] = (
    # llama.cpp answers the caller's mistakes, and a full shared cache, with the same 500.
    (
        "caller",
        re.compile(
            r"(image|audio) input is not supported|jinja exception|failed to load image"
            r"|failed to parse (messages|tools|tool call arguments)|requires moderation"
            r"|does not logits computation|does not support embeddings"
        ),
    ),
    ("overload", re.compile(r"context size has been exceeded|server busy")),
    ("quota", re.compile(r"credit balance is too low|reached your specified [\w ]{0,30}limit")),
    (
        "overflow",
        re.compile(
            r"prompt is too long|maximum context length|context length is only"
            r"|(exceeds?|longer than|greater than) [^.]{0,50}context (length|window|size|limit)"
            r"|input tokens exceed|input token count.{0,20} exceeds|trying to keep the first"
            r"|reduce the length of the (messages|prompt)|maximum prompt length|input is too long"
            r"|longer than the maximum model length|too long to fit into the model"
            r"|`max_new_tokens` must be <=|`inputs` must have less than|too many tokens:"
            r"|exceeded model token limit|range of input length should be|prompt exceeds max length"
            r"|context window exceeds limit|prompt token count of \d+ exceeds|prompt too long"
            r"|exceeded this model context window|context[_ ]length[_ ]exceeded"
            r"|exceeds the maximum (number of tokens|allowed input length)|too many input tokens"
            r"|increase the physical batch size|larger than the max context size"
        ),
    ),
)
_LOADING = re.compile(
    r"loading (the )?model|model.{0,120} (is )?(still |currently )?(loading|being loaded)"
    r"|(server|engine|model) is (still )?(starting|initiali[sz]ing|warming up)"
)
_FAILED = re.compile(r"fail|error (while )?loading|unable|cannot|could not|timed out")
_CALLER_CODE = re.compile(
    r"invalid|bad_?request|too_(large|small|long)|unsupported|mismatch|image|file_not_found"
    r"|policy|content_filter|moderation|safety|prohibited|blocked"
)
"""Codes that blame the request, for an error that came with no status."""


def _figures(*patterns: str) -> re.Pattern[str]:
    """Match any of the patterns, in which `#` is the figure wanted."""
    return re.compile("|".join(patterns).replace("#", r"(?<![\d,])(\d{1,12}(?:,\d{3}){0,3})(?!\d)"))


_INPUT_LIMIT = _figures(
    r"configured limit of #",
    r"tokens allowed \(?#",
    r"maximum prompt length is #",
    r"input length should be \[1, ?#",
    r"count of \d+ exceeds the limit of #",
    r"`inputs` must have less than #",
)
_WINDOW = _figures(
    r"context length (?:is|of) (?:only )?#",
    r"context (?:length|size|window) \(#",
    r"> # maximum",
    r"context limit: \d+ \+ \d+ > #",
    r"with # maximum context length",
    r"n_ctx: #",
    r"maximum model length of #",
    r"\(context length #",
    r"context length: #",
    r"`max_new_tokens` must be <= #",
    r"model token limit: #",
    r"current batch size: #",
    r"max context size \(#",
    r"context window limit \(#",
)
_SIZE = _figures(
    r"prompt is too long: # tokens",
    r"context limit: # \+",
    r"resulted in # tokens",
    r"\(# in the messages, \d+ in the completion",
    r"(?:input token count|the input|request) \(#",
    r"prompt contains # (?:input )?tokens",
    r"request has # input tokens",
    r"# tokens from the input messages",
    r"prompt \((?:total )?length #",
    r"given: # `inputs`",
    r"request contains # tokens",
    r"prompt token count of #",
)
_CAP = r"max_(?:completion_|output_)?tokens"
_OUTPUT_LIMIT = _figures(
    rf"range of {_CAP} (?:is|should be) \[1, ?#",
    r"supports at most # completion tokens",
    rf"{_CAP}: \d+ > #, which is the maximum",
    rf"{_CAP}`? must be less than or equal to `?#",
)
WRONG_ORDER = re.compile(
    r"(?i)roles must alternate|unexpected role '\w+' after|tool call id.{0,200} length (of )?9"
)
_REFUSING = (400, 404, 422, 500)
_MENDS: tuple[tuple[RefusedPart, re.Pattern[str]], ...] = (
    ("cap", _OUTPUT_LIMIT),
    (
        "system",
        re.compile(
            r"system (message|role|prompt)s? [^.]{0,40}(beginning|first)"
            r"|unexpected role 'system' after"
        ),
    ),
    ("order", WRONG_ORDER),
    (
        "signatures",
        re.compile(
            r"invalid `(signature|data)` in|bound to a different conversation|encrypted.content"
            r"|(corrupted|invalid) thought.signature|thought.signature is not valid"
            r"|item with id 'rs_\w+' not found|\.content': array too long.{0,60} length 0"
        ),
    ),
)
_RATE_LIMIT = _figures(r"\blimit:? #")
_DAILY, _TOO_LARGE = re.compile("per day"), re.compile("request too large")
_REQUESTED = _figures(r"requested:? ~?#")


class _Report(Struct, frozen=True):
    """An error body, whatever its layout."""

    message: str
    codes: list[str]
    """The most specific first."""
    status: int | None
    fields: Json
    details: list[Json]


class _Wording:
    """A message, and each phrase of it that has been relied on."""

    def __init__(self, text: str) -> None:
        self.text, self.grounds = text, list[str]()

    def has(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.search(self.text):
            self.grounds.append(match[0])
        return match

    def figure(self, pattern: re.Pattern[str]) -> int | None:
        match = self.has(pattern)
        return _count(int(match[match.lastindex or 0].replace(",", ""))) if match else None


def classify(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    """Classify a reply whose status is not a success."""
    try:
        value = loads(body)
    except InvalidRequest:
        value = body[:_MAX_READ].decode(errors="replace")
        if value.lstrip().startswith("<"):
            title = re.search(r"<title>([^<]*)", value, re.IGNORECASE)
            value = html.unescape(title[1]) if title else "an HTML page"
    return _failure(_report(value), status, {key.lower(): text for key, text in headers.items()})


def classify_event(payload: object) -> Failure:
    """Classify an error that came after a 200. Its status is the one it names, if any."""
    report = _report(payload)
    return _failure(report, report.status, {})


def error_in(body: Json) -> Failure | None:
    """Find the error in a 200 reply or a stream's chunk, if it holds one."""
    if not isinstance(body, dict):
        return None
    if body.get("error") or "error" in (body.get("type"), body.get("object")):
        return classify_event(body)
    if body.get("status") == "failed":
        return classify_event("The response failed, and no reason was given.")
    stopped = body["delta"] if isinstance(body.get("delta"), dict) else body
    if stopped.get("stop_reason") == "schema_enforcement_failed":
        message = "the answer could not be held to its schema"
        return Failure(kind="caller", code="schema_enforcement_failed", message=message)
    match body.get("choices"):
        case [{"finish_reason": "error" | "insufficient_system_resource" as why} as choice, *_]:
            return classify_event(choice.get("error") or f"Generation ended with {why!r}.")
    return None


def _report(value: object) -> _Report:
    if isinstance(value, list) and value:  # Gemini sometimes wraps its error in a list
        value = value[0]
    outer: Json = value if isinstance(value, dict) else {"message": value}
    inner = outer.get("error") or outer.get("detail")
    fields = inner if isinstance(inner, dict) else outer
    listed = fields.get("details")
    extras = [*(listed if isinstance(listed, list) else [listed]), fields.get("metadata")]
    details = [detail for detail in extras if isinstance(detail, dict)]
    said = [fields.get("message") or inner or outer.get("message", outer)]
    said += [detail.get("raw") for detail in details]  # OpenRouter keeps its provider's words here
    names = [
        detail.get(key) for detail in details for key in ("error_code", "error_type", "reason")
    ]
    names += [fields.get(key) for key in ("code", "status", "type")]
    numbers = (fields.get("status_code"), outer.get("status_code"), fields.get("code"))
    return _Report(
        message=": ".join(_text(part) for part in said if part),
        codes=[name[:100] for name in names if isinstance(name, str) and name not in ("", "error")],
        status=next((n for n in numbers if type(n) is int and 400 <= n < 600), None),
        fields=fields,
        details=details,
    )


def _text(value: object) -> str:
    try:
        text = value if isinstance(value, str) else dumps(value).decode()
    except RecursionError:
        return "an unreadable error"
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text[:_MAX_READ]).split())


def _failure(report: _Report, status: int | None, headers: Mapping[str, str]) -> Failure:
    message = report.message or (f"HTTP {status}, with no message." if status else "No message.")
    message = message if len(message) <= MAX_MESSAGE else message[: MAX_MESSAGE - 1] + "…"
    if bad_call := read_parse_error(report.fields, status, report.codes):
        return replace(bad_call, message=message)
    # Validation errors quote the caller's input, which must not pass for the upstream's words.
    lowered = report.message.encode(errors="replace").lower().decode()
    wording = _Wording(re.split(r"""['"]input['"]:|input_value=""", lowered)[0])
    refusal = status is None or status in _REFUSING
    refused_part = next((name for name, words in _MENDS if refusal and wording.has(words)), None)
    coded = None if refused_part else _classify_code(report)
    kind = "caller" if refused_part else coded or _kind(report, wording, status)
    limit = size = input_limit = None
    if refused_part == "cap":
        limit = wording.figure(_OUTPUT_LIMIT)
    elif kind == "rate_limit":
        kind, limit = _classify_throttling(report, wording, status)
    elif kind == "overflow":
        input_limit = wording.figure(_INPUT_LIMIT)
        limit = _count(report.fields.get("n_ctx")) or input_limit or wording.figure(_WINDOW)
        # vLLM derives "at least N" from the limit, so N says nothing of the prompt.
        if "at least" not in wording.text:
            size = _count(report.fields.get("n_prompt_tokens")) or wording.figure(_SIZE)
    loading = kind == "overload" and not _FAILED.search(wording.text) and wording.has(_LOADING)
    wait, advised = _wait(kind, report, wording, headers)
    return Failure(
        kind=kind,
        message=message,
        status=status,
        code=next(iter(report.codes), None),
        refused_part=refused_part,
        loading=bool(loading),
        retry_after=wait,
        limit=limit,
        limit_is_input=input_limit is not None,
        input_tokens=size,
        grounds=tuple(wording.grounds),
        by_code=coded is not None,
        advised=advised,
    )


def _classify_code(report: _Report) -> FailureKind | None:
    for code in map(str.lower, report.codes):
        if code.endswith("spend_limit_exceeded"):
            return "quota"
        if code in _KIND_BY_CODE:
            return _KIND_BY_CODE[code]
    return None


def _kind(report: _Report, wording: _Wording, status: int | None) -> FailureKind:
    if status not in (401, 402, 429):
        for kind, pattern in _KIND_BY_WORDING:
            if wording.has(pattern):
                return kind
    if status is None:
        return (
            "caller"
            if any(_CALLER_CODE.search(code.lower()) for code in report.codes)
            else "overload"
        )
    if status in _KIND_BY_STATUS:
        return _KIND_BY_STATUS[status]
    if status < 400:
        return "unreachable"
    return "caller" if status < 500 else "overload"


def _classify_throttling(
    report: _Report, wording: _Wording, status: int | None
) -> tuple[FailureKind, int | None]:
    """Say whether waiting helps, and give the tokens per minute where they are named."""
    violations = _text([detail.get("violations") for detail in report.details])
    if "PerDay" in violations or wording.has(_DAILY):
        return "quota", None
    limit, requested = wording.figure(_RATE_LIMIT), wording.figure(_REQUESTED)
    if status == 413 or wording.has(_TOO_LARGE) or (limit and (requested or 0) > limit):
        return "too_large_for_rate", limit
    return "rate_limit", limit if "tokens per min" in wording.text else None


def _wait(
    kind: FailureKind, report: _Report, wording: _Wording, headers: Mapping[str, str]
) -> tuple[float | None, bool]:
    """And whether it is the message that says so."""
    if kind in ("overflow", "too_large_for_rate", "caller"):
        return None, False
    wait = retry_after.from_headers(headers)
    # Gemini advises seconds even when the day's allowance is spent.
    if wait is not None or kind == "quota":
        return wait, False
    for detail in report.details:
        if (wait := retry_after.duration(_text(detail.get("retryDelay")))) is not None:
            return wait, False
    if advice := wording.has(retry_after.ADVICE):
        return retry_after.duration(advice[1]), True
    return retry_after.from_reset(headers) if kind == "rate_limit" else None, False


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 < value < 2**63 else None
