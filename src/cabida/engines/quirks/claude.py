"""What Claude needs of a Messages request, wherever it is served."""

import binascii
from base64 import b64decode
from collections.abc import Mapping

from cabida.core.change import Change
from cabida.core.conversation import Json
from cabida.core.errors import Untranslatable
from cabida.engines.quirks import reasoning, schemas, settings
from cabida.engines.quirks.calls import rewrite_call_ids
from cabida.engines.quirks.transforms import Target, Transform
from cabida.wire.body_edits import THINKING, Edit, content_blocks, find_marker, map_entries, without
from cabida.wire.encoders import MOVED_SYSTEM, as_remark
from cabida.wire.messages.edits import drop_thinking_edits

NO_SAMPLING_FROM = "2026-10-21"
"""Under this `anthropic-version` and later ones, no model takes sampling settings."""
BINDING_BETA = "thinking-binding-controls-2026-08-01"
NOT_STRICT = Change("loosened_tools", "made tools not strict")
_MARKER = {"cache_control": {"type": "ephemeral"}}
_IMAGES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


def sampling(body: Json, target: Target) -> Edit | None:
    newer = target.headers.get("anthropic-version", "") >= NO_SAMPLING_FROM
    thinks = (body.get("thinking") or {}).get("type") in ("enabled", "adaptive")
    return (settings.drop_sampling if newer or thinks else settings.sampling)(body, target)


def thinking(body: Json, target: Target) -> Edit | None:
    asked, takes = body.get("thinking") or {}, target.profile.thinking
    kind = asked.get("type")
    if kind == "enabled" and takes in ("adaptive", "always"):
        adaptive = without(asked, ["budget_tokens"]) | {"type": "adaptive"}
        change = Change("reasoning", "asked for adaptive thinking in place of a budget")
        return Edit(body | {"thinking": adaptive}, change)
    if (kind, takes) in (("adaptive", "budget"), ("disabled", "always")):
        return _drop_thinking(body, "left out the setting thinking")
    if kind == "enabled" and _loop_began_unthinking(body["messages"]):
        # With a budget, a tool loop must open with a thought of its own, and this is another's.
        return _drop_thinking(body, "turned thinking off for the rest of this tool loop")
    return None


def late_system(body: Json, target: Target) -> Edit | None:
    def message(entry: Json) -> Json:
        if entry["role"] != "system" or any(b["type"] != "text" for b in content_blocks(entry)):
            return entry
        remarks = [block | {"text": as_remark(block["text"])} for block in content_blocks(entry)]
        return {"role": "user", "content": remarks}

    return None if target.profile.late_system else map_entries(body, message, MOVED_SYSTEM)


def close_output_schema(body: Json, target: Target) -> Edit | None:
    config = body.get("output_config") or {}
    if not (schema := (config.get("format") or {}).get("schema")):
        return None
    if target.profile.schemas is False:
        raise Untranslatable("This model cannot be held to a JSON Schema.")
    if why := schemas.beyond_claude([schema]):
        raise Untranslatable(f"This model cannot be held to a schema with {why}.")
    if (taken := schemas.for_claude(schema)) == schema:
        return None
    config = config | {"format": config["format"] | {"schema": taken}}
    change = Change("loosened_output", "closed the schema, and put its bounds into words")
    return Edit(body | {"output_config": config}, change)


def close_strict_tools(body: Json, target: Target) -> Edit | None:
    tools = body.get("tools") or []
    strict = [tool for tool in tools if tool.get("strict") and tool.get("input_schema")]
    given = [tool["input_schema"] for tool in strict]
    if strict and (target.profile.schemas is False or schemas.beyond_claude(given)):
        return Edit(body | {"tools": [without(tool, ["strict"]) for tool in tools]}, NOT_STRICT)
    if list(map(schemas.for_claude, given)) == given:
        return None
    taken = [
        tool | {"input_schema": schemas.for_claude(tool["input_schema"])}
        if tool in strict
        else tool
        for tool in tools
    ]
    change = Change(
        "loosened_tools", "closed strict tools' schemas, and put their bounds into words"
    )
    return Edit(body | {"tools": taken}, change)


