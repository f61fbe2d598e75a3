"""Providers' error bodies, with invented figures."""


def error(message="no", **fields):
    return {"error": {"message": message, **fields}}


GEMINI = error(
    "The input token count (1200) exceeds the maximum number of tokens allowed (1000).",
    code=400,
    status="INVALID_ARGUMENT",
)
LLAMA = error(
    "exceeds the available context size",
    type="exceed_context_size_error",
    n_prompt_tokens=1200,
    n_ctx=1000,
)
