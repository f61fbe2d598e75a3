"""A request's tools: which of them are sent, and in what form their calls come back."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from cabida.core.change import Change, list_names
from cabida.core.conversation import (
    Conversation,
    Json,
    Opaque,
    Request,
    Tool,
    ToolCall,
)
from cabida.core.errors import InvalidRequest
from cabida.core.offer import Offer
from cabida.jsonio import dumps, loads
from cabida.wire.body_edits import without
from cabida.wire.chat.request import LEGACY_CALLING
from cabida.wire.codecs import CODECS, parse_request
from cabida.wire.derivation import derive
from cabida.wire.fields import objects, present, section
from cabida.wire.responses.tools import custom_input

# The provider runs these itself, so a model elsewhere can do without them. Other built-in tools,
# such as a shell or a computer, are the client's to run, and it may depend on them.
_HOSTED = (
    *("web_search", "web_fetch", "x_search", "file_search", "tool_search", "mcp"),
    *("code_interpreter", "code_execution", "image_generation", "advisor"),
)
BUILT_IN_CALLS = ("shell_call", "local_shell_call", "computer_call", "apply_patch_call")
"""Parts of a reply that the client runs, and that have no schema to be checked by."""
ABOUT_TOOLS = ("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call")
_PROBED = {
    "name": "look_up_probe",
    "description": "A probe.",
    "parameters": {"type": "object", "properties": {}},
}
TOOL_PROBE = parse_request(
    "chat",
    {
        "messages": [{"role": "user", "content": "Hello"}],
        "tools": [{"type": "function", "function": _PROBED}],
    },
)
"""Its count shows whether a template renders tools."""


def is_hosted(definition: Json | None) -> bool:
    return bool(definition and str(definition.get("type")).startswith(_HOSTED))


def uses_tools(conversation: Conversation) -> bool:
    return bool(conversation.tools) or any(m.role == "tool" for m in conversation.messages)


def can_prompt_tools(request: Request) -> bool:
    """Could calls that were read from one answer's text go back as this caller expects them?"""
    said = request.conversation
    built_in = any(tool.native for tool in said.tools)
    return not (built_in or said.choices > 1 or LEGACY_CALLING in said.pins)


def filter_tools(request: Request, allow: Sequence[str] | None, deny: Sequence[str]) -> Request:
    """Leave out the tools that a route does not offer."""

    def is_unwanted(_: Json, names: tuple[str, ...]) -> bool:
        def matches(patterns: Sequence[str]) -> bool:
            return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)

        return matches(deny) or (allow is not None and not matches(allow))

    body, removed = _remove_tools(request, is_unwanted)
    if not removed:
        return request
    if _demands_removed(request, body, removed):
        raise InvalidRequest(
            f"The request demands a tool call, and its route's `tools` leaves out the "
            f"{list_names('tool', removed)}."
        )
    return derive(request, body, [Change("tools", f"left out the {list_names('tool', removed)}")])


def drop_hosted_tools(request: Request) -> Request:
    """Leave out hosted tools, unless the caller forces one: that then pins the request."""
    body, removed = _remove_tools(request, lambda definition, _: is_hosted(definition))
    if _demands_removed(request, body, removed):
        return request
    detail = f"left out the hosted {list_names('tool', removed)}, which no deployment has"
    return derive(request, body, [Change("tools", detail)])


def redefine_tools(request: Request, stubs: Mapping[str, Tool], added: Sequence[Tool]) -> Json:
    """Write a body's lists of tools, with some functions replaced by name and others at the end."""
    names = (tool.name for tool in request.conversation.tools)
    encode = CODECS[request.api].encode_tool

    def redefine(definition: Json) -> Json:
        if definition.get("type") == "namespace":
            return definition | {"tools": list(map(redefine, definition.get("tools") or ()))}
        stub = stubs.get(next(names, ""))
        if stub is None:
            return definition
        written = encode(stub)
        written = without(written.get("function", written), ["type", "name"])
        function = definition.get("function") or definition
        function = without(function, ["strict", "input_examples", "output_schema"]) | written
        return definition | {"function": function} if "function" in definition else function

    body = request.body
    lists = {key: list(map(redefine, body[key])) for key in ("tools", "functions") if body.get(key)}
    if added:
        lists["tools"] += map(encode, added)
    return lists


def may_add_tool(request: Request, name: str) -> bool:
    """Could the model call one more tool of this name, and be asked again with its result?"""
    conversation, written = request.conversation, request.body.get("tool_choice")
    choice = conversation.tool_choice
    free = choice is None or choice.mode in ("auto", "required")
    # OpenAI's other choices, such as a list of allowed tools, are read as one of those.
    free = free and not (isinstance(written, dict) and written.get("type") not in ("auto", "any"))
    simple = conversation.choices == 1 and not conversation.held_history
    unused = all(tool.name != name for tool in conversation.tools)
    return bool(request.body.get("tools")) and free and simple and unused


def drop_tools(request: Request, keep: Collection[str], change: Change) -> Request:
    """Leave out all tools but those named, which stay only for the history's sake."""
    body, _ = _remove_tools(request, lambda _, names: names[0] not in keep)
    if body.get("tools"):
        body["tool_choice"] = CODECS[request.api].no_tool_choice
    return derive(request, body, [change])


