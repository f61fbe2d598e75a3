"""The renderers' interface, and the helpers that they share."""

import json
from collections.abc import Callable, Mapping
from datetime import date
from typing import Any, NamedTuple, Protocol, TypeAlias

from cabida.core.conversation import Json
from cabida.core.errors import InvalidRequest, TemplateRefused
from cabida.counting.templated.files import ModelFiles
from cabida.counting.templated.sandbox import ChatTemplate, check_size

Caveat: TypeAlias = tuple[str, int]
"""A reason why the engine's count may differ from ours, and the most tokens that it could add."""


class Rendered(NamedTuple):
    prompt: str
    caveats: list[Caveat]


class Renderer(Protocol):
    """One template, as one engine runs it."""

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None: ...

    def render(self, body: Json, today: date) -> Rendered: ...

    @staticmethod
    def adapt_files(files: ModelFiles) -> ModelFiles:
        """Return the tokenizer as this engine loads it, which may not be as it was published."""
        return files

    def count_added_tokens(
        self, body: Json, prompt: str, files: ModelFiles
    ) -> tuple[int, list[Caveat]]:
        """The tokens that the engine adds as it tokenizes the prompt, and why they may differ."""
        return 0, []


def to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """The `tojson` of chat templates, which unlike Jinja's keeps the order and escapes no HTML."""
    if isinstance(indent, int):
        check_size(indent * 100_000)
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def template_arguments(body: Json) -> Json:
    arguments = body.get("chat_template_kwargs") or {}
    if not isinstance(arguments, dict):
        raise InvalidRequest("`chat_template_kwargs` must be an object.")
    return arguments


def wants_generation_prompt(body: Json) -> bool:
    """Say whether the prompt opens a new turn. Continuing the last message implies not."""
    stated = body.get("add_generation_prompt")
    continued = bool(body.get("continue_final_message"))
    if stated and continued:
        raise InvalidRequest("Set `continue_final_message` or `add_generation_prompt`, not both.")
    return not continued if stated is None else bool(stated)


def is_plain(message: Json) -> bool:
    """Say whether a message is only a role and a string, which no engine changes."""
    return len(message) == 2 and type(message.get("content")) is str


def texts(content: Any) -> list[str]:
    """The text parts of a message's content. Images and files are allowed for separately."""
    if not isinstance(content, list):
        return [content] if isinstance(content, str) else []
    found = (
        part.get("text", part.get("refusal", part.get("thinking"))) if type(part) is dict else part
        for part in content
    )
    return [text for text in found if isinstance(text, str)]


def text_parts(content: Any) -> list[Json]:
    return [{"type": "text", "text": text} for text in texts(content)]


def parse_arguments(arguments: Any) -> Any:
    """A call's arguments as a value. Text that is not JSON stays text."""
    if not isinstance(arguments, str):
        return arguments
    try:
        value = json.loads(arguments)
        if "\\u" in arguments:
            # Half a surrogate pair would get past the request's parser inside this string.
            json.dumps(value, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return arguments
    return value


def rebuild_tools(body: Json, rebuild: Callable[[Json], Json]) -> list[Json]:
    """The request's function tools, each with its definition as the engine rebuilds it."""
    found = (tool.get("function") for tool in body.get("tools") or ())
    return [
        {"type": "function", "function": rebuild(function)}
        for function in found
        if isinstance(function, dict)
    ]


def try_render(template: ChatTemplate, **variables: Any) -> str | None:
    """Try a made-up conversation on a template, to learn what it can do."""
    given = {"bos_token": "", "eos_token": "", "strftime_now": date(2000, 1, 1).strftime}
    try:
        return template.render({**given, "add_generation_prompt": True, **variables})
    except TemplateRefused:
        return None
