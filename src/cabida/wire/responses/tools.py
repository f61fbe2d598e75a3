"""Responses' `namespace` and `custom` tools, as the plain functions that other protocols have."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh32_hexdigest

from cabida.core.conversation import LOADING_TOOLS, Json, Request, Tool, ToolCall
from cabida.core.errors import InvalidRequest
from cabida.core.offer import Offer, OfferedTool
from cabida.jsonio import dumps, loads
from cabida.wire import parsers
from cabida.wire.fields import objects, present, required, section, string
from cabida.wire.parsers import Pins
from cabida.wire.signatures import split_id

MAX_NAME_LENGTH = 64
_ONE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class Origin(Struct, frozen=True):
    """What the caller knows a flattened tool as."""

    namespace: str | None
    name: str
    custom: bool


def read_tools(body: Json, pins: Pins) -> tuple[Tool, ...]:
    tools = tuple(tool for tool, _ in _flatten_tools(body, "", None, pins))
    names = [tool.name for tool in tools]
    if any(tool.form == "namespace" and names.count(tool.name) > 1 for tool in tools):
        pins.append("a namespace whose tools' names clash with others")
    return tools


def origins(body: Json) -> dict[str, Origin]:
    """By the name that a model may call: the flat one or, where that is plain, the bare one."""
    found = {tool.name: origin for tool, origin in _flatten_tools(body, "", None, [])}
    bare = [origin.name for origin in found.values()]
    return {
        origin.name: origin for origin in found.values() if bare.count(origin.name) == 1
    } | found


def offered_tools(request: Request) -> Offer:
    """List the tools that a model may call, with those that the history has loaded."""
    body = request.body
    items = body["input"] if isinstance(body.get("input"), list) else []
    tools: dict[str, OfferedTool] = {}
    for holder in (body, *(item for item in items if item.get("type") in LOADING_TOOLS)):
        with suppress(InvalidRequest):
            defined = {origin: tool for tool, origin in _flatten_tools(holder, "", None, [])}
            for name, origin in origins(holder).items():
                tool = defined[origin]
                built_in = parsers.is_built_in(tool)
                tools[name] = OfferedTool(origin.name, tool.parameters, origin.custom, built_in)
                if built_in and name.startswith("computer"):
                    # Every version of that tool makes the same `computer_call`.
                    tools.setdefault("computer", tools[name])
    hidden = body.get("prompt") or parsers.may_hide_tools(request.conversation, bool(tools))
    return Offer(tools, complete=not hidden)


def read_call(item: Json, at: str) -> ToolCall:
    call_id, signature = split_id(required(item, "call_id", str, at))
    name = _flat_name(string(item, "namespace", at), required(item, "name", str, at))
    arguments = string(item, "arguments", at)
    if item["type"] == "custom_tool_call":
        arguments = dumps({"input": string(item, "input", at)}).decode()
    return ToolCall(call_id, name, arguments, signature)


def call_item(call: ToolCall, origin: Origin | None = None) -> Json:
    origin = origin or Origin(None, call.name, False)
    named = present(call_id=call.id, name=origin.name, namespace=origin.namespace)
    if origin.custom:
        return {"type": "custom_tool_call", **named, "input": custom_input(call.arguments)}
    return {"type": "function_call", **named, "arguments": call.arguments or "{}"}


def custom_input(arguments: str) -> str:
    """The one text of a call, even from a model that named it otherwise or wrote it bare."""
    try:
        value = loads(arguments)
    except InvalidRequest:
        return arguments
    if isinstance(value, dict):
        value = value.get("input", next(iter(value.values())) if len(value) == 1 else None)
    return value if isinstance(value, str) else arguments


def _flatten_tools(
    node: Json, at: str, namespace: str | None, pins: Pins
) -> Iterator[tuple[Tool, Origin]]:
    # What a namespace says of itself is said once, by its first tool.
    about = string(node, "description", at) if namespace else ""
    for definition, path in objects(node, "tools", at):
        kind = definition.get("type")
        if kind == "namespace" and namespace is None:
            yield from _flatten_tools(
                definition, path, required(definition, "name", str, path), pins
            )
            continue
        if kind == "custom":
            tool = _read_custom_tool(definition, path)
        else:
            tool = parsers.flat_tool(definition, path, pins, "function", "parameters")
        origin = Origin(namespace, tool.name, kind == "custom")
        if namespace:
            described = "\n\n".join(filter(None, (about, tool.description))) or None
            name, about = _flat_name(namespace, tool.name), ""
            form = "deferred" if tool.form == "deferred" else "namespace"
            tool = replace(tool, name=name, description=described, form=form)
        yield tool, origin


def _read_custom_tool(definition: Json, at: str) -> Tool:
    said = [string(definition, "description", at), "Give its whole text as `input`."]
    if grammar := string(shape := section(definition, "format", at), "definition"):
        said.append(f"It follows this {string(shape, 'syntax')} grammar:\n{grammar}")
    name = required(definition, "name", str, at)
    return Tool(name, "\n\n".join(filter(None, said)), _ONE_TEXT, form="custom")


def _flat_name(namespace: str, name: str) -> str:
    # OpenAI calls a deferred function within a namespace of its own name.
    if namespace in ("", name):
        return name
    joined = f"{namespace.removesuffix('__')}__{name}"
    if len(joined) <= MAX_NAME_LENGTH:
        return joined
    return f"{joined[: MAX_NAME_LENGTH - 9]}_{xxh32_hexdigest(joined.encode())}"