def media(body: Json, target: Target) -> Edit | None:
    def block(node: Json) -> Json:
        if node["type"] == "tool_result" and isinstance(node.get("content"), list):
            return node | {"content": [block(inner) for inner in node["content"]]}
        if node["type"] in ("image", "document") and node["source"].get("type") == "base64":
            source = (_correct_image if node["type"] == "image" else _correct_document)(
                node["source"]
            )
            return node | {"source": source}
        return node

    def message(entry: Json) -> Json:
        content = entry["content"]
        return entry if isinstance(content, str) else entry | {"content": list(map(block, content))}

    return map_entries(body, message, Change("messages", "corrected a file's type"))


def place_cache_markers(body: Json, target: Target) -> Edit | None:
    """A write costs more than plain input, so a lone question gets none."""
    messages = list(body["messages"])
    answers = [at for at, entry in enumerate(messages) if entry["role"] == "assistant"]
    if not (target.places_cache_markers and answers) or find_marker(messages):
        return None
    # A marker looks back only 20 blocks, so the previous request's end is marked as well.
    for at in (answers[-1] - 1, len(messages) - 1):
        if at >= 0:
            messages[at] = messages[at] | {"content": _mark_last(content_blocks(messages[at]))}
    marked: Json = {"messages": messages}
    if body.get("system"):
        marked["system"] = _mark_last(content_blocks({"content": body["system"]}))
    elif body.get("tools"):
        marked["tools"] = _mark_last(body["tools"])
    return Edit(body | marked, Change("messages", "placed cache markers"))


def unbind_thoughts(body: Json, target: Target) -> Edit | None:
    """Have it drop a thought whose earlier text `fit` changed, rather than refuse the request."""
    asked = body.get("thinking") or {"type": "adaptive"}
    if not (target.cut_before_thoughts and target.profile.binds_thinking):
        return None
    if asked.get("type") == "disabled" or "block_binding" in asked:
        return None
    asked = asked | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    change = Change("reasoning", "let the model drop thoughts whose history was cut")
    return Edit(body | {"thinking": asked}, change)


def beta_headers(body: Json, headers: Mapping[str, str]) -> dict[str, str]:
    """Give the header that `unbind_thoughts` depends on, if the body needs it."""
    betas = headers.get("anthropic-beta", "")
    if BINDING_BETA in betas or "block_binding" not in (body.get("thinking") or ()):
        return {}
    return {"anthropic-beta": ",".join(filter(None, (betas, BINDING_BETA)))}


def _mark_last(blocks: list[Json]) -> list[Json]:
    return [*blocks[:-1], *(block | _MARKER for block in blocks[-1:])]


def _drop_thinking(body: Json, detail: str) -> Edit:
    return Edit(without(drop_thinking_edits(body), ["thinking"]), Change("reasoning", detail))


def _loop_began_unthinking(messages: list[Json]) -> bool:
    """Only the first of a loop's turns need have a thought."""
    opening = None
    for entry in reversed(messages):
        kinds = [block["type"] for block in content_blocks(entry)]
        if entry["role"] == "user" and "tool_result" not in kinds:
            break
        if entry["role"] == "assistant":
            opening = kinds
    return opening is not None and set(opening[:1]).isdisjoint(THINKING)


def _correct_image(source: Json) -> Json:
    """It checks the stated type against the bytes."""
    head = _decode_base64(source["data"][:16])
    kind = next(
        (f"image/{name}" for magic, name in _IMAGES.items() if head.startswith(magic)), None
    )
    if kind is None and source["media_type"].removeprefix("image/") not in _IMAGES.values():
        raise Untranslatable("This model takes only JPEG, PNG, GIF and WebP images.")
    return source | {"media_type": kind or source["media_type"]}


def _correct_document(source: Json) -> Json:
    kind = source["media_type"]
    if kind == "application/pdf" or _decode_base64(source["data"][:16]).startswith(b"%PDF"):
        return source | {"media_type": "application/pdf"}
    if not kind.startswith(("text/", "application/json")):
        raise Untranslatable("This model takes only PDF and text files.")
    text = _decode_base64(source["data"]).decode("utf-8-sig", "replace")
    return {"type": "text", "media_type": "text/plain", "data": text}


def _decode_base64(data: str) -> bytes:
    try:
        return b64decode(data)
    except (binascii.Error, ValueError):
        return b""


TRANSFORMS: tuple[Transform, ...] = (
    *(
        rewrite_call_ids(r"[a-zA-Z0-9_-]+"),
        reasoning.drop_unsigned_thinking,
        late_system,
        thinking,
        sampling,
    ),
    *(
        settings.effort,
        settings.refuse_forced_tools,
        close_output_schema,
        close_strict_tools,
        media,
        place_cache_markers,
    ),
    unbind_thoughts,
)
