"""What llama.cpp concludes about a template, by trying it and by looking for markers in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from cabida.core.conversation import Json
from cabida.counting.templated.engine import try_render
from cabida.counting.templated.sandbox import ChatTemplate

Format: TypeAlias = Literal[
    "plain", "thinking blocks", "channels", "call sections", "tool list", "turns", "unmeasured"
]

_MARK = "CABIDA_PROBE"
_USER = {"role": "user", "content": "Hello"}
_TAG = r"(?:<[^<>]*>|\[[^\[\]]*\])"
_AROUND_THOUGHT = re.compile(rf"({_TAG}\s*){_MARK}(\s*{_TAG}\s*)")
_THINK = ("<think>", "</think>")
_TOOL = {
    "type": "function",
    "function": {
        "name": "probe",
        "description": "A tool",
        "parameters": {
            "type": "object",
            "properties": {"text": {"type": "string", "description": "Some text"}},
            "required": ["text"],
        },
    },
}

# The formats that llama.cpp handles by hand, in its order: markers present, markers absent.
_FORMATS: tuple[tuple[Format, tuple[str, ...], tuple[str, ...]], ...] = (
    ("thinking blocks", ("[SYSTEM_PROMPT]", "[TOOL_CALLS]", "[ARGS]"), ("[CALL_ID]",)),
    ("channels", ("<|channel|>",), ()),
    ("unmeasured", (">>>all", ">>>${recipient}"), ()),
    ("call sections", ("<|tool_calls_section_begin|>", "<|tool_call_begin|>"), ()),
    ("tool list", ("<|tool_list_start|>", "<|tool_list_end|>"), ()),
    ("tool list", ("List of tools: [",), ("<|tool_list_start|>",)),
    ("unmeasured", ("<|role_sep|>", "<|message_sep|>"), ("<|function_call|>",)),
    ("unmeasured", ("dsml_token", "function_calls", "DSML"), ()),
    ("turns", ("'<|tool_call>call:'", "{#- OpenAI Chat Completions:"), ()),
    ("unmeasured", ("'<|tool_call>call:'",), ()),
)
_FORMAT_TAGS: dict[Format, tuple[str, str]] = {
    "thinking blocks": ("[THINK]", "[/THINK]"),
    "channels": (
        "<|start|>assistant<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
    ),
    "call sections": _THINK,
    "tool list": _THINK,
    "turns": ("<|channel>thought\n", "<channel|>"),
}


@dataclass(frozen=True, kw_only=True)
class Traits:
    format: Format
    takes_strings: bool
    takes_parts: bool
    takes_system: bool
    takes_object_arguments: bool
    thinking_tags: tuple[str, str] | None
    """What opens and closes the thinking in a prefilled answer."""
    hides_thinking: bool
    """It speaks of thinking but we found no tags, where llama.cpp might."""


class _Content(str):
    """A string that notices being used as a list. llama.cpp cannot loop over a string."""

    used_as_list = False

    def __getitem__(self, index: Any) -> str:
        self.used_as_list |= isinstance(index, int)
        return super().__getitem__(index)

    def __iter__(self) -> Iterator[str]:
        self.used_as_list = True
        raise TypeError


def detect(template: ChatTemplate) -> Traits:
    source = template.source
    found = (
        name
        for name, present, absent in _FORMATS
        if all(text in source for text in present) and not any(text in source for text in absent)
    )
    format_: Format = next(found, "plain")
    content = _Content("content")
    as_string = try_render(template, messages=[{"role": "user", "content": content}], tools=[None])
    system = try_render(template, messages=[{"role": "system", "content": _MARK}, _USER], tools=[])
    result = {"role": "tool", "name": "probe", "content": "Done", "tool_call_id": "call00001"}
    answer = {"role": "assistant", "content": "Done"}
    called = try_render(
        template,
        messages=[_USER, _build_tool_turn({"text": _MARK}), result, answer, _USER],
        tools=[_TOOL],
    )
    tags = _FORMAT_TAGS.get(format_) or _find_thinking_tags(template)
    return Traits(
        format=format_,
        takes_strings=as_string is not None,
        takes_parts=content.used_as_list,
        takes_system=_MARK in (system or "") or content.used_as_list,
        takes_object_arguments=_MARK in (called or ""),
        thinking_tags=tags,
        hides_thinking=tags is None and bool(re.search(r"think(ing\b|>)|reasoning_", source)),
    )


def _build_tool_turn(arguments: Json) -> Json:
    function = {"name": "probe", "arguments": arguments}
    call = {"id": "call00001", "type": "function", "function": function}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def _find_thinking_tags(template: ChatTemplate) -> tuple[str, str] | None:
    for answer in ({"role": "assistant", "content": "Done"}, _build_tool_turn({"text": "Hello"})):
        prompt = try_render(
            template,
            messages=[_USER, {**answer, "reasoning_content": _MARK}],
            tools=[_TOOL],
            enable_thinking=True,
            add_generation_prompt=False,
        )
        if around := _AROUND_THOUGHT.search(prompt or ""):
            return around[1], around[2]
    on, off = (
        try_render(template, messages=[_USER], enable_thinking=flag) for flag in (True, False)
    )
    switched = on != off and "</think>" in (off or "")[-32:]
    source = template.source
    written = "content.split('</think>')" in source or "between <think></think>" in source
    return _THINK if switched or written else None
