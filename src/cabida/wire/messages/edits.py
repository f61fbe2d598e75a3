"""Changes to an Anthropic Messages request."""

from __future__ import annotations

from collections.abc import Sequence

from cabida.core.change import Change
from cabida.core.conversation import Json, Message, OutputFormat, ToolResult
from cabida.core.rewrite import Rewrite
from cabida.wire.body_edits import THINKING, Edit, append_text, rewrite_content, set_model
from cabida.wire.codec import Entries
from cabida.wire.fields import present, section

MIN_THINKING_BUDGET = 1024


def retarget(
    body: Json, model: str, output_cap: int | None, cap_field: str | None, stream: bool
) -> Json:
    return set_model(body, model, stream) | present(max_tokens=output_cap)


def fit_reasoning(body: Json, output_cap: int) -> Edit | None:
    """Leave the answer the room that it had beside the thinking, up to a quarter of the new cap."""
    thinking = section(body, "thinking")
    asked = thinking.get("budget_tokens") or 0
    answer_room = output_cap - output_cap * 3 // 4
    if (room_before := (body.get("max_tokens") or 0) - asked) > 0:
        answer_room = min(answer_room, room_before)
    budget = output_cap - answer_room
    if asked <= budget:
        return None
    if budget < MIN_THINKING_BUDGET:
        why = f"turned thinking off, since an output of {output_cap} tokens has no room for it"
        disabled = drop_thinking_edits(body) | {"thinking": {"type": "disabled"}}
        return Edit(disabled, Change("reasoning", why))
    change = Change("reasoning", f"lowered the thinking budget from {asked} to {budget}")
    return Edit(body | {"thinking": thinking | {"budget_tokens": budget}}, change)


def drop_thinking_edits(body: Json) -> Json:
    """Leave out the context edits that clear thinking, which are refused where there is none."""
    managing = body.get("context_management")
    if not (isinstance(managing, dict) and isinstance(edits := managing.get("edits"), list)):
        return body
    kept = [edit for edit in edits if "clear_thinking" not in str(edit)]
    return body | {"context_management": managing | {"edits": kept}}


def instruct(body: Json, text: str, output_format: OutputFormat | None) -> tuple[Json, None]:
    """Messages has no JSON mode without a schema; there the instruction stands alone."""
    outgoing = {**body, "system": append_text(body.get("system"), text)} if text else dict(body)
    if output_format is not None and output_format.schema is not None:
        wanted = {"type": "json_schema", "schema": output_format.schema}
        outgoing["output_config"] = {**section(body, "output_config"), "format": wanted}
        outgoing.pop("output_format", None)
    return outgoing, None


def continue_from(body: Json, response_id: str) -> Json:
    return body | {"thread": body["thread"] | {"previous_message_id": response_id}}


def result_entries(reply: Json, results: Sequence[tuple[str, str]]) -> list[Json]:
    blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results]
    return [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": blocks}]


def rewrite_message(entries: Entries, message: Message, rewrite: Rewrite) -> None:
    entry = entries[message.sources[0]]
    first = message.parts[0] if message.parts else None
    content = entry["content"]
    if isinstance(first, ToolResult):
        content = [
            block | {"content": rewrite_content(block.get("content"), rewrite)}
            if block.get("tool_use_id") == first.call_id
            else block
            for block in content
        ]
    elif isinstance(content := rewrite_content(content, rewrite), list) and not rewrite.reasoning:
        content = [block for block in content if block["type"] not in THINKING]
    entries[message.sources[0]] = entry | {"content": content}
