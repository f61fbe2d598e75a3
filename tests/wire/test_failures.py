"""Providers' error forms, with invented figures. Only llama.cpp's were seen on a live server."""

import json

import pytest

from cabida.wire.failures import MAX_MESSAGE, classify, error_in
from tests.support.wire.errors import GEMINI, LLAMA, error
from tests.support.wire.samples import read, sse


def flat(message):
    return {"object": "error", "message": message, "type": "BadRequestError", "code": 400}


def failure(status, body, headers=None):
    return classify(
        status, headers or {}, body if isinstance(body, bytes) else json.dumps(body).encode()
    )


CODE = "context_length_exceeded"
MAXIMUM = "This model's maximum context length is 1000 tokens. However, "
RATE = "rate_limit_exceeded"
OVERFLOWS = {
    "openai": (error(MAXIMUM + "your messages resulted in 1200 tokens.", code=CODE), 1000, 1200),
    "openai, split": (
        error(
            MAXIMUM + "you requested 1300 tokens (900 in the messages, 300 in the functions, "
            "and 100 in the completion).",
            code=CODE,
        ),
        1000,
        None,
    ),
    "gpt-5 input": (
        error("Input tokens exceed the configured limit of 272,000 tokens.", code=CODE),
        272000,
        None,
    ),
    "responses": (error("Your input exceeds the context window of this model."), None, None),
    "code alone": (error("no room", code=CODE), None, None),
    "anthropic": (
        error("prompt is too long: 1200 tokens > 1000 maximum", type="invalid_request_error"),
        1000,
        1200,
    ),
    "anthropic, older": (
        error("input length and `max_tokens` exceed context limit: 900 + 300 > 1000"),
        1000,
        900,
    ),
    "gemini input": (GEMINI, 1000, 1200),
    "gemini wrapped input": ([GEMINI], 1000, 1200),
    "deepseek": (
        error(
            MAXIMUM + "you requested 1200 tokens (900 in the messages, 300 in the completion).",
            code="invalid_request_error",
        ),
        1000,
        900,
    ),
    "mistral": (
        flat("Prompt contains 1200 tokens, too large for model with 1000 maximum context length"),
        1000,
        1200,
    ),
    "openrouter": (
        error(
            "This endpoint's maximum context length is 1000 tokens. "
            "You requested about 1200 tokens",
            code=400,
        ),
        1000,
        None,
    ),
    "openrouter, typed": (error(code=400, metadata={"error_type": CODE}), None, None),
    "groq": (error("Please reduce the length of the messages or completion."), None, None),
    "vllm, a bound": (
        error(MAXIMUM + "your prompt contains at least 501 input tokens"),
        1000,
        None,
    ),
    "vllm, only": (
        flat(
            "You passed 501 input tokens. However, the model's context length is only 1000 tokens"
        ),
        1000,
        None,
    ),
    "sglang": (
        flat("The input (1200 tokens) is longer than the model's context length (1000 tokens)."),
        1000,
        1200,
    ),
    "sglang, total": (
        flat("Requested token count exceeds the model's maximum context length of 1000 tokens."),
        1000,
        None,
    ),
    "llama.cpp": (LLAMA, 1000, 1200),
    "ollama": ({"error": "the prompt is longer than the context length"}, None, None),
    "ollama, native": ({"error": "the input length exceeds the context length"}, None, None),
    "lm studio": (
        {
            "error": "Trying to keep the first 1200 tokens. "
            "The model is loaded with context length of only 1000 tokens"
        },
        1000,
        None,
    ),
    "lm studio, keep": (
        {"error": "The number of tokens to keep is greater than the context length"},
        None,
        None,
    ),
    "detail": ({"detail": "The prompt exceeds the model's context length"}, None, None),
}


@pytest.mark.parametrize("name", OVERFLOWS)
def test_overflow_gives_its_limit_and_only_a_true_size(name):
    body, limit, size = OVERFLOWS[name]
    found = failure(400, body)
    assert (found.kind, found.limit, found.input_tokens) == ("overflow", limit, size)
    assert found.limit_is_input == name.endswith("input")


