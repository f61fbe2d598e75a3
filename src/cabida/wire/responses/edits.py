"""Changes to an OpenAI Responses request."""

from __future__ import annotations

from collections.abc import Set

from cabida.core.conversation import Json, OutputFormat
from cabida.wire.editing import addressed, changed, extended, without
from cabida.wire.fields import section
from cabida.wire.responses.encoder import assistant_message, text_format


def retarget(
    body: Json, *, model: str, output_cap: int | None, cap_field: str, stream: bool
) -> Json:
    outgoing = addressed(body, model, stream)
    if output_cap is not None:
        outgoing["max_output_tokens"] = output_cap
    return outgoing


def drop(body: Json, sources: Set[int]) -> Json:
    return {**body, "input": without(_items(body), sources)}


def replace_result(body: Json, source: int, call_id: str, text: str) -> Json:
    items = _items(body)
    # A built-in tool's output has a shape of its own, which text would break.
    if items[source].get("type") not in ("function_call_output", "custom_tool_call_output"):
        return body
    return {**body, "input": changed(items, source, output=text)}


def instruct(body: Json, text: str, output_format: OutputFormat | None) -> Json:
    outgoing = dict(body)
    if text:
        outgoing["instructions"] = extended(body.get("instructions"), text)
    if output_format is not None:
        outgoing["text"] = {**section(body, "text"), "format": text_format(output_format)}
    return outgoing


def follow_up(body: Json, answer: str, text: str) -> Json:
    said = [assistant_message(answer)] if answer.strip() else []
    return {**body, "input": [*_items(body), *said, {"role": "user", "content": text}]}


def _items(body: Json) -> list[Json]:
    given = body.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else given or []
