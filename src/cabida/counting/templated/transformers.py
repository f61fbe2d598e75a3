"""How transformers' `apply_chat_template` renders a Chat Completions request."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date

from cabida.core.conversation import Json
from cabida.core.errors import TemplateRefused
from cabida.counting.templated import engine
from cabida.counting.templated.engine import Rendered, Renderer
from cabida.counting.templated.files import ModelFiles
from cabida.counting.templated.sandbox import ChatTemplate, Sandbox

_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_OWN_TEMPLATE = "The engine may render and tokenize this request in its own way."
_END_MARK = "CABIDA_END_OF_PREFILL"


class TransformersRenderer(Renderer):
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        self._template = ChatTemplate(source, Sandbox({"tojson": engine.to_json}))
        self._special_tokens = special_tokens
        self._knows_developer = "'developer'" in source or '"developer"' in source
        self._needs_parts = self._wants_parts()

    def render(self, body: Json, today: date) -> Rendered:
        messages = self._shape_messages(body)
        if not self._knows_developer:
            messages = developers_as_system(messages)
        variables = {"tools": body.get("tools")}
        if (effort := body.get("reasoning_effort")) is not None:
            variables["reasoning_effort"] = effort
        variables |= engine.template_arguments(body)
        return Rendered(self._apply(messages, variables, body, today), [])

    def _wants_parts(self) -> bool:
        """Say whether the template reads content only as a list of parts, as vision models' may."""
        plain, listed = (
            engine.try_render(self._template, messages=[{"role": "user", "content": content}]) or ""
            for content in (_END_MARK, engine.text_parts(_END_MARK))
        )
        return _END_MARK in listed and _END_MARK not in plain

    def _shape_messages(self, body: Json) -> list[Json]:
        return [
            message
            if engine.is_plain(message) and not self._needs_parts
            else self._shape_message(message)
            for message in body["messages"]
        ]

    def _shape_message(self, message: Json) -> Json:
        shaped = {key: value for key, value in message.items() if value is not None}
        content = message.get("content")
        if self._needs_parts:
            shaped["content"] = engine.text_parts(content)
        else:
            shaped["content"] = "\n".join(engine.texts(content))
        if calls := shaped.get("tool_calls"):
            shaped["tool_calls"] = list(map(_shape_call, calls))
        for key in _REASONING_KEYS:
            if key in shaped:
                return {"thinking": shaped[key], **shaped, "reasoning_content": shaped[key]}
        return shaped

    def _apply(self, messages: list[Json], variables: Json, body: Json, today: date) -> str:
        continued = body.get("continue_final_message")
        if continued:
            messages = [*messages[:-1], _mark_end(messages[-1])]
        prompt = self._template.render(
            {
                **self._special_tokens,
                "strftime_now": today.strftime,
                "documents": body.get("documents"),
                "add_generation_prompt": engine.wants_generation_prompt(body),
                **variables,
                "messages": messages,
            }
        )
        return _cut_at_mark(prompt) if continued else prompt


def developers_as_system(messages: list[Json]) -> list[Json]:
    return [
        message | {"role": "system"} if message["role"] == "developer" else message
        for message in messages
    ]


def _shape_call(call: Json) -> Json:
    if not isinstance(function := call.get("function"), dict):
        return call
    arguments = engine.parse_arguments(function.get("arguments"))
    return {**call, "function": {**function, "arguments": arguments}}


def _mark_end(message: Json) -> Json:
    """End the message with a mark and a space, which shows whether the template trims it."""
    content = message["content"]
    if isinstance(content, str):
        return {**message, "content": f"{content}{_END_MARK} "}
    last = [{**part, "text": f"{part['text']}{_END_MARK} "} for part in content[-1:]]
    return {**message, "content": [*content[:-1], *last]}


def _cut_at_mark(prompt: str) -> str:
    kept, mark, rest = prompt.rpartition(_END_MARK)
    if not mark:
        raise TemplateRefused(
            "`continue_final_message` is set, but the chat template leaves out the final message."
        )
    return kept if rest.startswith(" ") else kept.rstrip()


class GgufRenderer(TransformersRenderer):
    """For an engine that runs a GGUF file, with templates of its own that only it can show."""

    @staticmethod
    def adapt_files(files: ModelFiles) -> ModelFiles:
        files = files.as_gguf() if files.as_gguf else files
        return replace(files, caveat=files.caveat or _OWN_TEMPLATE)
