"""A request's tools and a reply's calls, under the names by which they can be matched."""

from collections.abc import Iterator

from msgspec.structs import replace

from cabida.core.conversation import Json, Opaque, Request, ToolCall
from cabida.core.errors import InvalidRequest
from cabida.core.offer import Offer, Offered
from cabida.core.reply import Reply
from cabida.wire.chat.holding import free_form_call
from cabida.wire.jsonio import dumps, loads
from cabida.wire.responses.tools import custom_input, origins, read_tools

_LOADING_TOOLS = ("tool_search_output", "additional_tools")


def offer_of(request: Request) -> Offer:
    said, body = request.conversation, request.body
    tools: dict[str, Offered] = {}
    if request.api == "responses":
        for holder in _holders(body):
            tools |= _in_responses(holder)
    for tool in said.tools if request.api != "responses" else ():
        match tool.native:
            case {"type": "custom", "custom": {"name": str(name)}}:
                tools[name] = Offered(name, free_form=True)
            case _:
                tools[tool.name] = Offered(tool.name, tool.parameters)
    kinds = [str(tool.native.get("type")) for tool in said.tools if tool.native]
    searches = any(kind.startswith("tool_search") for kind in kinds)
    hidden = (
        (request.api == "responses" and body.get("prompt"))
        or (said.held_history and (searches or not tools))
        or any("toolset" in kind and kind != "mcp_toolset" for kind in kinds)
    )
    return Offer(tools, complete=not hidden)


def _holders(body: Json) -> Iterator[Json]:
    yield body
    for item in body["input"] if isinstance(body.get("input"), list) else ():
        if item.get("type") in _LOADING_TOOLS:
            yield item


def _in_responses(holder: Json) -> dict[str, Offered]:
    try:
        schemas = {tool.name: tool.parameters for tool in read_tools(holder, [])}
        known = origins(holder)
    except InvalidRequest:
        return {}
    by_origin = {known[name]: schema for name, schema in schemas.items()}
    return {name: Offered(o.name, by_origin.get(o), o.custom) for name, o in known.items()}


def calls_in(reply: Reply) -> list[ToolCall]:
    """Those that the caller is to run, but for a provider's built-in ones, which have no name."""
    return [
        part if isinstance(part, ToolCall) else free_form_call(loads(part.json))
        for part in reply.parts
        if isinstance(part, ToolCall) or (isinstance(part, Opaque) and part.kind == "custom")
    ]


def as_delivered(call: ToolCall, offer: Offer) -> ToolCall:
    """A free-form tool's caller gets its text even from a model that wrote it bare."""
    tool = offer.tools.get(call.name)
    if not (tool and tool.free_form):
        return call
    text = custom_input(call.arguments)
    if text == call.arguments and text.lstrip().startswith("{"):
        return call
    return replace(call, arguments=dumps({"input": text}).decode())
