"""Find the objects of a request's body that define a tool, or that name one."""

from collections.abc import Iterator
from typing import Any

from cabida.core.conversation import LOADING_TOOLS, Api, Json
from cabida.jsonio import dumps, loads
from cabida.wire.fields import dicts_in

_CALLERS_OWN = (None, "function", "custom", "namespace", "tool")
_WRAPPERS = ("function", "custom", "allowed_tools")


def schema_key(api: Api) -> str:
    return "input_schema" if api == "messages" else "parameters"


def find_definitions(body: Json) -> Iterator[Json]:
    """Each function, custom tool and namespace, with those that the history has loaded."""
    for holder in (body, *filter(_loads_tools, dicts_in(body.get("input")))):
        yield from _unwrap(holder.get("tools"))
    yield from dicts_in(body.get("functions"))


def copy_definitions(body: Json) -> Json:
    """Give a body whose definitions may be changed in place."""
    copied = body | {key: loads(dumps(body[key])) for key in ("tools", "functions") if key in body}
    if any(map(_loads_tools, items := dicts_in(body.get("input")))):
        copied["input"] = [loads(dumps(item)) if _loads_tools(item) else item for item in items]
    return copied


def find_mentions(body: Json) -> Iterator[Json]:
    """Each call, result or choice that may name a tool."""
    yield from _unwrap([body.get("tool_choice"), body.get("function_call")])
    for entry in dicts_in(body.get("messages") or body.get("input")):
        if entry.get("type") in ("function_call", "custom_tool_call") or entry.get("role") in (
            "tool",
            "function",
        ):
            yield entry
        elif entry.get("tool_calls") or entry.get("function_call"):
            yield from _unwrap([*dicts_in(entry.get("tool_calls")), entry.get("function_call")])
        else:
            yield from _find_blocks(entry)


def _find_blocks(holder: Json) -> Iterator[Json]:
    for block in dicts_in(holder.get("content")):
        if (kind := block.get("type")) in ("tool_use", "tool_reference"):
            yield block
        elif kind == "tool_result":
            yield from _find_blocks(block)


def _unwrap(nodes: Any) -> Iterator[Json]:
    for node in dicts_in(nodes):
        inner = next((node[key] for key in _WRAPPERS if type(node.get(key)) is dict), node)
        if node.get("type") in _CALLERS_OWN:
            yield inner
        yield from _unwrap(inner.get("tools"))


def _loads_tools(item: Json) -> bool:
    return item.get("type") in LOADING_TOOLS
