"""Which of a request's tools are sent. The three protocols list theirs alike."""

from collections.abc import Callable, Iterable

from cabida.core.conversation import Conversation, Json, Opaque, Request, Tool, ToolCall, ToolResult
from cabida.wire.jsonio import loads

# The provider runs these itself, so a model elsewhere can do without them. Other built-in tools,
# such as a shell or a computer, are the client's to run, and it may depend on them.
_HOSTED = (
    *("web_search", "web_fetch", "x_search", "file_search", "tool_search", "mcp"),
    *("code_interpreter", "code_execution", "image_generation", "advisor"),
)
_ABOUT_TOOLS = ("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call")


def is_hosted(definition: Json | None) -> bool:
    return bool(definition and str(definition.get("type")).startswith(_HOSTED))


def without_tools(
    request: Request, unwanted: Callable[[Json, tuple[str, ...]], bool]
) -> tuple[Json, list[str]]:
    """The body less some definitions, and their names.

    `unwanted` is given a definition and the names that it goes by, which for a member of a
    namespace are the joined one, its own and the namespace's.
    """
    removed: list[Json] = []

    def kept(definitions: Iterable[Json], namespace: str | None = None) -> list[Json]:
        rest = []
        for each in definitions:
            name = _name(each)
            if each.get("type") == "namespace":
                members = kept(each.get("tools") or (), name)
                rest += [each | {"tools": members}] if members else []
                continue
            names = (f"{namespace}__{name}", name, namespace) if namespace else (name,)
            if unwanted(each, names):
                removed.append(each | {"name": names[0]})
            else:
                rest.append(each)
        return rest

    body = request.body
    lists = {key: kept(body[key]) for key in ("tools", "functions") if body.get(key)}
    if any(str(each.get("type")).startswith("tool_search") for each in removed):
        # With the search gone, nothing could load a deferred tool.
        lists["tools"] = [_undeferred(each) for each in lists.get("tools", ())]
    lists = {key: definitions for key, definitions in lists.items() if definitions}
    gone = ("tools", "functions") if lists else _ABOUT_TOOLS
    rest = {key: value for key, value in body.items() if key not in gone}
    return rest | lists, [each["name"] for each in removed]


def unloaded(conversation: Conversation) -> list[Tool]:
    """The deferred tools that the history has neither loaded nor called."""
    deferred = [tool for tool in conversation.tools if tool.form == "deferred"]
    known = {conversation.tool_choice.name if conversation.tool_choice else None}
    for message in conversation.messages if deferred else ():
        for part in message.parts:
            known.update(map(_tool_named, part.parts if isinstance(part, ToolResult) else (part,)))
    return [tool for tool in deferred if tool.name not in known]


def tool_loaded_by(block: Json) -> str | None:
    match block:
        case {"type": "tool_reference", "tool_name": str(name)} | {
            "type": "tool_addition",
            "tool": {"type": "tool_reference", "name": str(name)},
        }:
            return name
    return None


def referenced(part: object) -> str | None:
    """The deferred tool that this part loads."""
    if isinstance(part, Opaque) and part.kind in ("tool_reference", "tool_addition"):
        return tool_loaded_by(loads(part.json))
    return None


def _tool_named(part: object) -> str | None:
    return part.name if isinstance(part, ToolCall) else referenced(part)


def _name(definition: Json) -> str:
    inner = definition.get(str(definition.get("type") or "function"))
    named = inner if isinstance(inner, dict) else definition
    return str(named.get("name") or definition.get("type"))


def _undeferred(definition: Json) -> Json:
    plain = {key: value for key, value in definition.items() if key != "defer_loading"}
    if plain.get("type") == "namespace":
        plain["tools"] = [_undeferred(each) for each in plain["tools"]]
    return plain
