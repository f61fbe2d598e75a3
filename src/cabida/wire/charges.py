"""What changes a call's price beyond its tokens: as a reply reports it, or a request allows it."""

from cabida.core.conversation import Json
from cabida.core.reply import Charges, ModelRun, Usage
from cabida.wire.fields import dicts_in

SEARCHES_IF_UNCAPPED = 10
"""Anthropic pauses a turn after this many rounds of its own tools."""
TOKENS_PER_LOOKUP = 50_000
"""What one search or fetch may add, with its rereading in later rounds. Ten have added 400,000."""
IMAGE_USD, CONTAINER_USD = 0.25, 0.03
"""OpenAI's dearest image, and its smallest container. genai-prices holds neither."""
IMAGE_INPUT_RATE, IMAGE_OUTPUT_RATE = 10, 40
"""In USD for a million tokens, of its dearest image model. A reply does not say which one drew."""
PRO_RUNS = 4
"""An allowance. OpenAI sums the runs of pro mode, and does not say how many it makes."""
_LOOKUPS = ("web_search", "web_fetch", "file_search", "x_search", "mcp")

_TERMS = ("speed", "service_tier", "inference_geo")
_USUAL_FIELDS = frozenset(
    {"model", "messages", "input", "system", "instructions", "stream", "stream_options", "user"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "temperature", "top_p", "stop"}
)
_NESTING = (dict, list)
_STANDARD = ("standard", "default", "auto", "global", "not_available")


def terms(node: Json) -> tuple[tuple[str, str], ...]:
    """Requests and replies name the way that they are served with the same keys."""
    if node.keys().isdisjoint(_TERMS):
        return ()
    stated = ((key, node.get(key)) for key in _TERMS)
    return tuple(
        (key, value) for key, value in stated if isinstance(value, str) and value not in _STANDARD
    )


def searches(output: object, kind: str) -> int:
    """Responses reports none in its usage. Opening a page that a search found is free."""
    return sum(
        item.get("type") == kind
        and item.get("status") != "failed"
        and next(iter(dicts_in([item.get("action")])), {}).get("type", "search") == "search"
        for item in dicts_in(output)
    )


def price_tool_calls(output: object, image_input: int, image_output: int) -> float:
    """Price the containers in a Responses reply, and its images: by their tokens, if it has any."""
    calls = [item for item in dicts_in(output) if item.get("type") == "code_interpreter_call"]
    containers = {str(call.get("container_id")) for call in calls}
    images = IMAGE_USD * searches(output, "image_generation_call")
    if images and image_output:
        images = (image_input * IMAGE_INPUT_RATE + image_output * IMAGE_OUTPUT_RATE) / 1_000_000
    return images + CONTAINER_USD * len(containers)


def dearest_usages(body: Json, prompt: int, output: int) -> list[Usage]:
    """The dearest usages that a request can lead to: as plain input, and written to a cache."""
    nodes = _nodes(body)
    if not nodes and _USUAL_FIELDS.issuperset(body):
        return [Usage(prompt, output), Usage(prompt, output, cache_write_tokens=prompt)]
    prompt *= PRO_RUNS if is_pro_mode(body) else 1
    # The prompt is read again after each lookup, with all that has been found.
    prompt += count_lookups(body) * (prompt + TOKENS_PER_LOOKUP)
    hourly = any(node.get("ttl") == "1h" for node in nodes)
    hears = any(node.get("type") == "input_audio" for node in nodes)
    speaks = isinstance(kinds := body.get("modalities"), list) and "audio" in kinds
    fallbacks = dicts_in(body.get("fallbacks"))
    models = [None, *(fallback.get("model") for fallback in fallbacks)]
    models += [None] * (body.get("fallbacks") == "default")
    models += [None for node in nodes if str(node.get("type")).startswith("compact_")]
    for advisor in _tools(body, "advisor"):
        models += [advisor.get("model")] * min(_uses(advisor, body, 1), SEARCHES_IF_UNCAPPED)

    images = sum(_uses(tool, body, 1) for tool in _tools(body, "image_generation"))

    def whole(written: int) -> Usage:
        per_run = Charges(
            hour_write_tokens=written * hourly,
            audio_input_tokens=(prompt - written) * hears,
            audio_output_tokens=output * speaks,
        )
        once = Usage(prompt, output, cache_write_tokens=written, charges=per_run)
        charges = Charges(
            terms=tuple(term for node in (body, *fallbacks) for term in terms(node)),
            web_searches=_searches_allowed(body, "web_search") + ("web_search_options" in body),
            file_searches=_searches_allowed(body, "file_search"),
            tool_usd=IMAGE_USD * images + CONTAINER_USD * len(_tools(body, "code_interpreter")),
            steps=tuple(
                ModelRun(model if isinstance(model, str) else None, once) for model in models
            ),
        )
        return Usage(prompt, output, charges=charges)

    return [whole(0), whole(prompt)]


def count_lookups(body: Json) -> int:
    """Count the times that a request lets its provider bring more text into the prompt."""
    uses = [_uses(tool, body, SEARCHES_IF_UNCAPPED) for tool in _tools(body, _LOOKUPS)]
    # Tools with no cap of their own share the turn's rounds.
    return max(uses) if SEARCHES_IF_UNCAPPED in uses else sum(uses)


def is_pro_mode(body: Json) -> bool:
    return isinstance(reasoning := body.get("reasoning"), dict) and reasoning.get("mode") == "pro"


def runs_detached(body: Json) -> bool:
    """Will the provider work on after it has replied, or after its caller has left?"""
    return bool(body.get("background") or body.get("deferred"))


def _searches_allowed(body: Json, kind: str) -> int:
    return sum(_uses(tool, body, SEARCHES_IF_UNCAPPED) for tool in _tools(body, kind))


def _uses(tool: Json, body: Json, otherwise: int) -> int:
    cap = tool.get("max_uses") or body.get("max_tool_calls")
    return cap if type(cap) is int and cap > 0 else otherwise


def _tools(body: Json, kind: str | tuple[str, ...]) -> list[Json]:
    return [tool for tool in dicts_in(body.get("tools")) if str(tool.get("type")).startswith(kind)]


def _nodes(body: Json) -> list[Json]:
    """Every object that names a lifetime, or is audio or a compaction."""
    found: list[Json] = []
    waiting: list[object] = [body]
    while waiting:
        if isinstance(node := waiting.pop(), list):
            # Most of a history is a role and a string.
            waiting += [
                child
                for child in node
                if type(child) is not dict
                or len(child) > 2
                or type(child.get("content")) is not str
            ]
        elif isinstance(node, dict):
            if "ttl" in node or str(node.get("type")).startswith(("input_audio", "compact_")):
                found.append(node)
            waiting += [child for child in node.values() if isinstance(child, _NESTING)]
    return found


def asks_for_trimming(body: Json) -> bool:
    """Has the caller itself told the provider to leave out part of a long prompt?"""
    asked = ("context_management", "transforms", "truncate_prompt_tokens", "truncate")
    compresses = any(plugin.get("enabled", True) for plugin in dicts_in(body.get("plugins")))
    return any(map(body.get, asked)) or body.get("truncation") == "auto" or compresses
