"""A whole OpenAI Responses reply."""

from __future__ import annotations

from msgspec.structs import replace

from cabida.core.conversation import Json, Part, Reasoning, Text, ToolCall
from cabida.core.reply import Reply, StopReason, Usage
from cabida.wire import replies
from cabida.wire.body_edits import sole
from cabida.wire.fields import objects, required, section, string, wrong
from cabida.wire.responses.encoder import assistant_message, output_text
from cabida.wire.responses.request import OWN_ID, read_item
from cabida.wire.responses.tools import Origin, call_item, origins
from cabida.wire.signatures import signed_id

_CUT_SHORT: dict[str, StopReason] = {"max_output_tokens": "length", "content_filter": "refusal"}
_WHY_CUT: dict[StopReason | None, str] = {reason: why for why, reason in _CUT_SHORT.items()}
_ECHOED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": None,
    "parallel_tool_calls": True,
    "temperature": None,
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
}


def stop_reason(response: Json, *, called: bool, refused: bool) -> StopReason | None:
    match response.get("status"):
        case "completed":
            return replies.settled("stop", called=called, refused=refused)
        case "incomplete":
            why = string(section(response, "incomplete_details"), "reason")
            return _CUT_SHORT.get(why, "other")
        case "cancelled":
            return "other"
    return None


def read_usage(response: Json) -> Usage | None:
    return replies.read_openai_usage(response, "input", "output")


def parse_reply(body: Json) -> Reply:
    return replies.read_reply(body, "Responses", _read)


def _read(body: Json) -> Reply:
    required(body, "output", list)
    parts: list[Part] = []
    refused = False
    for item, at in objects(body, "output"):
        # An untyped item would be read as text that `replace_text` then leaves unchecked.
        if not string(item, "type", at):
            raise wrong(f"{at}.type", "an item type", item.get("type"))
        parts += read_item({"role": "assistant", **item}, at, [])[1]
        if item.get("type") == "message" and isinstance(item.get("content"), list):
            refused |= any(block["type"] == "refusal" for block in item["content"])
    return Reply(
        id=string(body, "id"),
        model=string(body, "model"),
        parts=replies.spoken(parts),
        stop_reason=stop_reason(body, called=replies.has_calls(parts), refused=refused),
        usage=read_usage(body),
    )


def encode_reply(reply: Reply, created: int, request_body: Json | None = None) -> Json:
    parts = [
        part
        for part in reply.parts
        if isinstance(part, ToolCall) or (isinstance(part, Text | Reasoning) and part.text)
    ]
    known = origins(request_body or {})
    output = [output_item(part, reply.id, index, known) for index, part in enumerate(parts)]
    return envelope(reply.id, reply.model, created, {}) | outcome(
        output, reply.stop_reason, reply.usage
    )


def envelope(reply_id: str, model: str, created: int, request_body: Json) -> Json:
    """A response that is still in progress."""
    given = {key: request_body[key] for key in _ECHOED if request_body.get(key) is not None}
    return {
        "id": reply_id or "resp_cabida",
        "object": "response",
        "created_at": created,
        "model": model,
        "status": "in_progress",
        "output": [],
        "error": None,
        "incomplete_details": None,
        "usage": None,
        "store": False,
        **_ECHOED,
        **given,
    }


def outcome(output: list[Json], reason: StopReason | None, usage: Usage | None) -> Json:
    complete = reason in ("stop", "tool_calls")
    if not complete and output and "status" in output[-1]:
        output = [*output[:-1], {**output[-1], "status": "incomplete"}]
    return {
        "status": "completed" if complete else "incomplete",
        "incomplete_details": {"reason": _WHY_CUT[reason]} if reason in _WHY_CUT else None,
        "output": output,
        "usage": replies.openai_usage(usage, "input", "output"),
    }


def output_item(
    part: Text | Reasoning | ToolCall, reply_id: str, index: int, known: dict[str, Origin]
) -> Json:
    suffix = f"{OWN_ID}{''.join(filter(str.isalnum, reply_id))[-32:]}_{index}"
    if isinstance(part, Reasoning):
        summary = [{"type": "summary_text", "text": part.text}]
        return {"id": f"rs{suffix}", "type": "reasoning", "summary": summary}
    if isinstance(part, Text):
        return {"id": f"msg{suffix}", **assistant_message(part.text), "status": "completed"}
    item = call_item(replace(part, id=signed_id(part.id, part.signature)), known.get(part.name))
    return {"id": f"{'ctc' if 'input' in item else 'fc'}{suffix}", **item, "status": "completed"}


def replace_text(reply_body: Json, text: str) -> Json:
    output = sole(reply_body["output"], "message", role="assistant", content=[output_text(text)])
    shortcut = {"output_text": text} if "output_text" in reply_body else {}
    return {**reply_body, "output": output, **shortcut}
