"""A whole OpenAI Responses reply."""

from __future__ import annotations

from msgspec.structs import replace

from cabida.core.conversation import Json, Native, Opaque, Reasoning, Text
from cabida.core.offer import RECALL
from cabida.core.reply import Reply, ReplyPart, StopReason, Usage
from cabida.wire import replies
from cabida.wire.body_edits import content_blocks, without
from cabida.wire.fields import objects, required, section, string, wrong
from cabida.wire.parsers import opaque
from cabida.wire.replies import own_json
from cabida.wire.responses.encoder import assistant_message
from cabida.wire.responses.request import OWN_ID, read_item
from cabida.wire.responses.tools import Origin, call_item, origins
from cabida.wire.signatures import signed_id
from cabida.wire.tool_fields import find_definitions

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
            return replies.settle_stop_reason("stop", called=called, refused=refused)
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
    items = list(objects(body, "output"))
    parts = replies.reply_parts("responses", ((read_part(item, at), item) for item, at in items))
    blocks = (block for item, _ in items for block in content_blocks(item))
    refused = any(isinstance(block, dict) and block.get("type") == "refusal" for block in blocks)
    return Reply(
        id=string(body, "id"),
        model=string(body, "model"),
        parts=parts,
        stop_reason=stop_reason(body, called=replies.has_calls(parts), refused=refused),
        usage=read_usage(body),
        native=Native("responses", body),
    )


def read_part(item: Json, at: str) -> ReplyPart:
    """Read one output item as one part."""
    # An untyped item would be text that no client reads as such.
    if not (kind := string(item, "type", at)):
        raise wrong(f"{at}.type", "an item type", item.get("type"))
    if kind == "message":
        blocks = objects({"content": content_blocks(item)}, "content", at)
        return Text("".join(string(b, "text", at) or string(b, "refusal", at) for b, at in blocks))
    (part,) = read_item(item, at, [])[1]
    return part if isinstance(part, ReplyPart) else opaque(item, kind, [])


def encode_reply(reply: Reply, created: int, request_body: Json | None = None) -> Json:
    parts = [part for part in reply.parts if replies.is_shown(part, "responses")]
    known = origins(request_body or {})
    output = [output_item(part, reply.id, index, known) for index, part in enumerate(parts)]
    native = own_json(reply.native, "responses")
    shortcut = {"output_text": reply.text} if "output_text" in native else {}
    body = envelope(reply.id, reply.model, created, {}) | restore_tools(native, request_body or {})
    return body | outcome(output, reply.stop_reason, reply.usage, native) | shortcut


def restore_tools(response: Json, request_body: Json) -> Json:
    """A response repeats its request's tools. Where we added or renamed one, give the caller's."""
    names, own = _name_tools(response), _name_tools(request_body)
    renamed = own and names - own and not request_body.get("prompt")
    if not (RECALL in names or renamed):
        return response
    choice = {key: request_body[key] for key in ("tool_choice",) if request_body.get(key)}
    return response | {"tools": request_body.get("tools") or []} | choice


def _name_tools(holder: Json) -> set[str]:
    return {name for tool in find_definitions(holder) if type(name := tool.get("name")) is str}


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


def outcome(
    output: list[Json], reason: StopReason | None, usage: Usage | None, native: Json
) -> Json:
    """The fields that a response has only once it has ended."""
    complete = reason in ("stop", "tool_calls")
    if not (complete or native) and output and "status" in output[-1]:
        output = [*output[:-1], {**output[-1], "status": "incomplete"}]
    ending = {
        "status": "completed" if complete else "incomplete",
        "incomplete_details": {"reason": _WHY_CUT[reason]} if reason in _WHY_CUT else None,
    }
    if reason in (None, "other"):
        ending |= {key: native[key] for key in ending if key in native}
    reported = native.get("usage") or replies.openai_usage(usage, "input", "output")
    return ending | {"output": output, "usage": reported}


def output_item(part: ReplyPart, reply_id: str, index: int, known: dict[str, Origin]) -> Json:
    native = own_json(part.native, "responses")
    suffix = f"{OWN_ID}{''.join(filter(str.isalnum, reply_id))[-32:]}_{index}"
    if isinstance(part, Opaque):
        return native
    if isinstance(part, Reasoning):
        summary = [{"type": "summary_text", "text": part.text}]
        return native or {"id": f"rs{suffix}", "type": "reasoning", "summary": summary}
    if isinstance(part, Text):
        if native and read_part(native, "") == Text(part.text):
            return native
        return {"id": f"msg{suffix}", "status": "completed"} | native | assistant_message(part.text)
    origin = known.get(part.name)
    if native and origin is None:
        origin = Origin(native.get("namespace"), native["name"], "input" in native)
    item = call_item(replace(part, id=signed_id(part.id, part.signature)), origin)
    if (native.get("name"), native.get("type")) != (item["name"], item["type"]) or (
        native.get("namespace") not in (item.get("namespace"), item["name"])
    ):
        # The call was mended, and what the model wrote of its tool no longer holds.
        native = without(native, ("namespace", "arguments", "input"))
    prefix = "ctc" if "input" in item else "fc"
    return {"id": f"{prefix}{suffix}", "status": "completed"} | native | item