def narrow_tools(request: Request) -> Request:
    """Offer only what the tool choice allows, for an engine that cannot read such a choice."""
    choice, written = request.conversation.tool_choice, request.body.get("tool_choice")
    if not (choice and request.conversation.tools):
        return request
    mode: Json | str | None = None
    if isinstance(written, dict) and written.get("type") == "allowed_tools":
        allowed = section(written, "allowed_tools") or written
        keep = [_tool_name(tool) for tool, _ in objects(allowed, "tools")]
        mode = allowed.get("mode") or "auto"
    elif choice.mode == "named" and written:
        keep, mode = [str(choice.name)], "required"
        if request.api == "messages":
            mode = without(written, ["name"]) | {"type": "any"}
    elif choice.mode == "none":
        keep = []
    else:
        return request
    body, _ = _remove_tools(request, lambda _, names: set(keep).isdisjoint(names))
    if keep and not body.get("tools"):
        raise InvalidRequest(f"`tool_choice` names the {list_names('tool', keep)}, not in `tools`.")
    detail = f"offered only the {list_names('tool', keep)}" if keep else "left out the tools"
    change = Change("tools", f"{detail}, as the tool choice asks")
    return derive(request, body | present(tool_choice=mode if keep else None), [change])


def unloaded_tools(conversation: Conversation) -> list[Tool]:
    """Find the deferred tools that the history has neither loaded nor called."""
    deferred = [tool for tool in conversation.tools if tool.form == "deferred"]
    known = {conversation.tool_choice.name if conversation.tool_choice else None}
    for message in conversation.messages if deferred else ():
        known.update(part.name for part in message.content if isinstance(part, ToolCall))
        known.update(part.loads_tool for part in message.content if isinstance(part, Opaque))
    return [tool for tool in deferred if tool.name not in known]


def _remove_tools(
    request: Request, is_unwanted: Callable[[Json, tuple[str, ...]], bool]
) -> tuple[Json, list[str]]:
    """Give the body less some definitions, and their names.

    `is_unwanted` is given a definition and the names that it goes by, which for a member of a
    namespace are the joined one, its own and the namespace's.
    """
    removed: list[Json] = []

    def keep(definitions: Iterable[Json], namespace: str | None = None) -> list[Json]:
        kept = []
        for definition in definitions:
            name = _tool_name(definition)
            if definition.get("type") == "namespace":
                members = keep(definition.get("tools") or (), name)
                kept += [definition | {"tools": members}] if members else []
                continue
            names = (f"{namespace}__{name}", name, namespace) if namespace else (name,)
            if is_unwanted(definition, names):
                removed.append(definition | {"name": names[0]})
            else:
                kept.append(definition)
        return kept

    body = request.body
    lists = {key: keep(body[key]) for key in ("tools", "functions") if body.get(key)}
    if any(str(definition.get("type")).startswith("tool_search") for definition in removed):
        # With the search gone, nothing could load a deferred tool.
        lists["tools"] = list(map(_undefer, lists.get("tools", ())))
    lists = {key: definitions for key, definitions in lists.items() if definitions}
    rest = without(body, ("tools", "functions") if lists else ABOUT_TOOLS)
    return rest | lists, [definition["name"] for definition in removed]


def _demands_removed(request: Request, rest: Json, removed: list[str]) -> bool:
    choice = request.conversation.tool_choice
    if choice is None:
        return False
    any_at_all = choice.mode == "required" and not (rest.get("tools") or rest.get("functions"))
    # A choice of a built-in tool names its type, which may be spelled in several ways.
    written = request.body.get("tool_choice")
    hosted = isinstance(written, dict) and is_hosted(written)
    hosted_left = any(map(is_hosted, rest.get("tools", ())))
    return any_at_all or choice.name in removed or (hosted and not hosted_left)


def _tool_name(definition: Json) -> str:
    inner = definition.get(str(definition.get("type") or "function"))
    named = inner if isinstance(inner, dict) else definition
    return str(named.get("name") or definition.get("type"))


def _undefer(definition: Json) -> Json:
    plain = without(definition, ["defer_loading"])
    if plain.get("type") == "namespace":
        plain["tools"] = list(map(_undefer, plain["tools"]))
    return plain


def wrap_free_form(call: ToolCall, offer: Offer) -> ToolCall:
    """Give a free-form tool's call as its caller will get it, even if the model wrote it bare."""
    tool = offer.tools.get(call.name)
    if not (tool and tool.free_form):
        return call
    text = custom_input(call.arguments)
    if text == call.arguments and text.lstrip().startswith("{"):
        return call
    return replace(call, arguments=dumps({"input": text}).decode())


def built_in_call(part: Opaque) -> ToolCall | None:
    """Present a built-in call as one to the tool `shell`, `apply_patch` and so on, for checking."""
    if part.kind not in BUILT_IN_CALLS:
        return None
    item = part.native.json if part.native else loads(part.json)
    action = item.get("action") or item.get("operation") or {"actions": item.get("actions")}
    name = part.kind.removesuffix("_call")
    return ToolCall(str(item.get("call_id") or ""), name, dumps(action).decode())
