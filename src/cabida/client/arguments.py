"""What a Python caller passes, in the forms that the pipeline takes."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from cabida import jsonio
from cabida.client.content import is_content, write_messages
from cabida.core.conversation import Api, Json, Request, Tool, joined_text
from cabida.core.errors import ConfigError, InvalidRequest, suggest
from cabida.core.offer import CheckTools
from cabida.core.output_type import Output
from cabida.pipeline.call import Call
from cabida.wire.codec import Codec
from cabida.wire.codecs import CODECS, parse_request
from cabida.wire.detection import detect_api_with_tools
from cabida.wire.fields import present
from cabida.wire.route_settings import set_options

if TYPE_CHECKING:
    from cabida.contracts import Contract

    ContractSource: TypeAlias = type[Output] | Contract[Output] | Mapping[str, Any] | Path | str
    """All but a union or a literal, whose type mypy finds only in an overload of its own."""

Body: TypeAlias = str | Path | Mapping[str, Any] | Sequence[str | Path | Mapping[str, Any]]
Tools: TypeAlias = Sequence[Callable[..., object] | Mapping[str, Any]]


class Options(TypedDict, total=False):
    """What every method takes. Each wins over what the request itself says."""

    model: str | None
    api: Api | None
    system: str | None
    tools: Tools | None
    max_tokens: int | None
    temperature: float | None
    top_p: float | None
    stop: str | Sequence[str] | None
    seed: int | None
    reasoning_effort: str | None
    extra_body: Mapping[str, Any] | None
    check_tools: CheckTools | None
    conversation: str | None


class CountOptions(Options, total=False):
    offline: bool


class MapOptions(Options, total=False):
    prompt: str
    budget_usd: float | None
    resume: str | Path | None
    concurrency: int | None
    progress: bool | None


def check_options(options: Mapping[str, Any], kind: Any = Options) -> None:
    for name in options.keys() - kind.__optional_keys__:
        hint = suggest(name, kind.__optional_keys__) or " A provider's own go in extra_body."
        if name in ("response_model", "response_format", "output_type", "schema"):
            hint = " Give the answer's type as `contract`."
        raise TypeError(f"There is no option {name!r}.{hint}")
    for name in ("system", "prompt"):
        if not isinstance(text := options.get(name) or "", str):
            raise InvalidRequest(f"{name} must be a text, not {text!r:.40}.")
    if not isinstance(resume := options.get("resume") or "", str | PathLike):
        raise InvalidRequest(f"resume must name a file, such as 'job.jsonl', not {resume!r:.40}.")
    check_number("budget_usd", options.get("budget_usd"), 0, int | float)
    check_number("concurrency", options.get("concurrency"), 1)


def check_number(name: str, value: Any, least: int, kind: Any = int) -> None:
    if value is not None and not (isinstance(value, kind) and least <= value < math.inf):
        whole = "whole " if kind is int else ""
        raise InvalidRequest(f"{name} must be a {whole}number, {least} or more, not {value!r:.40}.")


def build_call(
    request: Body,
    contract: object,
    options: Options,
    default_model: str | None = None,
    prompt: str = "",
) -> Call:
    """`prompt` goes before a text or a file, or else into a conversation's system prompt."""
    if (api := options.get("api")) not in (None, *CODECS):
        raise InvalidRequest(f"api must be chat, messages or responses, not {api!r}.")
    body: Any = [request] if isinstance(request, str | Path) else request
    if is_content(body):
        body, prompt = [{"role": "user", "content": [prompt, *body] if prompt else body}], ""
    # Anything malformed is left as it is, for the pipeline to refuse and record.
    if isinstance(body, Mapping | list | tuple):
        body, api = _write_body(body, options, prompt)
    named = isinstance(body, dict) and body.get("model")
    return Call(
        # As bytes, it stays what was asked if the caller's own lists change.
        body=jsonio.request_bytes(body),
        api=api,
        model=options.get("model") or (None if named else default_model),
        contract=resolve_contract(contract),
        check_tools=options.get("check_tools"),
        conversation=options.get("conversation"),
    )


def _write_body(given: Any, options: Options, prompt: str) -> tuple[Json, Api]:
    tools = options.get("tools") or ()
    if not isinstance(tools, list | tuple):
        raise InvalidRequest("tools must be a list of functions or definitions.")
    given = dict(given) if isinstance(given, Mapping) else list(given)
    definitions = [dict(tool) for tool in tools if isinstance(tool, Mapping)]
    api = options.get("api") or detect_api_with_tools(given, definitions)
    codec = CODECS[api]
    body = given if isinstance(given, dict) else {codec.list_key: given}
    if codec.list_key in body:
        body[codec.list_key] = write_messages(codec, body[codec.list_key])
    if tools:
        body["tools"] = _join_tools(codec, body.get("tools") or [], tools)
    stop = options.get("stop")
    settings = present(
        max_tokens=options.get("max_tokens"),
        seed=options.get("seed"),
        temperature=options.get("temperature"),
        top_p=options.get("top_p"),
        stop=[stop] if isinstance(stop, str) else stop,
        reasoning_effort=options.get("reasoning_effort"),
    )
    system = "\n\n".join(filter(None, (options.get("system"), prompt)))
    if system or settings:
        plain, settings = jsonio.loads(jsonio.request_bytes([body, settings]))
        request = set_options(parse_request(api, plain), settings)
        body = (
            codec.instruct(request.body, system, None)[0]
            if _lacks(request, system)
            else request.body
        )
    return body | dict(options.get("extra_body") or {}), api


def _lacks(request: Request, system: str) -> bool:
    """A follow-up already has the system prompt of the request before it."""
    said = (m for m in request.conversation.messages if m.role in ("system", "developer"))
    paragraphs = "".join(f"\n\n{joined_text(message.parts)}\n\n" for message in said)
    return bool(system) and f"\n\n{system}\n\n" not in paragraphs


def _join_tools(codec: Codec, own: object, tools: Tools) -> list[object]:
    """The body keeps its own, but for any whose name one of these has."""
    if not isinstance(own, list | tuple):
        raise InvalidRequest("The request's `tools` must be a list.")
    added = [codec.encode_tool(_define_tool(tool)) if callable(tool) else tool for tool in tools]
    names = set(map(_name_tool, added)) - {None}
    return [*(tool for tool in own if _name_tool(tool) not in names and tool not in added), *added]


def _name_tool(definition: object) -> str | None:
    match definition:
        case {"function": {"name": str(name)}} | {"name": str(name)}:
            return name
    return None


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
