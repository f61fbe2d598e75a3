"""What Claude needs of a Messages request, wherever it is served."""

import binascii
from base64 import b64decode

from cabida.core.conversation import Json
from cabida.core.errors import Untranslatable
from cabida.engines.quirks import reasoning, schemas, settings
from cabida.engines.quirks.calls import call_ids
from cabida.engines.quirks.transforms import Edit, Edited, Target, blocks_of, each_entry, without
from cabida.wire.body_edits import THINKING
from cabida.wire.encoders import as_remark
from cabida.wire.history_edits import marker_in
from cabida.wire.translation import MOVED_SYSTEM

NO_SAMPLING_FROM = "2026-10-21"
"""Under this `anthropic-version` and later ones, no model takes sampling settings."""
BINDING_BETA = "thinking-binding-controls-2026-08-01"
_MARKER = {"cache_control": {"type": "ephemeral"}}
_IMAGES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


def sampling(body: Json, target: Target) -> Edited:
    newer = target.headers.get("anthropic-version", "") >= NO_SAMPLING_FROM
    thinks = (body.get("thinking") or {}).get("type") in ("enabled", "adaptive")
    return (settings.no_sampling if newer or thinks else settings.sampling)(body, target)


def thinking(body: Json, target: Target) -> Edited:
    asked, takes = body.get("thinking") or {}, target.profile.thinking
    kind = asked.get("type")
    if kind == "enabled" and takes in ("adaptive", "always"):
        adaptive = without(asked, ["budget_tokens"]) | {"type": "adaptive"}
        return body | {"thinking": adaptive}, "asked for adaptive thinking in place of a budget"
    if (kind, takes) in (("adaptive", "budget"), ("disabled", "always")):
        return _unthinking(body), "left out the setting thinking"
    if kind == "enabled" and _loop_began_unthinking(body["messages"]):
        # With a budget, a tool loop must open with a thought of its own, and this is another's.
        return _unthinking(body), "turned thinking off for the rest of this tool loop"
    return None


def late_system(body: Json, target: Target) -> Edited:
    def message(entry: Json) -> Json:
        if entry["role"] != "system" or any(b["type"] != "text" for b in blocks_of(entry)):
            return entry
        remarks = [each | {"text": as_remark(each["text"])} for each in blocks_of(entry)]
        return {"role": "user", "content": remarks}

    return None if target.profile.late_system else each_entry(body, message, MOVED_SYSTEM)


def output_schema(body: Json, target: Target) -> Edited:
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
    return body | {"output_config": config}, "closed the schema, and put its bounds into words"


def strict_tools(body: Json, target: Target) -> Edited:
    tools = body.get("tools") or []
    strict = [each for each in tools if each.get("strict") and each.get("input_schema")]
    given = [each["input_schema"] for each in strict]
    if strict and (target.profile.schemas is False or schemas.beyond_claude(given)):
        return body | {
            "tools": [without(each, ["strict"]) for each in tools]
        }, "made tools not strict"
    if list(map(schemas.for_claude, given)) == given:
        return None
    taken = [
        each | {"input_schema": schemas.for_claude(each["input_schema"])}
        if each in strict
        else each
        for each in tools
    ]
    return body | {"tools": taken}, "closed strict tools' schemas, and put their bounds into words"


def media(body: Json, target: Target) -> Edited:
    def block(node: Json) -> Json:
        if node["type"] == "tool_result" and isinstance(node.get("content"), list):
            return node | {"content": [block(each) for each in node["content"]]}
        if node["type"] in ("image", "document") and node["source"].get("type") == "base64":
            source = (_image if node["type"] == "image" else _document)(node["source"])
            return node | {"source": source}
        return node

    def message(entry: Json) -> Json:
        content = entry["content"]
        return entry if isinstance(content, str) else entry | {"content": list(map(block, content))}

    return each_entry(body, message, "corrected a file's type")


def cache_markers(body: Json, target: Target) -> Edited:
    """A write costs more than plain input, so a lone question gets none."""
    messages = list(body["messages"])
    answers = [at for at, each in enumerate(messages) if each["role"] == "assistant"]
    if not (target.places_cache_markers and answers) or marker_in(messages):
        return None
    # A marker looks back only 20 blocks, so the previous request's end is marked as well.
    for at in (answers[-1] - 1, len(messages) - 1):
        if at >= 0:
            messages[at] = messages[at] | {"content": _marked(blocks_of(messages[at]))}
    marked: Json = {"messages": messages}
    if body.get("system"):
        marked["system"] = _marked(blocks_of({"content": body["system"]}))
    elif body.get("tools"):
        marked["tools"] = _marked(body["tools"])
    return body | marked, "placed cache markers"


def after_trimming(body: Json, headers: Json) -> tuple[Json, Json]:
    """Have it drop a thought whose earlier text has changed, rather than refuse the request."""
    asked = body.get("thinking") or {"type": "adaptive"}
    if asked.get("type") == "disabled" or "block_binding" in asked:
        return body, headers
    asked = asked | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    betas = ",".join(filter(None, (headers.get("anthropic-beta"), BINDING_BETA)))
    return body | {"thinking": asked}, headers | {"anthropic-beta": betas}


def _marked(blocks: list[Json]) -> list[Json]:
    return [*blocks[:-1], *(each | _MARKER for each in blocks[-1:])]


def _unthinking(body: Json) -> Json:
    """An edit that clears thinking is refused where there is none."""
    rest, managing = without(body, ["thinking"]), body.get("context_management")
    if isinstance(managing, dict) and isinstance(edits := managing.get("edits"), list):
        kept = [each for each in edits if "clear_thinking" not in str(each)]
        rest["context_management"] = managing | {"edits": kept}
    return rest


def _loop_began_unthinking(messages: list[Json]) -> bool:
    """Only the first of a loop's turns need have a thought."""
    opening = None
    for entry in reversed(messages):
        kinds = [each["type"] for each in blocks_of(entry)]
        if entry["role"] == "user" and "tool_result" not in kinds:
            break
        if entry["role"] == "assistant":
            opening = kinds
    return opening is not None and set(opening[:1]).isdisjoint(THINKING)


def _image(source: Json) -> Json:
    """It checks the stated type against the bytes."""
    head = _decoded(source["data"][:16])
    kind = next(
        (f"image/{name}" for magic, name in _IMAGES.items() if head.startswith(magic)), None
    )
    if kind is None and source["media_type"].removeprefix("image/") not in _IMAGES.values():
        raise Untranslatable("This model takes only JPEG, PNG, GIF and WebP images.")
    return source | {"media_type": kind or source["media_type"]}


def _document(source: Json) -> Json:
    kind = source["media_type"]
    if kind == "application/pdf" or _decoded(source["data"][:16]).startswith(b"%PDF"):
        return source | {"media_type": "application/pdf"}
    if not kind.startswith(("text/", "application/json")):
        raise Untranslatable("This model takes only PDF and text files.")
    text = _decoded(source["data"]).decode("utf-8-sig", "replace")
    return {"type": "text", "media_type": "text/plain", "data": text}


def _decoded(data: str) -> bytes:
    try:
        return b64decode(data)
    except (binascii.Error, ValueError):
        return b""


EDITS: tuple[Edit, ...] = (
    *(call_ids(r"[a-zA-Z0-9_-]+"), reasoning.unsigned_thinking, late_system, thinking, sampling),
    *(settings.effort, settings.forced_tools, output_schema, strict_tools, media, cache_markers),
)
