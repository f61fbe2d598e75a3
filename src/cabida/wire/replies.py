"""What the three protocols' replies, streams and errors have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from cabida.core.conversation import Api, Json, Native, Part, Text, ToolCall
from cabida.core.errors import CabidaError, InvalidRequest, UpstreamError
from cabida.core.events import Event, Failed
from cabida.core.failure import Failure
from cabida.core.reply import Charges, Reply, ReplyPart, StopReason, Usage, written_text
from cabida.jsonio import loads
from cabida.wire.charges import price_tool_calls, searches, terms
from cabida.wire.failures import classify_event, error_in
from cabida.wire.sse import Frame

MAX_USD = 10_000
_CACHE_HITS = ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens")
"""Where DeepSeek, Mistral and Moonshot report cached tokens."""


def read_reply(body: object, protocol: str, read: Callable[[Json], Reply]) -> Reply:
    """The field readers blame the caller for a wrong shape; in a reply it is the upstream's."""
    try:
        if not isinstance(body, dict):
            raise InvalidRequest("It is not a JSON object.")
        return read(body)
    except (InvalidRequest, RecursionError) as error:
        raise UpstreamError(f"The upstream's reply is not a {protocol} reply: {error}") from None


def read_frame(frame: Frame, read: Callable[[Json], Sequence[Event]]) -> Sequence[Event]:
    if frame.data is None and frame.raw.startswith(b"error:"):  # older llama.cpp
        frame = Frame(frame.raw, "error", frame.raw[6:])
    if not frame.data:
        return ()
    try:
        payload = loads(frame.data, "It")
        if frame.event == "error":
            return (Failed(classify_event(payload)),)
        if not isinstance(payload, dict):
            raise InvalidRequest("It is not a JSON object.")
        failure = error_in(payload)
        return (Failed(failure),) if failure else read(payload)
    except (InvalidRequest, RecursionError) as error:
        if frame.event == "error":
            return (Failed(classify_event(frame.data.decode(errors="replace"))),)
        message = f"A stream event is malformed. {error}"
        return (Failed(Failure(kind="unreachable", message=message)),)


def reply_parts(api: Api, read: Iterable[tuple[Part, Json]]) -> tuple[ReplyPart, ...]:
    """Keep the parts that a model can answer with, each with the JSON that it was read from."""
    return tuple(
        [
            replace(part, native=Native(api, source))
            for part, source in read
            if isinstance(part, ReplyPart) and (type(part) is not Text or part.text)
        ]
    )


def own_json(native: Native | None, api: Api) -> Json:
    """Give what a writer starts from: the native form, if it is of the writer's protocol."""
    return native.json if native and native.api == api else {}


def is_shown(part: ReplyPart, api: Api) -> bool:
    """Has a protocol anything to write for this part? An empty text would be refused later."""
    if isinstance(part, Text | ToolCall):
        return bool(part.text if isinstance(part, Text) else part.name)
    return bool(written_text(part) or own_json(part.native, api))


def has_calls(parts: Iterable[Part]) -> bool:
    return ToolCall in map(type, parts)


def settle_stop_reason(reason: StopReason, *, called: bool, refused: bool = False) -> StopReason:
    """Some upstreams say a plain stop after a tool call or a refusal."""
    if reason != "stop":
        return reason
    return "refusal" if refused else "tool_calls" if called else "stop"


def tokens(node: object, key: str) -> int | None:
    value = node.get(key) if isinstance(node, dict) else None
    return value if type(value) is int and 0 <= value < 2**31 else None


def read_openai_usage(reply: Json, prompt: str, answer: str) -> Usage | None:
    """Chat and Responses differ only in their names. Cached tokens are part of the input."""
    node = reply.get("usage")
    if not isinstance(node, dict) or not node:
        return None
    details, answered = node.get(f"{prompt}_tokens_details"), node.get(f"{answer}_tokens_details")
    given, written = tokens(node, f"{prompt}_tokens"), tokens(node, f"{answer}_tokens")
    reasoning, output = tokens(answered, "reasoning_tokens") or 0, reply.get("output")
    if given is not None and written is not None:
        # Gemini leaves reasoning out of the output, but not out of the total.
        hidden = max(0, (tokens(node, "total_tokens") or 0) - given - written)
        written, reasoning = written + hidden, reasoning or hidden
    hits = [tokens(details, "cached_tokens"), *(tokens(node, name) for name in _CACHE_HITS)]
    cached, stored = max([hit or 0 for hit in hits]), tokens(details, "cache_write_tokens") or 0
    if given and max(cached, stored) <= given:
        # OpenRouter reports what Gemini has just cached as both written and read.
        stored = min(stored, given - cached)
    return Usage(
        given,
        written,
        cached,
        stored,
        reasoning,
        Charges(
            terms=terms(reply),
            audio_input_tokens=tokens(details, "audio_tokens") or 0,
            audio_output_tokens=tokens(answered, "audio_tokens") or 0,
            web_searches=_count_web_searches(reply) if output else 0,
            file_searches=searches(output, "file_search_call") if output else 0,
            tool_usd=_price_tools(reply) if output else 0,
            stated_usd=_stated_cost(node),
        ),
        hits.count(None) < len(hits),
    )


def _count_web_searches(reply: Json) -> int:
    stated = tokens(_nested(reply, "tool_usage", "web_search"), "num_requests")
    return searches(reply["output"], "web_search_call") if stated is None else stated


def _price_tools(reply: Json) -> float:
    drawn = _nested(reply, "tool_usage", "image_gen")
    given, written = tokens(drawn, "input_tokens") or 0, tokens(drawn, "output_tokens") or 0
    return price_tool_calls(reply["output"], given, written)


def _nested(node: object, *keys: str) -> object:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _stated_cost(usage: Json) -> float | None:
    """OpenRouter's, whose hosts differ in price. With the user's own key it is only a fee."""
    cost = usage.get("cost")
    credible = isinstance(cost, int | float) and 0 <= cost < MAX_USD
    return cost if credible and not usage.get("is_byok") else None


def openai_usage(usage: Usage | None, prompt: str, answer: str) -> Json | None:
    if usage is None:
        return None
    given, written = usage.input_tokens or 0, usage.output_tokens or 0
    return {
        f"{prompt}_tokens": given,
        f"{answer}_tokens": written,
        "total_tokens": given + written,
        f"{prompt}_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        f"{answer}_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def error_fields(error: CabidaError, kind: str) -> Json:
    fields: Json = {"message": error.message, "type": kind, "code": error.code}
    if error.details is None:
        return fields
    details = dict(error.details)
    if generation := details.pop("failed_generation", None):
        fields["failed_generation"] = generation  # Where Groq's clients look for it.
    return fields | {"cabida": details}