@pytest.mark.parametrize(
    ("kind", "status", "body"),
    [
        ("overflow", 500, LLAMA),
        ("rate_limit", 429, error("Limit 500, Used 400, Requested 200.", code=RATE)),
        ("rate_limit", 429, error("Reduce the maximum context length", type="rate_limit_error")),
        ("rate_limit", 429, error("You exceeded your current quota", status="RESOURCE_EXHAUSTED")),
        ("rate_limit", 429, b""),
        *(
            ("quota", 429, error(code=code))
            for code in (
                "insufficient_quota",
                "credit_balance_exhausted",
                "project_spend_limit_exceeded",
                "organization_usage_limit_exceeded",
            )
        ),
        (
            "quota",
            429,
            error(type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}),
        ),
        ("quota", 400, error("You have reached your specified API usage limits.")),
        (
            "quota",
            429,
            error(
                status="RESOURCE_EXHAUSTED",
                details=[{"violations": [{"quotaId": "RequestsPerDay"}]}],
            ),
        ),
        ("quota", 402, error("Insufficient Balance", code="invalid_request_error")),
        *(("overload", status, error()) for status in (498, 500, 502, 503, 529)),
        ("overload", 503, {"error": "server busy"}),
        ("overload", 503, error("Loading model", type="unavailable_error")),
        ("overload", 500, error("Context size has been exceeded.", type="server_error")),
        ("caller", 500, error("image input is not supported - hint", type="server_error")),
        ("caller", 500, error("Error: Jinja Exception: roles must alternate", type="server_error")),
        ("caller", 413, error(type="request_too_large")),
        (
            "caller",
            422,
            {"detail": [{"msg": "bad", "input": "prompt is too long: 9 tokens > 1 maximum"}]},
        ),
        ("authentication", 401, error(type="invalid_request_error")),
        ("authentication", 400, [error(details=[{"reason": "API_KEY_INVALID"}])]),
        ("not_found", 404, b"404 page not found"),
        ("timeout", 504, b""),
        ("unreachable", 302, b""),
    ],
)
def test_each_form_has_its_kind(kind, status, body):
    assert failure(status, body).kind == kind


@pytest.mark.parametrize(
    ("status", "opening"), [(413, "TPM"), (429, "Request too large"), (429, "TPM")]
)
def test_a_request_above_the_rate_limit_is_not_overflow_and_waiting_is_no_use(status, opening):
    body = error(f"{opening}: Limit 500, Requested 640", type="tokens", code=RATE)
    found = failure(status, body, {"retry-after": "9"})
    assert (found.kind, found.limit, found.retry_after) == ("too_large_for_rate", 500, None)


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"Retry-After": "7"}, error("try again in 1s"), 7),
        ({"retry-after-ms": "250", "retry-after": "1"}, b"", 0.25),
        ({"x-ratelimit-reset-tokens": "6m0s"}, b"", 360),
        ({"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "20ms"}, b"", 0.02),
        (
            {
                "retry-after": "Fri, 25 Dec 2026 10:00:30 GMT",
                "Date": "Fri, 25 Dec 2026 10:00:00 GMT",
            },
            b"",
            30,
        ),
        ({"retry-after": "Fri, 25 Dec 2026 10:00:30 GMT"}, b"", None),
        ({"retry-after": "nan"}, b"", None),
        ({"retry-after": "-3"}, b"", None),
        ({}, error(details=[{"retryDelay": "34s"}]), 34),
        ({}, error("Please try again in 4.77s."), 4.77),
        ({}, error("Please try again in 1m2.5s."), 62.5),
        ({}, error("Please retry after 6 seconds."), 6),
    ],
)
def test_the_wait_is_read_in_every_form(headers, body, seconds):
    assert failure(429, body, headers).retry_after == seconds


def test_a_message_is_short_plain_text():
    assert failure(502, b"<html><title>Bad Gateway</title><script>").message == "Bad Gateway"
    assert failure(502, b"").message == "HTTP 502, with no message."
    assert failure(500, error("a\x1b[2J\nb")).message == "a [2J b"
    assert len(failure(500, error("x" * 99999)).message) == MAX_MESSAGE


@pytest.mark.parametrize(
    ("api", "stream", "kind"),
    [
        ("chat", sse(error(type="server_error")), "overload"),
        ("chat", sse({**error(code=429), "choices": [{"finish_reason": "error"}]}), "rate_limit"),
        ("chat", sse({"choices": [{"finish_reason": "error"}]}), "overload"),
        (
            "chat",
            b"event: error\n" + sse(error(code="tool_use_failed", status_code=400)),
            "bad_call",
        ),
        ("chat", b"event: error\ndata: broke\n\n", "overload"),
        ("chat", sse(OVERFLOWS["sglang"][0]), "overflow"),
        ("chat", sse(LLAMA).replace(b"data:", b"error:"), "overflow"),
        ("chat", sse(error("Context size has been exceeded.", code=500)), "overload"),
        ("messages", b"event: error\n" + sse(error(type="overloaded_error")), "overload"),
        ("messages", sse(error(type="invalid_request_error")), "caller"),
        ("responses", sse({"type": "error", "code": CODE, "message": "no"}), "overflow"),
        ("responses", sse({"type": "response.failed", "response": error(code=RATE)}), "rate_limit"),
        ("responses", sse({"type": "response.failed", "response": {}}), "overload"),
    ],
)
def test_an_error_inside_a_stream_is_classified(api, stream, kind):
    (event,) = read(api, stream)
    assert event.failure.kind == kind


def test_a_200_can_hold_an_error():
    assert error_in(error(code=402)).kind == "quota"
    assert error_in({"error": "the prompt is longer than the context length"}).kind == "overflow"
    assert error_in({"error": None, "status": "completed", "output": []}) is None
