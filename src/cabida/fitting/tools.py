"""Leave out the tools that a route does not offer, or that none of its deployments has."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from cabida.core.conversation import Json, Request
from cabida.core.errors import InvalidRequest
from cabida.core.origins import derived
from cabida.wire.codecs import parse_request
from cabida.wire.encoders import listed
from cabida.wire.offering import is_hosted, without_tools


def filtered(
    request: Request, allow: Sequence[str] | None, deny: Sequence[str]
) -> tuple[Request, tuple[str, ...]]:
    def unwanted(_: Json, names: tuple[str, ...]) -> bool:
        def matches(patterns: Sequence[str]) -> bool:
            return any(fnmatchcase(name, each) for name in names for each in patterns)

        return matches(deny) or (allow is not None and not matches(allow))

    body, removed = without_tools(request, unwanted)
    if not removed:
        return request, ()
    if _demands(request, body, removed):
        raise InvalidRequest(
            f"The request demands a tool call, and its route's `tools` leaves out the "
            f"{listed('tool', removed)}."
        )
    return _with_fewer(request, body), (f"left out the {listed('tool', removed)}",)


def unhosted(request: Request) -> tuple[Request, tuple[str, ...]]:
    """A tool that the caller forces stays, and keeps the request from being translated."""
    body, removed = without_tools(request, lambda definition, _: is_hosted(definition))
    if _demands(request, body, removed):
        return request, ()
    change = f"left out the hosted {listed('tool', removed)}, which no deployment has"
    return _with_fewer(request, body), (change,)


def _with_fewer(request: Request, body: Json) -> Request:
    return derived(parse_request(request.api, body), request)


def _demands(request: Request, rest: Json, removed: list[str]) -> bool:
    choice, written = request.conversation.tool_choice, request.body.get("tool_choice")
    if choice is None:
        return False
    any_at_all = choice.mode == "required" and not (rest.get("tools") or rest.get("functions"))
    # A choice of a built-in tool names its type, which may be spelled in several ways.
    hosted = isinstance(written, dict) and is_hosted(written)
    left = any(map(is_hosted, rest.get("tools", ())))
    return any_at_all or choice.name in removed or (hosted and not left)
