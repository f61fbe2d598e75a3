"""What a Python caller passes, in the forms that the pipeline takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from cabida.core.conversation import Api, Tool
from cabida.core.errors import ConfigError, InvalidRequest
from cabida.wire.codecs import CODECS
from cabida.wire.detection import detect_api_with_tools

if TYPE_CHECKING:
    from cabida.contracts import Contract

Body: TypeAlias = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]
Tools: TypeAlias = Sequence[Callable[..., object] | Mapping[str, Any]]


def build_body(request: Body, api: Api | None, tools: Tools | None) -> tuple[Any, Api | None]:
    """Anything malformed is left as it is, for the pipeline to refuse and record."""
    if api not in (None, *CODECS):
        raise InvalidRequest(f"api must be chat, messages or responses, not {api!r}.")
    body: Any = [{"role": "user", "content": request}] if isinstance(request, str) else request
    if not tools:
        return body, api
    if not isinstance(tools, list | tuple):
        raise InvalidRequest("tools must be a list of functions or definitions.")
    if not isinstance(body, Mapping | list | tuple):
        return body, api
    body = dict(body) if isinstance(body, Mapping) else list(body)
    api = api or detect_api_with_tools(body, [dict(t) for t in tools if isinstance(t, Mapping)])
    codec = CODECS[api]
    fields = body if isinstance(body, dict) else {codec.list_key: body}
    defined = [codec.encode_tool(_define_tool(tool)) if callable(tool) else tool for tool in tools]
    return fields | {"tools": defined}, api


def _define_tool(function: Callable[..., object]) -> Tool:
    """A function's name, docstring and annotations are its definition."""
    from pydantic import PydanticUserError, TypeAdapter

    name = getattr(function, "__name__", "")
    if not name.isidentifier():
        raise InvalidRequest(f"The tool {function!r} has no name; give a function made with def.")
    try:
        schema = TypeAdapter(inspect.unwrap(function)).json_schema()
    except PydanticUserError as error:
        raise InvalidRequest(f"The tool {name} has no JSON Schema: {error.message}") from None
    if schema.get("type") != "object":
        raise InvalidRequest(f"The tool {name} must take all its arguments by name.")
    return Tool(name, inspect.getdoc(function) or "", schema)


def resolve_contract(given: object) -> Contract | str | None:
    if given is None or isinstance(given, str):
        return given
    from cabida.config.contract_files import load_contract
    from cabida.contracts import Contract
    from cabida.contracts.structure import is_type

    if isinstance(given, Contract):
        return given
    if isinstance(given, Path):
        return load_contract(given)
    if isinstance(given, Mapping):
        return Contract.from_structure(given)
    if is_type(given):
        try:
            return _build_typed_contract(given, repr(given))
        except TypeError:  # An annotation within it has no hash.
            return _build_typed_contract.__wrapped__(given, "")
    raise ConfigError(
        f"contract must be a type, a JSON Schema, a Contract or a name, not {given!r:.80}."
    )


@lru_cache(maxsize=128)
def _build_typed_contract(shape: Any, spelling: str) -> Contract:
    """`spelling` tells `A | B` from `B | A`, which are equal but are not read alike."""
    from cabida.contracts import Contract

    return Contract.from_structure(shape)
