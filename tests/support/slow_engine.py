"""A scripted llama.cpp that takes its time: it loads, reads with reports, and stalls."""

import time

from tests.support.upstream import Events, chat_stream, chunk, failure

LOADING = failure(503, "Loading model", code=503, type="unavailable_error")
PROPS = {"default_generation_settings": {"n_ctx": 32768}, "total_slots": 1}
MODELS = {"data": [{"id": "slow", "owned_by": "llamacpp"}]}


def report(processed, total=1000, cache=0, time_ms=0):
    progress = {"total": total, "cache": cache, "processed": processed, "time_ms": time_ms}
    choice = {"index": 0, "delta": {"role": "assistant", "content": None}, "finish_reason": None}
    return chunk(choices=[choice], prompt_progress=progress)


def reading(steps, pause, *then):
    """Report each step of the prompt, as llama.cpp does only when it is asked to."""

    def answer(seen):
        asked = seen.body.get("return_progress")
        reports = ([pause, *[report(100 * step)] * bool(asked)] for step in range(steps))
        return Events([item for pair in reports for item in pair] + list(then or ending()))

    return answer


def ending(text="Done."):
    return [chunk(choices=report(0)["choices"]), *chat_stream(text).items]


def load_for(upstream, seconds):
    """Answer 503 on every path, from the first question until the model is ready."""
    asked = []

    def when_ready(answer):
        def reply(seen):
            asked.append(time.monotonic())
            return LOADING if asked[-1] - asked[0] < seconds else answer

        return reply

    upstream.paths |= {"/props": when_ready(PROPS), "/v1/models": when_ready(MODELS)}
    upstream.default = when_ready(upstream.default)
