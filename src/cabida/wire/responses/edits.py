"""Changes to an OpenAI Responses request."""

from __future__ import annotations

from cabida.core.conversation import Json, OutputFormat
from cabida.wire.body_edits import addressed, extended
from cabida.wire.fields import section
from cabida.wire.responses.encoder import assistant_message, text_format


def retarget(
    body: Json, *, model: str, output_cap: int | None, cap_field: str, stream: bool
) -> Json:
    outgoing = addressed(body, model, stream)
    if output_cap is not None:
        outgoing["max_output_tokens"] = output_cap
    return outgoing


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
