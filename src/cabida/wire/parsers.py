"""What the three request parsers share. Each collects pins in a list as it reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

from msgspec.structs import replace

from cabida.core.conversation import (
    Attachment,
    Conversation,
    Image,
    Json,
    Opaque,
    OutputFormat,
    Request,
    Text,
    Tool,
    ToolChoice,
)
from cabida.core.offer import Offer, OfferedTool
from cabida.jsonio import dumps
from cabida.wire.body_edits import CACHE_MARKS
from cabida.wire.fields import join, objects, optional, required, section, string, wrong

Pins: TypeAlias = list[str]
Media: TypeAlias = Text | Image | Attachment | Opaque
P = TypeVar("P")

SIGNED_REASONING = "signed reasoning"
STORED_REASONING = "stored reasoning"
_SIGNED = (SIGNED_REASONING, STORED_REASONING)
FILE_ID = "a file id"


def content(
    node: Json, key: str, at: str, pins: Pins, block: Callable[[Json, str, Pins], P]
) -> tuple[P | Text, ...]:
    """Read a field that holds a string, a list of blocks or nothing."""
    value = node.get(key)
    if isinstance(value, str):
        return (Text(value),)
    if value is not None and not isinstance(value, list):
        raise wrong(join(at, key), "a string or a list of blocks", value)
    return tuple([block(item, path, pins) for item, path in objects(node, key, at)])


def opaque(block: Json, kind: str, pins: Pins) -> Opaque:
    pins.append(f"a {kind[:60]!r} block")
    return Opaque(kind, dumps(_drop_markers(block)).decode())


def _drop_markers(block: Json) -> Json:
    """Leave out cache marks, which clients move on every turn."""
    kept = {key: value for key, value in block.items() if key not in CACHE_MARKS}
    if isinstance(inner := kept.get("content"), list):
        kept["content"] = [
            _drop_markers(item) if isinstance(item, dict) else item for item in inner
        ]
    return kept


def function_tool(definition: Json, at: str, schema_key: str = "parameters") -> Tool:
    return Tool(
        required(definition, "name", str, at),
        optional(definition, "description", str, at),
        optional(definition, schema_key, dict, at),
        optional(definition, "strict", bool, at),
    )


def native_tool(definition: Json, kind: str, at: str, pins: Pins) -> Tool:
    pins.append(f"the {kind[:60]!r} tool")
    return Tool(string(definition, "name", at) or kind, native=_drop_markers(definition))


def flat_tool(definition: Json, at: str, pins: Pins, plain: str, schema_key: str) -> Tool:
    """Read a tool of Messages or Responses, where `plain` is the type of an ordinary function."""
    kind = string(definition, "type", at) or plain
    if kind != plain:
        return native_tool(definition, kind, at, pins)
    tool = function_tool(definition, at, schema_key)
    if definition.get("defer_loading"):
        return replace(tool, native=_drop_markers(definition), form="deferred")
    return tool


def openai_tool_choice(body: Json, key: str, pins: Pins) -> ToolChoice | None:
    choice = body.get(key)
    parallel = optional(body, "parallel_tool_calls", bool)
    if choice is None:
        return None if parallel is None else ToolChoice(parallel=parallel)
    if choice in ("auto", "none", "required"):
        return ToolChoice(choice, parallel=parallel)
    if choice == "any":  # Mistral's spelling
        return ToolChoice("required", parallel=parallel)
    if not isinstance(choice, dict):
        raise wrong(key, "auto, none, required or an object", choice)
    kind = string(choice, "type", key) or "function"
    if kind != "function":
        pins.append(f"a tool choice of type {kind[:60]!r}")
        forced = (section(choice, "allowed_tools", key) or choice).get("mode") == "required"
        return ToolChoice("required" if forced else "auto", parallel=parallel)
    named = section(choice, "function", key)
    name = required(named or choice, "name", str, f"{key}.function" if named else key)
    return ToolChoice("named", name, parallel)


def output_format(node: Json, at: str, pins: Pins) -> OutputFormat | None:
    """Read a format whose schema stands beside its type or, as in Chat, under `json_schema`."""
    kind = string(node, "type", at) or "text"
    if kind == "text":
        return None
    if kind not in ("json_object", "json_schema"):
        pins.append(f"the {kind[:60]!r} output format")
        return None
    if nested := section(node, "json_schema", at):
        node, at = nested, f"{at}.json_schema"
    return OutputFormat(
        optional(node, "schema", dict, at),
        optional(node, "name", str, at),
        optional(node, "description", str, at),
        optional(node, "strict", bool, at),
    )


def all_pins(body: Json, pinning_fields: Mapping[str, str], pins: Pins) -> tuple[str, ...]:
    fields = [phrase for key, phrase in pinning_fields.items() if body.get(key)]
    # These say where the data may go, which no other protocol could promise.
    if body.get("inference_geo") not in (None, "global"):
        fields.append("inference_geo")
    if body.get("provider"):
        fields.append("provider preferences")
    return tuple(pin for pin in dict.fromkeys(fields + pins) if pin not in _SIGNED)


def is_signed(pins: Pins) -> bool:
    """Parsers note signed reasoning among the pins, although a translation can leave it out."""
    return SIGNED_REASONING in pins or STORED_REASONING in pins


def openai_file(file: Json, at: str, pins: Pins) -> Attachment:
    data = string(file, "file_data", at)
    if data and not data.startswith(("data:", "http:", "https:")):
        data = f"data:application/pdf;base64,{data}"
    url = data or string(file, "file_url", at)
    if not url:
        pins.append(FILE_ID)
    return Attachment("file", url, optional(file, "filename", str, at))


def offered_tools(request: Request) -> Offer:
    """List the tools that a model may call, where each has one name."""
    tools: dict[str, OfferedTool] = {}
    for tool in request.conversation.tools:
        match tool.native:
            case {"type": "custom", "custom": {"name": str(name)}}:
                tools[name] = OfferedTool(name, free_form=True)
            case _:
                tools[tool.name] = OfferedTool(
                    tool.name, tool.parameters, built_in=is_built_in(tool)
                )
    return Offer(tools, complete=not may_hide_tools(request.conversation, bool(tools)))


def is_built_in(tool: Tool) -> bool:
    return tool.native is not None and tool.form == "plain" and tool.parameters is None


def may_hide_tools(conversation: Conversation, offers_some: bool) -> bool:
    """Could the provider hold tools that the request does not define?"""
    kinds = [str(tool.native.get("type")) for tool in conversation.tools if tool.native]
    searches = any(kind.startswith("tool_search") for kind in kinds)
    in_a_set = any("toolset" in kind and kind != "mcp_toolset" for kind in kinds)
    return in_a_set or (conversation.held_history and (searches or not offers_some))
