"""Changes to an OpenAI Responses request."""

from __future__ import annotations

from collections.abc import Sequence

from cabida.core.conversation import Json, Message, OutputFormat
from cabida.core.rewrite import Rewrite
from cabida.wire.body_edits import append_text, rewrite_content, set_model
from cabida.wire.codec import Entries
from cabida.wire.fields import present, section
from cabida.wire.responses.encoder import text_format
from cabida.wire.responses.request import CALLS, RESULTS


def retarget(
    body: Json, model: str, output_cap: int | None, cap_field: str | None, stream: bool
) -> Json:
    return set_model(body, model, stream) | present(max_output_tokens=output_cap)


def instruct(body: Json, text: str, output_format: OutputFormat | None) -> tuple[Json, None]:
    outgoing = dict(body)
    if text:
        outgoing["instructions"] = append_text(body.get("instructions"), text)
    if output_format is not None:
        outgoing["text"] = {**section(body, "text"), "format": text_format(output_format)}
    return outgoing, None


def continue_from(body: Json, response_id: str) -> Json:
    return body | {"previous_response_id": response_id}


def result_entries(reply: Json, results: Sequence[tuple[str, str]]) -> list[Json]:
    kinds = {item.get("call_id"): item["type"] for item in reply["output"]}
    outputs = (
        {"type": f"{kinds.get(id, 'function_call')}_output", "call_id": id, "output": text}
        for id, text in results
    )
    return [*reply["output"], *outputs]


def rewrite_message(entries: Entries, message: Message, rewrite: Rewrite) -> None:
    for source in message.sources:
        item = entries[source] = dict(entries[source])
        kind = item.get("type") or ("message" if "role" in item else None)
        if not rewrite.reasoning and (kind == "message" or kind in CALLS):
            # An item with an id is refused without the reasoning that came with it.
            item.pop("id", None)
        if kind in RESULTS:
            item["output"] = rewrite_content(item.get("output"), rewrite, "input_text")
        elif kind == "reasoning" and not rewrite.reasoning:
            del entries[source]
        elif kind == "message" and message.role == "user":
            item["content"] = rewrite_content(item.get("content"), rewrite, "input_text")
